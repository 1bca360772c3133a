//! The VIP ports of a load balancer that Octavia knows: they are claimed, kept, and removed with it.

use super::{LbKey, LbObject, LbWarning, Planner};
use crate::lb::believed::is_vip_of_another;
use crate::lb::read::{UNCLAIMED, vip_device_id};
use crate::neutron::owner;
use crate::openstack::{BalancerTree, Port};

impl Planner<'_> {
    /// Plans the VIP ports, and returns those that must be claimed before the load balancer is reported.
    pub(crate) fn vip_ports(&mut self, tree: &BalancerTree) -> Vec<LbKey> {
        let (inputs, id) = (self.inputs, tree.id());
        let (device_id, mut claims) = (vip_device_id(id), Vec::new());
        for port in inputs.api.vip_ports.get(&id).into_iter().flatten().filter(|p| p.made_for() == Some(id)) {
            if !port.device_id.is_empty() && port.device_id != device_id {
                self.warn(LbWarning::VipPortInUse {
                    name: port.name.clone(),
                    device: port.device_id.clone(),
                });
            } else if !tree.balancer.common.is_being_deleted() {
                self.observe(LbObject::Port(port.clone()));
                let (device_owner, device_id) = (owner::VIP.to_owned(), device_id.clone());
                let is_unclaimed = port.description == UNCLAIMED;
                let description = if is_unclaimed { String::new() } else { port.description.clone() };
                let key = self
                    .want(LbObject::Port(Port { device_owner, device_id, description, ..port.clone() }), &[]);
                claims.extend(is_unclaimed.then_some(key));
            } else if !is_vip_of_another(inputs, port, id) {
                self.observe(LbObject::Port(port.clone()));
            }
        }
        claims
    }
}
