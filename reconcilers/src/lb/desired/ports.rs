//! The Neutron ports. The VIP ports of a load balancer that Octavia knows are claimed, kept, and removed with it.
//! A monitor port is shared, and is removed only if Octavia and OVN, each read in full, have no use for it.

use uuid::Uuid;

use super::{Health, LbKey, LbObject, LbWarning, Planner, balancer_subject};
use crate::lb::believed::{Obstacle, UNCLAIMED, vip_device_id};
use crate::lb::read::{OvnRow, Role, Tag};
use crate::neutron::owner;
use crate::openstack::{BalancerTree, Port};
use crate::plan::Subject;

impl Planner<'_> {
    /// Plans the VIP ports, and returns those that must be claimed before the load balancer is reported.
    pub(crate) fn vip_ports(&mut self, tree: &BalancerTree) -> Vec<LbKey> {
        let (inputs, id) = (self.inputs, tree.id());
        let (device_id, mut claims) = (vip_device_id(id), Vec::new());
        for port in inputs.ports_made_for(id) {
            if !port.device_id.is_empty() && port.device_id != device_id {
                self.warn(LbWarning::VipPortInUse(port.name.clone(), port.device_id.clone()));
            } else if !tree.balancer.common.is_being_deleted() {
                self.observe(LbObject::Port(port.clone()));
                let (device_owner, device_id) = (owner::VIP.to_owned(), device_id.clone());
                let is_unclaimed = port.description == UNCLAIMED;
                let description = if is_unclaimed { String::new() } else { port.description.clone() };
                let claimed = Port { device_owner, device_id, description, ..port.clone() };
                let key = self.want(LbObject::Port(claimed), &[]);
                claims.extend(is_unclaimed.then_some(key));
            } else if !inputs.is_vip_of_another(port, id) {
                self.observe(LbObject::Port(port.clone()));
            }
        }
        claims
    }

    /// Plans the tree's monitor ports. If one has no address yet, returns what the rows must wait for.
    pub(crate) fn monitor_ports(&mut self, tree: &BalancerTree, health: &Health) -> Option<LbKey> {
        // Only the probing row still knows the subnet of a `monitor_address` that a request has changed.
        let probing = self.inputs.nb.rows.rows_of(tree.id()).filter(|it| it.row.role == Role::Probes);
        let mut subnets = tree.monitored_subnets();
        subnets.extend(probing.flat_map(OvnRow::members).map(|(subnet, _)| subnet));
        for subnet in subnets {
            let wanted = health.ports.get(&subnet).and_then(|port| port.id);
            for port in self.inputs.monitor_ports(subnet) {
                if port.id == wanted || self.inputs.is_unused(port, subnet, Some(tree.id()), self.prunes()) {
                    self.observe(LbObject::Port(port.clone()));
                }
            }
        }
        health.ports.values().for_each(|port| drop(self.want(LbObject::Port(port.clone()), &[])));
        let new = health.ports.values().find(|port| port.id.is_none())?;
        self.held_subjects.insert(balancer_subject(tree.id()));
        Some(self.wait(tree.id(), "probe address", Obstacle::MonitorPortNotMade(new.name.clone())))
    }

    /// Plans the removal of the unused ports of a subnet, unless a monitor has members there.
    pub(crate) fn unused_monitor_ports(&mut self, subnet: Uuid) {
        let inputs = self.inputs;
        let is_spare = |port: &&Port| inputs.is_unused(port, subnet, None, self.prunes());
        let spare: Vec<_> = inputs.monitor_ports(subnet).filter(is_spare).collect();
        let leaving =
            inputs.api.balancers.with(Tag::LeavesSubnet(subnet)).filter_map(|id| inputs.api.tree(id));
        let mut near = inputs.trees_near(subnet).chain(leaving.map(AsRef::as_ref));
        if spare.is_empty()
            || inputs.nb.stale.is_some()
            || near.any(|tree| inputs.with_unknown_children(tree).monitored_subnets().contains(&subnet))
        {
            return;
        }
        self.begin_subject(Subject::named("subnet", subnet), "no health monitor probes it".to_owned());
        spare.into_iter().for_each(|port| self.observe(LbObject::Port(port.clone())));
    }
}
