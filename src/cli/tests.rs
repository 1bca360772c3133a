//! What `status`, `check`, `explain`, `/metrics`, `/readyz`, `plan --check` and `apply` print must agree about
//! every address, over random clouds, hosts, failures and answers of FRR. The laws read only their output.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use fastrand::Rng;
use futures_util::FutureExt;
use hyper::Request;
use reconcilers::bgp;
use reconcilers::bgp::explain::{Evidence, Explanation, explain};
use reconcilers::bgp::report::{FrrView, PlacedAddress, Report};
use reconcilers::db::{Replica, Row};
use reconcilers::plan::{Object, Subject};
use reconcilers::settings::Settings;
use reconcilers::state::{Advertisement, Backend, BgpSession, Filter, ReadFault};
use serde_json::{Value, json};
use testkit::cases::{Case, Reached, damage, for_seeds};
use testkit::cloud::id;
use testkit::simulator::name;

use super::args::PlanFormat;
use super::node::{apply_output, plan_output};
use crate::check;
use crate::node::Pass;
use crate::status::node::FrrAnswer;
use crate::status::{LastPlan, StatusStore, http};

/// A node at some point on its way, the changes that fail there, and what its FRR would answer.
struct Situation {
    settings: Settings,
    pass: Pass,
    errors: Vec<(usize, String)>,
    sessions: Vec<BgpSession>,
    /// The addresses that FRR does not send, and why. It sends the others.
    unsent: BTreeMap<Subject, Advertisement>,
}

impl Situation {
    fn random(rng: &mut Rng) -> Self {
        let Case { mut node, cloud, mut snapshot, .. } = Case::random(rng);
        snapshot.ovs.rows.set("Bridge", id("br-int"), Some(&Row::default().with("name", "br-int")));
        if rng.u8(..4) == 0 {
            let actions = node.plan(&snapshot).actions;
            actions[..rng.usize(..=actions.len())].iter().for_each(|action| node.make(&action.change));
        } else {
            node.apply(&snapshot);
            (0..rng.u8(..3)).for_each(|_| damage(&mut node, &cloud, rng));
        }
        if rng.u8(..8) == 0 {
            let backend = if rng.bool() { Backend::Frr } else { Backend::Flows(name("br-ex")) };
            let readable = node.host.objects.iter().filter(|object| object.key().backend() != backend);
            node.host.objects = readable.cloned().collect();
            node.host.unreadable.push((backend, ReadFault::Failed("it is restarting".into())));
        }
        let pass = Pass::offline(snapshot, &node.settings, node.host);

        let (has_errors, has_gaps) = (rng.u8(..3) == 0, rng.u8(..3) == 0);
        let failing = (0..pass.plan.actions.len()).filter(|_| has_errors && rng.bool());
        let errors = failing.map(|at| (at, "it is refused".to_owned())).collect();
        let state = if rng.u8(..8) == 0 { "Active" } else { "Established" };
        let sessions = ["ipv4Unicast", "ipv6Unicast", BgpSession::EVPN].map(|family| BgpSession {
            vrf: "default".into(),
            peer: "leaf".into(),
            family: family.into(),
            state: state.into(),
            prefixes_sent: 0,
            lacks_policy: false,
        });
        let causes = [
            Advertisement::Missing,
            Advertisement::Filtered(Filter::Community("no-export")),
            Advertisement::NotBestPath("leaf".into()),
        ];
        let gaps: Vec<_> = pass.desired.announced().filter(|_| has_gaps && rng.u8(..4) == 0).collect();
        let with_cause = |prefix| (Subject::Prefix(prefix), rng.choice(causes.clone()).unwrap());
        let unsent = gaps.into_iter().map(with_cause).collect();
        Self { settings: node.settings, pass, errors, sessions: sessions.into(), unsent }
    }

    fn has_session(&self) -> bool {
        self.sessions.iter().any(BgpSession::is_established)
    }

    /// Asks FRR about the addresses now, and again after the grace period.
    fn ask_frr(&self, addresses: Vec<PlacedAddress>, grace_period: Duration) -> FrrView {
        let mut view = FrrView::new(self.sessions.clone(), grace_period);
        for (address, time) in addresses.iter().flat_map(|it| [(it, Duration::ZERO), (it, grace_period)]) {
            let answer = match self.unsent.get(&address.subject) {
                _ if !self.has_session() => address.via.without_peer(address.prefix),
                Some(cause) => cause.clone(),
                None => Advertisement::To(vec!["leaf".into()]),
            };
            view.record(address, answer, true, time);
        }
        view
    }

