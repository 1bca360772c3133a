//! What a VNI needs whoever uses it: its devices, its FRR statements, and a way into a provider bridge.

use std::net::IpAddr;

use ipnet::IpNet;

use crate::bgp::desired::Desired;
use crate::bgp::node::Node;
use crate::bgp::notice::Notice;
use crate::bgp::select::Provider;
use crate::bgp::vni_names::{Device, Veth, is_anycast_gateway};
use crate::net::{Asn, Family, IfName, Mac, is_host, is_link_local};
use crate::plan::Subject;
use crate::settings::Settings;
use crate::state::{
    Backend, BridgePort, Direction, HostObject, Instance, Key, Link, LinkKind, Observed, OvsPort, Route,
    RouteSource, RouterAdvertisement, Statement, StatementKey, Sysctl, SysctlKey,
};
use crate::vpn::{RouteTag, Vni, VpnPolicy};

/// Adds objects under one subject.
pub(super) struct ObjectGroup<'a> {
    pub desired: &'a mut Desired,
    pub subject: Subject,
}

impl<'a> ObjectGroup<'a> {
    pub fn new(desired: &'a mut Desired, subject: Subject, reason: &str) -> Self {
        desired.headings.entry(subject.clone()).or_insert_with(|| reason.to_owned());
        Self { desired, subject }
    }

    pub fn add(&mut self, object: impl Into<HostObject>, needs: &[Key]) -> Key {
        self.desired.objects.add(object, &self.subject, needs)
    }

    pub fn sysctl(&mut self, key: SysctlKey, value: i64) -> Key {
        let link = (key.device() != SysctlKey::ALL).then(|| Key::Link(key.device()));
        self.add(Sysctl { key, value }, link.as_slice())
    }

    /// Adds the statements for a distinguisher and route targets, and returns their keys.
    fn policy(
        &mut self,
        instance: Instance,
        vni: Option<Vni>,
        policy: &VpnPolicy,
        block: &[Key],
    ) -> Vec<Key> {
        let distinguisher =
            policy.distinguisher.map(|value| Statement::Distinguisher { instance, vni, value });
        let targets = [(Direction::Import, &policy.import), (Direction::Export, &policy.export)];
        let targets = targets.into_iter().flat_map(|(direction, values)| {
            values.iter().map(move |&value| Statement::Target { instance, vni, direction, value })
        });
        distinguisher.into_iter().chain(targets).map(|statement| self.add(statement, block)).collect()
    }
}

/// The objects that an IPv4 and an IPv6 announcement need.
pub(super) type FamilyNeeds = [Vec<Key>; 2];

/// This node's side of the EVPN fabric.
pub(super) struct Fabric<'a> {
    pub node: Node<'a>,
    endpoint: IpAddr,
}

impl<'a> Fabric<'a> {
    /// Finds the node's tunnel endpoint. Returns `None`, and adds a notice, if it has none.
    pub fn find(node: &Node<'a>, desired: &mut Desired) -> Option<Self> {
        let Node { settings, host, .. } = *node;
        let endpoint = settings.evpn.local_ip.or_else(|| endpoint(settings, host, &mut desired.notices))?;
        Some(Self { node: *node, endpoint })
    }

    /// Says why a VNI cannot be a VRF's table number on this node, if it cannot.
    pub fn table_obstacle(host: &Observed, vni: Vni) -> Option<String> {
        let (table, vrf) = (u32::from(vni), Device::Vrf.of(vni));
        let user = if (253..=255).contains(&table) {
            "the kernel".to_owned()
        } else if host.link(vrf).is_some() {
            return None;
        } else if let Some(other) = host.links().find(|link| link.device == LinkKind::Vrf { table }) {
            other.name.to_string()
        } else {
            host.rules_from(table, Family::Ipv4.everything())
                .next()
                .filter(|rule| rule.table == table)?
                .to_string()
        };
        Some(format!("VNI {vni} needs routing table {table}, which is in use by {user}"))
    }

