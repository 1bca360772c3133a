//! What is desired: the rows, ports and statuses of each load balancer, and the plan that leads to them.

mod attachments;
mod balancer;
mod batch;
mod health;
mod monitor_ports;
mod nat;
mod object;
mod planner;
mod rows;
mod statuses;
mod unknown;
mod unserved;
mod vip_ports;
mod vips;

pub(super) use attachments::{Reach, reach};
pub use batch::{Backend, batch};
pub(super) use health::{Health, checks};
pub use object::{Attachment, Check, Key, LbObject, Nat};
pub use planner::{Draft, plan_all, plan_one, unknown};
pub(super) use rows::write_floating_ips;
pub use vips::vips;
