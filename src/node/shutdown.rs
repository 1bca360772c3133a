//! Keeps a daemon that is told to stop running until it has withdrawn the gateways that ovn-controller has given up.
//!
//! At a shutdown, systemd stops ovn-controller and then this daemon, with no pause in which OVN could move a gateway.

use std::cell::Cell;
use std::time::Duration;

use reconcilers::bgp::Outcome;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};
use tracing::warn;

use super::Pass;

/// What ovn-controller wrote before it ended gets this long to reach the loop.
const LAST_UPDATES: Duration = Duration::from_millis(50);
const TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Default)]
pub struct Shutdown {
    had_tunnels: Cell<bool>,
    is_under_way: watch::Sender<bool>,
}

impl Shutdown {
    /// Notes whether ovn-controller has taken its tunnels down, and what a gateway brought is still announced.
    pub(super) fn note(&self, Pass { snapshot, desired, .. }: &Pass) {
        let has_tunnels = snapshot.ovs.rows.has_tunnels();
        self.had_tunnels.set(self.had_tunnels.get() || has_tunnels);
        let announces_gateway = || {
            let called_for = desired.reasons().filter(|(_, it)| it.status == Outcome::Announced);
            let pending =
                desired.departures().filter(|_| desired.doubt.is_some()).flat_map(|(_, it)| &it.origin);
            called_for.map(|(_, it)| &it.origin).chain(pending).any(|origin| origin.gateway.is_some())
        };
        self.is_under_way.send_replace(self.had_tunnels.get() && !has_tunnels && announces_gateway());
    }

    /// Returns when the daemon may exit. The node's loop must go on running meanwhile.
    pub async fn finish(&self) {
        sleep(LAST_UPDATES).await;
        let mut is_under_way = self.is_under_way.subscribe();
        if timeout(TIMEOUT, is_under_way.wait_for(|it| !it)).await.is_err() {
            warn!(
                "ovn-controller has left, but OVN still has a gateway here, whose addresses stay announced"
            );
        }
    }
}
