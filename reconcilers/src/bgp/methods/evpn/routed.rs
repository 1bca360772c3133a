//! Gives a provider network of type `l3` an anycast gateway in its VNI's VRF, and a route for each announcement.

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use ipnet::{IpNet, Ipv6Net};
use uuid::Uuid;

use super::claims::Network;
use super::fabric::{Fabric, FamilyNeeds, VrfIngress, ovs_port};
use crate::bgp::classes::classed;
use crate::bgp::desired::Desired;
use crate::bgp::markers::marker_network;
use crate::bgp::methods::attributes::line_key;
use crate::bgp::methods::layout::{Others, Wiring};
use crate::bgp::methods::method::RunReader;
use crate::bgp::methods::underlay::redirect_flow;
use crate::bgp::node::Node;
use crate::bgp::read;
use crate::bgp::select::{
    Affiliation, Announcement, Candidate, Exclusion, Origin, Outcome, Path, Reader, Role, Selection, Wait,
};
use crate::bgp::vni_names::{Device, Veth};
use crate::net::{Family, IfName, Mac};
use crate::settings::TenantAdvertisement;
use crate::snapshot::nb::Subnet;
use crate::snapshot::{Northbound, Ovn};
use crate::state::{Address, Key, NdpProxy, Route, RouteSource, RouterAdvertisement, Statement, SysctlKey};
use crate::vpn::Vni;

/// Hands `run` the reader of the node's ports and gateways. Where tenant hosts are announced, it also finds each
/// router's own address on a tenant network.
pub(super) fn read(node: &Node, desired: &mut Desired, run: RunReader) -> Option<Selection> {
    read::ports_and_gateways(node, desired, |reader| match &node.snapshot.ovn {
        Ovn::Northbound(view) if node.settings.tenants.advertisement == TenantAdvertisement::Host => {
            run(&mut WithInterfaces { db: &view.rows, reader })
        }
        _ => run(reader),
    })
}

struct WithInterfaces<'a> {
    db: &'a Northbound,
    reader: &'a mut dyn Reader,
}

impl Reader for WithInterfaces<'_> {
    fn rows(&self) -> Vec<Uuid> {
        self.reader.rows()
    }

    fn read(&mut self, row: Uuid) -> bool {
        let (db, known) = (self.db, self.found().candidates.len());
        let is_here = self.reader.read(row);
        let found = self.found();
        let subnets = Vec::from_iter(found.candidates[known..].iter().filter(|it| it.is_subnet()).cloned());
        for Candidate { prefix: subnet, origin, provider, path, .. } in subnets {
            let link = db.port(&origin.name).and_then(|port| db.link_at(port));
            let (Path::Subnet { via }, Some(link)) = (path, link) else { continue };
            for cidr in link.inner.networks.iter().filter(|cidr| cidr.trunc() == subnet) {
                let (prefix, origin) =
                    (cidr.addr().into(), Origin { role: Role::TenantHost, ..origin.clone() });
                let affiliation = Affiliation::of(&link.outer.details);
                if let Ok(rule) = found.rule_on(prefix, origin.role, provider.physnet(), affiliation) {
                    let (provider, path) = (provider.clone(), Path::Inside { subnet, via });
                    found.interfaces.push(Candidate { prefix, origin, provider, path, rule });
                }
            }
        }
        is_here
    }

    fn found(&mut self) -> &mut Selection {
        self.reader.found()
    }
}

/// The way through the anycast gateway of each of a VNI's networks, by localnet port.
#[derive(PartialEq)]
pub(super) struct Gateways(BTreeMap<Uuid, Result<VrfIngress, Wait>>);

/// Adds the base of one VNI. `networks` are those of its networks that have addresses here, each with its subnets.
pub(super) fn want(fabric: &mut Fabric, networks: &[(&Network, Vec<&Subnet>)]) -> Gateways {
    let mut gateways = BTreeMap::new();
    let Some((first, _)) = networks.first() else { return Gateways(gateways) };
    let mtu = networks.iter().filter_map(|(network, _)| network.switch.mtu).max();
    fabric.describe("routed, with addresses on this node");
    let sources = [RouteSource::Connected, RouteSource::Kernel];
    let shared = fabric.routed(fabric.node.settings.asn, &first.annotation.policy, &sources, mtu);
    for (network, subnets) in networks {
        gateways.insert(network.provider.localnet_uuid, want_gateway(fabric, network, subnets, &shared));
    }
    Gateways(gateways)
}

fn is_refused(announcement: &Announcement) -> bool {
    matches!(announcement.verdict, Outcome::LeftOut(Exclusion::Rule { .. }))
}

impl Wiring for Gateways {
    fn wire(&self, node: &Node, announcement: &Announcement, others: &dyn Others, desired: &mut Desired) {
        let Announcement { prefix, origin, provider, path, verdict, .. } = announcement;
        let subject = desired.subject_of(*prefix, provider.vni);
        // A gateway that a rule leaves out is here only if other addresses are reached through it.
        let is_next_hop = origin.role == Role::Gateway && is_refused(announcement);
        let wait = match self.0.get(&provider.localnet_uuid) {
            // An address's route is also what announces it, so there is no wiring to keep.
            _ if *verdict != Outcome::Announced && !is_next_hop => None,
            None => Some(Wait::Bridge(provider.bridge)),
            Some(Err(wait)) => Some(wait.clone()),
            Some(Ok(ingress)) => {
                // A router asks for its next hop, which by Neutron's default is its subnet's first address.
                if origin.role == Role::Gateway
                    && let Path::Direct { subnet: Some(IpNet::V6(subnet)), .. } = path
                {
                    let proxy = NdpProxy { device: ingress.device, ip: subnet.network().into() };
                    desired.objects.add(proxy, &subject, &[Key::Link(ingress.device)]);
                }
                let shape = |route: Route| {
                    let is_hop = route.to != *prefix && !node.settings.rules.is_empty();
                    let gateway = is_hop.then(|| others.at(route.to)).flatten();
                    let owner = if route.to == *prefix { Some(announcement) } else { gateway.as_ref() };
                    if owner.is_some_and(is_refused) {
                        return (Route::unannounced(route.table, route.to, ingress.device), None);
                    }
                    let class = owner.and_then(Announcement::class);
                    let class =
                        desired.devices.classes.served(class, provider.vni, route.to, RouteSource::Kernel);
                    let line = class.map(|_| {
                        line_key(node, provider.vni, Family::of(prefix.addr()), RouteSource::Kernel)
                    });
                    (classed(route, class), line)
                };
                ingress.route(announcement, &subject, shape, &mut desired.objects);
                None
            }
        };
        desired.note(announcement, wait.filter(|_| !is_next_hop));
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
    patch.map(|_| VrfIngress { vni: side.vni, device, needs })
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
