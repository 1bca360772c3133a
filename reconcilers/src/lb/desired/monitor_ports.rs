//! The Neutron ports that health checks are sent from: one for each subnet, shared by load balancers.
//! One is removed only if Octavia and OVN, each read in full, have no use for it.

use uuid::Uuid;

use super::{Draft, Health, Key, LbObject};
use crate::lb::believed::{chosen, is_monitored, leftover_vip_ports, monitor_ports, users};
use crate::lb::read::Intent;
use crate::openstack::{Port, Tree};
use crate::plan::Subject;

impl Draft<'_> {
    /// Whether this plan removes all that the load balancer's rows have and Octavia lacks.
    pub(crate) fn prunes(&self, id: Uuid) -> bool {
        self.prune && (self.inputs.cloud.tree(id).is_some() || self.inputs.reason_not_to_prune(id).is_none())
    }

    /// `rewritten` is a load balancer whose rows this plan brings up to date first.
    fn is_unused(&self, port: &Port, subnet: Uuid, rewritten: Option<Uuid>) -> bool {
        let inputs = self.inputs;
        let is_chosen = chosen(inputs, subnet) == Some(port);
        let may_want = |(id, intent): (&Uuid, &Intent)| match intent {
            Intent::Known(tree) => is_chosen && is_monitored(tree, subnet),
            Intent::Unknown(_) => true,
            // Only a VIP port is left to say where this one was.
            Intent::Gone { .. } if !inputs.nb.rows.has_rows(*id) && !self.prunes(*id) => {
                leftover_vip_ports(inputs, *id).any(|vip| vip.network_id == port.network_id)
            }
            Intent::Gone { .. } => false,
        };
        inputs.cloud.listed
            && inputs.ovn_knows(port)
            && users(inputs, port, subnet).all(|user| Some(user) == rewritten || self.prunes(user))
            && !inputs.cloud.balancers.iter().any(may_want)
    }

    /// Gives what the rows must wait for, if a source port has no address yet.
    pub(crate) fn monitor_ports(&mut self, tree: &Tree, health: &Health) -> Option<Key> {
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
        self.freeze();
        Some(self.wait(tree.id(), "probe address", format!("Neutron has yet to make port {}", new.name)))
    }

    /// Source ports on a subnet that no monitor in Octavia has to do with.
    pub fn spare_monitor_ports(&mut self, subnet: Uuid) {
        let inputs = self.inputs;
        let spare: Vec<_> =
            monitor_ports(inputs, subnet).filter(|port| self.is_unused(port, subnet, None)).collect();
        if spare.is_empty()
            || inputs.nb.stale.is_some()
            || inputs.cloud.trees().any(|tree| tree.monitored_subnets().contains(&subnet))
        {
            return;
        }
        self.begin(Subject::named("subnet", subnet), "no health monitor probes it".to_owned());
        spare.into_iter().for_each(|port| self.observe(LbObject::Port(port.clone())));
    }
}
