//! Finds the VIP ports that nobody needs any more.

use uuid::Uuid;

use crate::lb::read::{Inputs, UNCLAIMED, vip_device_id};
use crate::neutron::owner;
use crate::openstack::Port;

pub(crate) fn is_vip_of_another(inputs: &Inputs, port: &Port, balancer: Uuid) -> bool {
    let mut others = inputs.api.trees().filter(|tree| tree.id() != balancer);
    others.any(|tree| tree.vip_ports().any(|id| port.id == Some(id)))
}

/// Returns the VIP ports that were made for a load balancer which Octavia does not know, and that nothing else
/// uses.
pub(crate) fn leftover_vip_ports(inputs: &Inputs, balancer: Uuid) -> impl Iterator<Item = &Port> {
    let nb = &inputs.nb.rows;
    let is_leftover = move |port: &&Port| {
        let is_marked = port.device_owner == owner::VIP && port.device_id == vip_device_id(balancer);
        if nb.vip_ports_of(balancer).any(|id| port.id == Some(id)) {
            // Older releases of ovn-octavia-provider set no owner.
            is_marked || port.device_owner.is_empty() && port.device_id.is_empty()
        } else {
            // Octavia also says "not found" while the request that made the port is running.
            is_marked && !port.recent && inputs.ovn_knows(port)
        }
    };
    let ports = inputs.api.vip_ports.get(&balancer).into_iter().flatten();
    ports
        .filter(move |port| port.made_for() == Some(balancer) && !is_vip_of_another(inputs, port, balancer))
        .filter(is_leftover)
}

/// Returns whether these ports were made for a request that Octavia never committed. Rows can be lost, so their
/// absence does not show that; the mark that the plug-in sets, and that no daemon has removed, does.
pub(crate) fn is_failed_create(inputs: &Inputs, id: Uuid, ports: &[&Port]) -> bool {
    let nb = &inputs.nb.rows;
    let has_floating_ip = |port: &Port| {
        port.id.and_then(|id| nb.port(id)).is_some_and(|it| nb.floating_ips_of(it).next().is_some())
    };
    !nb.has_rows(id)
        && ports.iter().all(|port| port.description == UNCLAIMED && !has_floating_ip(port))
        && inputs.is_one_cloud()
}
