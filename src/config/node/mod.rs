//! The options of a node, under ovn-bgp-agent's names.

mod connections;
pub(super) mod load;
pub(super) mod options;
mod serialize;
mod validate;
