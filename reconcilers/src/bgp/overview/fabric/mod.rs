//! Compares what the chassis should announce with the BGP tables of the fabric.

mod compare;
mod origins;
mod ranges;
mod table;

pub use compare::UnknownSpace;
pub(super) use compare::compare;
pub use table::{Table, TableError};
