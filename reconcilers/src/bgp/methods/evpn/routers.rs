//! Builds the objects of `ovn_evpn_driver`: a VRF for each VNI, routes to its routers' subnets, and an address for
//! each tenant host. Only those addresses are announced.

use std::collections::BTreeMap;
use std::net::IpAddr;

use ipnet::IpNet;
use uuid::Uuid;

use super::ROUTER_COOKIE;
use super::fabric::{Fabric, FamilyNeeds, ObjectGroup, ovs_port};
use super::ingress::VrfIngress;
use super::served::asn_record;
use crate::bgp::desired::Desired;
use crate::bgp::methods::underlay;
use crate::bgp::node::Node;
use crate::bgp::notice::Doubt;
use crate::bgp::select::routers::{AnnotatedRouters, VniRouters};
use crate::bgp::select::{Announcement, Path, Protected, Provider, Selection, Verdict, Wait};
use crate::bgp::vni_names::{Device, Veth, network_subject, vni_subject};
use crate::net::{Family, IfName, Mac};
use crate::state::{
    Address, Backend, Flow, FlowAction, FlowMatch, Key, LinkKind, NdpProxy, RouteSource, SysctlKey,
};
use crate::vpn::{Vni, VpnPolicy};

pub(super) fn build(
    node: &Node,
    AnnotatedRouters { mut by_vni, refusals }: AnnotatedRouters,
    found: &mut Selection,
    desired: &mut Desired,
) {
    desired.refusals.extend(refusals);
    // A host is announced only once its port has a number, and an unknown number is not a missing one.
    if let Some(why) = node.host.why_unreadable(Backend::OvsPorts).filter(|_| !by_vni.is_empty()) {
        desired.doubt.get_or_insert(Doubt::Unreadable { backend: Backend::OvsPorts, cause: why.to_string() });
    }
    let used = by_vni.values().flat_map(|routers| routers.providers.iter().flatten());
    let proxies = underlay::build_proxies(node, found, used, desired);
    let fabric = if by_vni.is_empty() { None } else { Fabric::find(node, desired) };
    for (&vni, routers) in &mut by_vni {
        let is_in_vrf = |switch| routers.providers.iter().flatten().any(|it| it.switch == switch);
        let announcements = node.decide(&mut routers.found, Protected::configured(node.settings), is_in_vrf);
        match &fabric {
            Some(fabric) => {
                RouterVrf { fabric, vni, proxies: &proxies }.want(routers, announcements, desired)
            }
            None => announcements.iter().for_each(|it| desired.note(it, Some(Wait::Endpoint))),
        }
        found.absorb_remarks(&mut routers.found);
    }
}

struct RouterVrf<'a> {
    fabric: &'a Fabric<'a>,
    vni: Vni,
    /// The device that answers a router's ARP and NDP for its own next hop, by localnet port.
    proxies: &'a BTreeMap<Uuid, IfName>,
}

/// One provider network of the VNI.
struct RouterNetwork {
    ingress: VrfIngress,
    proxy: IfName,
    /// The patch port that packets come from, and how they are handed to the VRF.
    egress: Result<(u32, Vec<FlowAction>), Wait>,
}

