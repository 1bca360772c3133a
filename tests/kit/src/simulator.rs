//! A host in memory that refuses, and silently drops, what the kernel does.

use std::collections::BTreeSet;

use ipnet::IpNet;
use reconcilers::bgp::{self, Desired};
use reconcilers::net::{Family, IfName};
use reconcilers::plan::{Change, Object, Plan, SkipCause};
use reconcilers::settings::{Driver, ExposingMethod, Settings};
use reconcilers::snapshot::Snapshot;
use reconcilers::state::{
    Address, Flow, FlowAction, HostObject, Instance, Key, Link, LinkKind, LocalRow, LocalTable, Observed,
    Route, RouterAdvertisement, Statement, StatementKey, SysctlKey,
};

use crate::cloud::{BRIDGES, Cloud, UPLINKS, mac};

/// A class's entries go, then the entries for prepending, the lines that name their map, and that map.
const MAX_CLEAN_UPS: usize = 4;

pub const DRIVERS: [Driver; 2] = [Driver::Southbound, Driver::Northbound];

/// The combinations of a driver and an exposing method that the tests tell apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    Underlay,
    Vrf,
    L2vni,
    Dynamic,
    LocalOvn,
    RouterVrfs,
    StretchedL2,
}

pub const OVERLAYS: [Mode; 6] =
    [Mode::Vrf, Mode::L2vni, Mode::Dynamic, Mode::LocalOvn, Mode::RouterVrfs, Mode::StretchedL2];

pub fn name(text: &str) -> IfName {
    text.parse().unwrap()
}

pub fn net(text: &str) -> IpNet {
    text.parse().unwrap()
}

pub fn address(device: &str, text: &str) -> Address {
    Address { device: name(device), address: net(text) }
}

pub fn route(table: u32, to: &str, device: &str) -> Route {
    Route::new(table, net(to), name(device), None)
}

#[derive(Clone, Debug)]
pub struct Node {
    pub settings: Settings,
    pub host: Observed,
}

impl Node {
    /// It has its bridges, an uplink, and an FRR with a router id.
    pub fn new(driver: Driver) -> Self {
        let device = |text: &str, kind: &str| {
            let link = Link::up(name(text), LinkKind::Other { name: kind.into() });
            HostObject::from(Link { mac: Some(mac(text)), ..link })
        };
        let objects =
            BRIDGES.iter().map(|bridge| device(bridge, "openvswitch")).chain([device("eth0", "")]).collect();
        let host = Observed { objects, router_id: "192.0.2.1".parse().ok(), ..Observed::default() };
        Self { settings: Settings { driver, ..Settings::default() }, host }
    }

    /// A node whose operator has also done their part for an overlay mode.
    pub fn in_mode(mode: Mode) -> Self {
        let mut node = Self::new(Driver::Northbound);
        node.set_mode(mode);
        let instance = Instance { asn: node.settings.asn, vrf: None };
        node.add(Statement::Router { instance });
        node.add(Statement::AllVnis { instance });
        node.add(address("lo", "192.0.2.1/32"));
        for (n, bridge) in (1..).zip(UPLINKS) {
            let kind = LinkKind::Other { name: "openvswitch".into() };
            node.add(Link { mac: Some(mac(bridge)), ..Link::up(name(bridge), kind) });
            node.add(address(bridge, &format!("198.18.{n}.2/30")));
        }
        node.add(address("br-up2", "3fff::2/64"));
        let own = &mut node.settings.local_ovn;
        own.external_nics = vec![name("nic1"), name("nic2")];
        own.peer_ips = ["198.18.2.1", "198.18.1.1", "3fff::1"].map(crate::cloud::ip).into();
        own.pool = ["100.64.0.0/16", "203.0.113.0/24", "2001:db8::/32"].map(net).into();
        node
    }

