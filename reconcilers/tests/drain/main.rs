//! Drains and undrains on random clouds. `tests/cli/drain.rs` has them against real servers.

#![allow(clippy::unwrap_used, clippy::panic)]

mod laws;
mod reboots;
mod world;
