//! What is believed: which question to ask next, which answers to trust, and what may be removed.

mod additional_ports;
mod member_subnets;
mod ports;
mod queries;
mod read_all;
mod read_one;
mod trust;
mod unknown_children;

pub use ports::UNCLAIMED;
pub(super) use ports::{OUR_PORT_OWNERS, monitor_port_name, vip_device_id};
pub use queries::{Answer, Answers, Query, Reading, Unfinished};
pub use read_all::{networks_not_in, read_all, read_once};
pub use read_one::{read_monitor_ports, read_subnets, read_vip_ports, stale_monitor_subnets};
pub use trust::Obstacle;
pub(super) use unknown_children::listeners_in;
