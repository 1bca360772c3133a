//! The facts that the daemon's loops hand over, and the status that follows from them.

use std::collections::{BTreeMap, VecDeque};
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use ipnet::IpNet;
use prometheus_client::metrics::histogram::Histogram;
use reconcilers::bgp::Reason;
use reconcilers::net::IfName;
use reconcilers::plan::{Plan, Subject};
use reconcilers::state::{Backend, HostObject, MgmtdLock};
use reconcilers::vpn::Vni;
use tokio::sync::mpsc;

use super::document::{
    BalancerStatus, Bgp, Counters, Event, FORMAT, Failure, Kind, LastPass, Problem, Reload, Status, now,
};
use crate::ovsdb::Probe;
use crate::problem_log::log_problems;

/// What is left of a pass.
pub struct LastPlan {
    pub addresses: im::OrdMap<IpNet, Reason>,
    pub overlapping: BTreeMap<(IpNet, Vni), Reason>,
    /// The VRF in which those without a VNI enter BGP.
    pub vrf: IfName,
    pub extra_backends: &'static [Backend],
    pub plan: Plan<HostObject>,
    pub failures: Vec<Failure>,
    /// Why a database is not believed.
    pub mismatch: Option<String>,
    pub refusals: Vec<reconcilers::bgp::Refusal>,
    pub warnings: Vec<String>,
    pub unreadable: Vec<(Backend, reconcilers::state::ReadFault)>,
    pub rt_tables_read_only: bool,
}

#[derive(Clone, Default)]
pub(super) struct NodeFacts {
    pub databases: Vec<(&'static str, Probe)>,
    pub outlook: Option<Arc<LastPlan>>,
    pub frr: Option<FrrAccess>,
    /// `None` until FRR has been asked.
    pub bgp: Option<Result<Arc<Bgp>, String>>,
    pub mgmtd_lock: Option<MgmtdLock>,
    pub last_pass: Option<LastPass>,
    pub recent: VecDeque<Arc<Event>>,
    pub counters: Counters,
    pub ages: Ages,
    pass_times: PassTimes,
}

/// How long the passes took, in seconds. Clones share the counts.
#[derive(Clone)]
struct PassTimes(Histogram);

impl Default for PassTimes {
    fn default() -> Self {
        Self(Histogram::new([0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 1.0, 3.0, 10.0]))
    }
}

#[derive(Clone)]
pub(super) struct FrrAccess {
    pub dir: PathBuf,
    pub audit: Duration,
    /// Takes the addresses that FRR has missed.
    pub repairs: mpsc::Sender<Vec<Subject>>,
}

/// Whether each source is up, and since when.
#[derive(Clone, Default)]
pub(super) struct Ages(BTreeMap<String, (bool, u64)>);

impl Ages {
    /// Returns when the source came to be so.
    pub fn note(&mut self, name: &str, up: bool) -> u64 {
        match self.0.get(name) {
            Some(&(was, since)) if was == up => since,
            _ => {
                let since = now();
                self.0.insert(name.to_owned(), (up, since));
                since
            }
        }
    }
}

#[derive(Clone, Default)]
struct Facts {
    started: u64,
    node: Option<NodeFacts>,
    pass_started: Option<Instant>,
    balancers: Option<BalancerStatus>,
    balancer_ages: Ages,
    last_reload: Option<Reload>,
    faults: BTreeMap<&'static str, String>,
}

#[derive(Clone)]
pub struct StatusStore(Arc<Mutex<Facts>>);

impl StatusStore {
    /// How many changes are remembered.
    pub const RECENT: usize = 50;

    pub fn new(has_node: bool, has_balancers: bool) -> Self {
        let (node, balancers) =
            (has_node.then(NodeFacts::default), has_balancers.then(BalancerStatus::default));
        Self(Arc::new(Mutex::new(Facts { started: now(), node, balancers, ..Facts::default() })))
    }

    fn facts(&self) -> MutexGuard<'_, Facts> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(super) fn with_node<T>(&self, visit: impl FnOnce(&mut NodeFacts) -> T) -> Option<T> {
        self.facts().node.as_mut().map(visit)
    }

