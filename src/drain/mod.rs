//! Carries out a drain or an undrain: plans, commits, and waits for OVN and FRR.
//!
//! Each round plans anew from the present rows. So a conflict, a router that is made meanwhile and an earlier run
//! that was interrupted need no code of their own.

mod databases;
mod progress;
mod run;

pub use databases::Databases;
pub use run::{Drain, Outcome};
