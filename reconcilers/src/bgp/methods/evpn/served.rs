//! Finds out from its devices and from FRR how the node serves a provider network or a router now.

use std::collections::BTreeSet;
use std::net::IpAddr;

use ipnet::IpNet;

use super::fabric::Fabric;
use crate::bgp::select::routers::ServedRouters;
use crate::bgp::select::{Candidate, Provider};
use crate::bgp::vni_names::{Device, Veth};
use crate::net::{Asn, Family};
use crate::snapshot::PortDetails;
use crate::state::{Backend, Direction, HostObject, Key, LinkKind, Observed, Route, Statement, StatementKey};
use crate::vpn::{Annotation, Layer, RouteTag, Vni, VpnPolicy};

#[derive(Clone)]
pub(super) enum Served {
    Underlay,
    Vni {
        layer: Layer,
        vni: Vni,
        /// The policy is `None` if FRR cannot be read, or has lost it.
        policy: Option<VpnPolicy>,
    },
}

/// Returns the note on a pair's port in Open vSwitch. While a network's annotations are refused, it has those that
/// the network is still served by, which FRR would forget in a restart.
pub(super) fn record(host: &Observed, pair: Veth) -> Option<&str> {
    host.objects.get(&Key::OvsPort(pair.outside)).first()?.try_as_ovs_port_ref()?.served.as_deref()
}

/// Tells whether a backend that could know a VNI's policy or AS has yet to answer.
pub(super) fn is_unread(host: &Observed) -> bool {
    !has_frr(host) || host.why_unreadable(Backend::OvsPorts).is_some()
}

/// Tells whether bgpd answers and has loaded its configuration.
fn has_frr(host: &Observed) -> bool {
    host.statement(StatementKey::Router(None)).is_some()
}

/// Finds the VNI that the node serves a network in.
pub(super) fn on_vni(host: &Observed, provider: &Provider) -> Option<Served> {
    let pair = Veth::of_network(provider.localnet_uuid);
    if let Some(Annotation { layer, vni, policy }) = record(host, pair).and_then(parse_record) {
        return Some(Served::Vni { layer, vni, policy: Some(policy) });
    }
    let master = host.link(pair.inside)?.master?;
    let routed = Device::Vrf.vni_in(master).map(|vni| (Layer::Routed, vni));
    let (layer, vni) = routed.or(Device::Bridge.vni_in(master).map(|vni| (Layer::Bridged, vni)))?;
    Some(Served::Vni { layer, vni, policy: policy(host, layer, vni) })
}

/// Reads a VNI's distinguisher and route targets from FRR.
fn policy(host: &Observed, layer: Layer, vni: Vni) -> Option<VpnPolicy> {
    let (vrf, block) =
        if layer == Layer::Routed { (Some(Device::Vrf.of(vni)), None) } else { (None, Some(vni)) };
    // A VRF's routes are advertised only once its policy is complete.
    let is_incomplete = vrf.is_some() && host.statement(StatementKey::Advertise(vrf, Family::Ipv4)).is_none();
    if is_incomplete || !has_frr(host) {
        return None;
    }
    let mut policy = VpnPolicy::default();
    if let Some(Statement::Distinguisher { value, .. }) =
        host.statement(StatementKey::Distinguisher(vrf, block))
    {
        policy.distinguisher = Some(*value).filter(|value| vrf.is_none() || !is_default(host, vni, *value));
    }
    let first = StatementKey::Target(vrf, block, Direction::Import, RouteTag::ShortAs(0, 0));
    for object in host.objects.starting_at(Key::Statement(first)) {
        let HostObject::Statement(Statement::Target { instance, vni, direction, value }) = object else {
            break;
        };
        if (instance.vrf, *vni) != (vrf, block) {
            break;
        }
        if *direction == Direction::Import { &mut policy.import } else { &mut policy.export }.insert(*value);
    }
    Some(policy)
}

/// Tells whether a distinguisher is the one that a VRF gets when no annotation names one.
fn is_default(host: &Observed, vni: Vni, distinguisher: RouteTag) -> bool {
    let RouteTag::Address(address, number) = distinguisher else { return false };
    let is_endpoint =
        |device: &LinkKind| matches!(device, LinkKind::Vxlan { local, .. } if *local == IpAddr::V4(address));
    u32::from(number) == u32::from(vni) && host.links().any(|link| is_endpoint(&link.device))
}

