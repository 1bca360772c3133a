//! The names and owners that mark a Neutron port as ours.

use uuid::Uuid;

use super::parse_id;
use crate::neutron::{self, owner};
use crate::openstack::Port;

/// The description that the Octavia plug-in gives a new VIP port. It is removed once Octavia is seen to
/// have the load balancer, so a port that still has it never belonged to one that was reported.
pub const UNCLAIMED: &str = "ovn-reconciler:unclaimed";
/// Every `device_owner` that a port of ours can have. Neutron's metadata ports have the last one too.
pub(crate) const OUR_PORT_OWNERS: [&str; 3] = [owner::VIP, owner::MONITOR, owner::DISTRIBUTED];

pub(crate) fn monitor_port_name(subnet: Uuid) -> String {
    format!("{}{subnet}", neutron::MONITOR_PORT_PREFIX)
}

pub(crate) fn vip_device_id(balancer: Uuid) -> String {
    format!("lb-{balancer}")
}

impl Port {
    /// Returns the load balancer that this port was made for. A port that a user supplied has none.
    pub fn made_for(&self) -> Option<Uuid> {
        let by_name = neutron::balancer_in_port_name(&self.name).and_then(parse_id);
        let by_device = self.device_id.strip_prefix("lb-").filter(|_| self.device_owner == owner::VIP);
        by_name.or(by_device.and_then(parse_id))
    }

    /// Returns the subnet whose members this port probes.
    pub fn monitored_subnet(&self) -> Option<Uuid> {
        let subnet = parse_id(self.name.strip_prefix(neutron::MONITOR_PORT_PREFIX)?)?;
        let ours = [owner::MONITOR, owner::DISTRIBUTED].contains(&self.device_owner.as_str());
        (ours && self.fixed_ips.iter().any(|ip| ip.subnet_id == subnet)).then_some(subnet)
    }
}
