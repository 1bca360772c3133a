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

use reconcilers::plan::Change;
use reconcilers::state::{Scope, Statement};
use tokio::sync::{Notify, OnceCell};

use crate::backend_task::BackendTask;
use crate::reading::Reading;
pub use advertised::BgpdQuery;
pub use connection::FrrDaemon;
use connection::{FrrConnection, FrrEndpoint};
pub use mgmtd::{Inspection, inspect as inspect_mgmtd};
pub use running::RunningConfig;

/// A handle on a task that stays connected to FRR. The task ends with the last handle.
#[derive(Clone)]
pub struct Frr {
    task: Arc<BackendTask<FrrConnection>>,
}

impl Frr {
    /// Starts the task. `dir` holds the vty sockets. FRR reports no changes, so it is read every `poll`, and more
    /// often while it starts. `wake` is notified when [`Self::config`] changes.
    pub fn spawn(daemon: FrrDaemon, dir: &Path, poll: Duration, scope: Scope, wake: Arc<Notify>) -> Self {
        let socket = dir.join(format!("{}.vty", daemon.name())).into();
        let endpoint = FrrEndpoint { daemon, socket, poll, scope, permit: OnceCell::new() };
        Self { task: Arc::new(BackendTask::spawn(endpoint, wake)) }
    }

    pub fn config(&self) -> Reading<Arc<RunningConfig>> {
        self.task.reading()
    }

    /// Makes the changes in order, and returns an outcome for each once [`Self::config`] reflects them.
    pub async fn apply(&self, changes: Vec<Change<Statement>>) -> Vec<Result<(), String>> {
        self.task.apply(changes).await
    }

    /// Has the configuration read again soon.
    pub fn audit(&self) {
        self.task.audit();
    }
}
