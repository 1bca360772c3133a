//! The options that load balancers take from `octavia.conf`.

mod load;
pub(super) mod options;
mod values;

pub(super) use load::reads_variable;
pub use options::{AccountOptions, BalancerOptions};
pub use values::{TlsVersion, parse_http_url, without_credentials};
