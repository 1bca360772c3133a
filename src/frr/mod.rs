//! FRR's running configuration, read and written over its daemons' vty sockets.

mod advertised;
mod connection;
mod evpn;
#[cfg(any(test, feature = "fuzzing"))]
pub mod fuzz;
mod mgmtd;
mod running;
#[cfg(test)]
mod tests;
mod vty;
mod yang;

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use reconcilers::state::Scope;
use tokio::sync::{Notify, OnceCell};

use crate::backend_task::BackendTask;
pub use advertised::BgpdQuery;
pub use connection::FrrDaemon;
use connection::{FrrConnection, FrrEndpoint};
pub use mgmtd::{Inspection, inspect as inspect_mgmtd};
pub use running::RunningConfig;

/// A task that stays connected to one of FRR's daemons.
pub type Frr = BackendTask<FrrConnection>;

impl Frr {
    /// Starts the task. `dir` holds the vty sockets. FRR reports no changes, so it is read every `poll`, and more
    /// often while it starts.
    pub fn spawn(daemon: FrrDaemon, dir: &Path, poll: Duration, scope: Scope, wake: Arc<Notify>) -> Self {
        let socket = dir.join(format!("{}.vty", daemon.name())).into();
        Self::start(FrrEndpoint { daemon, socket, poll, scope, permit: OnceCell::new() }, wake)
    }
}