    fn daemon(&self) -> StatusStore {
        let (store, Pass { snapshot, desired, plan, observed }) = (StatusStore::new(true, false), &self.pass);
        store.end_pass(LastPlan {
            config: Default::default(),
            snapshot: snapshot.clone(),
            observed: observed.clone(),
            desired: desired.clone(),
            plan: plan.clone(),
            errors: self.errors.clone(),
            bgp_vrf: self.settings.vrf,
            extra_backends: bgp::profile(&self.settings).extra_backends,
            unreadable: observed.unreadable.clone(),
            mgmtd_lock: None,
            rt_tables_read_only: false,
        });
        let view = self
            .ask_frr(self.pass.report().placed_addresses(self.settings.vrf).collect(), FrrView::GRACE_PERIOD);
        store.set_frr_answer(Ok(FrrAnswer { view, asked_at: FrrView::GRACE_PERIOD, checked: 0 }));
        store
    }

    fn check(&self) -> String {
        let report = self.pass.report();
        let view = self.ask_frr(check::bgp::addresses_to_ask(report, self.settings.vrf), Duration::ZERO);
        check::Findings(check::node::of_report(Report { frr: Some(&view), ..report })).to_text()
    }

    /// Returns what `explain` says on a live node of each address that the node has a reason for, outside overlapping VRFs.
    fn explanations(&self) -> BTreeMap<String, Explanation> {
        let Pass { snapshot, desired, observed: host, plan, .. } = &self.pass;
        let evidence =
            Evidence { snapshot, settings: &self.settings, desired, host, plan: Some(plan), is_live: true };
        let prefixes = desired.addresses.keys().map(ToString::to_string);
        prefixes.map(|prefix| (prefix.clone(), explain(&prefix, evidence).remove(0))).collect()
    }
}

/// Returns the status code and the body.
fn get(path: &str, store: &StatusStore) -> (u16, String) {
    let response = http::answer(Request::get(path).body(()).unwrap(), store).now_or_never().unwrap().unwrap();
    (response.status().as_u16(), response.into_body())
}

fn number(value: &Value) -> usize {
    value.as_u64().unwrap() as usize
}

fn subjects(list: &Value) -> BTreeSet<&str> {
    list.as_array().unwrap().iter().map(|entry| entry["subject"].as_str().unwrap()).collect()
}

/// Returns the number that stands before `words` in the text.
fn number_before(words: &str, text: &str) -> Option<usize> {
    text.split_once(words).map(|(before, _)| before.rsplit(' ').next().unwrap().parse().unwrap())
}

