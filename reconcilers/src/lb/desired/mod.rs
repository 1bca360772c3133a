//! What is desired: the rows, ports and statuses of each load balancer, and the plan that leads to them.

mod balancer;
mod batch;
mod health;
mod monitor_ports;
mod nat;
mod object;
mod placement;
mod planner;
mod problem;
mod rows;
mod statuses;
mod unknown;
mod unserved;
mod vip_ports;
mod vips;

pub use batch::{Backend, batch};
pub(super) use health::{Health, MemberState, health_checks};
pub use object::{Attachment, HealthCheck, LbKey, LbObject, Nat};
pub(super) use placement::{Placement, placement};
pub(super) use planner::balancer_subject;
pub use planner::{Planner, plan_all, plan_one, unknown_to_octavia};
pub use problem::{ChildFailure, LbProblem, LbWarning, UnknownObject, all_problems};
pub(super) use rows::write_floating_ips;
pub use vips::vips;
