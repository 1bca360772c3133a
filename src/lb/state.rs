//! What the load balancer daemon tells about itself.

use im::OrdMap;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

/// Cheap to clone. Times are seconds since 1970.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct State {
    pub leader: bool,
    pub sources: Vec<Source>,
    /// How many load balancers the leader has read.
    pub balancers: usize,
    /// Load balancers, or subnets with a port to remove, that a pass could not finish.
    pub pending: OrdMap<Uuid, Pending>,
    pub warnings: OrdMap<Uuid, Vec<String>>,
    /// By load balancer: what is kept although Octavia does not know it.
    pub unknown: OrdMap<Uuid, Vec<String>>,
    /// How many passes are under way.
    pub running: usize,
    pub passes: u64,
    pub unfinished_passes: u64,
    pub changes: usize,
    /// Audits that have ended, failed ones included.
    pub audits: u64,
    pub last_audit: Option<u64>,
    pub audit_problem: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Source {
    pub name: String,
    /// `None` if it answered when last asked. A standby asks only the databases.
    pub problem: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Pending {
    pub since: u64,
    pub why: String,
}