/// Tells whether the underlay has a route into this network for one of the network's own addresses.
pub(super) fn is_in_underlay(host: &Observed, provider: &Provider, candidates: &[Candidate]) -> bool {
    let device = match provider.tag {
        None => Some(provider.bridge),
        Some(tag) => host
            .links()
            .find(|link| link.device == LinkKind::Vlan { parent: provider.bridge, tag })
            .map(|it| it.name),
    };
    let own =
        candidates.iter().filter(|candidate| candidate.provider.localnet_uuid == provider.localnet_uuid);
    let own: BTreeSet<_> = own.map(|candidate| candidate.prefix).collect();
    let leads_in =
        |route: &Route| route.device == device && route.protocol == Route::BOOT && own.contains(&route.to);
    device.is_some() && host.routes_from(0, Family::Ipv4.everything()).any(leads_in)
}

fn route(host: &Observed, vni: Vni, to: IpNet) -> Option<&Route> {
    host.routes_from(vni.into(), to).next().filter(|route| (route.table, route.to) == (vni.into(), to))
}

impl ServedRouters for Observed {
    fn gateway_vni(&self, provider: &Provider, gateway: &PortDetails, likely: Option<Vni>) -> Option<Vni> {
        let leads_there = |vni: Vni, ip: IpAddr| {
            let device = Veth::of_routers(vni, provider.tag.is_some())?.inside;
            // A router on another provider network can have the same address.
            let is_another = |it: &HostObject| matches!(it, HostObject::Neighbour(entry) if Some(entry.mac) != gateway.mac);
            let is_own = !self.objects.get(&Key::Neighbour(device, ip)).iter().any(is_another);
            route(self, vni, ip.into())
                .filter(|route| is_own && route.device == Some(device) && route.via.is_none())
        };
        let mut vnis =
            likely.into_iter().chain(self.links().filter_map(|link| Device::Vrf.vni_in(link.name)));
        vnis.find(|vni| gateway.ips().any(|ip| leads_there(*vni, ip).is_some()))
    }

    fn has_subnet(&self, vni: Vni, gateway: &PortDetails, interface: &PortDetails) -> bool {
        let mut hops = interface.addresses.iter().filter_map(|subnet| route(self, vni, subnet.trunc())?.via);
        hops.any(|via| gateway.ips().any(|ip| ip == via))
    }

    fn asn(&self, vni: Vni) -> Option<Asn> {
        if let Some(Statement::Router { instance }) =
            self.statement(StatementKey::Router(Some(Device::Vrf.of(vni))))
        {
            return Some(instance.asn);
        }
        let mut pairs = [false, true].into_iter().filter_map(|tagged| Veth::of_routers(vni, tagged));
        pairs.find_map(|pair| record(self, pair)?.strip_prefix("as=")?.parse().ok())
    }

    fn is_unread(&self) -> bool {
        is_unread(self)
    }

    fn table_obstacle(&self, vni: Vni) -> Option<String> {
        Fabric::table_obstacle(self, vni)
    }
}

/// Returns an annotation as one line that [`parse_record`] reads, such as `l3 1001 rd= it=1:2,1:3 et=1:2`.
pub(super) fn annotation_record(annotation: &Annotation) -> String {
    fn list<'a>(tags: impl IntoIterator<Item = &'a RouteTag>) -> String {
        Vec::from_iter(tags.into_iter().map(RouteTag::to_string)).join(",")
    }
    let Annotation { layer, vni, policy: VpnPolicy { distinguisher, import, export } } = annotation;
    let layer = if *layer == Layer::Routed { "l3" } else { "l2" };
    format!("{layer} {vni} rd={} it={} et={}", list(distinguisher), list(import), list(export))
}

fn parse_record(text: &str) -> Option<Annotation> {
    let [layer, vni, rd, it, et] = Vec::from_iter(text.split(' '))[..] else { return None };
    let list = |word: &str, key| RouteTag::list(word.strip_prefix(key)?).ok();
    let policy = VpnPolicy {
        distinguisher: list(rd, "rd=")?.first().copied(),
        import: list(it, "it=")?.into_iter().collect(),
        export: list(et, "et=")?.into_iter().collect(),
    };
    let layer = match layer {
        "l2" => Layer::Bridged,
        "l3" => Layer::Routed,
        _ => return None,
    };
    Some(Annotation { layer, vni: vni.parse().ok()?, policy })
}

pub(super) fn asn_record(asn: Asn) -> String {
    format!("as={asn}")
}
