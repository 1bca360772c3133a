//! Builds the objects of `ovn_evpn_driver`: a VRF for each VNI, routes to its routers' subnets, and an address for
//! each tenant host. Only those addresses are announced.

use std::collections::BTreeMap;

use uuid::Uuid;

use super::ROUTER_COOKIE;
use super::fabric::{Fabric, FamilyNeeds, VrfIngress, endpoint, ovs_port};
use super::served::{HostIndex, asn_record};
use crate::bgp::classes;
use crate::bgp::desired::Desired;
use crate::bgp::methods::attributes::line_key;
use crate::bgp::methods::layout::{Demand, Layout, Others, Wiring};
use crate::bgp::methods::method::RunReader;
use crate::bgp::methods::underlay;
use crate::bgp::node::Node;
use crate::bgp::notice::Doubt;
use crate::bgp::read;
use crate::bgp::select::routers::Choice;
use crate::bgp::select::{Announcement, Outcome, Path, Protected, Provider, Selection, VniRouters, Wait};
use crate::bgp::vni_names::{Device, Veth};
use crate::net::{Family, IfName, Mac};
use crate::plan::Object;
use crate::state::{
    Address, Backend, Flow, FlowAction, FlowMatch, HostObject, Key, LinkKind, NdpProxy, Route, RouteSource,
    SysctlKey,
};
use crate::vpn::VpnPolicy;

/// The device that answers a router's ARP and NDP for its own next hop, by localnet port.
type Proxies = BTreeMap<Uuid, IfName>;

/// One provider network of a VNI.
#[derive(PartialEq)]
struct RouterNetwork {
    ingress: VrfIngress,
    proxy: IfName,
    /// The patch port that packets come from, and how they are handed to the VRF.
    egress: Result<(u32, Vec<FlowAction>), Wait>,
}

/// The flat network and the VLAN network of a VNI.
#[derive(PartialEq)]
struct RouterNetworks([Option<RouterNetwork>; 2]);

pub(super) fn read(
    node: &Node,
    desired: &mut Desired,
    choice: &mut Choice,
    run: RunReader,
) -> Option<Selection> {
    let (found, refusals) = read::southbound(node, desired, |db| {
        let (found, refusals) =
            choice.read(db, node.chassis, (node.host, &node.settings.rules), &HostIndex::new(node.host), run);
        (found, Some(refusals))
    });
    desired.refusals.extend(refusals?);
    Some(found)
}

pub(super) fn lay_out(node: &Node, found: &Selection, mut demand: Demand, desired: &mut Desired) -> Layout {
    let by_vni = &found.routers;
    // A host is announced only once its port has a number, and an unknown number is not a missing one.
    if let Some(why) = node.host.why_unreadable(Backend::OvsPorts).filter(|_| !by_vni.is_empty()) {
        desired.doubt.get_or_insert(Doubt::Unreadable { backend: Backend::OvsPorts, cause: why.to_string() });
    }
    let used = by_vni.values().flat_map(|routers| routers.providers.iter().flatten());
    let proxies = underlay::build_proxies(node, &found.providers, used, desired);
    let endpoint = if by_vni.is_empty() { None } else { endpoint(node, &mut desired.notices) };
    let (mut layout, protected) = (Layout::default(), Protected::configured(node.settings));
    for (&vni, routers) in by_vni {
        let wiring: Box<dyn Wiring> = match endpoint {
            Some(ip) => Box::new(want(&mut Fabric::new(node, ip, vni, desired), routers, &proxies)),
            None => Box::new(Wait::Endpoint),
        };
        let providers = || routers.providers.iter().flatten();
        let networks = providers().map(|it| (it.localnet_uuid, it.vni));
        let switches = || providers().map(|it| it.switch).collect();
        layout.spaces.insert(Some(vni), demand.space(node, networks, protected.clone(), switches, wiring));
    }
    layout
}

/// Adds the base of one VNI.
fn want(fabric: &mut Fabric, routers: &VniRouters, proxies: &Proxies) -> RouterNetworks {
    let (vni, asn) = (fabric.vni, routers.asn.unwrap_or(fabric.node.settings.asn));
    fabric.describe("routed, with a router's gateway on this node");
    let shared = fabric.routed(asn, &VpnPolicy::default(), &[RouteSource::Connected], None);
    let of_classes =
        fabric.node.settings.rules.classes().into_keys().map(|class| classes::dummy(Some(vni), class));
    for dummy in of_classes.chain([Device::Announcer.of(vni)]) {
        fabric.link(dummy, LinkKind::Dummy, Some(Device::Vrf.of(vni)), None);
    }
    let record = routers.kept_asn.map(asn_record);
    let providers = routers.providers.each_ref();
    RouterNetworks(providers.map(|it| want_network(fabric, it.as_ref()?, proxies, &record, &shared)))
}

