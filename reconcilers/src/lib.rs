//! The pure core of `ovn-reconciler`.
//!
//! Everything here is a function of its arguments: no I/O, clock, randomness or logging. A snapshot of
//! the databases gives the desired state, and the differ in [`plan`] compares that with what is observed.

pub mod bgp;
pub mod db;
pub mod drain;
pub mod lb;
pub mod net;
pub mod neutron;
pub mod openstack;
mod persistent;
pub mod plan;
pub mod role;
pub mod rules;
pub mod settings;
pub mod snapshot;
pub mod state;
pub mod text;
pub mod vpn;

pub use persistent::Shared;
