//! The load balancer daemon and commands, with real OVSDB servers and OpenStack services that can be
//! made to fail. `tests/octavia` has the real services.
#![allow(clippy::unwrap_used, clippy::panic, reason = "test code")]

mod commands;
mod credentials;
mod daemon;
mod deployments;
mod faults;
mod hand_back;
mod hostile;
mod https;
mod limits;
mod old_octavia;
mod restores;
mod secrets;
mod services;
mod site;

const PROGRAM: &str = env!("CARGO_BIN_EXE_ovn-reconciler");
