//! The node's part of the status: where each address stands, and what keeps the node from being ready.

use std::collections::{BTreeMap, BTreeSet};

use ipnet::IpNet;
use reconcilers::bgp::{Outcome, with_subjects};
use reconcilers::plan::Subject;
use reconcilers::state::{Backend, HostObject, MgmtdLock, Via};
use reconcilers::text::some_of;

use super::document::{Bgp, Delayed, Kind, Node, Problem, SourceStatus, Status, now};
use super::store::{LastPlan, NodeFacts};

pub(super) enum Standing {
    /// All that it needs is on the host.
    Announced(IpNet, Via),
    /// It is on the host, but FRR lacks a statement that would announce it. Holds why.
    Unconfigured(IpNet, Via, String),
    Waiting(String),
    Failed,
    LeftOut,
}

impl LastPlan {
    pub(super) fn standings(&self) -> impl Iterator<Item = (Subject, Standing)> {
        let additions = self.plan.actions.iter().filter(|action| !action.change.is_removal());
        let changes = additions
            .map(|it| {
                (
                    it.change.object(),
                    &it.subject,
                    &"its changes, or those that they follow, are not made yet" as &dyn std::fmt::Display,
                )
            })
            .chain(self.plan.waiting.iter().map(|it| (&it.object, &it.subject, &it.why as _)));
        let (mut unfinished, mut unconfigured) = (BTreeMap::new(), BTreeMap::new());
        for (object, subject, why) in changes {
            unfinished.insert(subject, why);
            unconfigured.extend(matches!(object, HostObject::Statement(_)).then_some((subject, why)));
        }
        let failed: BTreeSet<_> = self.failures.iter().map(|failure| &failure.subject).collect();
        with_subjects(&self.addresses, &self.overlapping).map(move |(subject, prefix, reason)| {
            let standing = match (&reason.status, unfinished.get(&subject)) {
                (Outcome::LeftOut(_), _) => Standing::LeftOut,
                (Outcome::Waiting(wait), _) => Standing::Waiting(wait.to_string()),
                (Outcome::Announced, None) => {
                    let via = reason.via(self.vrf);
                    match (!unconfigured.is_empty()).then(|| unconfigured.get(&reason.announcer())).flatten()
                    {
                        Some(why) => Standing::Unconfigured(
                            prefix,
                            via,
                            format!("FRR is not configured for it: {why}"),
                        ),
                        None => Standing::Announced(prefix, via),
                    }
                }
                (Outcome::Announced, Some(_)) if failed.contains(&subject.to_string()) => Standing::Failed,
                (Outcome::Announced, Some(why)) => Standing::Waiting(why.to_string()),
            };
            (subject, standing)
        })
    }

    /// The parts of the host that this mode reads, each with why it cannot be read. All bridges count as one.
    fn backends(&self) -> impl Iterator<Item = (&'static str, Option<String>)> {
        let name = |backend: &Backend| match backend {
            Backend::Kernel => "kernel",
            Backend::Frr | Backend::Zebra => "frr",
            Backend::Flows(_) => "openflow",
            Backend::OvsPorts => "ovs-ports",
            Backend::LocalOvn => "local-ovn",
        };
        let optional = [("ovs-ports", Backend::OvsPorts), ("local-ovn", Backend::LocalOvn)]
            .map(|(name, backend)| (name, self.extra_backends.contains(&backend)));
        let optional = optional.into_iter().filter_map(|(part, is_read)| is_read.then_some(part));
        ["kernel", "openflow", "frr"].into_iter().chain(optional).map(move |part| {
            let failure = self.unreadable.iter().find(|(backend, _)| name(backend) == part);
            (part, failure.map(|(_, why)| why.to_string()))
        })
    }
}

impl NodeFacts {
    /// Also notes which have gone up or down.
    pub fn sources(&mut self) -> Vec<SourceStatus> {
        let databases = self.databases.iter().map(|(name, probe)| {
            let (status, problem) = probe();
            SourceStatus {
                name: (*name).to_owned(),
                problem,
                since: 0,
                server: status.member.map(|member| member.to_string()),
                last_message: status.last_message.map(|time| now().saturating_sub(time.elapsed().as_secs())),
            }
        });
        let backends = self.outlook.iter().flat_map(|outlook| outlook.backends());
        // The loop may not need FRR for a while, and so not notice that it hangs.
        let silence = self.bgp.as_ref().and_then(|bgp| bgp.as_ref().err());
        let backends = backends.map(|(name, problem)| SourceStatus {
            name: name.to_owned(),
            problem: problem.or_else(|| silence.filter(|_| name == "frr").cloned()),
            ..SourceStatus::default()
        });
        let age = |source: SourceStatus| SourceStatus {
            since: self.ages.note(&source.name, source.problem.is_none()),
            ..source
        };
        databases.chain(backends).map(age).collect()
    }