    /// Returns a device with our mark. One that the operator has put in a group of their own stays there.
    pub fn link(&self, name: IfName, kind: LinkKind, master: Option<IfName>, mtu: Option<u32>) -> Link {
        let marks = self.node.host.link(name).is_none_or(|found| found.group.is_none() || found.is_marked());
        Link {
            master,
            group: marks.then_some(Link::GROUP),
            mtu: mtu.filter(|_| marks),
            ..Link::up(name, kind)
        }
    }

    /// Returns what a device needs before it joins `master`.
    ///
    /// A member brings routes into a VRF's table. zebra 10 reads routes and devices on different threads, and
    /// gives a table whose route it sees first to the default VRF for good: it then misses routes, and can crash
    /// once the VRF is deleted. So zebra must have seen the VRF before it has any member.
    pub fn needs_to_join(&self, device: IfName, master: Option<IfName>) -> Vec<Key> {
        let joins = self.node.host.link(device).is_none_or(|found| found.master != master);
        let vrf = master.filter(|master| joins && Device::Vrf.vni_in(*master).is_some());
        master
            .map(Key::Link)
            .into_iter()
            .chain(vrf.map(|vrf| Key::Statement(StatementKey::KnownVrf(vrf))))
            .collect()
    }

    /// Tells whether router advertisements are on for a device that is yet to be made, as after a boot with a saved
    /// frr.conf. They must be off while it is made, or zebra 10.3 may crash when it goes.
    pub fn advertises_too_early(&self, device: IfName) -> bool {
        is_anycast_gateway(device)
            && self.node.host.link(device).is_none()
            && self
                .node
                .host
                .statement(StatementKey::RouterAdvertisement(device, RouterAdvertisement::Send))
                .is_some()
    }

    /// Returns FRR's default instance, and notes what it lacks. It is the operator's, so it is never written.
    fn default_instance(&self, desired: &mut Desired) -> Instance {
        if !desired.refusals.is_empty() && self.node.host.why_unreadable(Backend::OvsPorts).is_some() {
            desired.frr_obstacle = Some("FRR is left as it is until Open vSwitch's ports say what is served");
        }
        let Some(Statement::Router { instance }) = self.node.host.statement(StatementKey::Router(None))
        else {
            desired.frr_obstacle =
                Some("FRR has no default BGP instance: configure one, with advertise-all-vni");
            return Instance { asn: self.node.settings.asn, vrf: None };
        };
        let notice = Notice::NoVnis(*instance);
        if self.node.host.statement(StatementKey::AllVnis(None)).is_none()
            && !desired.notices.contains(&notice)
        {
            desired.notices.push(notice);
        }
        *instance
    }

    /// Adds a VNI's bridge and VXLAN device, and returns their keys.
    fn tunnel(&self, group: &mut ObjectGroup, vni: Vni, vrf: Option<IfName>, mtu: Option<u32>) -> Vec<Key> {
        let (bridge, device) = (Device::Bridge.of(vni), Device::Vxlan.of(vni));
        let bridge_key =
            group.add(self.link(bridge, LinkKind::Bridge, vrf, mtu), &self.needs_to_join(bridge, vrf));
        let kind = LinkKind::Vxlan { vni, local: self.endpoint, port: self.node.settings.evpn.udp_port };
        let vxlan = group.add(self.link(device, kind, Some(bridge), mtu), std::slice::from_ref(&bridge_key));
        // On a bridged VNI, suppression would eat the gratuitous ARPs that move an address.
        let port = BridgePort { device, learning: false, neigh_suppress: vrf.is_some() };
        let port = group.add(port, std::slice::from_ref(&vxlan));
        vec![bridge_key, vxlan, port]
    }

