//! What a VNI needs whoever uses it: its devices, its FRR statements, and a way into a provider bridge.

use std::net::IpAddr;

use ipnet::IpNet;

use crate::bgp::desired::Desired;
use crate::bgp::methods::attributes::{Entries, Mark};
use crate::bgp::node::Node;
use crate::bgp::notice::Notice;
use crate::bgp::select::{Announcement, Path, Provider};
use crate::bgp::vni_names::{Device, Veth, is_anycast_gateway, network_subject, vni_subject};
use crate::net::{Asn, Family, IfName, Mac, is_host, is_link_local};
use crate::plan::{Object, Subject, Wanted};
use crate::state::{
    Backend, BridgePort, Direction, HostObject, Instance, Key, Link, LinkKind, MapName, Neighbour, OvsPort,
    RedistributeOptions, Route, RouteSource, RouterAdvertisement, Statement, StatementKey, Sysctl, SysctlKey,
};
use crate::vpn::{RouteTag, Vni, VpnPolicy};

/// The objects that an IPv4 and an IPv6 announcement need.
pub(super) type FamilyNeeds = [Vec<Key>; 2];

/// How packets get from a VRF into one provider network.
#[derive(PartialEq)]
pub(super) struct VrfIngress {
    pub vni: Vni,
    pub device: IfName,
    pub needs: FamilyNeeds,
}

/// This node's side of one VNI. It adds objects under the heading of the VNI, or of one of its networks.
pub(super) struct Fabric<'a> {
    pub node: &'a Node<'a>,
    pub vni: Vni,
    pub desired: &'a mut Desired,
    endpoint: IpAddr,
    subject: Subject,
}

impl<'a> Fabric<'a> {
    pub fn new(node: &'a Node<'a>, endpoint: IpAddr, vni: Vni, desired: &'a mut Desired) -> Self {
        Self { node, vni, desired, endpoint, subject: vni_subject(vni) }
    }

    /// Gives the heading its reason, unless it has one.
    pub fn describe(&mut self, reason: &str) {
        self.desired.headings.entry(self.subject.clone()).or_insert_with(|| reason.to_owned());
    }

