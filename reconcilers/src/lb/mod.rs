//! Octavia load balancers: from Octavia's intent and OVN's topology to rows, Neutron ports and statuses.
//!
//! [`Inputs`] holds all that is known. [`Planner`] lists, for the load balancers that it is asked about,
//! what is desired and what is observed, and hands both to the common differ.

mod believed;
mod desired;
mod explain;
mod prune;
mod read;
mod transaction;

pub use desired::{
    Attachment, Backend, HealthCheck, LbKey, LbObject, Nat, Planner, batch, plan_all, plan_one,
    unknown_to_octavia, vips,
};
pub use explain::{Explanation, explain};
pub use prune::prune_changes;
pub use read::{
    ApiState, BalancerRow, DatapathKind, Inputs, Northbound, OUR_PORT_OWNERS, OctaviaState, RowId,
    Southbound, StringMap, UNCLAIMED, affected, monitor_port_name, vip_device_id,
};
pub use transaction::transaction;
