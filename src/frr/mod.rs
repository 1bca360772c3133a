//! FRR's running configuration, read and written over its daemons' vty sockets.

mod advertised;
mod evpn;
#[cfg(any(test, feature = "fuzzing"))]
pub mod fuzz;
mod mgmtd;
mod running;
mod session;
#[cfg(test)]
mod tests;
mod vty;
mod yang;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use reconcilers::plan::Change;
use reconcilers::state::{RouterAdvertisement, Statement};
use tokio::sync::{Notify, OnceCell};

use crate::backend_task::BackendTask;
use crate::reading::Reading;
pub use advertised::BgpdQuery;
pub use mgmtd::{Inspection, inspect as inspect_mgmtd};
pub use running::Running;
use session::{Connection, Daemon, Target};

/// A handle on a task that stays connected to FRR. The task ends with the last handle.
#[derive(Clone)]
pub struct Frr {
    task: Arc<BackendTask<Connection>>,
}

impl Frr {
    /// `dir` holds the vty sockets. FRR reports no changes, so it is read every `poll`, and more often while
    /// it starts. `wake` is notified when [`Self::config`] changes.
    pub fn spawn(dir: PathBuf, poll: Duration, wake: Arc<Notify>) -> Self {
        Self::follow(Daemon::Bgpd, true, &dir, poll, wake)
    }

    /// As [`Self::spawn`], for the statements of VRFs and interfaces instead of BGP's. It has this node's
    /// one session with mgmtd, so it is for the process that writes.
    pub fn spawn_zebra(dir: PathBuf, poll: Duration, wake: Arc<Notify>) -> Self {
        Self::follow(Daemon::Zebra, true, &dir, poll, wake)
    }

    /// As [`Self::spawn_zebra`], but it cannot write, and never connects to mgmtd.
    pub fn watch_zebra(dir: PathBuf, poll: Duration, wake: Arc<Notify>) -> Self {
        Self::follow(Daemon::Zebra, false, &dir, poll, wake)
    }

    fn follow(daemon: Daemon, writes: bool, dir: &Path, poll: Duration, wake: Arc<Notify>) -> Self {
        let socket = dir.join(format!("{}.vty", daemon.name())).into();
        let target = Target { daemon, socket, poll, writes, permit: OnceCell::new() };
        Self { task: Arc::new(BackendTask::spawn(target, wake)) }
    }

    pub fn config(&self) -> Reading<Arc<Running>> {
        self.task.reading()
    }

    /// Makes the changes in order, and returns an outcome for each once [`Self::config`] reflects them.
    pub async fn apply(&self, changes: Vec<Change<Statement>>) -> Vec<Result<(), String>> {
        let plain = |change| match change {
            Change::Update {
                from,
                to: Statement::RouterAdvertisement { advert: RouterAdvertisement::Suppress, .. },
            } => Change::Remove(from),
            other => other,
        };
        self.task.apply(changes.into_iter().map(plain).collect()).await
    }

    /// Has the configuration read again soon.
    pub fn audit(&self) {
        self.task.audit();
    }
}
