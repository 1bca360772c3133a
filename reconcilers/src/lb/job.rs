//! The daemon's unit of work, and the choices of one pass over it: what to read, what to write next, and
//! when to stop.

use uuid::Uuid;

use super::desired::{Backend, LbObject, Planner, batch, unknown_to_octavia};
use super::read::{ApiState, Inputs, OctaviaState, affected};
use crate::openstack::BalancerTree;
use crate::plan::{Change, Plan};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Job {
    Balancer(Uuid),
    /// Removes the monitor ports of a subnet that no load balancer uses.
    Subnet(Uuid),
}

/// The plan of one job, and what follows if none of it can be carried out.
pub struct JobPlan {
    pub plan: Plan<LbObject>,
    /// Another pass is needed even if nothing that is watched changes.
    pub needs_retry: bool,
    /// Octavia does not have the load balancer and nothing is left of it, so it can be forgotten.
    pub is_gone: bool,
}

impl Job {
    /// Returns the jobs that follow an audit. Together they cover the plan of everything.
    pub fn all(inputs: &Inputs) -> impl Iterator<Item = Self> {
        let subnets = inputs.api.monitor_ports.keys().copied().map(Self::Subnet);
        inputs.balancers().into_iter().map(Self::Balancer).chain(subnets)
    }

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
        let mut planner = Planner::new(inputs);
        match self {
            Self::Balancer(id) => planner.balancer(id),
            Self::Subnet(id) => planner.unused_monitor_ports(id),
        }
        let (plan, state) = (planner.plan(), inputs.api.balancers.get(&self.id()));
        JobPlan {
            needs_retry: planner.awaits_probes()
                || inputs.api.tree(self.id()).is_some_and(|it| it.is_pending()),
            is_gone: matches!(state, Some(OctaviaState::NotFound { .. })) && plan.is_converged(),
            plan,
        }
    }
}

impl JobPlan {
    /// Returns the changes to make next, all for one backend that has not failed in this pass.
    pub fn next_batch(&self, failed: &[Backend]) -> Option<(Backend, Vec<&Change<LbObject>>)> {
        let usable = Backend::ALL.into_iter().filter(|backend| !failed.contains(backend));
        usable.map(|backend| (backend, batch(&self.plan, backend))).find(|(_, changes)| !changes.is_empty())
    }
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