    pub fn set_mode(&mut self, mode: Mode) {
        (self.settings.driver, self.settings.method) = match mode {
            Mode::Underlay => (Driver::Northbound, ExposingMethod::Underlay),
            Mode::Vrf => (Driver::Northbound, ExposingMethod::Vrf),
            Mode::L2vni => (Driver::Northbound, ExposingMethod::L2vni),
            Mode::Dynamic => (Driver::Northbound, ExposingMethod::Dynamic),
            Mode::LocalOvn => (Driver::Northbound, ExposingMethod::Ovn),
            Mode::RouterVrfs => (Driver::Evpn, ExposingMethod::Underlay),
            Mode::StretchedL2 => (Driver::StretchedL2, ExposingMethod::Underlay),
        };
    }

    pub fn mode(&self) -> Mode {
        match (self.settings.driver, self.settings.method) {
            (Driver::Evpn, _) => Mode::RouterVrfs,
            (Driver::StretchedL2, _) => Mode::StretchedL2,
            (Driver::Southbound, _) | (_, ExposingMethod::Underlay) => Mode::Underlay,
            (_, ExposingMethod::Vrf) => Mode::Vrf,
            (_, ExposingMethod::L2vni) => Mode::L2vni,
            (_, ExposingMethod::Dynamic) => Mode::Dynamic,
            (_, ExposingMethod::Ovn) => Mode::LocalOvn,
        }
    }

    /// The warnings that contain `part`.
    pub fn warns(&self, cloud: &Cloud, part: &str) -> usize {
        self.plan(&cloud.snapshot(self.settings.driver))
            .notices
            .iter()
            .filter(|notice| notice.contains(part))
            .count()
    }

    pub fn add(&mut self, object: impl Into<HostObject>) -> HostObject {
        let object = object.into();
        self.host.objects.insert(object.clone());
        object
    }

    /// Makes the object the only one at its key.
    pub fn replace(&mut self, object: impl Into<HostObject>) {
        let object = object.into();
        self.host.objects.set(object.key(), vec![object]);
    }

    pub fn has(&self, object: impl Into<HostObject>) -> bool {
        let object = object.into();
        self.host.objects.get(&object.key()).contains(&object)
    }

    /// The objects whose text contains `part`.
    pub fn show(&self, part: &str) -> Vec<String> {
        self.host.objects.iter().map(HostObject::to_string).filter(|line| line.contains(part)).collect()
    }

    pub fn desire(&self, snapshot: &Snapshot) -> Desired {
        bgp::desire(snapshot, &self.settings, &self.host)
    }

    pub fn plan(&self, snapshot: &Snapshot) -> Plan<HostObject> {
        bgp::plan(snapshot, &self.settings, &self.desire(snapshot), &self.host)
    }

    /// Applies one plan, which must be enough, and returns it.
    pub fn apply(&mut self, snapshot: &Snapshot) -> Plan<HostObject> {
        let plan = self.plan(snapshot);
        assert!(plan.waiting.iter().all(|it| it.why != SkipCause::Cycle), "{:#?}", plan.waiting);
        plan.actions.iter().for_each(|action| self.make(&action.change));
        // This driver's flows name a port's number, which Open vSwitch gives as it adds the port.
        if self.settings.driver == Driver::Evpn
            && lines(&plan).iter().any(|line| line.starts_with("+ ovs port"))
        {
            self.apply(snapshot);
        }
        // Router advertisements that had to stop for their device to come start again with the next pass.
        if lines(&plan).iter().any(|line| line.starts_with('~') && line.contains("suppress-ra")) {
            self.apply(snapshot);
        }
        // What host routes and classes need goes in the passes after the last of their announcements.
        let is_support = |line: &String| {
            line.contains(" frr ") && (line.contains("ovn-reconciler-") || line.contains("redistribute"))
                || line.contains("169.254.255.1")
                || line.starts_with("- link") && line.contains("(dummy)")
        };
        let leaves_support = |line: &String| {
            line.starts_with("- route") && line.ends_with("metric 16777216")
                || line.contains("ovn-reconciler-")
        };
        let had_classes = !self.show("permit 65535").is_empty()
            || self.host.links().any(|it| it.is_marked() && it.device == LinkKind::Dummy);
        for _ in (0..MAX_CLEAN_UPS).filter(|_| had_classes || lines(&plan).iter().any(leaves_support)) {
            let rest = self.plan(snapshot);
            if rest.actions.is_empty() {
                break;
            }
            assert!(
                lines(&rest).iter().all(is_support) || !self.host.unreadable.is_empty(),
                "{:#?}",
                lines(&rest)
            );
            rest.actions.iter().for_each(|action| self.make(&action.change));
        }
        let mut next = self.plan(snapshot);
        // What was held for an announcement that waits on a backend may go once that announcement has.
        if !self.host.unreadable.is_empty() {
            let was_held = |object: &HostObject| plan.held.iter().any(|held| held.object == *object);
            next.actions.retain(|action| !(action.change.is_removal() && was_held(action.change.object())));
        }
        assert_eq!(lines(&next), [""; 0], "left over after {:#?}", lines(&plan));
        plan
    }

