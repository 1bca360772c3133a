//! The node's part of the status. It prints the report of the last pass, and adds the node's sources.

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use itertools::Itertools;
use reconcilers::bgp::report::{
    AddressState, FrrView, Problem, Report, Sighting, StartupStage, Surroundings,
};
use reconcilers::bgp::{Desired, profile};
use reconcilers::net::IfName;
use reconcilers::plan::{Action, Plan, Subject};
use reconcilers::snapshot::Snapshot;
use reconcilers::state::{Backend, HostObject, MgmtdLock, Observed, ReadFault};

use super::document::{
    Attempt, BgpStatus, Counters, DaemonStatus, FailedChange, Filtered, LastPass, NodeStatus, SourceAges,
    SourceStatus, Unadvertised, WaitingEntry, unix_time,
};
use crate::config::Config;
use crate::ovsdb::StatusReader;

/// What a pass leaves behind for the status.
pub struct LastPlan {
    pub config: Arc<Config>,
    pub snapshot: Snapshot,
    pub observed: Observed,
    pub desired: Arc<Desired>,
    pub plan: Plan<HostObject>,
    /// The positions of the plan's actions whose last attempt failed, each with its error.
    pub errors: Vec<(usize, String)>,
    pub bgp_vrf: IfName,
    /// The backends that the method reads besides the kernel, the flows and bgpd.
    pub extra_backends: &'static [Backend],
    pub unreadable: Vec<(Backend, ReadFault)>,
    pub mgmtd_lock: Option<MgmtdLock>,
    pub rt_tables_read_only: bool,
}

impl LastPlan {
    pub(super) fn report<'a>(&'a self, frr: Option<&'a FrrView>) -> Report<'a> {
        let Self { desired, plan, errors, .. } = self;
        Report { desired, plan, errors, frr, mgmtd_lock: self.mgmtd_lock, surroundings: None }
    }

    pub(super) fn surroundings(&self) -> Surroundings {
        let Self { config, snapshot, observed, desired, .. } = self;
        Surroundings::survey(snapshot, &profile(&config.settings()), desired, observed, observed.vitals)
    }

    /// Lists the parts of the host that are read, each with why it cannot be. All bridges count as one part.
    fn backends(&self) -> impl Iterator<Item = (&'static str, Option<String>)> {
        let name = |backend: &Backend| match backend {
            Backend::Kernel => "kernel",
            Backend::Frr | Backend::Zebra => "frr",
            Backend::Flows(_) => "openflow",
            Backend::OvsPorts => "ovs-ports",
            Backend::LocalOvn => "local-ovn",
        };
        let extra = self.extra_backends.iter().filter(|backend| **backend != Backend::Zebra).map(name);
        ["kernel", "openflow", "frr"].into_iter().chain(extra).map(move |part| {
            let fault = self.unreadable.iter().find(|(backend, _)| name(backend) == part);
            (part, fault.map(|(_, fault)| fault.to_string()))
        })
    }
}

/// The result of one round of questions to FRR.
#[derive(Clone)]
pub(crate) struct FrrAnswer {
    pub view: FrrView,
    /// When the round began, on the clock of `view`.
    pub asked_at: Duration,
    /// When it ended, in seconds since 1970.
    pub checked: u64,
}

impl FrrAnswer {
    fn describe(&self) -> BgpStatus {
        let entry = |subject: &Subject, sighting: &Sighting| Unadvertised {
            subject: subject.to_string(),
            prefix: sighting.prefix,
            since: self.checked.saturating_sub(self.asked_at.saturating_sub(sighting.since).as_secs()),
            why: sighting.advertisement.to_string(),
        };
        let filtered = self.view.filtered().map(|(subject, sighting, filter)| Filtered {
            address: entry(subject, sighting),
            by: <&str>::from(filter).to_owned(),
        });
        BgpStatus {
            checked: self.checked,
            sessions: self.view.sessions.clone(),
            advertised: self.view.advertised(),
            not_advertised: self.view.unadvertised().map(|(subject, it)| entry(subject, it)).collect(),
            filtered: filtered.collect(),
        }
    }
}

