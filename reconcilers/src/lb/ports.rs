//! Which Neutron ports are ours, and when a VIP port may go.

use uuid::Uuid;

use super::{Draft, Inputs, Key, LbObject, Port, Tree, layout};

/// The description that the Octavia plug-in gives a new VIP port. It is removed once Octavia is seen to
/// have the load balancer, so a port that still has it never belonged to one that was reported.
pub const UNCLAIMED: &str = "ovn-reconciler:unclaimed";
pub(crate) const VIP_OWNER: &str = "ovn-lb:vip";
pub const MONITOR_OWNER: &str = "ovn-lb-hm:distributed";
/// What source ports were before they had an owner of their own. Neutron's metadata ports have it too.
const OLD_MONITOR_OWNER: &str = "network:distributed";
/// Every `device_owner` that marks a port of ours.
pub const OWNERS: [&str; 3] = [VIP_OWNER, MONITOR_OWNER, OLD_MONITOR_OWNER];

pub fn monitor_port_name(subnet: Uuid) -> String {
    format!("ovn-lb-hm-{subnet}")
}

pub fn vip_device(balancer: Uuid) -> String {
    format!("lb-{balancer}")
}

/// Reads `ovn-lb-vip-NAME` and `ovn-lb-vip-additional-N-NAME`.
pub(crate) fn balancer_of(port_name: &str) -> Option<&str> {
    let rest = port_name.strip_prefix("ovn-lb-vip-")?;
    Some(
        rest.strip_prefix("additional-").and_then(|rest| rest.split_once('-')).map_or(rest, |(_, name)| name),
    )
}

impl Port {
    /// The load balancer that this port was made for. A port that a user supplied has none.
    pub fn made_for(&self) -> Option<Uuid> {
        let by_name = balancer_of(&self.name).and_then(layout::id);
        let by_device = self.device_id.strip_prefix("lb-").filter(|_| self.device_owner == VIP_OWNER);
        by_name.or(by_device.and_then(layout::id))
    }

    /// The subnet whose members this port probes.
    pub fn probes(&self) -> Option<Uuid> {
        let subnet = layout::id(self.name.strip_prefix("ovn-lb-hm-")?)?;
        let ours = [MONITOR_OWNER, OLD_MONITOR_OWNER].contains(&self.device_owner.as_str());
        (ours && self.fixed_ips.iter().any(|ip| ip.subnet_id == subnet)).then_some(subnet)
    }
}

fn is_vip_of_another(inputs: &Inputs, port: &Port, balancer: Uuid) -> bool {
    let mut others = inputs.cloud.trees().filter(|tree| tree.id() != balancer);
    others.any(|tree| tree.vip_ports().any(|id| port.id == Some(id)))
}

/// The VIP ports that were made for a load balancer which Octavia does not know, and that nothing else uses.
pub(super) fn leftover_vip_ports(inputs: &Inputs, balancer: Uuid) -> impl Iterator<Item = &Port> {
    let nb = &inputs.nb.rows;
    let is_leftover = move |port: &&Port| {
        let is_marked = port.device_owner == VIP_OWNER && port.device_id == vip_device(balancer);
        if nb.vip_ports_of(balancer).any(|id| port.id == Some(id)) {
            // Older releases of ovn-octavia-provider set no owner.
            is_marked || port.device_owner.is_empty() && port.device_id.is_empty()
        } else {
            // Octavia also says "not found" while the request that made the port is running.
            is_marked && !port.recent && inputs.ovn_knows(port)
        }
    };
    let ports = inputs.cloud.vip_ports.get(&balancer).into_iter().flatten();
    ports
        .filter(move |port| port.made_for() == Some(balancer) && !is_vip_of_another(inputs, port, balancer))
        .filter(is_leftover)
}

impl Draft<'_> {
    /// Gives the keys of the ports that must be claimed before the load balancer is reported.
    pub(super) fn vip_ports(&mut self, tree: &Tree) -> Vec<Key> {
        let (inputs, id) = (self.inputs, tree.id());
        let (device_id, mut claims) = (vip_device(id), Vec::new());
        for port in inputs.cloud.vip_ports.get(&id).into_iter().flatten().filter(|p| p.made_for() == Some(id))
        {
            if !port.device_id.is_empty() && port.device_id != device_id {
                self.notice(format_args!(
                    "port {} is in use by {} and is left alone",
                    port.name, port.device_id
                ));
            } else if !tree.balancer.common.is_leaving() {
                self.observe(LbObject::Port(port.clone()));
                let (device_owner, device_id) = (VIP_OWNER.to_owned(), device_id.clone());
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
