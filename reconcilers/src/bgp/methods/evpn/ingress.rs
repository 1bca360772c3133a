//! The way from a VRF into a provider network, and the routes that take it.

use ipnet::IpNet;

use super::fabric::FamilyNeeds;
use crate::bgp::desired::Desired;
use crate::bgp::select::Path;
use crate::net::IfName;
use crate::plan::Subject;
use crate::state::{Key, Neighbour, Route};
use crate::vpn::Vni;

/// How packets get from a VRF into one provider network.
pub(super) struct VrfIngress {
    pub vni: Vni,
    pub device: IfName,
    pub needs: FamilyNeeds,
}

impl VrfIngress {
    /// Wants a route to `prefix`, and returns its key.
    pub fn route(&self, prefix: IpNet, path: Path, subject: &Subject, desired: &mut Desired) -> Key {
        let (table, device) = (self.vni.into(), self.device);
        let mut needs = self.needs[usize::from(prefix.addr().is_ipv6())].clone();
        let via = match path {
            Path::Direct { mac, .. } => {
                let neighbour = mac.map(|mac| Neighbour { device, ip: prefix.addr(), mac });
                needs
                    .extend(neighbour.map(|entry| desired.objects.add(entry, subject, &[Key::Link(device)])));
                None
            }
            Path::Subnet { via } | Path::Inside { via, .. } => {
                // The kernel refuses a next hop that the same table has no route to.
                let hop = desired.objects.add(Route::new(table, via.into(), device, None), subject, &needs);
                needs.push(hop);
                Some(via)
            }
        };
        desired.objects.add(Route::new(table, prefix, device, via), subject, &needs)
    }
}
