//! Writes the rows that ovn-octavia-provider can manage. A daemon would undo that, so this takes its lock.

use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use reconcilers::db::Op;
use reconcilers::lb::{self, ApiState, Backend, HandBack};
use tokio::sync::watch;
use tokio::time::timeout;

use super::daemon::LOCK;
use super::{Config, Daemon};
use crate::status::BalancerStatus;

/// How long the server is given to grant a lock that is free.
const LOCK_TIMEOUT: Duration = Duration::from_secs(5);

/// Converts every load balancer that has no obstacle. `announce` gets them all before anything is written. In the
/// result, one that could not be written has that as its obstacle.
pub async fn hand_back(
    config: Config,
    may_open: bool,
    announce: impl FnOnce(&[HandBack]) -> Result<()>,
) -> Result<Vec<HandBack>> {
    let daemon = Daemon::new(config, watch::Sender::new(BalancerStatus::default()))?;
    daemon.nb.ready().await.context("cannot read the northbound database")?;
    daemon.sb.ready().await.context("cannot read the southbound database")?;
    let locked = async {
        while !daemon.nb.status().lock_held {
            daemon.wake.notified().await;
        }
    };
    timeout(LOCK_TIMEOUT, locked).await.map_err(|_| {
        anyhow!("another process holds the lock {LOCK}; stop every load balancer daemon first, or it would undo this")
    })?;
    let inputs = daemon.apis.read_once(daemon.inputs(ApiState::default())).await?;
    let mut all = lb::hand_back(&inputs, may_open);
    announce(&all)?;
    for HandBack { id, changes, obstacle, .. } in all.iter_mut().filter(|it| !it.changes.is_empty()) {
        let mut ops = vec![Op::Comment(format!("ovn-reconciler: hand back load balancer {id}"))];
        ops.extend(lb::transaction(&inputs, *id, &Vec::from_iter(&*changes)));
        if let Err(error) = daemon.transact(ops).await {
            *obstacle = Some(format!("its rows were not written: {error}; try again"));
            continue;
        }
        for release in changes.iter().filter(|it| Backend::of(it.object()) == Backend::Neutron) {
            if let Err(error) = daemon.apis.write(release).await {
                tracing::warn!(%id, %error, "a former member's floating IP stays centralised, and still works");
            }
        }
    }
    Ok(all)
}