    /// Returns the same side under the heading of the network that `pair` leads to.
    pub fn for_network(&mut self, pair: Veth, reason: &str) -> Fabric<'_> {
        let mut network = Fabric { desired: self.desired, subject: network_subject(pair), ..*self };
        network.describe(reason);
        network
    }

    pub fn add(&mut self, object: impl Into<HostObject>, needs: &[Key]) -> Key {
        self.desired.objects.add(object, &self.subject, needs)
    }

    pub fn sysctl(&mut self, key: SysctlKey, value: i64) -> Key {
        let link = (key.device() != SysctlKey::ALL).then(|| Key::Link(key.device()));
        self.add(Sysctl { key, value }, link.as_slice())
    }

    /// Returns a device with our mark. One that the operator has put in a group of their own stays there.
    fn marked(&self, name: IfName, kind: LinkKind, master: Option<IfName>, mtu: Option<u32>) -> Link {
        let marks = self.node.host.link(name).is_none_or(|found| found.group.is_none() || found.is_marked());
        let (group, mtu) = if marks { (Some(Link::GROUP), mtu) } else { (None, None) };
        Link { master, group, mtu, ..Link::up(name, kind) }
    }

    /// Adds a device with our mark, which needs its master.
    pub fn link(&mut self, name: IfName, kind: LinkKind, master: Option<IfName>, mtu: Option<u32>) -> Key {
        self.add(self.marked(name, kind, master, mtu), &self.needs_to_join(name, master))
    }

    /// Returns what a device needs before it joins `master`.
    ///
    /// A member brings routes into a VRF's table. zebra 10 reads routes and devices on different threads, and
    /// gives a table whose route it sees first to the default VRF for good: it then misses routes, and can crash
    /// once the VRF is deleted. So zebra must have seen the VRF before it has any member.
    fn needs_to_join(&self, device: IfName, master: Option<IfName>) -> Vec<Key> {
        let joins = self.node.host.link(device).is_none_or(|found| found.master != master);
        let vrf = master.filter(|master| joins && Device::Vrf.vni_in(*master).is_some());
        let known = vrf.map(|vrf| Key::Statement(StatementKey::KnownVrf(vrf)));
        master.map(Key::Link).into_iter().chain(known).collect()
    }

    /// Tells whether router advertisements are on for a device that is yet to be made, as after a boot with a saved
    /// frr.conf. They must be off while it is made, or zebra 10.3 may crash when it goes.
    pub fn advertises_too_early(&self, device: IfName) -> bool {
        let host = self.node.host;
        let send = StatementKey::RouterAdvertisement(device, RouterAdvertisement::Send);
        is_anycast_gateway(device) && host.link(device).is_none() && host.statement(send).is_some()
    }

    /// Returns FRR's default instance, and notes what it lacks. It is the operator's, so it is never written.
    fn default_instance(&mut self) -> Instance {
        let (host, desired) = (self.node.host, &mut *self.desired);
        if !desired.refusals.is_empty() && host.why_unreadable(Backend::OvsPorts).is_some() {
            desired.frr_obstacle = Some("FRR is left as it is until Open vSwitch's ports say what is served");
        }
        let Some(Statement::Router { instance }) = host.statement(StatementKey::Router(None)) else {
            desired.frr_obstacle =
                Some("FRR has no default BGP instance: configure one, with advertise-all-vni");
            return Instance { asn: self.node.settings.asn, vrf: None };
        };
        let notice = Notice::NoVnis(*instance);
        if host.statement(StatementKey::AllVnis(None)).is_none() && !desired.notices.contains(&notice) {
            desired.notices.push(notice);
        }
        *instance
    }

    /// Adds the statements for a distinguisher and route targets to the block of a VRF's instance or, in the default
    /// instance, of the VNI. Returns their keys.
    fn policy(&mut self, instance: Instance, policy: &VpnPolicy, block: &[Key]) -> Vec<Key> {
        let vni = instance.vrf.is_none().then_some(self.vni);
        let distinguisher =
            policy.distinguisher.map(|value| Statement::Distinguisher { instance, vni, value });
        let targets = [(Direction::Import, &policy.import), (Direction::Export, &policy.export)];
        let targets = targets.into_iter().flat_map(|(direction, values)| {
            values.iter().map(move |&value| Statement::Target { instance, vni, direction, value })
        });
        distinguisher.into_iter().chain(targets).map(|statement| self.add(statement, block)).collect()
    }

    fn vxlan(&self) -> LinkKind {
        LinkKind::Vxlan { vni: self.vni, local: self.endpoint, port: self.node.settings.evpn.udp_port }
    }

    /// Tells whether the routed VNI's tunnel is broken, or has been repaired without FRR.
    ///
    /// The kernel drops the fabric's routes, neighbours and MACs with the tunnel. FRR does not notice, and puts them
    /// back only if it gives the VNI up and takes it again. The bridge port is set up after it has given the VNI up,
    /// so one that still has the kernel's defaults shows that this is yet to be done.
    fn has_lost_the_fabric(&self) -> bool {
        let host = self.node.host;
        let [vrf, bridge, device] = [Device::Vrf, Device::Bridge, Device::Vxlan].map(|it| it.of(self.vni));
        let working = |name, master| host.link(name).filter(|link| link.up && link.master == Some(master));
        let Some(tunnel) = working(bridge, vrf).and(working(device, bridge)) else { return true };
        let untouched = HostObject::from(BridgePort { device, learning: true, neigh_suppress: false });
        let is_new_port = host.objects.get(&untouched.key()).iter().all(|port| *port == untouched);
        // ovn-bgp-agent may have left a port so, and its tunnel works.
        tunnel.device != self.vxlan() || tunnel.is_marked() && is_new_port
    }

    /// Adds the VNI's bridge and VXLAN device, and returns their keys.
    fn tunnel(&mut self, vrf: Option<IfName>, mtu: Option<u32>) -> Vec<Key> {
        let (bridge, device) = (Device::Bridge.of(self.vni), Device::Vxlan.of(self.vni));
        // On a bridged VNI, suppression would eat the gratuitous ARPs that move an address.
        let member = BridgePort { device, learning: false, neigh_suppress: vrf.is_some() };
        vec![
            self.link(bridge, LinkKind::Bridge, vrf, mtu),
            self.link(device, self.vxlan(), Some(bridge), mtu),
            self.add(member, &[Key::Link(device)]),
        ]
    }

    /// Adds a VRF that announces the routes of `sources` as EVPN type 5.
    pub fn routed(
        &mut self,
        asn: Asn,
        policy: &VpnPolicy,
        sources: &[RouteSource],
        mtu: Option<u32>,
    ) -> FamilyNeeds {
        let (vni, host) = (self.vni, self.node.host);
        let (vrf, bridge, table) = (Device::Vrf.of(vni), Device::Bridge.of(vni), vni.into());
        let link = [self.link(vrf, LinkKind::Vrf { table }, None, None)];
        let known = self.add(Statement::KnownVrf { vrf }, &link);
        let mut devices = self.tunnel(Some(vrf), mtu);
        let router = self.instance(asn, policy, sources);
        let recreate = host.statement(StatementKey::RoutedVni(vrf)).is_some() && self.has_lost_the_fabric();
        // Given the VNI before its instance, bgpd would make one by itself, with the default one's AS.
        let ready = [&devices[..], &[router, self.sysctl(SysctlKey::DisableIpv6(bridge), 0)]].concat();
        self.add(Statement::RoutedVni { vrf, vni, recreate }, &ready);
        devices.push(known);
        Family::BOTH.map(|family| {
            let mut needs = devices.clone();
            needs.push(self.add(Route::unreachable_default(table, family), &link));
            for device in [SysctlKey::ALL, bridge] {
                needs.push(self.sysctl(SysctlKey::Forwarding(device, family), 1));
            }
            needs
        })
    }

    /// Adds the VRF's BGP instance, and returns the key of its `router bgp`.
    fn instance(&mut self, asn: Asn, policy: &VpnPolicy, sources: &[RouteSource]) -> Key {
        self.default_instance();
        let (vrf, host) = (Device::Vrf.of(self.vni), self.node.host);
        let instance = Instance { asn, vrf: Some(vrf) };
        let router = [self.add(Statement::Router { instance }, &[Key::Link(vrf)])];

        let own = match (self.endpoint, u16::try_from(u32::from(self.vni))) {
            (IpAddr::V4(endpoint), Ok(number)) => Some(RouteTag::Address(endpoint, number)),
            _ => None,
        };
        let policy = VpnPolicy { distinguisher: policy.distinguisher.or(own), ..policy.clone() };
        let mut ready = self.policy(instance, &policy, &router);

        // Without an id the instance would take one of the VRF's addresses, and withdraw all its routes for a
        // moment whenever that changed. Giving it one does the same, so one that is at work is left as it is.
        let id = match host.statement(StatementKey::RouterId(instance.vrf)) {
            Some(Statement::RouterId { id, .. }) => Some(*id),
            _ if host.statement(StatementKey::Advertise(instance.vrf, Family::Ipv4)).is_some() => None,
            _ => self.node.settings.router_id.or(host.router_id),
        };
        ready.extend(id.map(|id| self.add(Statement::RouterId { instance, id }, &router)));
        ready.extend_from_slice(&router);
        let (entries, map) = self.attributes(asn, sources);
        for family in Family::BOTH {
            // A route sent before its targets are set could land in another tenant's VRF.
            self.add(Statement::Advertise { instance, family }, &ready);
            for &source in sources {
                // The last source has the announcements. Any other has only the gateways' own addresses.
                let (options, needs) = match map.as_ref().filter(|_| Some(&source) == sources.last()) {
                    Some(keys) => {
                        entries.check_line(self.node, (Some(self.vni), family, source), self.desired);
                        (RedistributeOptions::with_our_map(entries.map), [&router[..], keys].concat())
                    }
                    None => (RedistributeOptions::default(), router.to_vec()),
                };
                self.add(Statement::Redistribute { instance, family, source, options }, &needs);
            }
        }
        let [router] = router;
        router
    }

    /// Adds the route map for the rules' attributes. Also returns what a line needs before it names that, if it should.
    fn attributes(&mut self, asn: Asn, sources: &[RouteSource]) -> (Entries, Option<Vec<Key>>) {
        let mut entries = Entries::by_metric(asn);
        if !sources.contains(&RouteSource::Kernel) {
            (entries.map, entries.mark) = (MapName::AttributesIn(self.vni), Mark::Dummy);
            // A move would withdraw all of a VNI's routes for a moment, and such a peer then loses our router MAC.
            if self.node.host.zebra_confuses_devices && !self.node.settings.rules.classes().is_empty() {
                let lines = Family::BOTH.map(|family| (Some(self.vni), family, RouteSource::Connected));
                self.desired.devices.classes.unserved.extend(lines);
                let cause = format!("in VNI {}, a change of attributes would cut the hosts off", self.vni);
                self.desired.notices.push(Notice::SetNotServed { cause, fix: "upgrade to FRR 10".into() });
                return (entries, None);
            }
        }
        (entries, entries.want(self.node, self.desired))
    }

    /// Adds a Linux bridge whose MACs FRR announces as EVPN type 2. Returns what must precede any traffic.
    pub fn bridged(&mut self, policy: &VpnPolicy, mtu: Option<u32>) -> Vec<Key> {
        let (bridge, vxlan) = (Device::Bridge.of(self.vni), Device::Vxlan.of(self.vni));
        let mut needs = self.tunnel(None, mtu);
        let instance = self.default_instance();
        if *policy != VpnPolicy::default() {
            let block = [self.add(Statement::BridgedVni { instance, vni: self.vni }, &[Key::Link(vxlan)])];
            needs.extend(self.policy(instance, policy, &block));
        }
        // The segment's hosts must not find the node itself on it, or use it as a router.
        needs.extend([bridge, vxlan].map(|device| self.sysctl(SysctlKey::DisableIpv6(device), 1)));
        needs.push(self.sysctl(SysctlKey::ArpIgnore(bridge), 8));
        needs.push(self.sysctl(SysctlKey::Forwarding(bridge, Family::Ipv4), 0));
        needs
    }

    /// Returns the end of a pair that is in the VNI's VRF or Linux bridge.
    pub fn inside(&self, pair: Veth, master: Device, mac: Option<Mac>, mtu: Option<u32>) -> Link {
        let kind = LinkKind::Veth { peer: pair.outside };
        Link { mac, ..self.marked(pair.inside, kind, Some(master.of(self.vni)), mtu) }
    }

    /// Makes the pair, whose inside end is given, and plugs it into the provider's bridge after `first`.
    /// Returns the keys of all three.
    pub fn plug(&mut self, inside: Link, port: OvsPort, first: &[Key]) -> [Key; 3] {
        let device = inside.name;
        let outside = self.marked(port.name, LinkKind::Veth { peer: device }, None, inside.mtu);
        let mut needs = self.needs_to_join(device, inside.master);
        if self.advertises_too_early(device) {
            let advert = RouterAdvertisement::Suppress;
            needs.push(self.add(Statement::RouterAdvertisement { device, advert }, &[]));
        }
        let inside = self.add(inside, &needs);
        // With its peer comes a carrier, and with that the kernel would make up a link-local address.
        let quiet = self.sysctl(SysctlKey::AddrGenMode(device), 1);
        let outside = self.add(outside, &[inside.clone(), quiet]);
        self.sysctl(SysctlKey::DisableIpv6(port.name), 1);
        let port = self.add(port, &[first, std::slice::from_ref(&outside)].concat());
        [inside, outside, port]
    }
}

