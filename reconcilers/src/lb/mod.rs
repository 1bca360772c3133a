//! Octavia load balancers: from Octavia's intent and OVN's topology to rows, Neutron ports and statuses.
//!
//! [`Inputs`] holds all that is known. [`Planner`] lists, for the load balancers that it is asked about,
//! what is desired and what is observed, and hands both to the common differ.

mod believed;
mod desired;
mod explain;
mod job;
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
pub use prune::{Pruning, prunings};
pub use read::{
    ApiState, BalancerRow, DatapathKind, Inputs, Northbound, OUR_PORT_OWNERS, OctaviaState, RowId,
    Southbound, StringMap, Subnets, UNCLAIMED, affected, monitor_port_name, vip_device_id,
};
pub use transaction::transaction;
