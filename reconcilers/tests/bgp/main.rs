//! The BGP reconciler, from rows to plans, against a modelled cloud and a simulated host.

#![allow(clippy::unwrap_used, clippy::panic)]

mod addresses;
mod laws;
mod simulator;
mod takeover;
mod tenants;
mod wiring;
mod world;
