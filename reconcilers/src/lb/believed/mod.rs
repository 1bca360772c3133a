//! What is believed: which question to ask next, which answers to trust, and what may be removed.

mod monitor_ports;
mod trust;
mod unknown_children;
mod vip_ports;

pub(super) use monitor_ports::{
    address_on, is_monitored, monitor_port_users, monitor_ports, preferred_monitor_port,
};
pub(super) use vip_ports::{is_failed_create, is_vip_of_another, leftover_vip_ports};
