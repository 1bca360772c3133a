//! The OVSDB client and file reader, against real `ovsdb-server` processes.
#![cfg(test)]

mod busy;
mod cluster;
mod faults;
mod files;
mod monitor;
mod mutated;
mod random;
mod remotes;
mod tls;
mod transact;
mod zoo;
