//! An OVSDB client (RFC 7047 and the extensions of ovsdb-server(7)) and a reader of database files.
//!
//! [`Client`] keeps a replica current, [`fetch`] reads a server once and [`read_file`] reads a file.
//!
//! ```text
//! socket ─► frame ─► decode ─► store ─► Replica::set ─► Client::view
//! ```
//!
//! `frame`, `schema`, `decode`, `store`, `op` and `cluster` touch no socket.

mod bell;
mod client;
mod cluster;
mod connection;
mod decode;
mod error;
mod fetch;
mod file;
mod follow;
mod frame;
#[cfg(any(test, feature = "fuzzing"))]
pub mod fuzz;
mod op;
mod options;
pub mod run_dir;
mod schema;
mod session;
mod store;
mod tls;

pub use bell::Bell;
pub use client::{Client, Probe, Status};
pub use error::{Cause, Error, Result};
pub use fetch::fetch;
pub use file::{MAX_FILE_BYTES, read_file};
pub use options::{Member, Options, Remotes};
pub use tls::Tls;
