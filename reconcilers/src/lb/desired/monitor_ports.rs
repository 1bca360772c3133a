//! The monitor ports, which probes are sent from: one for each subnet, shared by load balancers. One is removed
//! only if Octavia and OVN, each read in full, have no use for it.

use uuid::Uuid;

use super::{Health, LbKey, LbObject, Planner};
use crate::lb::believed::{Obstacle, is_unused, monitor_ports};
use crate::openstack::BalancerTree;
use crate::plan::Subject;

impl Planner<'_> {
    /// Plans the tree's monitor ports. If one has no address yet, returns what the rows must wait for.
    pub(crate) fn monitor_ports(&mut self, tree: &BalancerTree, health: &Health) -> Option<LbKey> {
        for subnet in tree.monitored_subnets() {
            let wanted = health.ports.get(&subnet).and_then(|port| port.id);
            for port in monitor_ports(self.inputs, subnet) {
                if port.id == wanted || is_unused(self.inputs, port, subnet, Some(tree.id()), self.prune) {
                    self.observe(LbObject::Port(port.clone()));
                }
            }
        }
        health.ports.values().for_each(|port| drop(self.want(LbObject::Port(port.clone()), &[])));
        let new = health.ports.values().find(|port| port.id.is_none())?;
        self.hold_removals();
        Some(self.wait(tree.id(), "probe address", Obstacle::MonitorPortNotMade(new.name.clone())))
    }

    /// Plans the removal of the unused ports of a subnet, unless a monitor in Octavia has members there.
    pub(crate) fn unused_monitor_ports(&mut self, subnet: Uuid) {
        let inputs = self.inputs;
        let spare: Vec<_> = monitor_ports(inputs, subnet)
            .filter(|port| is_unused(inputs, port, subnet, None, self.prune))
            .collect();
        if spare.is_empty()
            || inputs.nb.stale.is_some()
            || inputs.api.trees().any(|tree| tree.monitored_subnets().contains(&subnet))
        {
            return;
        }
        self.begin_subject(Subject::named("subnet", subnet), "no health monitor probes it".to_owned());
        spare.into_iter().for_each(|port| self.observe(LbObject::Port(port.clone())));
    }
}
