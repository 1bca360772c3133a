//! The flows of an Open vSwitch bridge, read and written over its OpenFlow management socket.

mod actions;
mod connection;
#[cfg(any(test, feature = "fuzzing"))]
pub mod fuzz;
mod matches;
mod message;
#[cfg(test)]
mod tests;
mod wire;

use std::path::PathBuf;
use std::sync::Arc;

use reconcilers::net::IfName;
use reconcilers::plan::Change;
use reconcilers::state::{Flow, Scope};
use tokio::sync::Notify;

use crate::backend_task::BackendTask;
use crate::reading::Reading;
use connection::{BridgeConnection, BridgeEndpoint};

/// A handle on a task that stays connected to one bridge. The task ends with the last handle.
#[derive(Clone)]
pub struct Bridge(Arc<BackendTask<BridgeConnection>>);

impl Bridge {
    /// Starts the task. `socket` is `NAME.mgmt` in Open vSwitch's run directory. `wake` is notified when
    /// [`Self::flows`] changes.
    pub fn spawn(name: IfName, socket: PathBuf, scope: Scope, wake: Arc<Notify>) -> Self {
        Self(Arc::new(BackendTask::spawn(BridgeEndpoint { name, socket, cookies: scope.flow_cookies }, wake)))
    }

    /// Returns every flow of table 0, and those of other tables that are in scope, in the order of their keys.
    pub fn flows(&self) -> Reading<Arc<[Flow]>> {
        self.0.reading()
    }

    /// Makes the changes, and returns an outcome for each once [`Self::flows`] reflects them. A removal takes only
    /// the flow with that very key and cookie, and succeeds if there is none.
    pub async fn apply(&self, changes: Vec<Change<Flow>>) -> Vec<Result<(), String>> {
        self.0.apply(changes).await
    }

    /// Has the flows read again soon.
    pub fn audit(&self) {
        self.0.audit();
    }
}
