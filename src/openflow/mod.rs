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
use reconcilers::state::Scope;
use tokio::sync::Notify;

use crate::backend_task::BackendTask;
use connection::{BridgeConnection, BridgeEndpoint};

/// A task that stays connected to one bridge. It reads every flow of table 0, and those of other tables that are in
/// scope, in the order of their keys. A removal takes only the flow with that very key and cookie, and succeeds if
/// there is none.
pub type Bridge = BackendTask<BridgeConnection>;

impl Bridge {
    /// Starts the task. `socket` is `NAME.mgmt` in Open vSwitch's run directory.
    pub fn spawn(name: IfName, socket: PathBuf, scope: Scope, wake: Arc<Notify>) -> Self {
        Self::start(BridgeEndpoint { name, socket, cookies: scope.flow_cookies }, wake)
    }
}
