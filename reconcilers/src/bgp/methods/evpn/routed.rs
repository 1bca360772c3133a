//! Gives a provider network of type `l3` an anycast gateway in its VNI's VRF, and a route for each announcement.

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use ipnet::{IpNet, Ipv6Net};

use super::fabric::{Fabric, FamilyNeeds, ObjectGroup, ovs_port};
use super::ingress::VrfIngress;
use super::services::Network;
use crate::bgp::desired::Desired;
use crate::bgp::markers::marker_network;
use crate::bgp::methods::underlay::redirect_flow;
use crate::bgp::select::{Announcement, Candidate, Origin, Path, Role, Selection, Verdict, Wait};
use crate::bgp::vni_names::{Device, Veth, network_subject, vni_subject};
use crate::net::{Family, IfName, Mac};
use crate::snapshot::Northbound;
use crate::snapshot::nb::Subnet;
use crate::state::{Address, Key, NdpProxy, RouteSource, RouterAdvertisement, Statement, SysctlKey};
use crate::vpn::Vni;

/// Adds each router's own address on a tenant network to the candidates. This method announces it beside the hosts'.
pub(super) fn add_interfaces(db: &Northbound, found: &mut Selection) {
    let mut own = Vec::new();
    for candidate in &found.candidates {
        let Path::Subnet { via } = candidate.path else { continue };
        let link = db.port(&candidate.origin.name).and_then(|port| db.link_at(port));
        let cidrs = link.into_iter().flat_map(|link| &link.inner.networks);
        own.extend(cidrs.filter(|cidr| cidr.trunc() == candidate.prefix).map(|cidr| Candidate {
            prefix: cidr.addr().into(),
            origin: Origin { role: Role::TenantHost, ..candidate.origin.clone() },
            provider: candidate.provider.clone(),
            path: Path::Inside { subnet: candidate.prefix, via },
        }));
    }
    found.candidates.extend(own);
}

/// One VNI, with those of its networks that have addresses here.
pub(super) struct NetworkVrf<'a> {
    pub fabric: &'a Fabric<'a>,
    pub vni: Vni,
    pub networks: Vec<(&'a Network<'a>, Vec<&'a Subnet>)>,
    pub announcements: &'a [Announcement],
}

impl NetworkVrf<'_> {
    pub fn want(&self, desired: &mut Desired) {
        let Some((first, _)) = self.networks.first() else { return };
        let mtu = self.networks.iter().filter_map(|(network, _)| network.switch.mtu).max();
        let mut group =
            ObjectGroup::new(desired, vni_subject(self.vni), "routed, with addresses on this node");
        let (asn, sources) = (self.fabric.node.settings.asn, [RouteSource::Connected, RouteSource::Kernel]);
        let shared = self.fabric.routed(&mut group, self.vni, asn, &first.annotation.policy, &sources, mtu);

        let mut ingresses = BTreeMap::new();
        for (network, subnets) in &self.networks {
            let ingress = self.network(network, subnets, &shared, desired);
            ingresses.insert(network.provider.localnet_uuid, ingress);
        }
        // A gateway's route is wanted with its neighbour before any route that goes through it.
        let (direct, behind): (Vec<_>, Vec<_>) =
            self.announcements.iter().partition(|it| matches!(it.path, Path::Direct { .. }));
        for announcement in direct.into_iter().chain(behind) {
            let subject = desired.subject_of(announcement.prefix, Some(self.vni));
            let wait = match ingresses.get(&announcement.provider.localnet_uuid) {
                // An address's route is also what announces it, so there is no wiring to keep.
                _ if announcement.verdict != Verdict::Announce => None,
                None => Some(Wait::Bridge(announcement.provider.bridge)),
                Some(Err(wait)) => Some(wait.clone()),
                Some(Ok(ingress)) => {
                    // A router asks for its next hop, which by Neutron's default is its subnet's first address.
                    if let (Role::Gateway, Path::Direct { subnet: Some(IpNet::V6(subnet)), .. }) =
                        (announcement.origin.role, announcement.path)
                    {
                        let proxy = NdpProxy { device: ingress.device, ip: subnet.network().into() };
                        desired.objects.add(proxy, &subject, &[Key::Link(ingress.device)]);
                    }
                    ingress.route(announcement.prefix, announcement.path, &subject, desired);
                    None
                }
            };
            desired.note(announcement, wait);
        }
    }

    /// Adds a network's anycast gateway, and returns the way through it.
    fn network(
        &self,
        network: &Network,
        subnets: &[&Subnet],
        shared: &FamilyNeeds,
        desired: &mut Desired,
    ) -> Result<VrfIngress, Wait> {
        let (provider, fabric) = (&network.provider, self.fabric);
        if !fabric.node.snapshot.ovs.rows.bridge_names().any(|bridge| bridge == provider.bridge) {
            return Err(Wait::Bridge(provider.bridge));
        }
        let (pair, tag) = (Veth::of_network(provider.localnet_uuid), provider.tag.unwrap_or(0));
        let (device, mac) = (pair.inside, anycast_mac(self.vni, tag));
        let reason = format!("the gateway of {}, on {provider}", network.switch.name);
        let mut group = ObjectGroup::new(desired, network_subject(pair), &reason);
        let inside = fabric.inside(pair, Device::Vrf.of(self.vni), Some(mac), network.switch.mtu);
        let plugged = fabric.plug(&mut group, inside, ovs_port(provider, pair, &network.record), &[]);

        let link = Key::Link(device);
        let enabled = [link.clone(), group.sysctl(SysctlKey::DisableIpv6(device), 0)];
        let patch = fabric.node.patch_port(provider.bridge, &provider.localnet);
        let needs = Family::BOTH.map(|family| {
            let ipv6 = family == Family::Ipv6;
            let ready = &enabled[..=usize::from(ipv6)];
            let mut needs = [&shared[usize::from(ipv6)], &plugged[..]].concat();
            // The first address is the source of ICMP errors.
            let routers =
                subnets.iter().filter_map(|subnet| subnet.router).filter(|ip| Family::of(*ip) == family);
            let mut addresses: Vec<_> =
                routers.map(|ip| group.add(Address { device, address: ip.into() }, ready)).collect();
            addresses.extend_from_slice(ready);
            for address in
                fixed_addresses(mac, tag).into_iter().filter(|address| Family::of(address.addr()) == family)
            {
                needs.push(group.add(Address { device, address }, &addresses));
            }
            needs.push(group.sysctl(SysctlKey::Forwarding(device, family), 1));
            needs.push(
                group.sysctl(if ipv6 { SysctlKey::ProxyNdp(device) } else { SysctlKey::ProxyArp(device) }, 1),
            );
            if let Ok(ofport) = patch {
                needs.push(group.add(redirect_flow(provider.bridge, ofport, family, Some(mac)), &plugged));
            }
            needs
        });
        advertise(&mut group, fabric, device, subnets, &needs[1]);
        patch.map(|_| VrfIngress { vni: self.vni, device, needs })
    }
}

