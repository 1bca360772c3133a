//! What is believed: which question to ask next, which answers to trust, and what may be removed.

mod api_cache;
mod monitor_ports;
mod queries;
mod read_all;
mod read_one;
mod trust;
mod unknown_children;
mod vip_ports;

pub use api_cache::ApiCache;
pub(super) use monitor_ports::{address_on, is_unused, monitor_ports, preferred_monitor_port};
pub use queries::{Answer, Answers, PROVIDER, Query, Unfinished};
pub use read_all::{networks_not_in, read_all, read_once};
pub use read_one::{read_monitor_ports, read_subnets, read_vip_ports, stale_monitor_subnets};
pub use trust::Obstacle;
pub(super) use vip_ports::{is_failed_create, is_vip_of_another, leftover_vip_ports};
