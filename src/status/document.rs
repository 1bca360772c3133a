//! The daemon's state at one moment, as `status --format json` prints it. Times are seconds since 1970.

use std::time::SystemTime;

use im::OrdMap;
use ipnet::IpNet;
use reconcilers::state::{BgpSession, MgmtdLock};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

pub(super) const FORMAT: u32 = 1;

pub fn now() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs()
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Status {
    pub format: u32,
    pub version: String,
    pub time: u64,
    pub started: u64,
    /// Whether `problems` is empty.
    pub ready: bool,
    pub problems: Vec<Problem>,
    /// What deserves a look, but leaves the daemon ready.
    pub warnings: Vec<String>,
    pub last_reload: Option<Reload>,
    pub node: Option<Node>,
    pub load_balancers: Option<BalancerStatus>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Problem {
    pub kind: Kind,
    pub text: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    Starting,
    Source,
    Mismatch,
    FailedChange,
    BgpSession,
    NotAdvertised,
    MgmtdLocked,
    Annotation,
}

impl Kind {
    /// Names nothing of the cloud, so anyone may read it.
    pub fn summary(self) -> &'static str {
        match self {
            Self::Starting => "still starting",
            Self::Source => "a source is out of reach",
            Self::Mismatch => "a database does not match this node",
            Self::FailedChange => "a change keeps failing",
            Self::BgpSession => "no BGP session is established",
            Self::NotAdvertised => "an address is not advertised",
            Self::MgmtdLocked => "FRR's mgmtd is locked",
            Self::Annotation => "an EVPN annotation is refused",
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Reload {
    pub time: u64,
    /// Why it was refused.
    pub error: Option<String>,
}

/// A database, daemon or service that is read.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct SourceStatus {
    pub name: String,
    /// `None` while it is connected and current.
    pub problem: Option<String>,
    /// When it last went up or down.
    pub since: u64,
    pub server: Option<String>,
    pub last_message: Option<u64>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Node {
    pub sources: Vec<SourceStatus>,
    pub addresses: Addresses,
    pub waiting: Vec<Delayed>,
    pub failed: Vec<Failure>,
    /// Changes that are put off because the desired state is in doubt.
    pub held: usize,
    /// The daemon may not give routing tables their names, and does without.
    pub rt_tables_read_only: bool,
    /// `None` until FRR has answered, and while it does not.
    pub bgp: Option<Bgp>,
    /// Who has held the lock of FRR's mgmtd for some seconds.
    pub mgmtd_lock: Option<MgmtdLock>,
    #[serde(default)]
    pub refused_annotations: usize,
    pub last_pass: Option<LastPass>,
    /// Oldest first.
    pub recent: Vec<Event>,
    pub counters: Counters,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Addresses {
    pub announced: usize,
    pub waiting: usize,
    pub failed: usize,
    pub left_out: usize,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Delayed {
    pub subject: String,
    pub why: String,
}

/// A change that is still planned, and whose last attempt failed.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Failure {
    pub subject: String,
    pub action: String,
    pub object: String,
    pub error: String,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Bgp {
    pub checked: u64,
    pub sessions: Vec<BgpSession>,
    /// How many announced addresses reach at least one peer.
    pub advertised: usize,
    /// Those that have reached none for a while.
    pub not_advertised: Vec<Gap>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Gap {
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
pub struct Event {
    pub time: u64,
    pub action: String,
    pub object: String,
    pub subject: String,
    pub reason: String,
    /// It undid what someone else had done to the host.
    pub drift: bool,
    pub error: Option<String>,
}

/// Since the start.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Counters {
    pub passes: u64,
    pub pass_seconds: f64,
    pub changes: u64,
    pub failures: u64,
    pub drift_repairs: u64,
    pub reannouncements: u64,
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

impl Status {
    /// Each with the name of its role.
    pub(super) fn sources(&self) -> impl Iterator<Item = (&'static str, &SourceStatus)> {
        let node = self.node.iter().flat_map(|node| &node.sources).map(|source| ("node", source));
        let balancers = self.load_balancers.iter().flat_map(|balancers| &balancers.sources);
        node.chain(balancers.map(|source| ("load_balancers", source)))
    }
}
