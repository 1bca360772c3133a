//! Everything of `ovn-reconciler` that touches the world. The decisions are in the `reconcilers` crate.

mod atomic_write;
mod backend_task;
mod backoff;
mod check;
pub mod cli;
pub mod config;
mod db_source;
mod drain;
pub mod frr;
pub mod kernel;
pub mod lb;
mod logging;
mod lost_gateways;
mod missing_mount;
pub mod node;
pub mod openflow;
pub mod openstack;
mod overview;
pub mod ovsdb;
pub mod probes;
mod problem_log;
pub mod stand_in;
pub mod status;
mod tls;