/// Returns the gateway's MAC. It is the same on every node, so that a VM keeps its gateway as it moves.
fn anycast_mac(vni: Vni, tag: u16) -> Mac {
    let ([_, a, b, c], [d, e]) = (u32::from(vni).to_be_bytes(), tag.to_be_bytes());
    Mac([2, a, b, c, d, e])
}

/// Returns the addresses that every gateway has: sources for ARP and NDP where a subnet names no router, and the
/// link-local address that VMs route to.
fn fixed_addresses(mac: Mac, tag: u16) -> [IpNet; 3] {
    let (low, [a, b, c, d, e, f]) = (tag.to_le_bytes()[0], mac.0);
    let [a, b, c] = [[a, b], [c, d], [e, f]].map(u16::from_be_bytes);
    let link_local = Ipv6Net::new_assert(Ipv6Addr::new(0xfe80, 0, 0, 0, 0, a, b, c), 64);
    [
        IpAddr::from(Ipv4Addr::new(169, 254, low, low)).into(),
        IpAddr::from(marker_network(tag, tag)).into(),
        link_local.into(),
    ]
}

/// Adds the router advertisements. They are turned on only once they are complete and the way out works.
fn advertise(group: &mut ObjectGroup, fabric: &Fabric, device: IfName, subnets: &[&Subnet], wiring: &[Key]) {
    let mut parts = Vec::new();
    for subnet in subnets {
        let Some(IpNet::V6(prefix)) = subnet.cidr else { continue };
        let flag =
            if subnet.stateless { RouterAdvertisement::OtherFlag } else { RouterAdvertisement::ManagedFlag };
        let adverts = [flag, RouterAdvertisement::Prefix { prefix, autoconfig: subnet.stateless }];
        for advert in
            adverts.into_iter().chain(subnet.resolvers.iter().copied().map(RouterAdvertisement::Resolver))
        {
            parts.push(group.add(Statement::RouterAdvertisement { device, advert }, &[Key::Link(device)]));
        }
    }
    if !parts.is_empty() && !fabric.advertises_too_early(device) {
        group.add(
            Statement::RouterAdvertisement { device, advert: RouterAdvertisement::Send },
            &[&parts, wiring].concat(),
        );
    }
}

#[test]
fn the_anycast_gateway_has_the_addresses_that_running_vms_know() {
    let mac = anycast_mac(Vni::try_from(1001).unwrap(), 123);
    assert_eq!(mac.to_string(), "02:00:03:e9:00:7b");
    let expected = ["169.254.123.123/32", "fd53:d91e:400:7f17::7b:7b/128", "fe80::200:3e9:7b/64"];
    assert_eq!(fixed_addresses(mac, 123).map(|address| address.to_string()), expected);
}
