//! Keeps a daemon that is told to stop running until it has withdrawn the gateways that ovn-controller has given up.
//!
//! At a shutdown, systemd stops ovn-controller and then this daemon, with no pause in which OVN could move a gateway.

use std::cell::Cell;
use std::time::Duration;

use reconcilers::bgp::{Desired, Outcome};
use tokio::sync::{Mutex, MutexGuard, Notify};
use tokio::time::timeout;
use tracing::{info, warn};

use super::{Inputs, Pass};

const TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Stage {
    #[default]
    Running,
    /// The pass under way has all that ovn-controller wrote to Open vSwitch before the signal.
    Looking,
    WaitingForOvn,
}

#[derive(Default)]
pub struct Shutdown {
    had_tunnels: Cell<bool>,
    stage: Cell<Stage>,
    wants_pass: Notify,
    may_exit: Notify,
    writing: Mutex<()>,
}

impl Shutdown {
    /// Puts the exit off until the guard is dropped. A plan that is cut short can leave an address that has lost one
    /// form of its announcement, and lacks the other.
    pub(super) async fn defer(&self) -> MutexGuard<'_, ()> {
        self.writing.lock().await
    }

    /// Notes a pass whose changes to the kernel have been made.
    pub(super) fn note(&self, Pass { snapshot, desired, .. }: &Pass) {
        // ovn-controller takes its tunnels down when it gives up its ports, and leaves both for a restart.
        let has_tunnels = snapshot.ovs.rows.has_tunnels();
        self.had_tunnels.set(self.had_tunnels.get() || has_tunnels);
        if self.stage.get() == Stage::Running {
            return;
        }
        if has_tunnels || !announces_gateway(desired) {
            self.may_exit.notify_one();
        } else if self.stage.replace(Stage::WaitingForOvn) == Stage::Looking {
            info!("ovn-controller has left; waiting for OVN to move this node's gateways");
        }
    }

    /// Returns when the loop must call [`Self::catch_up`], and then begin another pass.
    pub(super) async fn pass_is_due(&self) {
        self.wants_pass.notified().await;
    }

    /// Waits for the updates that Open vSwitch has yet to deliver.
    pub(super) async fn catch_up(&self, inputs: &Inputs) {
        inputs.ovs_caught_up().await;
        self.stage.set(Stage::Looking);
    }

    /// Returns when the daemon may exit. The node's loop must go on running meanwhile.
    pub async fn finish(&self) {
        if self.had_tunnels.get() {
            self.await_withdrawal().await;
        }
        drop(timeout(TIMEOUT, self.defer()).await);
    }

    async fn await_withdrawal(&self) {
        // A pass that is under way may be older than ovn-controller's end, or in the middle of the withdrawal.
        self.wants_pass.notify_one();
        if timeout(TIMEOUT, self.may_exit.notified()).await.is_err()
            && self.stage.get() == Stage::WaitingForOvn
        {
            warn!("OVN has not moved this node's gateways in time, so their addresses stay announced");
        }
    }
}

/// Tells whether an address that a gateway brought is called for, held, or in doubt.
fn announces_gateway(desired: &Desired) -> bool {
    let called_for = desired.reasons().filter(|(_, it)| it.status == Outcome::Announced);
    let kept = desired.departures().filter(|(_, it)| desired.doubt.is_some() || it.hold().is_some());
    let mut origins = called_for.map(|(_, it)| &it.origin).chain(kept.flat_map(|(_, it)| &it.origin));
    origins.any(|origin| origin.gateway.is_some())
}
