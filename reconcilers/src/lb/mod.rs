//! Octavia load balancers: from Octavia's intent and OVN's topology to rows, Neutron ports and statuses.
//!
//! [`Inputs`] holds all that is known. [`Draft`] lists, for the load balancers that it is asked about,
//! what is desired and what is observed, and hands both to the common differ.

mod affected;
mod attachments;
mod batch;
mod cloud;
mod desire;
mod draft;
mod explain;
mod health;
mod layout;
mod nat;
mod northbound;
mod object;
mod octavia;
mod ports;
mod probe_ports;
mod rows;
mod southbound;
mod statuses;
mod stored;
mod topology;
mod transaction;
mod trust;
mod unknown;
mod unknown_children;
mod unserved;
mod vips;

pub use affected::affected;
pub use batch::{Backend, batch};
pub use cloud::{Cloud, FixedIp, Inputs, Intent, Port, Subnet};
pub use draft::{Draft, plan_all, plan_one, unknown};
pub use explain::{Explanation, explain};
pub use northbound::Northbound;
pub use object::{Attachment, Check, Key, LbObject, Map, Nat, Row, Slot, Status};
pub use octavia::{Balancer, Kind, Listener, Member, Monitor, Operating, Pool, Protocol, Provisioning, Tree};
pub use ports::{MONITOR_OWNER, OWNERS, UNCLAIMED, monitor_port_name, vip_device};
pub use southbound::Southbound;
pub use stored::DatapathKind;
pub use transaction::transaction;
pub use unknown::removals;
pub use vips::vips;
