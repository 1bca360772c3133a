//! The names and owners that mark a Neutron port as ours.

use uuid::Uuid;

use super::external_ids;
use crate::openstack::Port;

/// The description that the Octavia plug-in gives a new VIP port. It is removed once Octavia is seen to
/// have the load balancer, so a port that still has it never belonged to one that was reported.
pub const UNCLAIMED: &str = "ovn-reconciler:unclaimed";
pub(crate) const VIP_OWNER: &str = "ovn-lb:vip";
pub const MONITOR_OWNER: &str = "ovn-lb-hm:distributed";
/// What source ports were before they had an owner of their own. Neutron's metadata ports have it too.
const OLD_MONITOR_OWNER: &str = "network:distributed";
/// Every `device_owner` that marks a port of ours.
pub const OUR_PORT_OWNERS: [&str; 3] = [VIP_OWNER, MONITOR_OWNER, OLD_MONITOR_OWNER];

pub fn monitor_port_name(subnet: Uuid) -> String {
    format!("ovn-lb-hm-{subnet}")
}

pub fn vip_device_id(balancer: Uuid) -> String {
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
        let by_name = balancer_of(&self.name).and_then(external_ids::id);
        let by_device = self.device_id.strip_prefix("lb-").filter(|_| self.device_owner == VIP_OWNER);
        by_name.or(by_device.and_then(external_ids::id))
    }

    /// The subnet whose members this port probes.
    pub fn monitored_subnet(&self) -> Option<Uuid> {
        let subnet = external_ids::id(self.name.strip_prefix("ovn-lb-hm-")?)?;
        let ours = [MONITOR_OWNER, OLD_MONITOR_OWNER].contains(&self.device_owner.as_str());
        (ours && self.fixed_ips.iter().any(|ip| ip.subnet_id == subnet)).then_some(subnet)
    }
}