/// All that is known of the node. It is cheap to clone.
#[derive(Clone, Default)]
pub(super) struct NodeFacts {
    pub databases: Vec<(&'static str, StatusReader)>,
    pub last_plan: Option<Arc<LastPlan>>,
    /// It is `None` until FRR has been asked.
    pub frr: Option<Result<FrrAnswer, String>>,
    /// A fault that a sound node can have for a moment has been there for longer.
    pub fleeting_fault_has_lasted: bool,
    pub last_pass: Option<LastPass>,
    pub recent: VecDeque<Arc<Attempt>>,
    pub counters: Counters,
    pub ages: SourceAges,
}

impl NodeFacts {
    /// Lists the sources, and notes which of them have gone up or down.
    pub fn sources(&mut self) -> Vec<SourceStatus> {
        let databases = self.databases.iter().map(|(name, read_status)| {
            let (status, problem) = read_status();
            let server = status.member.map(|member| member.to_string());
            let last_message =
                status.last_message.map(|at| unix_time().saturating_sub(at.elapsed().as_secs()));
            SourceStatus { server, last_message, ..SourceStatus::new(name, problem) }
        });
        // The loop may not need FRR for a while, and so not notice that it hangs.
        let silence = self.frr.as_ref().and_then(|answer| answer.as_ref().err());
        let backends = self.last_plan.iter().flat_map(|last| last.backends()).map(|(name, problem)| {
            SourceStatus::new(name, problem.or_else(|| silence.filter(|_| name == "frr").cloned()))
        });
        let mut sources: Vec<_> = databases.chain(backends).collect();
        self.ages.stamp(&mut sources);
        sources
    }

    pub fn describe(mut self, status: &mut DaemonStatus) {
        let sources = self.sources();
        let frr = self.frr.as_ref().and_then(|answer| answer.as_ref().ok());
        let mut node = NodeStatus {
            sources,
            bgp: frr.map(FrrAnswer::describe),
            last_pass: self.last_pass,
            recent: self.recent.iter().map(|attempt| (**attempt).clone()).collect(),
            counters: self.counters,
            ..NodeStatus::default()
        };
        match &self.last_plan {
            None => status.add([Problem::Starting(StartupStage::FirstPass)]),
            Some(last) => {
                let mut found = last.surroundings();
                found.faults.retain(|fault| self.fleeting_fault_has_lasted || !fault.can_be_fleeting());
                let report =
                    Report { surroundings: Some(&found), ..last.report(frr.map(|answer| &answer.view)) };
                status.add(self.frr.is_none().then_some(Problem::Starting(StartupStage::FrrAnswer)));
                status.add(report.problems());
                node.rt_tables_read_only = last.rt_tables_read_only;
                describe_report(report, &mut node);
            }
        }
        status.node = Some(node);
    }
}

fn describe_report(report: Report, node: &mut NodeStatus) {
    let others = report.plan.waiting.iter().filter(|waiting| !matches!(waiting.subject, Subject::Prefix(_)));
    let others = others.map(|it| WaitingEntry { subject: it.subject.to_string(), why: it.why.to_string() });
    node.waiting.extend(others.collect::<BTreeSet<_>>());
    for (subject, state) in report.addresses() {
        let counts = &mut node.addresses;
        match state {
            AddressState::Announced => counts.announced += 1,
            AddressState::Held(departure) => {
                counts.held += 1;
                let cause = departure.hold().map(|cause| cause.to_string());
                let owner = departure.origin.as_ref().map(|origin| format!("last owner: {origin}"));
                let why = cause.into_iter().chain(owner).join("; ");
                node.held_addresses.push(WaitingEntry { subject: subject.to_string(), why });
            }
            AddressState::Failed => counts.failed += 1,
            AddressState::LeftOut => counts.left_out += 1,
            AddressState::Waiting(delay) => {
                counts.waiting += 1;
                node.waiting.push(WaitingEntry { subject: subject.to_string(), why: delay.to_string() });
            }
        }
    }
    let failures = report.failures().map(|(Action { change, subject, .. }, error)| FailedChange {
        subject: subject.to_string(),
        action: change.verb().to_owned(),
        object: change.object().to_string(),
        error: error.to_owned(),
    });
    node.failed = failures.collect();
    node.mgmtd_lock = report.mgmtd_lock;
    node.refused_annotations = report.desired.refusals.len();
    node.held = report.plan.held.len();
}
