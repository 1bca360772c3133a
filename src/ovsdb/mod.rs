//! An OVSDB client (RFC 7047 and the extensions of ovsdb-server(7)) and a reader of database files.
//!
//! [`Client`] keeps a replica current, [`fetch`] reads a server once and [`read_file`] reads a file.
//!
//! ```text
//! socket ─► frame ─► decode ─► store ─► Replica::set ─► Client::view
//! ```
//!
//! `frame`, `schema`, `decode`, `store`, `shelf`, `requests` and `cluster` touch no socket.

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
mod last_rows;
mod lock_signal;
mod options;
mod requests;
pub mod run_dir;
mod schema;
mod session;
mod shelf;
mod store;

pub use client::{Client, ClientStatus, StatusReader};
pub use error::{Cause, Error, Result};
pub use fetch::fetch;
pub use file::{MAX_FILE_BYTES, read_file};
pub use last_rows::LastRows;
pub use lock_signal::LockSignal;
pub use options::{Member, Options, Remotes, Tls};
