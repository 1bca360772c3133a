//! The flows of an Open vSwitch bridge, read and written over its OpenFlow management socket.

mod actions;
mod connection;
#[cfg(any(test, feature = "fuzzing"))]
pub mod fuzz;
mod matches;
mod message;
mod tables;
#[cfg(test)]
mod tests;
mod wire;

pub use connection::Bridge;
pub use tables::tables_in_use;