    pub fn describe(mut self, status: &mut Status) {
        let mut node = Node {
            sources: self.sources(),
            bgp: self.bgp.as_ref().and_then(|bgp| bgp.as_deref().ok().cloned()),
            mgmtd_lock: self.mgmtd_lock,
            last_pass: self.last_pass,
            recent: self.recent.iter().map(|event| (**event).clone()).collect(),
            counters: self.counters,
            ..Node::default()
        };
        let mut problem = |kind, text| status.problems.push(Problem { kind, text });
        if self.outlook.is_none() {
            problem(Kind::Starting, "the first pass waits for the databases".to_owned());
        } else if self.bgp.is_none() {
            problem(Kind::Starting, "FRR has not said yet what it advertises".to_owned());
        }
        node.bgp.iter().flat_map(Bgp::problems).for_each(|it| problem(it.kind, it.text));
        if let Some(lock) = self.mgmtd_lock {
            problem(Kind::MgmtdLocked, format!("{}; {}", MgmtdLock::TEXT, lock.advice()));
        }
        if let Some(outlook) = &self.outlook {
            outlook.refusals.iter().for_each(|refusal| problem(Kind::Annotation, refusal.to_string()));
            outlook.mismatch.iter().for_each(|why| problem(Kind::Mismatch, why.clone()));
            for failure in &outlook.failures {
                let text = format!("cannot {} {}: {}", failure.action, failure.object, failure.error);
                problem(Kind::FailedChange, text);
            }
            count(outlook, &mut node);
            status.warnings.extend(outlook.warnings.iter().cloned());
            status.warnings.extend(outlook.plan.remarks());
        }
        let down = node.bgp.iter().flat_map(|bgp| &bgp.sessions).filter(|session| !session.is_established());
        let down: BTreeSet<_> = down.map(|it| format!("BGP peer {} is {}", it.peer, it.state)).collect();
        status.warnings.extend(down);
        status.node = Some(node);
    }
}

fn count(outlook: &LastPlan, node: &mut Node) {
    let others = outlook.plan.waiting.iter().filter(|waiting| !matches!(waiting.subject, Subject::Prefix(_)));
    let others = others.map(|it| Delayed { subject: it.subject.to_string(), why: it.why.to_string() });
    node.waiting.extend(others.collect::<BTreeSet<_>>());
    for (subject, standing) in outlook.standings() {
        let counts = &mut node.addresses;
        match standing {
            Standing::Announced(..) => counts.announced += 1,
            Standing::Failed => counts.failed += 1,
            Standing::LeftOut => counts.left_out += 1,
            Standing::Waiting(why) | Standing::Unconfigured(.., why) => {
                counts.waiting += 1;
                node.waiting.push(Delayed { subject: subject.to_string(), why });
            }
        }
    }
    node.failed.clone_from(&outlook.failures);
    node.rt_tables_read_only = outlook.rt_tables_read_only;
    node.refused_annotations = outlook.refusals.len();
    node.held = outlook.plan.held.len();
}

impl Bgp {
    pub(super) fn problems(&self) -> Vec<Problem> {
        if !self.sessions.iter().any(|session| session.is_established()) {
            let text = if self.sessions.is_empty() {
                "FRR has no BGP neighbour, so nothing is advertised"
            } else {
                "no BGP session is established, so nothing is advertised"
            };
            return vec![Problem { kind: Kind::BgpSession, text: text.to_owned() }];
        }
        let mut by_cause = BTreeMap::<_, Vec<_>>::new();
        for gap in &self.not_advertised {
            by_cause.entry(&gap.why).or_default().push(&gap.subject);
        }
        let problem = |(why, prefixes): (_, Vec<_>)| {
            let text = format!("not advertised: {}: {why}", some_of(prefixes));
            Problem { kind: Kind::NotAdvertised, text }
        };
        by_cause.into_iter().map(problem).collect()
    }
}
