//! What is desired: the rows, ports and statuses of each load balancer, and the plan that leads to them.

mod admission;
mod backends;
mod balancer;
mod draining;
mod hand_back;
mod health;
mod nat;
mod object;
mod placement;
mod planner;
mod ports;
mod probes;
mod problem;
mod row_keys;
mod rows;
mod serving;
mod source_ranges;
mod statuses;
mod unknown;
mod unserved;

pub(super) use admission::{Admission, MemberState, Verdict};
use backends::{MAX_WEIGHTED_ENTRIES, in_service, keep_positions, weighted, weighted_entries};
use draining::Draining;
pub use hand_back::{HandBack, hand_back};
use health::{Health, check_row, health_checks};
pub use object::{Attachment, Backend, HealthCheck, LbKey, LbObject, Nat, PortGroup};
pub(super) use placement::{Placement, placement};
pub use planner::{Job, Planner, plan_all, unknown_to_octavia};
use planner::{Mode, balancer_subject};
use probes::{MemberProbes, Probe};
pub use problem::{ChildFailure, LbProblem, LbWarning, UnknownObject, all_problems};
use row_keys::{members_in_order, write_children, write_floating_ips, write_frontends, write_settings};
use serving::Serving;
use source_ranges::{MAX_PREFIXES_ON_SWITCHES, MAX_RANGES, SourceRanges};
pub use unknown::{Pruning, prunings};
