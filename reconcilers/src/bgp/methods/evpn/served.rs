//! Finds out from its devices and from FRR how the node serves a provider network or a router now.

use std::collections::BTreeSet;
use std::net::IpAddr;

use ipnet::IpNet;
use itertools::Itertools;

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
    let distinguisher = host.statement(StatementKey::Distinguisher(vrf, block));
    if let Some(Statement::Distinguisher { value, .. }) = distinguisher {
        policy.distinguisher = Some(*value).filter(|value| vrf.is_none() || !is_default(host, vni, *value));
    }
    let first = StatementKey::Target(vrf, block, Direction::Import, RouteTag::ShortAs(0, 0));
    let mut rest = host.objects.starting_at(Key::Statement(first));
    while let Some(HostObject::Statement(Statement::Target { instance, vni, direction, value })) = rest.next()
        && (instance.vrf, *vni) == (vrf, block)
    {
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
    let vlan = |tag| host.links().find(|link| link.device == LinkKind::Vlan { parent: provider.bridge, tag });
    let device = provider.tag.map_or(Some(provider.bridge), |tag| Some(vlan(tag)?.name));
    let own = candidates.iter().filter(|it| it.provider.localnet_uuid == provider.localnet_uuid);
    let own: BTreeSet<_> = own.map(|candidate| candidate.prefix).collect();
    let leads_in =
        |route: &Route| route.device == device && route.protocol == Route::BOOT && own.contains(&route.to);
    device.is_some() && host.routes_from(0).any(leads_in)
}

/// Says why a VNI cannot be a VRF's table number on this node, if it cannot.
pub(super) fn table_obstacle(host: &Observed, vni: Vni) -> Option<String> {
    let (table, vrf) = (u32::from(vni), Device::Vrf.of(vni));
    let user = if (253..=255).contains(&table) {
        "the kernel".to_owned()
    } else if host.link(vrf).is_some() {
        return None;
    } else if let Some(other) = host.links().find(|link| link.device == LinkKind::Vrf { table }) {
        other.name.to_string()
    } else {
        host.rules_from(table).next().filter(|rule| rule.table == table)?.to_string()
    };
    Some(format!("VNI {vni} needs routing table {table}, which is in use by {user}"))
}

impl ServedRouters for Observed {
    fn gateway_vni(&self, provider: &Provider, gateway: &PortDetails, likely: Option<Vni>) -> Option<Vni> {
        let leads_there = |vni: Vni, ip: IpAddr| {
            let device = Veth::of_routers(vni, provider.tag.is_some())?.inside;
            // A router on another provider network can have the same address.
            let is_another = |it: &HostObject| matches!(it, HostObject::Neighbour(entry) if Some(entry.mac) != gateway.mac);
            let is_own = !self.objects.get(&Key::Neighbour(device, ip)).iter().any(is_another);
            let route = self.routes_to(vni.into(), ip.into()).next();
            route.filter(|route| is_own && route.device == Some(device) && route.via.is_none())
        };
        let mut vnis =
            likely.into_iter().chain(self.links().filter_map(|link| Device::Vrf.vni_in(link.name)));
        vnis.find(|vni| gateway.ips().any(|ip| leads_there(*vni, ip).is_some()))
    }

    fn has_subnet(&self, vni: Vni, gateway: &PortDetails, interface: &PortDetails) -> bool {
        let hop = |subnet: &IpNet| self.routes_to(vni.into(), subnet.trunc()).next()?.via;
        interface.addresses.iter().filter_map(hop).any(|via| gateway.ips().any(|ip| ip == via))
    }

    fn asn(&self, vni: Vni) -> Option<Asn> {
        let router = self.statement(StatementKey::Router(Some(Device::Vrf.of(vni))));
        if let Some(Statement::Router { instance }) = router {
            return Some(instance.asn);
        }
        let mut pairs = [false, true].into_iter().filter_map(|tagged| Veth::of_routers(vni, tagged));
        pairs.find_map(|pair| record(self, pair)?.strip_prefix("as=")?.parse().ok())
    }

    fn is_unread(&self) -> bool {
        is_unread(self)
    }

    fn table_obstacle(&self, vni: Vni) -> Option<String> {
        table_obstacle(self, vni)
    }
}

/// Returns an annotation as one line that [`parse_record`] reads, such as `l3 1001 rd= it=1:2,1:3 et=1:2`.
pub(super) fn annotation_record(annotation: &Annotation) -> String {
    let Annotation { layer, vni, policy: VpnPolicy { distinguisher, import, export } } = annotation;
    let (rd, it, et) = (distinguisher.iter().join(","), import.iter().join(","), export.iter().join(","));
    format!("{layer} {vni} rd={rd} it={it} et={et}")
}

fn parse_record(text: &str) -> Option<Annotation> {
    let [layer, vni, rd, it, et] = Vec::from_iter(text.split(' '))[..] else { return None };
    let list = |word: &str, key| RouteTag::list(word.strip_prefix(key)?).ok();
    let policy = VpnPolicy {
        distinguisher: list(rd, "rd=")?.first().copied(),
        import: list(it, "it=")?.into_iter().collect(),
        export: list(et, "et=")?.into_iter().collect(),
    };
    Some(Annotation { layer: layer.parse().ok()?, vni: vni.parse().ok()?, policy })
}

pub(super) fn asn_record(asn: Asn) -> String {
    format!("as={asn}")
}
