//! The daemon's state at one moment, as `status --format json` prints it. Times are seconds since 1970.

use std::collections::BTreeMap;
use std::time::SystemTime;

use im::OrdMap;
use ipnet::IpNet;
use reconcilers::bgp::report::{InStatus, Problem, ProblemKind};
use reconcilers::state::{BgpSession, MgmtdLock};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

pub(super) const FORMAT: u32 = 1;

pub(crate) fn unix_time() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs()
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct DaemonStatus {
    pub format: u32,
    pub version: String,
    pub time: u64,
    pub started: u64,
    /// It is true if `problems` is empty.
    pub ready: bool,
    pub problems: Vec<ProblemEntry>,
    /// These deserve a look, but leave the daemon ready.
    pub warnings: Vec<String>,
    /// It names the thread or pass that is stuck, if one is. Only a restart cures that.
    pub stuck: Option<String>,
    pub last_reload: Option<LastReload>,
    pub node: Option<NodeStatus>,
    pub load_balancers: Option<BalancerStatus>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ProblemEntry {
    pub kind: ProblemKind,
    pub text: String,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LastReload {
    pub time: u64,
    /// Why the reload was refused, if it was.
    pub error: Option<String>,
}

/// A database, daemon or service that is read.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct SourceStatus {
    pub name: String,
    /// It is `None` while it is connected and current.
    pub problem: Option<String>,
    /// When it last went up or down.
    pub since: u64,
    pub server: Option<String>,
    pub last_message: Option<u64>,
}

impl SourceStatus {
    pub fn new(name: &str, problem: Option<String>) -> Self {
        Self { name: name.to_owned(), problem, ..Self::default() }
    }
}

/// Remembers, by name, whether each source is up and since when.
#[derive(Clone, Default)]
pub(super) struct SourceAges(BTreeMap<String, (bool, u64)>);

impl SourceAges {
    /// Notes which sources have gone up or down, and fills in `since` for all of them.
    pub fn stamp(&mut self, sources: &mut [SourceStatus]) {
        for source in sources {
            let is_up = source.problem.is_none();
            source.since =
                self.0.get(&source.name).filter(|old| old.0 == is_up).map_or_else(unix_time, |old| old.1);
            self.0.insert(source.name.clone(), (is_up, source.since));
        }
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct NodeStatus {
    pub sources: Vec<SourceStatus>,
    pub addresses: AddressCounts,
    /// The addresses that stay announced although OVN does not call for them.
    #[serde(default)]
    pub held_addresses: Vec<WaitingEntry>,
    pub waiting: Vec<WaitingEntry>,
    pub failed: Vec<FailedChange>,
    /// How many changes are put off because the desired state is in doubt.
    pub held: usize,
    /// The daemon may not give routing tables their names, and does without.
    pub rt_tables_read_only: bool,
    /// It is `None` until FRR has answered, and while it does not.
    pub bgp: Option<BgpStatus>,
    /// Who has held the lock of FRR's mgmtd for some seconds.
    pub mgmtd_lock: Option<MgmtdLock>,
    #[serde(default)]
    pub refused_annotations: usize,
    pub last_pass: Option<LastPass>,
    /// The latest attempts at a change, oldest first.
    pub recent: Vec<Attempt>,
    pub counters: Counters,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct AddressCounts {
    pub announced: usize,
    #[serde(default)]
    pub held: usize,
    pub waiting: usize,
    pub failed: usize,
    pub left_out: usize,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct WaitingEntry {
    pub subject: String,
    pub why: String,
}

/// A change that is still planned, and whose last attempt failed.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct FailedChange {
    pub subject: String,
    pub action: String,
    pub object: String,
    pub error: String,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct BgpStatus {
    pub checked: u64,
    pub sessions: Vec<BgpSession>,
    /// How many of the addresses that are in place reach at least one peer.
    pub advertised: usize,
    /// The addresses that are in place, and that a fault has kept from every peer for the whole grace period.
    pub not_advertised: Vec<Unadvertised>,
    /// The addresses that are in place, and that FRR holds back on purpose. An older daemon does not say.
    #[serde(default)]
    pub filtered: Vec<Filtered>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Filtered {
    #[serde(flatten)]
    pub address: Unadvertised,
    /// The kind of policy.
    pub by: String,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Unadvertised {
    pub prefix: IpNet,
    /// The prefix, with its VNI if several have it.
    pub subject: String,
    pub since: u64,
    pub why: String,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct LastPass {
    pub time: u64,
    pub seconds: f64,
    pub actions: usize,
}

/// One attempt at a change.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Attempt {
    pub time: u64,
    pub action: String,
    pub object: String,
    pub subject: String,
    pub reason: String,
    /// It undid what someone else had done to the host.
    pub drift: bool,
    pub error: Option<String>,
}

/// The totals since the daemon started.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Counters {
    pub passes: u64,
    pub pass_seconds: f64,
    pub changes: u64,
    pub failures: u64,
    pub drift_repairs: u64,
    pub reannouncements: u64,
    /// These two count the addresses that were handed to FRR, and taken from it.
    #[serde(default)]
    pub announcements: u64,
    #[serde(default)]
    pub withdrawals: u64,
}

/// What the load balancer role says of itself. It is cheap to clone.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct BalancerStatus {
    pub leader: bool,
    /// A standby reads only the databases.
    pub sources: Vec<SourceStatus>,
    /// How many load balancers the leader has read.
    pub count: usize,
    /// The load balancers, and the subnets with a port to remove, that a pass could not finish.
    pub pending: OrdMap<Uuid, PendingBalancer>,
    /// What is kept although Octavia does not know it, by load balancer. An older daemon does not say.
    #[serde(default)]
    pub unknown: OrdMap<Uuid, Vec<String>>,
    /// The warnings of each load balancer. The document lists them with the daemon's other warnings.
    #[serde(skip)]
    pub warnings: OrdMap<Uuid, Vec<String>>,
    /// How many passes are under way.
    #[serde(skip)]
    pub running: usize,
    pub passes: u64,
    pub unfinished_passes: u64,
    pub changes: usize,
    /// How many audits have ended, failed ones included.
    #[serde(skip)]
    pub audits: u64,
    pub last_audit: Option<u64>,
    pub audit_problem: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PendingBalancer {
    pub since: u64,
    pub why: String,
}

impl DaemonStatus {
    /// Lists each problem where its description says.
    pub(super) fn add<'a>(&mut self, problems: impl IntoIterator<Item = Problem<'a>>) {
        for problem in problems {
            match problem.describe().status {
                InStatus::NotReady(kind) => {
                    self.problems.push(ProblemEntry { kind, text: problem.to_string() })
                }
                InStatus::Warning => self.warnings.push(problem.to_string()),
                InStatus::Unlisted => {}
            }
        }
    }

    /// Lists the sources of both roles, each with the name of its role.
    pub(super) fn sources(&self) -> impl Iterator<Item = (&'static str, &SourceStatus)> {
        let node = self.node.iter().flat_map(|node| &node.sources).map(|source| ("node", source));
        let balancers = self.load_balancers.iter().flat_map(|balancers| &balancers.sources);
        node.chain(balancers.map(|source| ("load_balancers", source)))
    }
}