    pub fn converge(&mut self, cloud: &Cloud) -> Plan<HostObject> {
        self.apply(&cloud.snapshot(self.settings.driver))
    }

    /// Panics where the real host would refuse.
    pub fn make(&mut self, change: &Change<HostObject>) {
        if !change.is_removal() {
            assert!(self.accepts(change), "the host refuses {change}");
        }
        let mut change = change.clone();
        match &mut change {
            Change::Update { from: HostObject::Link(from), to: HostObject::Link(to) } => {
                let kept = from.master.filter(|_| !to.must_have_no_master());
                (to.device, to.mac, to.master) =
                    (from.device.clone(), to.mac.or(from.mac), to.master.or(kept));
                // Its old master may have gone since the plan was made.
                *from = self.host.link(from.name).unwrap().clone();
                if to.master != from.master || to.mac != from.mac || !to.up {
                    self.take_down(from.name);
                }
            }
            Change::Remove(HostObject::Statement(Statement::Router { instance }))
                if bgp::profile(&self.settings).uses(reconcilers::state::Backend::Zebra) =>
            {
                self.host.objects.set(Key::Statement(StatementKey::RouterId(instance.vrf)), Vec::new());
            }
            Change::Remove(HostObject::Link(link)) => {
                self.delete_link(link.name);
                self.host.objects.remove(&Statement::KnownVrf { vrf: link.name }.into());
                return self.host.objects.set(Key::Link(link.name), Vec::new());
            }
            Change::Update {
                from,
                to:
                    HostObject::Statement(Statement::RouterAdvertisement {
                        advert: RouterAdvertisement::Suppress,
                        ..
                    }),
            } => {
                self.host.objects.remove(from);
                return;
            }
            Change::Add(HostObject::Statement(Statement::RoutedVni { recreate, .. })) => *recreate = false,
            Change::Add(HostObject::OvsPort(port)) | Change::Update { to: HostObject::OvsPort(port), .. } => {
                port.ofport = Some(100 + u32::from(mac(port.name.as_str()).0[5]));
            }
            Change::Add(
                object @ (HostObject::Address(_) | HostObject::Sysctl(_) | HostObject::BridgePort(_)),
            ) => self.host.objects.set(object.key(), Vec::new()),
            _ => {}
        }
        self.host.objects.record(&change);
        if let Change::Remove(HostObject::Address(Address { device, address: IpNet::V4(_) })) = change
            && !self.host.addresses_on(device).any(|address| address.addr().is_ipv4())
        {
            self.drop_where(|object| matches!(object, HostObject::Route(r) if r.device == Some(device) && r.to.addr().is_ipv4()));
        }
    }

