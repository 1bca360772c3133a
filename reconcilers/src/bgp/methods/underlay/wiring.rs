//! The objects for one announcement: the way in, and the object that makes FRR announce it.

use std::net::IpAddr;

use ipnet::IpNet;

use super::bridge::{Ingresses, ProviderIngress};
use crate::bgp::classes;
use crate::bgp::desired::Desired;
use crate::bgp::markers::NIC_LINK_LOCAL;
use crate::bgp::methods::attributes::line_key;
use crate::bgp::methods::layout::{Others, Wiring};
use crate::bgp::node::Node;
use crate::bgp::profile::ReaderKind;
use crate::bgp::select::{Announcement, Outcome, Path, Role, Wait};
use crate::net::Family;
use crate::plan::{Object, Subject, Wanted};
use crate::state::{HostObject, Key, NdpProxy, Neighbour, Route, RouteSource, Rule};

impl Wiring for Ingresses {
    /// Wires the address, and announces it if the verdict says so. Notes what holds that up.
    fn wire(&self, node: &Node, announcement: &Announcement, _: &dyn Others, desired: &mut Desired) {
        let Announcement { prefix, provider, verdict, .. } = announcement;
        let Some(ingress) = self.get(&provider.localnet_uuid) else {
            return desired.note(announcement, Some(Wait::Bridge(provider.bridge)));
        };
        let mut needs = wire(announcement, ingress, node.profile.reader, &mut desired.objects);
        let wait = match &ingress.needs {
            _ if *verdict != Outcome::Announced => None,
            None => Some(Wait::PatchPort { bridge: provider.bridge, localnet: provider.localnet.clone() }),
            Some(shared) => {
                needs.extend_from_slice(&shared[usize::from(prefix.addr().is_ipv6())]);
                announce(node, announcement, needs, desired);
                None
            }
        };
        desired.note(announcement, wait);
    }
}

/// Adds the objects that packets to this address pass through, and returns their keys.
fn wire(
    announcement: &Announcement,
    ingress: &ProviderIngress,
    reader: ReaderKind,
    objects: &mut Wanted<HostObject>,
) -> Vec<Key> {
    let (device, table, prefix) = (ingress.device, ingress.table, announcement.prefix);
    let family = usize::from(prefix.addr().is_ipv6());
    let link: Vec<_> = [Key::Link(device)].into_iter().chain(ingress.defaults[family].clone()).collect();
    let mut steer = |to: IpNet, via: Option<IpAddr>| {
        let subject = Subject::Prefix(to);
        // The kernel refuses a next hop that the same table has no route to.
        let hop = via.map(|via| {
            objects.add(Route::new(table, via.into(), device, None), &Subject::Prefix(via.into()), &link)
        });
        let needs = if hop.is_some() { hop.as_slice() } else { &link };
        let route = objects.add(Route::new(table, to, device, via), &subject, needs);
        let rule = match &ingress.rules[family] {
            Some(rule) => rule.clone(),
            None => objects.add(Rule::new(to, table), &subject, std::slice::from_ref(&route)),
        };
        let mut keys = Vec::with_capacity(8);
        keys.extend([route, rule].into_iter().chain(hop));
        keys
    };
    match announcement.path {
        Path::Subnet { via } => steer(prefix, Some(via)),
        Path::Inside { subnet, via } => steer(subnet, Some(via)),
        Path::Direct { mac, subnet } => {
            let mut keys = steer(prefix, None);
            let (subject, ip) = (Subject::Prefix(prefix), prefix.addr());
            // This follows ovn-bgp-agent's drivers, so that either program can take over from the other.
            let pins = reader == ReaderKind::Northbound || announcement.origin.role == Role::Gateway;
            // The route comes first, as it is what shows that these entries are ours.
            let route = [keys[0].clone()];
            if let Some(mac) = mac.filter(|_| pins) {
                keys.push(objects.add(Neighbour { device, ip, mac }, &subject, &route));
            }
            // Neutron's default gateway of an IPv6 subnet is its network address, which a VM must resolve.
            if let Some(subnet) = subnet.filter(|_| ip.is_ipv6()) {
                keys.push(objects.add(NdpProxy { device, ip: subnet.network() }, &subject, &route));
            }
            keys
        }
    }
}

/// Adds the object that makes FRR announce the prefix: an address on `bgp_nic` or on its class's device, or a route
/// through that.
pub(crate) fn announce(node: &Node, announcement: &Announcement, mut needs: Vec<Key>, desired: &mut Desired) {
    let (devices, has_rules, prefix) =
        (&desired.devices, !node.settings.rules.is_empty(), announcement.prefix);
    let is_subnet = matches!(announcement.path, Path::Subnet { .. });
    // A host route is treated as the address would be.
    let source = if is_subnet { RouteSource::Kernel } else { RouteSource::Connected };
    let class = devices.classes.served(announcement.class(), None, prefix, source);
    let nic = class.map_or(node.settings.nic, |class| classes::dummy(None, class));
    needs.push(Key::Link(nic));
    let has_link_local = devices.host_routes.is_some() || is_subnet && has_rules;
    needs.extend(has_link_local.then_some(Key::Address(nic, NIC_LINK_LOCAL)));
    let object = match announcement.path {
        Path::Direct { .. } | Path::Inside { .. } => devices.host_announcement(nic, prefix),
        // The kernel reaches the next hop through the gateway's own announcement, which a rule could move or leave out.
        // IPv6 refuses one of the node's own addresses as a next hop.
        Path::Subnet { via } if via.is_ipv4() && !has_rules => {
            needs.push(devices.host_announcement(nic, via.into()).key());
            Route::new(devices.vrf_table, prefix, nic, Some(via)).into()
        }
        Path::Subnet { .. } => Route::new(devices.vrf_table, prefix, nic, None).into(),
    };
    let source =
        if matches!(object, HostObject::Route(_)) { RouteSource::Kernel } else { RouteSource::Connected };
    needs.extend(class.map(|_| line_key(node, None, Family::of(prefix.addr()), source)));
    desired.objects.add(object, &Subject::Prefix(prefix), &needs);
}
