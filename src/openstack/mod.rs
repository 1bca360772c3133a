//! Clients of Keystone, Octavia, Neutron and Octavia's driver agent.
//!
//! Each call gives a whole answer or an error: never part of a list, and never "not found" unless the
//! service itself said so.

mod account;
mod driver_agent;
mod error;
mod keystone;
mod login;
mod neutron;
mod octavia;
mod refused_logins;
mod response;
mod rest;
mod secrets;
mod splitter;

pub use account::Account;
pub use driver_agent::DriverAgent;
pub use error::{Cause, Error, Result};
pub use neutron::Neutron;
pub use octavia::Octavia;