impl VrfIngress {
    /// Adds the VRF's route to an announcement's prefix, and returns its key.
    ///
    /// `shape` is given that route, and any route to its next hop. It returns the route as it is to be, with what else
    /// that needs.
    pub fn route(
        &self,
        announcement: &Announcement,
        subject: &Subject,
        shape: impl Fn(Route) -> (Route, Option<Key>),
        objects: &mut Wanted<HostObject>,
    ) -> Key {
        let (table, device, prefix) = (self.vni.into(), self.device, announcement.prefix);
        let mut needs = self.needs[usize::from(prefix.addr().is_ipv6())].clone();
        let via = match announcement.path {
            Path::Direct { mac, .. } => {
                let neighbour = mac.map(|mac| Neighbour { device, ip: prefix.addr(), mac });
                needs.extend(neighbour.map(|entry| objects.add(entry, subject, &[Key::Link(device)])));
                None
            }
            Path::Subnet { via } | Path::Inside { via, .. } => {
                // The kernel refuses a next hop that the same table has no route to.
                let (hop, need) = shape(Route::new(table, via.into(), device, None));
                needs.push(objects.add(hop, subject, &[&needs, need.as_slice()].concat()));
                Some(via)
            }
        };
        let (route, need) = shape(Route::new(table, prefix, device, via));
        needs.extend(need);
        objects.add(route, subject, &needs)
    }
}