    /// Adds a VRF that announces the routes of `sources` as EVPN type 5.
    pub fn routed(
        &self,
        group: &mut ObjectGroup,
        vni: Vni,
        asn: Asn,
        policy: &VpnPolicy,
        sources: &[RouteSource],
        mtu: Option<u32>,
    ) -> FamilyNeeds {
        let (vrf, table) = (Device::Vrf.of(vni), vni.into());
        let link = [group.add(self.link(vrf, LinkKind::Vrf { table }, None, None), &[])];
        let known = group.add(Statement::KnownVrf { vrf }, &link);
        let mut devices = self.tunnel(group, vni, Some(vrf), mtu);
        let bridge = Device::Bridge.of(vni);
        let router = self.instance(group, vni, asn, policy, sources);
        // Given the VNI before its instance, bgpd would make one by itself, with the default one's AS. And zebra
        // does not notice that a bridge loses the fabric's routes as it joins the VRF, so never puts them back.
        let recreate = self.node.host.link(bridge).is_some_and(|found| found.master != Some(vrf))
            && self.node.host.statement(StatementKey::RoutedVni(vrf)).is_some();
        let ready = [&devices[..], &[router, group.sysctl(SysctlKey::DisableIpv6(bridge), 0)]].concat();
        group.add(Statement::RoutedVni { vrf, vni, recreate }, &ready);
        devices.push(known);
        Family::BOTH.map(|family| {
            let mut needs = devices.clone();
            needs.push(group.add(Route::unreachable_default(table, family), &link));
            needs.extend(
                [SysctlKey::ALL, bridge].map(|device| group.sysctl(SysctlKey::Forwarding(device, family), 1)),
            );
            needs
        })
    }

    /// Adds a VRF's BGP instance, and returns the key of its `router bgp`.
    fn instance(
        &self,
        group: &mut ObjectGroup,
        vni: Vni,
        asn: Asn,
        policy: &VpnPolicy,
        sources: &[RouteSource],
    ) -> Key {
        self.default_instance(group.desired);
        let vrf = Device::Vrf.of(vni);
        let instance = Instance { asn, vrf: Some(vrf) };
        let router = [group.add(Statement::Router { instance }, &[Key::Link(vrf)])];

        let own = match (self.endpoint, u16::try_from(u32::from(vni))) {
            (IpAddr::V4(endpoint), Ok(number)) => Some(RouteTag::Address(endpoint, number)),
            _ => None,
        };
        let policy = VpnPolicy { distinguisher: policy.distinguisher.or(own), ..policy.clone() };
        let mut ready = group.policy(instance, None, &policy, &router);

        // Without an id the instance would take one of the VRF's addresses, and withdraw all its routes for a
        // moment whenever that changed. Giving it one does the same, so one that is at work is left as it is.
        let found = |key| self.node.host.statement(key);
        let id = match found(StatementKey::RouterId(instance.vrf)) {
            Some(Statement::RouterId { id, .. }) => Some(*id),
            _ if found(StatementKey::Advertise(instance.vrf, Family::Ipv4)).is_some() => None,
            _ => self.node.settings.router_id.or(self.node.host.router_id),
        };
        ready.extend(id.map(|id| group.add(Statement::RouterId { instance, id }, &router)));
        ready.extend_from_slice(&router);
        for family in Family::BOTH {
            // A route sent before its targets are set could land in another tenant's VRF.
            group.add(Statement::Advertise { instance, family }, &ready);
            for &source in sources {
                group.add(Statement::Redistribute { instance, family, source, customised: false }, &router);
            }
        }
        let [router] = router;
        router
    }

    /// Adds a Linux bridge whose MACs FRR announces as EVPN type 2. Returns what must precede any traffic.
    pub fn bridged(
        &self,
        group: &mut ObjectGroup,
        vni: Vni,
        policy: &VpnPolicy,
        mtu: Option<u32>,
    ) -> Vec<Key> {
        let mut needs = self.tunnel(group, vni, None, mtu);
        let instance = self.default_instance(group.desired);
        if *policy != VpnPolicy::default() {
            let block =
                [group.add(Statement::BridgedVni { instance, vni }, &[Key::Link(Device::Vxlan.of(vni))])];
            needs.extend(group.policy(instance, Some(vni), policy, &block));
        }
        // The segment's hosts must not find the node itself on it, or use it as a router.
        let bridge = Device::Bridge.of(vni);
        needs.extend(
            [bridge, Device::Vxlan.of(vni)].map(|device| group.sysctl(SysctlKey::DisableIpv6(device), 1)),
        );
        needs.push(group.sysctl(SysctlKey::ArpIgnore(bridge), 8));
        needs.push(group.sysctl(SysctlKey::Forwarding(bridge, Family::Ipv4), 0));
        needs
    }