#[test]
fn the_reports_cannot_disagree_about_an_address() {
    let reached = [
        ("have an announced address", 40),
        ("have a waiting address", 15),
        ("have a failed address", 2),
        ("have an announced address that FRR does not send", 5),
        ("are ready", 15),
        ("have nothing left to do", 8),
    ];
    let reached = reached.map(|(what, percent)| Reached::new(what, percent));
    for_seeds(|rng| {
        let situation = Situation::random(rng);
        let store = situation.daemon();
        let (status, text, metrics) =
            (json!(store.status()), store.status().to_text(), get("/metrics", &store).1);
        let (node, check) = (&status["node"], situation.check());
        let all = format!("{text}\n{check}");
        let metric = |series: &str| {
            let start = format!("ovn_reconciler_{series} ");
            metrics.lines().find_map(|line| line.strip_prefix(&start)).unwrap().parse::<usize>().unwrap()
        };

        // The daemon's four voices give the same counts, and the same readiness.
        let states = ["announced", "waiting", "failed", "left_out"];
        let counts @ [announced, waiting, failed, left_out] =
            states.map(|state| number(&node["addresses"][state]));
        assert_eq!(states.map(|state| metric(&format!("addresses{{state=\"{state}\"}}"))), counts);
        let line =
            format!(" {announced} announced, {waiting} waiting, {failed} failed, {left_out} left out\n");
        assert!(text.contains(&line), "{all}");
        let (advertised, gaps) =
            (number(&node["bgp"]["advertised"]), subjects(&node["bgp"]["not_advertised"]));
        let filtered = subjects(&node["bgp"]["filtered"]);
        assert_eq!(
            ["advertised", "unadvertised", "filtered"].map(|kind| metric(&format!("{kind}_addresses"))),
            [advertised, gaps.len(), filtered.len()]
        );
        assert_eq!(number_before(" advertised, ", text.split_once("\nNode\n").unwrap().1), Some(advertised));
        let ready = status["ready"] == true;
        assert_eq!(
            [metric("ready") == 1, get("/readyz", &store).0 == 200, text.starts_with("Ready")],
            [ready; 3]
        );
        assert!(!ready || failed == 0 && gaps.is_empty(), "{all}");

        // `explain` says of each address what `status` lists, and its own list of needs bears it out.
        let (listed_waiting, listed_failed) = (subjects(&node["waiting"]), subjects(&node["failed"]));
        let (mut explained, mut unfinished, mut unsent) = (0, 0, Vec::new());
        let mut lingers = false;
        for (prefix, explanation) in situation.explanations() {
            let said = explanation.to_string();
            let (is_waiting, is_failing) =
                (listed_waiting.contains(&*prefix), listed_failed.contains(&*prefix));
            let (has_gap, all) = (gaps.contains(&*prefix), format!("{said}\n{all}"));
            let is_announced = said.contains(" is announced by this node.");
            let lacks_something = said.contains(" should be announced by this node, but ");
            assert!(!(is_announced || lacks_something) || said.contains(" NO  ") == lacks_something, "{all}");
            // The field `announced` also covers an address that is not withdrawn yet, which is work left to do.
            let is_lingering = said.contains(" is still announced by this node, but ");
            assert_eq!(json!(explanation)["announced"], is_announced || is_lingering, "{all}");
            lingers |= is_lingering;
            if said.contains("it is inside ") {
                // It has the state of its subnet, which gets its own turn.
            } else if is_announced {
                explained += 1;
                let cause = situation.unsent.get(&Subject::Prefix(prefix.parse().unwrap()));
                let is_meant = situation.has_session() && cause.is_some_and(Advertisement::is_as_meant);
                let is_fault = !is_meant && (cause.is_some() || !situation.has_session());
                assert_eq!(
                    (is_waiting, has_gap, filtered.contains(&*prefix)),
                    (false, is_fault, is_meant),
                    "{all}"
                );
                unsent.extend(cause.map(|cause| (prefix, cause)));
            } else if lacks_something {
                unfinished += 1;
                assert!(is_waiting || is_failing, "{all}");
            } else {
                assert!(!has_gap && (is_waiting || !said.contains("; waiting: ")), "{all}");
            }
        }
        // `explain` gives no verdict on an address that a second VRF has too.
        let is_about = |count: usize, explained: usize| {
            (explained..=explained + situation.pass.desired.overlapping.len()).contains(&count)
        };
        assert!(is_about(announced, explained), "explain counts {explained}\n{all}");

        // `check` counts the same addresses as not in place, and names the same as not sent.
        if situation.has_session() {
            let counted = |forms: [&str; 2]| forms.into_iter().find_map(|form| number_before(form, &check));
            let absent =
                counted([" address that is not in place", " addresses that are not in place"]).unwrap_or(0);
            assert!(
                is_about(absent, unfinished) && absent <= waiting + failed,
                "explain counts {unfinished}\n{all}"
            );
            let faults: Vec<_> =
                check.lines().filter(|line| line.starts_with("PROBLEM  advertised")).collect();
            assert!(faults.is_empty() || !ready && !gaps.is_empty(), "{all}");
            for (prefix, cause) in &unsent {
                let start = if cause.is_as_meant() { "ok       filtered" } else { "PROBLEM  advertised" };
                let line = check.lines().find(|it| it.starts_with(start) && it.ends_with(&cause.to_string()));
                assert!(
                    line.is_some_and(|line| line.contains(prefix) || line.contains(" more: ")),
                    "{prefix}\n{all}"
                );
            }
            let all_sent = counted([" address reaches every peer", " addresses reach every peer"]);
            let is_sound = absent == 0 && gaps.is_empty() && (filtered.is_empty() || advertised > 0);
            assert_eq!(all_sent, is_sound.then(|| announced - filtered.len()), "{all}");
        } else {
            assert!(!ready && advertised == 0 && check.contains("PROBLEM  bgp-peers"), "{all}");
        }

        // `plan --check` and `apply` succeed exactly if `status` shows nothing left to do.
        let mut kinds = status["problems"].as_array().unwrap().iter().map(|problem| &problem["kind"]);
        let left = waiting
            + failed
            + listed_waiting.len()
            + number(&node["held"])
            + number(&node["last_pass"]["actions"]);
        let is_done = left == 0 && !kinds.any(|kind| kind == "mismatch");
        let plan = plan_output(&situation.pass, PlanFormat::Text, true);
        let apply = apply_output(None, 0, &situation.pass);
        assert_eq!([!plan.work_left, !apply.work_left], [is_done; 2], "{all}");
        assert!(!(lingers && is_done), "{all}");

        let seen = [explained > 0, waiting > 0, failed > 0, !unsent.is_empty(), ready, is_done];
        reached.iter().zip(seen).for_each(|(reached, is_seen)| reached.count_if(is_seen));
    });
}
