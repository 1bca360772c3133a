//! Octavia load balancers: from Octavia's intent and OVN's topology to rows, Neutron ports and statuses.
//!
//! [`Inputs`] holds all that is known. [`Draft`] lists, for the load balancers that it is asked about,
//! what is desired and what is observed, and hands both to the common differ.

mod believed;
mod desired;
mod explain;
mod prune;
mod read;
mod transaction;

pub use desired::{
    Attachment, Backend, Check, Draft, Key, LbObject, Nat, batch, plan_all, plan_one, unknown, vips,
};
pub use explain::{Explanation, explain};
pub use prune::removals;
pub use read::{
    Cloud, DatapathKind, Inputs, Intent, MONITOR_OWNER, Map, Northbound, OWNERS, Row, Slot, Southbound,
    UNCLAIMED, affected, monitor_port_name, vip_device,
};
pub use transaction::transaction;