    /// Returns the end of a pair that is in a VRF or a Linux bridge.
    pub fn inside(&self, pair: Veth, master: IfName, mac: Option<Mac>, mtu: Option<u32>) -> Link {
        Link { mac, ..self.link(pair.inside, LinkKind::Veth { peer: pair.outside }, Some(master), mtu) }
    }

    /// Makes the pair, whose inside end is given, and plugs it into the provider's bridge after `first`.
    /// Returns the keys of all three.
    pub fn plug(&self, group: &mut ObjectGroup, inside: Link, port: OvsPort, first: &[Key]) -> [Key; 3] {
        let pair = Veth { inside: inside.name, outside: port.name };
        let outside = self.link(pair.outside, LinkKind::Veth { peer: pair.inside }, None, inside.mtu);
        let mut needs = self.needs_to_join(pair.inside, inside.master);
        if self.advertises_too_early(pair.inside) {
            let (device, advert) = (pair.inside, RouterAdvertisement::Suppress);
            needs.push(group.add(Statement::RouterAdvertisement { device, advert }, &[]));
        }
        let inside = group.add(inside, &needs);
        // With its peer comes a carrier, and with that the kernel would make up a link-local address.
        let quiet = group.sysctl(SysctlKey::AddrGenMode(pair.inside), 1);
        let outside = group.add(outside, &[inside.clone(), quiet]);
        group.sysctl(SysctlKey::DisableIpv6(pair.outside), 1);
        let port = group.add(port, &[first, std::slice::from_ref(&outside)].concat());
        [inside, outside, port]
    }
}

/// Chooses the tunnel endpoint: an address of `evpn_nic`, or else a /32 on `lo`. Changing it means making every
/// tunnel again, so the one in use is kept where it can be.
fn endpoint(settings: &Settings, host: &Observed, notices: &mut Vec<Notice>) -> Option<IpAddr> {
    let in_use = host.links().find_map(|link| match link.device {
        LinkKind::Vxlan { local, .. } if link.is_marked() => Some(local),
        _ => None,
    });
    let usable = |net: IpNet| Some(net.addr()).filter(|ip| !ip.is_loopback() && !is_link_local(*ip));
    let on_loopback =
        host.addresses_on(IfName::literal("lo")).filter(|net| is_host(*net) && net.addr().is_ipv4());
    let on_nic = settings.evpn.nic.into_iter().flat_map(|nic| host.addresses_on(nic));
    let mut found: Vec<_> = on_nic.filter_map(usable).collect();
    let mut devices = [IfName::literal("lo")]
        .into_iter()
        .chain(settings.evpn.nic)
        .chain(host.links().map(|link| link.name));
    let lost =
        in_use.filter(|ip| !devices.any(|device| host.addresses_on(device).any(|net| net.addr() == *ip)));
    if found.is_empty() && (lost.is_none() || settings.evpn.nic.is_none()) {
        found.extend(on_loopback.filter_map(usable));
    }
    // An address that is gone may be back in a moment. Only a successor of its own kind replaces it.
    found.retain(|ip| lost.is_none_or(|lost| lost.is_ipv4() == ip.is_ipv4()));
    if found.is_empty() {
        notices.push(Notice::Input(match lost {
            Some(ip) => format!(
                "the VXLAN endpoint {ip} is no longer on this node: put it back, or set evpn_local_ip"
            ),
            None => "no address can be the VXLAN endpoint: set evpn_local_ip or evpn_nic, or put a /32 on lo"
                .to_owned(),
        }));
    }
    in_use.filter(|ip| found.contains(ip)).or(found.first().copied()).or(in_use)
}

pub(super) fn ovs_port(provider: &Provider, pair: Veth, record: &Option<String>) -> OvsPort {
    OvsPort {
        name: pair.outside,
        bridge: provider.bridge,
        tag: provider.tag,
        trunks: Vec::new(),
        ofport: None,
        served: record.clone(),
    }
}
