//! The OVSDB client and file reader, against real `ovsdb-server` processes.
#![cfg(test)]

mod cluster;
mod faults;
mod files;
mod monitor;
mod mutated;
mod proxy;
mod random;
mod remotes;
#[path = "../support/ovsdb.rs"]
mod support;
mod tls;
mod transact;
mod zoo;
