//! The load balancer daemon and commands, with real OVSDB servers and OpenStack services that can be
//! made to fail. `tests/octavia` has the real services.
#![allow(clippy::unwrap_used, clippy::panic, reason = "test code")]

mod commands;
mod credentials;
mod daemon;
mod deployments;
mod faults;
mod hostile;
mod http;
mod https;
mod limits;
#[path = "../support/namespace.rs"]
mod namespace;
#[path = "../support/node.rs"]
mod node;
mod restores;
mod secrets;
mod services;
mod site;
#[path = "../support/ovsdb.rs"]
mod support;
#[path = "../../reconcilers/tests/lb/world/mod.rs"]
mod world;

use support as ovsdb;
