//! What is desired: the rows, ports and statuses of each load balancer, and the plan that leads to them.

mod balancer;
mod health;
mod nat;
mod object;
mod placement;
mod planner;
mod ports;
mod problem;
mod rows;
mod statuses;
mod unknown;
mod unserved;

pub(super) use health::{Health, MemberState, health_checks};
pub use object::{Attachment, Backend, HealthCheck, LbKey, LbObject, Nat};
pub(super) use placement::{Placement, placement};
pub(super) use planner::balancer_subject;
pub use planner::{Job, Planner, plan_all, unknown_to_octavia};
pub use problem::{ChildFailure, LbProblem, LbWarning, UnknownObject, all_problems};
pub(super) use rows::write_floating_ips;
pub use unknown::{Pruning, prunings};