impl RouterVrf<'_> {
    fn want(&self, routers: &VniRouters, mut announcements: Vec<Announcement>, desired: &mut Desired) {
        let (vni, announcer) = (self.vni, Device::Announcer.of(self.vni));
        let (fabric, vrf) = (self.fabric, Some(Device::Vrf.of(vni)));
        let asn = routers.asn.unwrap_or(fabric.node.settings.asn);
        let reason = "routed, with a router's gateway on this node";
        let mut group = ObjectGroup::new(desired, vni_subject(vni), reason);
        let shared =
            fabric.routed(&mut group, vni, asn, &VpnPolicy::default(), &[RouteSource::Connected], None);
        group.add(fabric.link(announcer, LinkKind::Dummy, vrf, None), &fabric.needs_to_join(announcer, vrf));
        let record = routers.kept_asn.map(asn_record);
        let networks = routers
            .providers
            .each_ref()
            .map(|provider| self.network(provider.as_ref()?, &record, &shared, desired));

        // A host needs its subnet's wiring, and a subnet its gateway's.
        announcements.sort_by_key(|it| {
            (!matches!(it.path, Path::Direct { .. }), matches!(it.path, Path::Inside { .. }))
        });
        let mut wired = Wired::default();
        for announcement in &announcements {
            let wait = match &networks[usize::from(announcement.provider.tag.is_some())] {
                Some(network) => self.expose(announcement, network, &mut wired, desired),
                None => Some(Wait::Bridge(announcement.provider.bridge)),
            };
            desired.note(announcement, wait);
        }
    }

    fn network(
        &self,
        provider: &Provider,
        record: &Option<String>,
        shared: &FamilyNeeds,
        desired: &mut Desired,
    ) -> Option<RouterNetwork> {
        let node @ Node { host, chassis, .. } = self.fabric.node;
        let proxy = *self.proxies.get(&provider.localnet_uuid)?;
        let pair = Veth::of_routers(self.vni, provider.tag.is_some())?;
        let device = pair.inside;
        let mac =
            host.link(device).and_then(|link| link.mac).unwrap_or_else(|| own_mac(&chassis.name, device));
        let reason = format!("the way to the routers on {provider}");
        let mut group = ObjectGroup::new(desired, network_subject(pair), &reason);
        let inside = self.fabric.inside(pair, Device::Vrf.of(self.vni), Some(mac), None);
        let plugged = self.fabric.plug(&mut group, inside, ovs_port(provider, pair, record), &[]);
        let needs = Family::BOTH.map(|family| {
            let forwarding = group.sysctl(SysctlKey::Forwarding(device, family), 1);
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
        Some(RouterNetwork { ingress: VrfIngress { vni: self.vni, device, needs }, proxy, egress })
    }

    /// Wants the objects of one address, and returns what it waits for.
    fn expose(
        &self,
        announcement: &Announcement,
        network: &RouterNetwork,
        wired: &mut Wired,
        desired: &mut Desired,
    ) -> Option<Wait> {
        let (prefix, subject) =
            (announcement.prefix, desired.subject_of(announcement.prefix, Some(self.vni)));
        match announcement.path {
            Path::Direct { mac, subnet } => {
                let route = network.ingress.route(prefix, announcement.path, &subject, desired);
                wired.gateways.insert(prefix.addr(), mac);
                if let Some(subnet) = subnet.filter(|subnet| subnet.addr().is_ipv6()) {
                    let proxy = NdpProxy { device: network.proxy, ip: subnet.network() };
                    desired.objects.add(proxy, &subject, &[Key::Link(network.proxy), route]);
                }
                None
            }
            Path::Subnet { via } => {
                let route = network.ingress.route(prefix, announcement.path, &subject, desired);
                if let (Ok((patch, actions)), Some(Some(mac))) = (&network.egress, wired.gateways.get(&via)) {
                    let family = Family::of(via);
                    let matches = FlowMatch {
                        family: Some(family),
                        in_port: Some(*patch),
                        eth_src: Some(*mac),
                        ip_src: Some(prefix),
                        ..FlowMatch::default()
                    };
                    let flow = Flow {
                        cookie: ROUTER_COOKIE,
                        ..Flow::new(announcement.provider.bridge, 1000, matches, actions.clone())
                    };
                    let flow = desired.objects.add(
                        flow,
                        &subject,
                        &network.ingress.needs[usize::from(via.is_ipv6())],
                    );
                    wired.subnets.insert(prefix, [route, flow, Key::Link(Device::Announcer.of(self.vni))]);
                }
                None
            }
            Path::Inside { subnet, .. } => match (&network.egress, wired.subnets.get(&subnet)) {
                _ if announcement.verdict != Verdict::Announce => None,
                (Err(wait), _) => Some(wait.clone()),
                (_, None) => Some(Wait::Gateway),
                (_, Some(needs)) => {
                    // The routes that the kernel derives from it are not wanted, so the next pass removes them.
                    desired.objects.add(
                        Address { device: Device::Announcer.of(self.vni), address: prefix },
                        &subject,
                        needs,
                    );
                    None
                }
            },
        }
    }
}

#[derive(Default)]
struct Wired {
    gateways: BTreeMap<IpAddr, Option<Mac>>,
    /// What each subnet's hosts need.
    subnets: BTreeMap<IpNet, [Key; 3]>,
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
