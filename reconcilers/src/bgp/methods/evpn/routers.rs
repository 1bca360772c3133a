//! Builds the objects of `ovn_evpn_driver`: a VRF for each VNI, routes to its routers' subnets, and an address for
//! each tenant host. Only those addresses are announced.

use std::collections::BTreeMap;

use uuid::Uuid;

use super::ROUTER_COOKIE;
use super::fabric::{Fabric, FamilyNeeds, VrfIngress, endpoint, ovs_port};
use super::served::asn_record;
use crate::bgp::desired::Desired;
use crate::bgp::methods::underlay;
use crate::bgp::node::Node;
use crate::bgp::notice::Doubt;
use crate::bgp::read;
use crate::bgp::select::routers::{self, AnnotatedRouters, VniRouters};
use crate::bgp::select::{Announcement, Outcome, Path, Protected, Provider, Selection, Wait};
use crate::bgp::vni_names::{Device, Veth};
use crate::net::{Family, IfName, Mac};
use crate::state::{
    Address, Backend, Flow, FlowAction, FlowMatch, Key, LinkKind, NdpProxy, RouteSource, SysctlKey,
};
use crate::vpn::VpnPolicy;

/// The device that answers a router's ARP and NDP for its own next hop, by localnet port.
type Proxies = BTreeMap<Uuid, IfName>;

/// One provider network of a VNI.
struct RouterNetwork {
    ingress: VrfIngress,
    proxy: IfName,
    /// The patch port that packets come from, and how they are handed to the VRF.
    egress: Result<(u32, Vec<FlowAction>), Wait>,
}

pub(super) fn build(node: &Node, desired: &mut Desired) -> Selection {
    let (mut found, AnnotatedRouters { mut by_vni, refusals }) =
        read::southbound(node, desired, |db| routers::read(db, node.chassis, node.host));
    desired.refusals.extend(refusals);
    // A host is announced only once its port has a number, and an unknown number is not a missing one.
    if let Some(why) = node.host.why_unreadable(Backend::OvsPorts).filter(|_| !by_vni.is_empty()) {
        desired.doubt.get_or_insert(Doubt::Unreadable { backend: Backend::OvsPorts, cause: why.to_string() });
    }
    let used = by_vni.values().flat_map(|routers| routers.providers.iter().flatten());
    let proxies = underlay::build_proxies(node, &found.providers, used, desired);
    let endpoint = if by_vni.is_empty() { None } else { endpoint(node, &mut desired.notices) };
    for (&vni, routers) in &mut by_vni {
        let is_in_vrf = |switch| routers.providers.iter().flatten().any(|it| it.switch == switch);
        let announcements = node.decide(&mut routers.found, Protected::configured(node.settings), is_in_vrf);
        match endpoint {
            Some(ip) => want(&mut Fabric::new(node, ip, vni, desired), routers, &proxies, announcements),
            None => announcements.iter().for_each(|it| desired.note(it, Some(Wait::Endpoint))),
        }
        found.absorb_remarks(&mut routers.found);
    }
    found
}

