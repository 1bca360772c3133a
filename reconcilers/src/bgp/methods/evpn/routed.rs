//! Gives a provider network of type `l3` an anycast gateway in its VNI's VRF, and a route for each announcement.

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use ipnet::{IpNet, Ipv6Net};

use super::claims::Network;
use super::fabric::{Fabric, FamilyNeeds, VrfIngress, ovs_port};
use crate::bgp::markers::marker_network;
use crate::bgp::methods::underlay::redirect_flow;
use crate::bgp::select::{Announcement, Candidate, Origin, Outcome, Path, Role, Selection, Wait};
use crate::bgp::vni_names::{Device, Veth};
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

/// Adds the objects of one VNI. `networks` are those of its networks that have addresses here, each with its subnets.
pub(super) fn want(
    fabric: &mut Fabric,
    networks: &[(&Network, Vec<&Subnet>)],
    announcements: &[Announcement],
) {
    let Some((first, _)) = networks.first() else { return };
    let mtu = networks.iter().filter_map(|(network, _)| network.switch.mtu).max();
    fabric.describe("routed, with addresses on this node");
    let sources = [RouteSource::Connected, RouteSource::Kernel];
    let shared = fabric.routed(fabric.node.settings.asn, &first.annotation.policy, &sources, mtu);

    let mut ingresses = BTreeMap::new();
    for (network, subnets) in networks {
        ingresses.insert(network.provider.localnet_uuid, want_gateway(fabric, network, subnets, &shared));
    }
    // A gateway's route is wanted with its neighbour before any route that goes through it.
    let (direct, behind): (Vec<_>, Vec<_>) =
        announcements.iter().partition(|it| matches!(it.path, Path::Direct { .. }));
    for announcement in direct.into_iter().chain(behind) {
        let Announcement { prefix, origin, provider, path, verdict } = announcement;
        let subject = fabric.desired.subject_of(*prefix, Some(fabric.vni));
        let wait = match ingresses.get(&provider.localnet_uuid) {
            // An address's route is also what announces it, so there is no wiring to keep.
            _ if *verdict != Outcome::Announced => None,
            None => Some(Wait::Bridge(provider.bridge)),
            Some(Err(wait)) => Some(wait.clone()),
            Some(Ok(ingress)) => {
                // A router asks for its next hop, which by Neutron's default is its subnet's first address.
                if origin.role == Role::Gateway
                    && let Path::Direct { subnet: Some(IpNet::V6(subnet)), .. } = path
                {
                    let proxy = NdpProxy { device: ingress.device, ip: subnet.network().into() };
                    fabric.desired.objects.add(proxy, &subject, &[Key::Link(ingress.device)]);
                }
                fabric.route(announcement, ingress, &subject);
                None
            }
        };
        fabric.desired.note(announcement, wait);
    }
}

/// Adds a network's anycast gateway, and returns the way through it.
fn want_gateway(
    fabric: &mut Fabric,
    Network { provider, switch, record, .. }: &Network,
    subnets: &[&Subnet],
    shared: &FamilyNeeds,
) -> Result<VrfIngress, Wait> {
    if !fabric.node.snapshot.ovs.rows.bridge_names().any(|bridge| bridge == provider.bridge) {
        return Err(Wait::Bridge(provider.bridge));
    }
    let (pair, tag) = (Veth::of_network(provider.localnet_uuid), provider.tag.unwrap_or(0));
    let (device, mac) = (pair.inside, anycast_mac(fabric.vni, tag));
    let mut side = fabric.for_network(pair, &format!("the gateway of {}, on {provider}", switch.name));
    let inside = side.inside(pair, Device::Vrf, Some(mac), switch.mtu);
    let plugged = side.plug(inside, ovs_port(provider, pair, record), &[]);

    let enabled = [Key::Link(device), side.sysctl(SysctlKey::DisableIpv6(device), 0)];
    let patch = side.node.patch_port(provider.bridge, &provider.localnet);
    let needs = Family::BOTH.map(|family| {
        let ipv6 = family == Family::Ipv6;
        let ready = &enabled[..=usize::from(ipv6)];
        let mut needs = [&shared[usize::from(ipv6)], &plugged[..]].concat();
        // The first address is the source of ICMP errors.
        let routers = subnets.iter().filter_map(|subnet| subnet.router).filter(|ip| ip.is_ipv6() == ipv6);
        let mut addresses: Vec<_> =
            routers.map(|ip| side.add(Address { device, address: ip.into() }, ready)).collect();
        addresses.extend_from_slice(ready);
        for address in fixed_addresses(mac, tag).into_iter().filter(|it| it.addr().is_ipv6() == ipv6) {
            needs.push(side.add(Address { device, address }, &addresses));
        }
        let proxy = if ipv6 { SysctlKey::ProxyNdp(device) } else { SysctlKey::ProxyArp(device) };
        needs.extend([SysctlKey::Forwarding(device, family), proxy].map(|key| side.sysctl(key, 1)));
        if let Ok(ofport) = patch {
            needs.push(side.add(redirect_flow(provider.bridge, ofport, family, Some(mac)), &plugged));
        }
        needs
    });
    advertise(&mut side, device, subnets, &needs[1]);
    patch.map(|_| VrfIngress { device, needs })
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
fn advertise(fabric: &mut Fabric, device: IfName, subnets: &[&Subnet], wiring: &[Key]) {
    use RouterAdvertisement::{ManagedFlag, OtherFlag, Prefix, Resolver};
    let line = |advert| Statement::RouterAdvertisement { device, advert };
    let mut parts = Vec::new();
    for subnet in subnets {
        let Some(IpNet::V6(prefix)) = subnet.cidr else { continue };
        let flag = if subnet.stateless { OtherFlag } else { ManagedFlag };
        let adverts = [flag, Prefix { prefix, autoconfig: subnet.stateless }];
        for advert in adverts.into_iter().chain(subnet.resolvers.iter().copied().map(Resolver)) {
            parts.push(fabric.add(line(advert), &[Key::Link(device)]));
        }
    }
    if !parts.is_empty() && !fabric.advertises_too_early(device) {
        fabric.add(line(RouterAdvertisement::Send), &[&parts, wiring].concat());
    }
}

#[test]
fn the_anycast_gateway_has_the_addresses_that_running_vms_know() {
    let mac = anycast_mac(Vni::try_from(1001).unwrap(), 123);
    assert_eq!(mac.to_string(), "02:00:03:e9:00:7b");
    let expected = ["169.254.123.123/32", "fd53:d91e:400:7f17::7b:7b/128", "fe80::200:3e9:7b/64"];
    assert_eq!(fixed_addresses(mac, 123).map(|address| address.to_string()), expected);
}
