//! Finds out from its devices and from FRR how the node serves a provider network or a router now.

use std::cell::OnceCell;
use std::collections::{BTreeMap, BTreeSet};
use std::iter::successors;
use std::net::IpAddr;

use derive_more::Deref;
use ipnet::IpNet;
use itertools::Itertools;

use crate::bgp::select::routers::ServedRouters;
use crate::bgp::select::{Claims, Provider};
use crate::bgp::vni_names::{Device, Veth};
use crate::net::{Asn, Family, IfName, is_host};
use crate::snapshot::PortDetails;
use crate::state::{
    Backend, Direction, HostObject, Key, LinkKind, Observed, OvsPort, Route, Statement, StatementKey,
};
use crate::vpn::{Annotation, Layer, RouteTag, Vni, VpnPolicy};

/// The host, with indexes for what is asked once for each network. Each is made when it is first needed.
#[derive(Deref)]
pub(super) struct HostIndex<'a> {
    #[deref]
    host: &'a Observed,
    links: OnceCell<Links>,
    other_ports: OnceCell<Vec<&'a OvsPort>>,
    tables_outside_vrfs: OnceCell<Vec<u32>>,
    vnis_by_gateway: OnceCell<BTreeMap<IpAddr, Vec<Vni>>>,
}

#[derive(Default)]
struct Links {
    /// The local ends of the VXLAN devices.
    endpoints: BTreeSet<IpAddr>,
    vlans: BTreeMap<(IfName, u16), IfName>,
    vrfs: BTreeMap<u32, IfName>,
}

impl<'a> HostIndex<'a> {
    pub fn new(host: &'a Observed) -> Self {
        let (links, other_ports, tables_outside_vrfs, vnis_by_gateway) = Default::default();
        Self { host, links, other_ports, tables_outside_vrfs, vnis_by_gateway }
    }

    fn by_kind(&self) -> &Links {
        self.links.get_or_init(|| {
            let mut links = Links::default();
            for link in self.host.links() {
                match link.device {
                    LinkKind::Vxlan { local, .. } => links.endpoints.extend([local]),
                    LinkKind::Vlan { parent, tag } => {
                        _ = links.vlans.entry((parent, tag)).or_insert(link.name)
                    }
                    LinkKind::Vrf { table } => _ = links.vrfs.entry(table).or_insert(link.name),
                    _ => {}
                }
            }
            links
        })
    }

    /// Lists the ports of Open vSwitch that are at work, and are not the end of a VNI's pair.
    pub fn other_ports(&self) -> impl Iterator<Item = &'a OvsPort> {
        let host = self.host;
        // A bond has no device of its own name.
        let is_live =
            |port: &OvsPort| port.ofport.is_some() && host.link(port.name).is_none_or(|link| link.up);
        let find =
            || host.ovs_ports().filter(|port| Veth::named(port.name).is_none() && is_live(port)).collect();
        self.other_ports.get_or_init(find).iter().copied()
    }

    /// Lists the tables that have routes, and are no VRF's.
    fn tables_outside_vrfs(&self) -> &[u32] {
        self.tables_outside_vrfs.get_or_init(|| {
            let next = |from| Some(self.routes_from(from).next()?.table);
            let tables = successors(next(0), |table| next(table.checked_add(1)?));
            tables.filter(|table| !self.by_kind().vrfs.contains_key(table)).collect()
        })
    }

    /// Lists the VNIs whose VRFs have a route straight to an address, in the order of the VRFs' names.
    fn vnis_with_route_to(&self, ip: IpAddr) -> &[Vni] {
        let index = self.vnis_by_gateway.get_or_init(|| {
            let mut index = BTreeMap::<_, Vec<_>>::new();
            for vni in self.host.links().filter_map(|link| Device::Vrf.vni_in(link.name)) {
                let routes = self.routes_from(vni.into()).take_while(|route| route.table == u32::from(vni));
                for route in routes.filter(|route| route.via.is_none() && is_host(route.to)) {
                    index.entry(route.to.addr()).or_default().push(vni);
                }
            }
            index
        });
        index.get(&ip).map_or(&[], Vec::as_slice)
    }
}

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
    host.ovs_ports_named(pair.outside).next()?.served.as_deref()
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
pub(super) fn on_vni(host: &HostIndex, provider: &Provider) -> Option<Served> {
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
fn policy(host: &HostIndex, layer: Layer, vni: Vni) -> Option<VpnPolicy> {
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
fn is_default(host: &HostIndex, vni: Vni, distinguisher: RouteTag) -> bool {
    let RouteTag::Address(address, number) = distinguisher else { return false };
    u32::from(number) == u32::from(vni) && host.by_kind().endpoints.contains(&address.into())
}

/// Tells whether the underlay has a route into this network for one of the network's own addresses.
pub(super) fn is_in_underlay(host: &HostIndex, provider: &Provider, claims: &Claims) -> bool {
    let vlan = |tag| host.by_kind().vlans.get(&(provider.bridge, tag)).copied();
    let device = provider.tag.map_or(Some(provider.bridge), vlan);
    let routes_to = |to| host.tables_outside_vrfs().iter().flat_map(move |table| host.routes_to(*table, to));
    let mut routes = claims.prefixes_on((provider.localnet_uuid, None)).flat_map(routes_to);
    device.is_some() && routes.any(|route| route.device == device && route.protocol == Route::BOOT)
}

/// Says why a VNI cannot be a VRF's table number on this node, if it cannot.
pub(super) fn table_obstacle(host: &HostIndex, vni: Vni) -> Option<String> {
    let (table, vrf) = (u32::from(vni), Device::Vrf.of(vni));
    let user = if (253..=255).contains(&table) {
        "the kernel".to_owned()
    } else if host.link(vrf).is_some() {
        return None;
    } else if let Some(other) = host.by_kind().vrfs.get(&table) {
        other.to_string()
    } else {
        host.rules_from(table).next().filter(|rule| rule.table == table)?.to_string()
    };
    Some(format!("VNI {vni} needs routing table {table}, which is in use by {user}"))
}

impl ServedRouters for HostIndex<'_> {
    fn gateway_vni(&self, provider: &Provider, gateway: &PortDetails, likely: Option<Vni>) -> Option<Vni> {
        let leads_there = |vni: Vni, ip: IpAddr| {
            let device = Veth::of_routers(vni, provider.tag.is_some())?.inside;
            // A router on another provider network can have the same address.
            let is_another = |it: &HostObject| matches!(it, HostObject::Neighbour(entry) if Some(entry.mac) != gateway.mac);
            let is_own = !self.objects.get(&Key::Neighbour(device, ip)).iter().any(is_another);
            let route = self.routes_to(vni.into(), ip.into()).next();
            route.filter(|route| is_own && route.device == Some(device) && route.via.is_none())
        };
        let is_served = |vni: &Vni| gateway.ips().any(|ip| leads_there(*vni, ip).is_some());
        likely.filter(is_served).or_else(|| {
            let others = gateway.ips().flat_map(|ip| self.vnis_with_route_to(ip)).copied();
            others.filter(is_served).min_by_key(|vni| Device::Vrf.of(*vni))
        })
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