    fn accepts(&self, change: &Change<HostObject>) -> bool {
        let object = change.object();
        let exists = |name| self.host.link(name).is_some();
        match object {
            HostObject::Link(link) => {
                let parent =
                    if let LinkKind::Vlan { parent, .. } = link.device { Some(parent) } else { None };
                let is_new = matches!(change, Change::Add(_));
                // The kernel would not refuse, but zebra could crash later.
                let joined = link.master.filter(|master| {
                    master.as_str().starts_with("vrf-")
                        && self.host.link(link.name).is_none_or(|old| old.master != link.master)
                });
                let is_seen = |vrf| self.has(Statement::KnownVrf { vrf });
                joined.is_none_or(is_seen)
                    && !(is_new
                        && self.has(Statement::RouterAdvertisement {
                            device: link.name,
                            advert: RouterAdvertisement::Send,
                        }))
                    && is_new != exists(link.name)
                    && parent.into_iter().chain(link.master).all(exists)
            }
            HostObject::Route(route) => {
                let reachable = |via: std::net::IpAddr| {
                    let device = route.device.unwrap();
                    self.has_route_to(via, route)
                        || via.is_ipv4() && self.has(Address { device, address: via.into() })
                };
                let is_free =
                    !matches!(change, Change::Add(_)) || self.host.objects.get(&object.key()).is_empty();
                let is_up =
                    route.device.is_none_or(|device| self.host.link(device).is_some_and(|link| link.up));
                is_free && is_up && route.via.is_none_or(reachable)
            }
            HostObject::Sysctl(sysctl) if sysctl.key.device() == SysctlKey::ALL => true,
            HostObject::OvsPort(port) => exists(port.name),
            HostObject::LocalRow(row) => row
                .table
                .parent()
                .is_none_or(|(table, _)| self.rows(table).any(|other| Some(other.id()) == row.parent)),
            HostObject::Statement(
                Statement::RouterId { instance, .. }
                | Statement::Advertise { instance, .. }
                | Statement::Target { instance, .. }
                | Statement::Redistribute { instance, .. }
                | Statement::ImportVrf { instance, .. },
            ) => self.has(Statement::Router { instance: *instance }),
            _ => object.device().is_none_or(exists),
        }
    }

    fn has_route_to(&self, via: std::net::IpAddr, route: &Route) -> bool {
        self.host.objects.iter().any(|object| {
            matches!(object, HostObject::Route(hop) if (hop.table, hop.device, hop.via) == (route.table, route.device, None)
                && hop.to.prefix_len() > 0 && hop.to.contains(&via))
        })
    }

    fn rows(&self, table: LocalTable) -> impl Iterator<Item = &LocalRow> {
        let rows = self
            .host
            .objects
            .iter()
            .filter_map(|o| if let HostObject::LocalRow(row) = o { Some(row) } else { None });
        rows.filter(move |row| row.table == table)
    }

    fn drop_where(&mut self, doomed: impl Fn(&HostObject) -> bool) {
        self.host.objects = self.host.objects.iter().filter(|object| !doomed(object)).cloned().collect();
    }

    /// A device that goes down keeps only its IPv4 addresses and its sysctls.
    fn take_down(&mut self, device: IfName) {
        let survives = |o: &HostObject| {
            matches!(o, HostObject::Sysctl(_) | HostObject::Address(Address { address: IpNet::V4(_), .. }))
        };
        self.drop_where(|object| object.device() == Some(device) && !survives(object));
    }

    fn delete_link(&mut self, device: IfName) {
        self.drop_where(|object| object.device() == Some(device));
        let members: Vec<_> = self.host.links().filter(|link| link.master == Some(device)).cloned().collect();
        for member in members {
            self.take_down(member.name);
            self.replace(Link { master: None, ..member });
        }
    }

    fn is_nic(&self, device: IfName) -> bool {
        device == self.settings.nic || device.as_str().starts_with("bgp-set-")
    }

    pub fn announced(&self) -> BTreeSet<IpNet> {
        self.host.objects.iter().filter_map(|object| self.announces(object)).collect()
    }

    /// The prefix that FRR takes from this object.
    pub fn announces(&self, object: &HostObject) -> Option<IpNet> {
        let device = object.device()?;
        let in_vrf = matches!(object, HostObject::Route(_)) && device.as_str().starts_with("vrf");
        match object {
            _ if !(self.is_nic(device) || in_vrf || (bgp::SCOPE.derived_routes_on)(device)) => None,
            HostObject::Address(address) => Some(address.address)
                .filter(|a| reconcilers::net::is_host(*a) && !reconcilers::net::is_link_local(a.addr())),
            HostObject::Route(route) => Some(route.to).filter(|_| route.protocol == Route::BOOT),
            _ => None,
        }
    }

