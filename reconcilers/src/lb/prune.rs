//! What `apply --prune` removes.

use std::collections::BTreeSet;

use uuid::Uuid;

use super::desired::{Backend, LbObject, Planner, plan_all, unknown_to_octavia};
use super::read::Inputs;
use crate::plan::Change;

/// The changes that remove what Octavia does not know of one load balancer. They need no lock, because the
/// leader leaves these objects alone and the transaction is guarded.
pub struct Pruning {
    pub balancer: Uuid,
    /// These come first, in one transaction.
    pub northbound: Vec<Change<LbObject>>,
    /// Monitor ports are not among these. They are shared, so they are left to the leader's next audit.
    pub neutron: Vec<Change<LbObject>>,
}

/// Returns the changes for each load balancer of which Octavia does not know all or a part. The rows must have
/// been read before Octavia was, or a child that was made in between would seem unknown.
pub fn prunings(inputs: &Inputs) -> impl Iterator<Item = Pruning> {
    let balancers: BTreeSet<_> = unknown_to_octavia(&plan_all(inputs)).map(|it| it.balancer).collect();
    balancers.into_iter().map(|balancer| {
        let mut planner = Planner::new(inputs).pruning(true);
        planner.balancer(balancer);
        let is_included = |change: &Change<LbObject>| match change.object() {
            LbObject::Port(port) => inputs.api.tree(balancer).is_none() && port.made_for() == Some(balancer),
            object => Backend::of(object) != Backend::Octavia,
        };
        let changes = planner.plan().actions.into_iter().map(|action| action.change).filter(is_included);
        let (northbound, neutron) = changes.partition(|it| Backend::of(it.object()) == Backend::Northbound);
        Pruning { balancer, northbound, neutron }
    })
}