/// Chooses the tunnel endpoint: `evpn_local_ip`, an address of `evpn_nic`, or else a /32 on `lo`. Changing it means
/// making every tunnel again, so the one in use is kept where it can be. Adds a notice if the node has none.
pub(super) fn endpoint(&Node { settings, host, .. }: &Node, notices: &mut Vec<Notice>) -> Option<IpAddr> {
    if settings.evpn.local_ip.is_some() {
        return settings.evpn.local_ip;
    }
    let (loopback, nic) = (IfName::literal("lo"), settings.evpn.nic);
    let in_use = host.links().find_map(|link| match link.device {
        LinkKind::Vxlan { local, .. } if link.is_marked() => Some(local),
        _ => None,
    });
    let usable = |net: IpNet| Some(net.addr()).filter(|ip| !ip.is_loopback() && !is_link_local(*ip));
    let on_loopback = host.addresses_on(loopback).filter(|net| is_host(*net) && net.addr().is_ipv4());
    let mut found: Vec<_> = nic.iter().flat_map(|nic| host.addresses_on(*nic)).filter_map(usable).collect();
    let mut devices = [loopback].into_iter().chain(nic).chain(host.links().map(|link| link.name));
    let lost = in_use.filter(|ip| !devices.any(|it| host.addresses_on(it).any(|net| net.addr() == *ip)));
    if found.is_empty() && (lost.is_none() || nic.is_none()) {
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
    let Provider { bridge, tag, .. } = *provider;
    OvsPort { name: pair.outside, bridge, tag, trunks: Vec::new(), ofport: None, served: record.clone() }
}
