//! Decides how a chassis gives up its gateways for maintenance, and how it gets them back.
//!
//! ```text
//! Northbound, Southbound ─► Cloud ─decide─► Decision ─► transaction
//! ```
//!
//! OVN runs a gateway on the live member of its group that has the highest priority. A drain reorders the members,
//! and records the former ranks beside them, so that any host can undo it.

mod cloud;
mod decide;
mod obstacle;
mod progress;
mod ranking;
mod tables;
mod transaction;

pub use cloud::{Cloud, UnknownChassis};
pub use decide::{Decision, Direction, Request};
pub use obstacle::{Obstacle, Unfit};
pub use progress::{Gateway, Move};
pub use ranking::Ranking;
pub(crate) use ranking::{ANY_DRAINED, drained_in};
pub use tables::{Northbound, Southbound};
