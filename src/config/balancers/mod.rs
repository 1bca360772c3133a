//! The options that load balancers take from `octavia.conf`.

pub(super) mod load;
pub(super) mod options;
pub(super) mod values;
