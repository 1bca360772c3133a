//! Octavia load balancers: from Octavia's objects and OVN's topology to rows, Neutron ports and statuses.
//!
//! Imports point one way. `read` holds what the sources have said, as [`Inputs`]. `believed` decides what to ask
//! next and how far to trust it. `desired` turns that into a plan, through the [`Planner`] and the common differ.
//! The files beside them cut plans into batches and transactions, keep what a leader has learned, and explain.

mod api_cache;
mod believed;
mod desired;
mod explain;
mod job;
mod read;
mod transaction;

pub use api_cache::{ApiCache, WriteFailure, WriteVerdict};
pub use believed::{
    Answer, Answers, Query, Reading, UNCLAIMED, Unfinished, networks_not_in, read_all, read_monitor_ports,
    read_once, read_subnets, read_vip_ports, stale_monitor_subnets,
};
pub use desired::{
    Backend, HandBack, Job, LbObject, LbProblem, Planner, Pruning, UnknownObject, all_problems, hand_back,
    plan_all, prunings, unknown_to_octavia,
};
pub use explain::{Explanation, explain};
pub use job::{JobPlan, batch, blocked_without_neutron, work_left};
pub use read::{ApiState, Inputs, Northbound, OctaviaState, Southbound, StringMap, affected};
pub use transaction::transaction;
