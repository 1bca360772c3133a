//! The Neutron ports that health checks are sent from: one for each subnet, shared by load balancers.
//! One is removed only if Octavia and OVN, each read in full, have no use for it.

use uuid::Uuid;

use super::{Health, LbKey, LbObject, Planner};
use crate::lb::believed::{
    is_monitored, leftover_vip_ports, monitor_port_users, monitor_ports, preferred_monitor_port,
};
use crate::lb::read::OctaviaState;
use crate::openstack::{BalancerTree, Port};
use crate::plan::Subject;

impl Planner<'_> {
    /// Whether this plan removes all that the load balancer's rows have and Octavia lacks.
    pub(crate) fn prunes(&self, id: Uuid) -> bool {
        self.prune && (self.inputs.api.tree(id).is_some() || self.inputs.reason_not_to_prune(id).is_none())
    }

    /// `rewritten` is a load balancer whose rows this plan brings up to date first.
    fn is_unused(&self, port: &Port, subnet: Uuid, rewritten: Option<Uuid>) -> bool {
        let inputs = self.inputs;
        let is_preferred = preferred_monitor_port(inputs, subnet) == Some(port);
        let may_want = |(id, intent): (&Uuid, &OctaviaState)| match intent {
            OctaviaState::Found(tree) => is_preferred && is_monitored(tree, subnet),
            OctaviaState::Unreadable(_) => true,
            // Only a VIP port is left to say where this one was.
            OctaviaState::NotFound { .. } if !inputs.nb.rows.has_rows(*id) && !self.prunes(*id) => {
                leftover_vip_ports(inputs, *id).any(|vip| vip.network_id == port.network_id)
            }
            OctaviaState::NotFound { .. } => false,
        };
        inputs.api.listed
            && inputs.ovn_knows(port)
            && monitor_port_users(inputs, port, subnet)
                .all(|user| Some(user) == rewritten || self.prunes(user))
            && !inputs.api.balancers.iter().any(may_want)
    }

    /// Gives what the rows must wait for, if a source port has no address yet.
    pub(crate) fn monitor_ports(&mut self, tree: &BalancerTree, health: &Health) -> Option<LbKey> {
        for subnet in tree.monitored_subnets() {
            let wanted = health.ports.get(&subnet).and_then(|port| port.id);
            for port in monitor_ports(self.inputs, subnet) {
                if port.id == wanted || self.is_unused(port, subnet, Some(tree.id())) {
                    self.observe(LbObject::Port(port.clone()));
                }
            }
        }
        health.ports.values().for_each(|port| drop(self.want(LbObject::Port(port.clone()), &[])));
        let new = health.ports.values().find(|port| port.id.is_none())?;
        self.hold_removals();
        Some(self.wait(tree.id(), "probe address", format!("Neutron has yet to make port {}", new.name)))
    }

    /// Source ports on a subnet that no monitor in Octavia has to do with.
    pub fn unused_monitor_ports(&mut self, subnet: Uuid) {
        let inputs = self.inputs;
        let spare: Vec<_> =
            monitor_ports(inputs, subnet).filter(|port| self.is_unused(port, subnet, None)).collect();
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