    /// Whether packets that an overlay mode's announcement attracts get in, and their answers out.
    pub fn carries(&self, announcement: &HostObject) -> bool {
        let (prefix, objects) = (self.announces(announcement).unwrap(), || self.host.objects.iter());
        let has_flow = |fits: &dyn Fn(&Flow) -> bool| {
            objects().any(|object| matches!(object, HostObject::Flow(flow) if flow.key.matches.family == Some(Family::of(prefix.addr())) && fits(flow)))
        };
        let leads_in = |route: &Route| {
            let Some(link) = route.device.and_then(|device| self.host.link(device)) else { return false };
            let LinkKind::Veth { peer } = link.device else { return false };
            let rewrite = FlowAction::SetEthDst(link.mac.unwrap());
            self.host.link(name(&format!("vxlan-{}", route.table))).is_some()
                && route.via.is_none_or(|via| self.has_route_to(via, route))
                && self.host.ovs_ports().any(|port| {
                    port.name == peer
                        && has_flow(&|flow| flow.key.bridge == port.bridge && flow.actions.contains(&rewrite))
                })
        };
        let covers = |row: &LocalRow, column| {
            row.values(column).map(net).any(|wider| wider.prefix_len() > 0 && wider.contains(&prefix))
        };
        match (self.mode(), announcement) {
            (Mode::StretchedL2, HostObject::Route(route)) => {
                route.via.is_none_or(|via| self.has_route_to(via, route))
            }
            (Mode::LocalOvn, _) => {
                has_flow(&|flow| flow.key.matches.ip_dst.is_some_and(|to| to.contains(&prefix)))
                    && has_flow(&|flow| flow.key.bridge == name("br-ex") && flow.actions.len() == 2)
                    && (self.rows(LocalTable::RouterPort).any(|row| covers(row, "networks"))
                        || self.rows(LocalTable::StaticRoute).any(|row| covers(row, "ip_prefix")))
            }
            _ if announcement.device().is_some_and(|it| self.is_nic(it)) => self.is_wired(prefix),
            (_, HostObject::Route(route)) => leads_in(route),
            _ => objects().any(|object| {
                matches!(object, HostObject::Route(route) if route.to.contains(&prefix) && leads_in(route)
                    && announcement.device().is_some_and(|it| it.as_str().split('-').nth(1) == Some(&route.table.to_string())))
            }),
        }
    }

    /// Whether a packet for `prefix` finds a rule and a route of its own, and its answer a flow.
    pub fn is_wired(&self, prefix: IpNet) -> bool {
        let objects = || self.host.objects.iter();
        let leads_in = |route: &Route| {
            let Some(link) = route.device.and_then(|device| self.host.link(device)) else { return false };
            let bridge = if let LinkKind::Vlan { parent, .. } = link.device { parent } else { link.name };
            let answers = |flow: &Flow| {
                flow.key.bridge == bridge && flow.key.matches.family == Some(Family::of(prefix.addr()))
            };
            route.to.prefix_len() > 0
                && route.to.contains(&prefix)
                && objects().any(|object| matches!(object, HostObject::Flow(flow) if flow.cookie == Flow::COOKIE && answers(flow)))
        };
        objects().any(|object| {
            matches!(object, HostObject::Rule(rule) if rule.is_plain() && rule.to.contains(&prefix)
                && objects().any(|object| matches!(object, HostObject::Route(r) if r.table == rule.table && leads_in(r))))
        })
    }
}

pub fn lines(plan: &Plan<HostObject>) -> Vec<String> {
    plan.actions.iter().map(|action| action.change.to_string()).collect()
}

/// What a fresh node announces, in byte order and without the lengths of host prefixes.
pub fn announces(node: &Node, snapshot: &Snapshot) -> String {
    node.desire(snapshot)
        .to_prefixes()
        .replace("/32\n", " ")
        .replace("/128\n", " ")
        .replace('\n', " ")
        .trim()
        .to_owned()
}

/// Asserts what both drivers announce.
#[track_caller]
pub fn both_announce(cloud: &Cloud, configure: impl Fn(&mut Settings), expected: &str) {
    for driver in DRIVERS {
        let mut node = Node::new(driver);
        configure(&mut node.settings);
        assert_eq!(announces(&node, &cloud.snapshot(driver)), expected, "{driver:?}");
    }
}