impl RouterNetworks {
    fn of(&self, announcement: &Announcement) -> Option<&RouterNetwork> {
        self.0[usize::from(announcement.provider.tag.is_some())].as_ref()
    }

    /// Returns the flow that hands the VRF what a subnet's gateway sends from it, once all that it names is known.
    fn flow(&self, subnet: &Announcement, others: &dyn Others) -> Option<Flow> {
        let Path::Subnet { via } = subnet.path else { return None };
        let (patch, actions) = self.of(subnet)?.egress.as_ref().ok()?;
        let gateway = others.at(via.into()).filter(|gateway| self.of(gateway).is_some())?;
        let Path::Direct { mac: Some(mac), .. } = gateway.path else { return None };
        let matches = FlowMatch {
            family: Some(Family::of(via)),
            in_port: Some(*patch),
            eth_src: Some(mac),
            ip_src: Some(subnet.prefix),
            ..FlowMatch::default()
        };
        Some(Flow {
            cookie: ROUTER_COOKIE,
            ..Flow::new(subnet.provider.bridge, 1000, matches, actions.clone())
        })
    }
}

impl Wiring for RouterNetworks {
    /// A host needs its subnet's wiring, and a subnet its gateway's.
    fn wire(&self, node: &Node, announcement: &Announcement, others: &dyn Others, desired: &mut Desired) {
        let (prefix, provider) = (announcement.prefix, &announcement.provider);
        let Some(RouterNetwork { ingress, proxy, egress }) = self.of(announcement) else {
            return desired.note(announcement, Some(Wait::Bridge(provider.bridge)));
        };
        let (subject, mut wait) = (desired.subject_of(prefix, provider.vni), None);
        let objects = &mut desired.objects;
        match (announcement.path, egress) {
            (Path::Direct { subnet, .. }, _) => {
                let needs =
                    [Key::Link(*proxy), ingress.route(announcement, &subject, |it| (it, None), objects)];
                if let Some(ip) = subnet.map(|subnet| subnet.network()).filter(|ip| ip.is_ipv6()) {
                    objects.add(NdpProxy { device: *proxy, ip }, &subject, &needs);
                }
            }
            (Path::Subnet { via }, _) => {
                ingress.route(announcement, &subject, |it| (it, None), objects);
                if let Some(flow) = self.flow(announcement, others) {
                    objects.add(flow, &subject, &ingress.needs[usize::from(via.is_ipv6())]);
                }
            }
            _ if announcement.verdict != Outcome::Announced => {}
            (_, Err(why)) => wait = Some(why.clone()),
            (Path::Inside { subnet, .. }, Ok(_)) => {
                if let Some(flow) = others.at(subnet).and_then(|subnet| self.flow(&subnet, others)) {
                    let (vni, table, source) =
                        (Some(ingress.vni), ingress.vni.into(), RouteSource::Connected);
                    let class = desired.devices.classes.served(announcement.class(), vni, prefix, source);
                    let device =
                        class.map_or(Device::Announcer.of(ingress.vni), |it| classes::dummy(vni, it));
                    let route = HostObject::from(Route::new(table, subnet, ingress.device, None));
                    let mut needs = vec![route.key(), Key::Flow(flow.key), Key::Link(device)];
                    needs.extend(class.map(|_| line_key(node, vni, Family::of(prefix.addr()), source)));
                    // The routes that the kernel derives from it are not wanted, so the next pass removes them.
                    objects.add(Address { device, address: prefix }, &subject, &needs);
                } else {
                    wait = Some(Wait::Gateway);
                }
            }
        }
        desired.note(announcement, wait);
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

    let own = host.ovs_ports_named(pair.outside).find(|port| port.bridge == provider.bridge);
    let egress = node.patch_port(provider.bridge, &provider.localnet).and_then(|patch| {
        let ofport = own.and_then(|port| port.ofport).ok_or(Wait::Port(pair.outside.as_str().into()))?;
        let mut actions = vec![FlowAction::SetEthDst(mac)];
        actions.extend(provider.tag.map(|_| FlowAction::StripVlan));
        actions.push(FlowAction::Output(ofport));
        Ok((patch, actions))
    });
    Some(RouterNetwork { ingress: VrfIngress { vni: fabric.vni, device, needs }, proxy, egress })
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
