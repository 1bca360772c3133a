//! Runs the load balancer reconciler of `reconcilers::lb` against OVN, Octavia and Neutron.
//!
//! ```text
//! poll of pending lists ─┐
//! change in NB or SB ────┼─► schedule ─► pass: read ─► plan ─► write a batch ─► plan again ...
//! audit of everything ───┘
//! ```
//!
//! Only the holder of a lock in the northbound database does any of this. It is all one future, so a
//! plan sees no other pass half done. Its rows may then queue behind those of others, and each transaction checks that
//! what it rests on has not changed.

mod apis;
mod apply;
mod commits;
mod daemon;
mod hand_back;
mod leader;
mod pass;
mod reader;
mod schedule;
mod wakeup_socket;

pub use apis::Apis;
pub use apply::{Progress, apply};
use daemon::Daemon;
pub use daemon::{Config, spawn};
pub use hand_back::hand_back;