    pub fn follow_databases(&self, databases: Vec<(&'static str, Probe)>) {
        self.with_node(|node| node.databases = databases);
    }

    pub fn databases_are_current(&self) -> bool {
        let is_current = |(_, probe): &(_, Probe)| probe().1.is_none();
        self.with_node(|node| node.outlook.is_some() && node.databases.iter().all(is_current)) == Some(true)
    }

    /// Has the announced addresses compared with FRR's: all of them at least every `audit`.
    pub fn follow_frr(&self, dir: PathBuf, audit: Duration, repairs: mpsc::Sender<Vec<Subject>>) {
        self.with_node(|node| node.frr = Some(FrrAccess { dir, audit, repairs }));
    }

    pub fn set_mgmtd_lock(&self, lock: Option<MgmtdLock>) {
        self.with_node(|node| node.mgmtd_lock = lock);
    }

    pub fn begin_pass(&self, started: Instant) {
        self.facts().pass_started = Some(started);
    }

    pub fn end_pass(&self, outlook: LastPlan) {
        let mut facts = self.facts();
        let seconds = facts.pass_started.take().map_or(0.0, |started| started.elapsed().as_secs_f64());
        let Some(node) = &mut facts.node else { return };
        node.last_pass = Some(LastPass { time: now(), seconds, actions: outlook.plan.actions.len() });
        let counters = &mut node.counters;
        counters.passes += 1;
        counters.pass_seconds += seconds;
        node.pass_times.0.observe(seconds);
        node.outlook = Some(Arc::new(outlook));
        // A source that goes up or down brings on a pass, so this is when its age starts.
        node.sources();
    }

    pub(super) fn pass_times(&self) -> Option<Histogram> {
        self.with_node(|node| node.pass_times.0.clone())
    }

    /// How long the pass that is under way has taken.
    pub(super) fn pass_time(&self) -> Option<Duration> {
        self.facts().pass_started.map(|started| started.elapsed())
    }

    /// Takes the last few of a number of attempts, and the counts of them all.
    pub fn record(&self, latest: Vec<Event>, changes: usize, failures: usize, drift_repairs: usize) {
        self.with_node(|node| {
            node.recent.extend(latest.into_iter().map(Arc::new));
            node.recent.drain(..node.recent.len().saturating_sub(Self::RECENT));
            node.counters.changes += changes as u64;
            node.counters.failures += failures as u64;
            node.counters.drift_repairs += drift_repairs as u64;
        });
    }

    pub fn record_reannouncement(&self) {
        self.with_node(|node| node.counters.reannouncements += 1);
    }

    pub fn set_balancers(&self, state: &BalancerStatus) {
        let mut facts = self.facts();
        for source in &state.sources {
            facts.balancer_ages.note(&source.name, source.problem.is_none());
        }
        facts.balancers = Some(state.clone());
    }

    pub fn record_reload(&self, error: Option<String>) {
        self.facts().last_reload = Some(Reload { time: now(), error });
    }

    /// Notes why an endpoint cannot be served, or that it can, and logs a change.
    pub(super) fn set_fault(&self, endpoint: &'static str, fault: Option<String>) {
        let faults = &mut self.facts().faults;
        let before = faults.remove(endpoint).map(|error| ((), error));
        let now = fault.clone().map(|error| ((), error));
        log_problems!(before, now, "going on without the {endpoint}", |((), error)| error);
        faults.extend(fault.map(|fault| (endpoint, fault)));
    }

    pub fn status(&self) -> Status {
        // The loops must never wait for the work below.
        let mut facts = self.facts().clone();
        let mut status = Status {
            format: FORMAT,
            version: env!("CARGO_PKG_VERSION").to_owned(),
            time: now(),
            started: facts.started,
            warnings: facts.faults.into_values().collect(),
            ..Status::default()
        };
        let refusal = facts.last_reload.as_ref().and_then(|reload| reload.error.as_ref());
        status.warnings.extend(refusal.map(|error| format!("the last reload was refused: {error}")));
        status.last_reload = facts.last_reload;
        if let Some(node) = facts.node {
            node.describe(&mut status);
        }
        if let Some(state) = facts.balancers {
            describe_balancers(state, &mut facts.balancer_ages, &mut status);
        }
        let down = status.sources().filter_map(|(_, source)| {
            let text = format!("{}: {}", source.name, source.problem.as_ref()?);
            Some(Problem { kind: Kind::Source, text })
        });
        let down: Vec<_> = down.collect();
        status.problems.extend(down);
        status.problems.sort_by_key(|problem| problem.kind);
        status.ready = status.problems.is_empty();
        status
    }
}

fn describe_balancers(mut state: BalancerStatus, ages: &mut Ages, status: &mut Status) {
    if state.sources.is_empty() {
        let text = "the load balancer role is connecting".to_owned();
        status.problems.push(Problem { kind: Kind::Starting, text });
    }
    for (id, warnings) in &state.warnings {
        status.warnings.extend(warnings.iter().map(|warning| format!("load balancer {id}: {warning}")));
    }
    if !state.unknown.is_empty() {
        let count = state.unknown.len();
        status.warnings.push(format!("Octavia does not know {count} load balancers, or parts of them"));
    }
    status.warnings.extend(state.audit_problem.iter().map(|why| format!("the last audit failed: {why}")));
    state
        .sources
        .iter_mut()
        .for_each(|source| source.since = ages.note(&source.name, source.problem.is_none()));
    status.load_balancers = Some(state);
}
