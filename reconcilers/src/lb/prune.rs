//! What `apply --prune` removes.

use uuid::Uuid;

use super::desired::{Backend, LbObject, Planner};
use super::read::Inputs;
use crate::plan::Change;

/// The changes that carry out a request to prune one load balancer, rows first. They need no lock: the
/// leader leaves these objects alone, and the transaction is guarded. Probe ports are shared, so they are
/// left to the leader's next audit.
pub fn prune_changes(inputs: &Inputs, balancer: Uuid) -> Vec<Change<LbObject>> {
    let mut planner = Planner::new(inputs).pruning(true);
    planner.balancer(balancer);
    let is_known = inputs.api.tree(balancer).is_some();
    let is_ours_to_do = |change: &Change<LbObject>| match change.object() {
        LbObject::Port(port) => !is_known && port.made_for() == Some(balancer),
        object => Backend::of(object) != Backend::Octavia,
    };
    planner.plan().actions.into_iter().map(|action| action.change).filter(is_ours_to_do).collect()
}
