//! Octavia load balancers: from Octavia's objects and OVN's topology to rows, Neutron ports and statuses.
//!
//! Imports point one way. `read` holds what the sources have said, as [`Inputs`]. `believed` decides what to ask
//! next and how far to trust it. `desired` turns that into a plan, through the [`Planner`] and the common differ.
//! The files beside them cut plans into the daemon's jobs, prunings and transactions, and explain them.

mod believed;
mod desired;
mod explain;
mod job;
mod neutron_write;
mod prune;
mod read;
mod transaction;

pub use believed::{
    Answer, Answers, ApiCache, Obstacle, PROVIDER, Query, Unfinished, networks_not_in, read_all,
    read_monitor_ports, read_once, read_subnets, read_vip_ports, stale_monitor_subnets,
};
pub use desired::{
    Attachment, Backend, ChildFailure, HealthCheck, LbKey, LbObject, LbProblem, LbWarning, Nat, Planner,
    UnknownObject, all_problems, batch, plan_all, plan_one, unknown_to_octavia, vips,
};
pub use explain::{Explanation, explain};
pub use job::{Job, JobPlan, blocked_without_neutron, work_left};
pub use neutron_write::{WriteFailure, WriteVerdict};
pub use prune::{Pruning, prunings};
pub use read::{
    ApiState, BalancerRow, DatapathKind, Inputs, Northbound, OctaviaState, RowId, Southbound, StringMap,
    Subnets, UNCLAIMED, affected,
};
pub use transaction::transaction;
