//! Carries out `apply --prune`. No daemon ever does this, so the process that was asked does it itself.

use std::collections::BTreeSet;

use anyhow::{Context, Result};
use reconcilers::db::Op;
use reconcilers::lb::{self, Backend, Inputs, LbObject};
use reconcilers::openstack::Port;
use reconcilers::plan::Change;
use uuid::Uuid;

use super::{Daemon, Progress};

/// Gives the number of changes. The rows of `inputs` must have been read before Octavia was, or a child
/// that was made in between would seem unknown. A load balancer that fails does not stop the others.
pub(super) async fn prune(daemon: &Daemon, inputs: &Inputs, progress: Progress<'_>) -> usize {
    let mut changes = 0;
    let mut record = |change: &Change<LbObject>| {
        changes += 1;
        progress(&format!("  {change}"));
    };
    for id in BTreeSet::from_iter(lb::unknown_to_octavia(&lb::plan_all(inputs)).map(|(id, _)| id)) {
        progress(&format!("Pruning load balancer {id}."));
        if let Err(error) = prune_one(daemon, inputs, id, &mut record).await {
            progress(&format!("{id}: {error:#}"));
        }
    }
    changes
}

async fn prune_one(
    daemon: &Daemon,
    inputs: &Inputs,
    id: Uuid,
    record: &mut impl FnMut(&Change<LbObject>),
) -> Result<()> {
    let changes = lb::prune_changes(inputs, id);
    let (rows, others): (Vec<_>, Vec<_>) =
        changes.iter().partition(|change| Backend::of(change.object()) == Backend::Northbound);
    let mut ops = vec![Op::Comment(format!("ovn-reconciler: prune load balancer {id}"))];
    ops.extend(lb::transaction(inputs, id, &rows));
    daemon.nb.transact(ops).await.context("its rows were not written, and may have changed; try again")?;
    rows.into_iter().for_each(&mut *record);
    let neutron = &daemon.apis.neutron;
    for change in others {
        match change.object() {
            LbObject::Port(Port { id: Some(port), .. }) => neutron.delete_port(*port).await?,
            LbObject::Refresh { floating_ip, .. } => neutron.refresh_floating_ip(*floating_ip).await?,
            _ => continue,
        }
        record(change);
    }
    Ok(())
}
