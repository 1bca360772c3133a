//! The options of a node, under ovn-bgp-agent's names.

mod connections;
mod load;
pub(super) mod options;
mod serialize;
mod validate;

#[cfg(any(test, feature = "fuzzing"))]
pub(super) use load::interpret;
pub use load::load;
pub use options::{Config, Logging};
