//! The options of both roles, read from TOML or from oslo.config's INI files.
//!
//! Each option is one entry in a table: `node/options.rs` for a node, and `balancers/options.rs` for
//! `octavia.conf`. Parsing, defaults, warnings and the `config` command all work from those entries.

mod balancers;
mod changes;
#[cfg(any(test, feature = "fuzzing"))]
pub mod fuzz;
mod ini;
mod node;
mod rules;
mod sources;
mod table;
#[cfg(test)]
mod tests;
mod toml_file;
mod value;
mod warnings;

pub use balancers::options::{AccountOptions, BalancerOptions};
pub(crate) use balancers::values::{TlsVersion, parse_http_url, without_credentials};
pub(crate) use changes::changed_options;
pub(crate) use ini::files::decode;
pub(crate) use ini::screen::refuse_secret;
pub use node::load::load;
pub use node::options::{Config, Logging};
pub(crate) use sources::{ConfigSource, ConfigSources, environment};
pub use value::Facility;
pub use warnings::Warning;
pub(crate) use warnings::{WarningKind, error_with_warnings};
