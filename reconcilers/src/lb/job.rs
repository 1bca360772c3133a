//! The choices of one pass over a job: what to read, what to write next, and when to stop.

use uuid::Uuid;

use super::desired::{Backend, Job, LbObject, Planner, unknown_to_octavia};
use super::read::{ApiState, Inputs, OctaviaState, affected};
use crate::openstack::BalancerTree;
use crate::plan::{Change, Plan};

/// The plan of one job, and what follows if none of it can be carried out.
pub struct JobPlan {
    pub plan: Plan<LbObject>,
    /// Another pass is needed even if nothing that is watched changes.
    pub needs_retry: bool,
    /// Octavia does not have the load balancer and nothing is left of it, so it can be forgotten.
    pub is_gone: bool,
}

impl Job {
    /// Returns the jobs that a change in OVN makes due. Until the first audit has ended, a load balancer
    /// that has not been read is left to that audit, which is the cheaper way to read it.
    pub fn after_change(old: &Inputs, new: &Inputs) -> impl Iterator<Item = Self> {
        let is_read = |id: &Uuid| new.api.listed || new.api.balancers.contains_key(id);
        affected(old, new).into_iter().filter(is_read).map(Self::Balancer)
    }

    pub fn id(self) -> Uuid {
        let (Self::Balancer(id) | Self::Subnet(id)) = self;
        id
    }

    /// Returns whether a pass must begin by reading Octavia, even if no poll has shown a request.
    pub fn must_read_octavia(self, api: &ApiState) -> bool {
        match api.balancers.get(&self.id()) {
            Some(OctaviaState::Found(tree)) => tree.is_pending(),
            Some(OctaviaState::NotFound { .. }) => false,
            Some(OctaviaState::Unreadable(_)) | None => true,
        }
    }

    pub fn plan(self, inputs: &Inputs) -> JobPlan {
        let planner = Planner::new(inputs, [self], false);
        let (plan, state) = (planner.plan(), inputs.api.balancers.get(&self.id()));
        let is_pending = inputs.api.tree(self.id()).is_some_and(|tree| tree.is_pending());
        let is_gone = matches!(state, Some(OctaviaState::NotFound { .. })) && plan.is_converged();
        JobPlan { plan, needs_retry: planner.awaits_probes() || is_pending, is_gone }
    }
}

impl JobPlan {
    /// Returns the changes to make next, all for one backend that has not failed in this pass.
    pub fn next_batch(&self, failed: &[Backend]) -> Option<(Backend, Vec<&Change<LbObject>>)> {
        let usable = Backend::ALL.into_iter().filter(|backend| !failed.contains(backend));
        usable.map(|backend| (backend, batch(&self.plan, backend))).find(|(_, changes)| !changes.is_empty())
    }
}

/// Returns the changes for `backend` that wait for no other backend. They make one transaction, or one report.
pub fn batch(plan: &Plan<LbObject>, backend: Backend) -> Vec<&Change<LbObject>> {
    let mut taken: Vec<bool> = Vec::with_capacity(plan.actions.len());
    for action in &plan.actions {
        let ready = action.after.iter().all(|first| taken.get(*first) == Some(&true));
        taken.push(ready && Backend::of(action.change.object()) == backend);
    }
    plan.actions.iter().zip(taken).filter(|(_, taken)| *taken).map(|(action, _)| &action.change).collect()
}

/// Returns the backends that a pass must not write to once it has failed to read Neutron. A request is never
/// answered from what Neutron said before it.
pub fn blocked_without_neutron(tree: &BalancerTree) -> &'static [Backend] {
    if tree.is_pending() { &[Backend::Neutron, Backend::Octavia] } else { &[Backend::Neutron] }
}

/// Counts what further audits can still do for a plan. None of them removes what Octavia does not know.
pub fn work_left(plan: &Plan<LbObject>) -> usize {
    plan.actions.len() + plan.waiting.len() + plan.held.len() - unknown_to_octavia(plan).count()
}