/// Adds the objects of one VNI.
fn want(fabric: &mut Fabric, routers: &VniRouters, proxies: &Proxies, mut announcements: Vec<Announcement>) {
    let (vni, announcer) = (fabric.vni, Device::Announcer.of(fabric.vni));
    let asn = routers.asn.unwrap_or(fabric.node.settings.asn);
    fabric.describe("routed, with a router's gateway on this node");
    let shared = fabric.routed(asn, &VpnPolicy::default(), &[RouteSource::Connected], None);
    fabric.link(announcer, LinkKind::Dummy, Some(Device::Vrf.of(vni)), None);
    let record = routers.kept_asn.map(asn_record);
    let providers = routers.providers.each_ref();
    let networks = providers.map(|it| want_network(fabric, it.as_ref()?, proxies, &record, &shared));

    // A host needs its subnet's wiring, and a subnet its gateway's.
    announcements
        .sort_by_key(|it| (!matches!(it.path, Path::Direct { .. }), matches!(it.path, Path::Inside { .. })));
    let (mut gateway_macs, mut subnet_needs) = (BTreeMap::new(), BTreeMap::new());
    for announcement in &announcements {
        let (prefix, provider) = (announcement.prefix, &announcement.provider);
        let subject = fabric.desired.subject_of(prefix, Some(vni));
        let network = &networks[usize::from(provider.tag.is_some())];
        let Some(RouterNetwork { ingress, proxy, egress }) = network else {
            fabric.desired.note(announcement, Some(Wait::Bridge(provider.bridge)));
            continue;
        };
        let mut wait = None;
        match announcement.path {
            Path::Direct { mac, subnet } => {
                let needs = [Key::Link(*proxy), fabric.route(announcement, ingress, &subject)];
                gateway_macs.insert(prefix.addr(), mac);
                if let Some(ip) = subnet.map(|subnet| subnet.network()).filter(|ip| ip.is_ipv6()) {
                    fabric.desired.objects.add(NdpProxy { device: *proxy, ip }, &subject, &needs);
                }
            }
            Path::Subnet { via } => {
                let route = fabric.route(announcement, ingress, &subject);
                if let (Ok((patch, actions)), Some(&Some(mac))) = (egress, gateway_macs.get(&via)) {
                    let matches = FlowMatch {
                        family: Some(Family::of(via)),
                        in_port: Some(*patch),
                        eth_src: Some(mac),
                        ip_src: Some(prefix),
                        ..FlowMatch::default()
                    };
                    let mut flow = Flow::new(provider.bridge, 1000, matches, actions.clone());
                    flow.cookie = ROUTER_COOKIE;
                    let needs = &ingress.needs[usize::from(via.is_ipv6())];
                    let flow = fabric.desired.objects.add(flow, &subject, needs);
                    subnet_needs.insert(prefix, [route, flow, Key::Link(announcer)]);
                }
            }
            Path::Inside { subnet, .. } => match (egress, subnet_needs.get(&subnet)) {
                _ if announcement.verdict != Outcome::Announced => {}
                (Err(why), _) => wait = Some(why.clone()),
                (_, None) => wait = Some(Wait::Gateway),
                (_, Some(needs)) => {
                    // The routes that the kernel derives from it are not wanted, so the next pass removes them.
                    let address = Address { device: announcer, address: prefix };
                    fabric.desired.objects.add(address, &subject, needs);
                }
            },
        }
        fabric.desired.note(announcement, wait);
    }
}

/// Adds the pair that joins the VRF to a provider network.
fn want_network(
    fabric: &mut Fabric,
    provider: &Provider,
    proxies: &Proxies,
    record: &Option<String>,
    shared: &FamilyNeeds,
) -> Option<RouterNetwork> {
    let node @ Node { host, chassis, .. } = fabric.node;
    let proxy = *proxies.get(&provider.localnet_uuid)?;
    let pair = Veth::of_routers(fabric.vni, provider.tag.is_some())?;
    let device = pair.inside;
    let mac = host.link(device).and_then(|link| link.mac).unwrap_or_else(|| own_mac(&chassis.name, device));
    let mut side = fabric.for_network(pair, &format!("the way to the routers on {provider}"));
    let inside = side.inside(pair, Device::Vrf, Some(mac), None);
    let plugged = side.plug(inside, ovs_port(provider, pair, record), &[]);
    let needs = Family::BOTH.map(|family| {
        let forwarding = side.sysctl(SysctlKey::Forwarding(device, family), 1);
        [&shared[usize::from(family == Family::Ipv6)], &plugged[..], &[forwarding]].concat()
    });

    let own = host.ovs_ports().find(|port| (port.name, port.bridge) == (pair.outside, provider.bridge));
    let egress = node.patch_port(provider.bridge, &provider.localnet).and_then(|patch| {
        let ofport = own.and_then(|port| port.ofport).ok_or(Wait::Port(pair.outside.as_str().into()))?;
        let mut actions = vec![FlowAction::SetEthDst(mac)];
        actions.extend(provider.tag.map(|_| FlowAction::StripVlan));
        actions.push(FlowAction::Output(ofport));
        Ok((patch, actions))
    });
    Some(RouterNetwork { ingress: VrfIngress { device, needs }, proxy, egress })
}

/// Returns a MAC that is known before the device exists, and that no other node on the segment has. It is an FNV-1a
/// hash.
fn own_mac(chassis: &str, device: IfName) -> Mac {
    let bytes = chassis.bytes().chain(device.as_str().bytes());
    let hash = bytes
        .fold(0xcbf2_9ce4_8422_2325_u64, |hash, byte| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3));
    let [a, b, c, d, e, ..] = hash.to_le_bytes();
    Mac([6, a, b, c, d, e])
}
