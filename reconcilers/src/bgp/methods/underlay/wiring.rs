//! The objects for one announcement: the way in, and the object that makes FRR announce it.

use std::net::IpAddr;

use ipnet::IpNet;

use super::bridge::ProviderIngress;
use crate::bgp::desired::Desired;
use crate::bgp::node::Node;
use crate::bgp::profile::ReaderKind;
use crate::bgp::select::{Announcement, Path, Role, Verdict, Wait};
use crate::plan::{Object, Subject, Wanted};
use crate::state::{Address, HostObject, Key, NdpProxy, Neighbour, Route, Rule};

/// Wants the wiring, and announces the address if the verdict says so. Returns what holds that up.
pub(super) fn want(
    announcement: &Announcement,
    ingress: Option<&ProviderIngress>,
    node: &Node,
    desired: &mut Desired,
) -> Result<(), Wait> {
    let Announcement { prefix, provider, verdict, .. } = announcement;
    let ingress = ingress.ok_or(Wait::Bridge(provider.bridge))?;
    let mut needs = wire(announcement, ingress, node.profile.reader, &mut desired.objects);
    if *verdict == Verdict::Announce {
        let no_patch_port =
            || Wait::PatchPort { bridge: provider.bridge, localnet: provider.localnet.clone() };
        let shared = ingress.needs.as_ref().ok_or_else(no_patch_port)?;
        needs.extend_from_slice(&shared[usize::from(prefix.addr().is_ipv6())]);
        announce(node, announcement, needs, desired);
    }
    Ok(())
}

/// Adds the objects that packets to this address pass through, and returns their keys.
fn wire(
    announcement: &Announcement,
    ingress: &ProviderIngress,
    reader: ReaderKind,
    objects: &mut Wanted<HostObject>,
) -> Vec<Key> {
    let ProviderIngress { device, table, .. } = *ingress;
    let family = usize::from(announcement.prefix.addr().is_ipv6());
    let default = &ingress.defaults[family];
    let link: Vec<_> = [Key::Link(device)].into_iter().chain(default.clone()).collect();
    let mut steer = |to: IpNet, via: Option<IpAddr>| {
        let subject = Subject::Prefix(to);
        // The kernel refuses a next hop that the same table has no route to.
        let hop = via.map(|via| {
            objects.add(Route::new(table, via.into(), device, None), &Subject::Prefix(via.into()), &link)
        });
        let route = objects.add(
            Route::new(table, to, device, via),
            &subject,
            hop.as_ref().map_or(&link[..], std::slice::from_ref),
        );
        let rule = match &ingress.rules[family] {
            Some(rule) => rule.clone(),
            None => objects.add(Rule::new(to, table), &subject, std::slice::from_ref(&route)),
        };
        let mut keys = Vec::with_capacity(8);
        keys.extend([route, rule].into_iter().chain(hop));
        keys
    };
    match announcement.path {
        Path::Subnet { via } => steer(announcement.prefix, Some(via)),
        Path::Inside { subnet, via } => steer(subnet, Some(via)),
        Path::Direct { mac, subnet } => {
            let mut keys = steer(announcement.prefix, None);
            let (subject, ip, role) =
                (Subject::Prefix(announcement.prefix), announcement.prefix.addr(), announcement.origin.role);
            // This follows ovn-bgp-agent's drivers, so that either program can take over from the other.
            let pins = reader == ReaderKind::Northbound || role == Role::Gateway;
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

/// Adds the object that makes FRR announce the prefix: an address on `bgp_nic` or, for a subnet, a route through it.
pub(crate) fn announce(node: &Node, announcement: &Announcement, mut needs: Vec<Key>, desired: &mut Desired) {
    let (nic, table) = (node.settings.nic, desired.devices.vrf_table);
    needs.push(Key::Link(nic));
    let object: HostObject = match announcement.path {
        Path::Direct { .. } | Path::Inside { .. } => {
            Address { device: nic, address: announcement.prefix }.into()
        }
        // IPv6 refuses one of the node's own addresses as a next hop.
        Path::Subnet { via: IpAddr::V6(_) } => Route::new(table, announcement.prefix, nic, None).into(),
        Path::Subnet { via } => {
            needs.push(HostObject::from(Address { device: nic, address: via.into() }).key());
            Route::new(table, announcement.prefix, nic, Some(via)).into()
        }
    };
    desired.objects.add(object, &Subject::Prefix(announcement.prefix), &needs);
}
