//! Keeps the facts that the daemon's loops hand over, and makes the status from them.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use prometheus_client::metrics::histogram::Histogram;
use reconcilers::bgp::report::{Problem, StartupStage};
use reconcilers::plan::Subject;
use reconcilers::text::count;
use tokio::sync::mpsc;

use super::document::{
    Attempt, BalancerStatus, Counters, DaemonStatus, FORMAT, LastPass, LastReload, SourceAges, unix_time,
};
use super::node::{FrrAnswer, LastPlan, NodeFacts};
use crate::ovsdb::StatusReader;
use crate::problem_log::log_problems;

/// The upper bounds of the histogram of pass times, in seconds.
const PASS_TIME_BUCKETS: [f64; 9] = [0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 1.0, 3.0, 10.0];

/// Where and how often to ask FRR, and whom to tell what it has missed.
#[derive(Clone)]
pub struct FrrAccess {
    pub dir: PathBuf,
    /// Every address is looked up at least this often.
    pub audit_interval: Duration,
    /// Takes the addresses whose announcements are due to be repeated. They are an input of the next pass.
    pub missed: mpsc::Sender<Vec<Subject>>,
}

#[derive(Clone, Default)]
pub(super) struct Facts {
    started: u64,
    node: Option<NodeFacts>,
    pub frr_access: Option<FrrAccess>,
    /// When the pass that is under way began.
    pub pass_started: Option<Instant>,
    /// What was stuck at the last look.
    pub stuck: Option<&'static str>,
    balancers: Option<BalancerStatus>,
    balancer_ages: SourceAges,
    last_reload: Option<LastReload>,
    /// Why an endpoint cannot be served, by its name.
    endpoint_faults: BTreeMap<&'static str, String>,
}

/// A handle that all threads share.
#[derive(Clone)]
pub struct StatusStore {
    facts: Arc<Mutex<Facts>>,
    /// A daemon has it only with the node's role.
    pub(super) pass_times: Option<Histogram>,
}

impl StatusStore {
    /// How many attempts at a change are remembered.
    pub(crate) const MAX_RECENT: usize = 50;

    pub fn new(has_node: bool, has_balancers: bool) -> Self {
        let (node, balancers) =
            (has_node.then(NodeFacts::default), has_balancers.then(BalancerStatus::default));
        let facts = Arc::new(Mutex::new(Facts { started: unix_time(), node, balancers, ..Facts::default() }));
        Self { facts, pass_times: has_node.then(|| Histogram::new(PASS_TIME_BUCKETS)) }
    }

    pub(super) fn facts(&self) -> MutexGuard<'_, Facts> {
        self.facts.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(super) fn with_node<T>(&self, visit: impl FnOnce(&mut NodeFacts) -> T) -> Option<T> {
        self.facts().node.as_mut().map(visit)
    }

    pub(crate) fn follow_databases(&self, databases: Vec<(&'static str, StatusReader)>) {
        self.with_node(|node| node.databases = databases);
    }

    pub(crate) fn databases_are_current(&self) -> bool {
        let is_current = |(_, read_status): &(_, StatusReader)| read_status().1.is_none();
        self.with_node(|node| node.last_plan.is_some() && node.databases.iter().all(is_current)) == Some(true)
    }

    pub(crate) fn follow_frr(&self, access: FrrAccess) {
        self.facts().frr_access = Some(access);
    }

    pub(crate) fn set_frr_answer(&self, answer: Result<FrrAnswer, String>) {
        self.with_node(|node| {
            node.frr = Some(answer);
            node.sources();
        });
    }

    pub(crate) fn begin_pass(&self, started: Instant) {
        self.facts().pass_started = Some(started);
    }

    pub(crate) fn end_pass(&self, last: LastPlan) {
        let seconds = self.facts().pass_started.take().map_or(0.0, |started| started.elapsed().as_secs_f64());
        self.pass_times.iter().for_each(|histogram| histogram.observe(seconds));
        self.with_node(|node| {
            node.last_pass = Some(LastPass { time: unix_time(), seconds, actions: last.plan.actions.len() });
            node.counters.passes += 1;
            node.counters.pass_seconds += seconds;
            node.last_plan = Some(Arc::new(last));
            // A source that goes up or down brings on a pass, so this is when its age starts.
            node.sources();
        });
    }

    /// Remembers the latest attempts at a change, given newest first, and lets `count` update the counters.
    pub(crate) fn record_attempts(&self, latest: Vec<Attempt>, count: impl FnOnce(&mut Counters)) {
        self.with_node(|node| {
            node.recent.extend(latest.into_iter().rev().map(Arc::new));
            node.recent.drain(..node.recent.len().saturating_sub(Self::MAX_RECENT));
            count(&mut node.counters);
        });
    }

    pub(crate) fn set_balancers(&self, balancers: &BalancerStatus) {
        let (mut facts, mut balancers) = (self.facts(), balancers.clone());
        facts.balancer_ages.stamp(&mut balancers.sources);
        facts.balancers = Some(balancers);
    }

    pub(crate) fn record_reload(&self, error: Option<String>) {
        self.facts().last_reload = Some(LastReload { time: unix_time(), error });
    }

    /// Notes why an endpoint cannot be served, or that it can, and logs a change.
    pub(super) fn set_fault(&self, endpoint: &'static str, fault: Option<String>) {
        let faults = &mut self.facts().endpoint_faults;
        let (before, after) =
            (faults.remove(endpoint).map(|error| ((), error)), fault.clone().map(|error| ((), error)));
        log_problems!(before, after, "going on without the {endpoint}", |((), error)| error);
        faults.extend(fault.map(|fault| (endpoint, fault)));
    }

    pub fn status(&self) -> DaemonStatus {
        // The loops must never wait for the work below.
        let facts = self.facts().clone();
        let refusal = facts.last_reload.as_ref().and_then(|reload| reload.error.as_ref());
        let refusal = refusal.map(|error| format!("the last reload was refused: {error}"));
        let mut status = DaemonStatus {
            format: FORMAT,
            version: env!("CARGO_PKG_VERSION").to_owned(),
            time: unix_time(),
            started: facts.started,
            warnings: facts.endpoint_faults.into_values().chain(refusal).collect(),
            stuck: facts.stuck.map(str::to_owned),
            last_reload: facts.last_reload,
            ..DaemonStatus::default()
        };
        if let Some(node) = facts.node {
            node.describe(&mut status);
        }
        if let Some(balancers) = facts.balancers {
            describe_balancers(balancers, &mut status);
        }
        let down = status.sources().filter_map(|(_, it)| Some((it.name.clone(), it.problem.clone()?)));
        let down: Vec<_> = down.collect();
        status.add(down.iter().map(|(name, cause)| Problem::SourceDown { name, cause }));
        status.problems.sort_by_key(|problem| problem.kind);
        status.ready = status.problems.is_empty();
        status
    }
}

fn describe_balancers(balancers: BalancerStatus, status: &mut DaemonStatus) {
    status.add(balancers.sources.is_empty().then_some(Problem::Starting(StartupStage::Balancers)));
    for (id, warnings) in &balancers.warnings {
        status.warnings.extend(warnings.iter().map(|warning| format!("load balancer {id}: {warning}")));
    }
    if !balancers.unknown.is_empty() {
        let what = count(
            balancers.unknown.len(),
            "load balancer, or parts of it",
            "load balancers, or parts of them",
        );
        status.warnings.push(format!("Octavia does not know {what}"));
    }
    status.warnings.extend(balancers.audit_problem.iter().map(|why| format!("the last audit failed: {why}")));
    status.load_balancers = Some(balancers);
}
