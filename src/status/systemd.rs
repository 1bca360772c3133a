//! Tells systemd when the daemon is up, that it is alive, and how it is doing.

use std::convert::Infallible;
use std::time::{Duration, Instant};

use sd_notify::NotifyState;
use tokio::time::sleep;
use tracing::{debug, warn};

use super::{StatusStore, liveness};

/// A start that takes longer waits for a database, which is no reason to fail the unit.
const START_TIMEOUT: Duration = Duration::from_secs(5);
const MAX_NOTIFY_INTERVAL: Duration = Duration::from_secs(5);

/// Tells systemd, if it has asked to be told.
pub fn notify(states: &[NotifyState]) {
    if let Err(error) = sd_notify::notify(states) {
        debug!(%error, "cannot notify systemd");
    }
}

pub(crate) fn reloading() {
    let time = NotifyState::monotonic_usec_now();
    notify(&[NotifyState::Reloading].into_iter().chain(time).collect::<Vec<_>>());
}

pub(super) async fn keep_informed(store: &StatusStore) -> Infallible {
    if std::env::var_os("NOTIFY_SOCKET").is_none() {
        return std::future::pending().await;
    }
    // The faults that end the daemon all come before its first pass, and so fail "systemctl start".
    let started = Instant::now();
    while store.with_node(|node| node.last_plan.is_none()) == Some(true) && started.elapsed() < START_TIMEOUT
    {
        sleep(Duration::from_millis(20)).await;
    }
    notify(&[NotifyState::Ready]);

    let pause =
        sd_notify::watchdog_enabled().map_or(MAX_NOTIFY_INTERVAL, |limit| MAX_NOTIFY_INTERVAL.min(limit / 3));
    let mut told = String::new();
    loop {
        match liveness::stuck(store).await {
            None => notify(&[NotifyState::Watchdog]),
            Some(what) => warn!(what, "stuck; the watchdog is not fed"),
        }
        let headline = store.status().headline();
        if headline != told {
            notify(&[NotifyState::Status(&headline)]);
            told = headline;
        }
        sleep(pause).await;
    }
}
