//! A host in memory that refuses, and silently drops, what the kernel does.

use std::collections::BTreeSet;

use ipnet::IpNet;
use reconcilers::bgp::{self, Desired};
use reconcilers::net::{Family, IfName};
use reconcilers::plan::{Change, Object, Plan};
use reconcilers::settings::{Driver, Settings};
use reconcilers::snapshot::Snapshot;
use reconcilers::state::{Address, Flow, HostObject, Link, LinkKind, Observed, Route, Statement};

use crate::world::{BRIDGES, Cloud, mac};

pub const DRIVERS: [Driver; 2] = [Driver::Southbound, Driver::Northbound];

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

    pub fn add(&mut self, object: impl Into<HostObject>) -> HostObject {
        let object = object.into();
        self.host.objects.insert(object.clone());
        object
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
        bgp::plan(snapshot, &self.desire(snapshot), &self.host)
    }

    /// Applies one plan, which must be enough, and returns it.
    pub fn apply(&mut self, snapshot: &Snapshot) -> Plan<HostObject> {
        let plan = self.plan(snapshot);
        plan.actions.iter().for_each(|action| self.make(&action.change));
        assert_eq!(lines(&self.plan(snapshot)), [""; 0], "left over after {:#?}", lines(&plan));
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
                (to.device, to.mac, to.master) =
                    (from.device.clone(), to.mac.or(from.mac), to.master.or(from.master));
                if to.master != from.master || !to.up {
                    self.take_down(from.name);
                }
            }
            Change::Remove(HostObject::Link(link)) => self.delete_link(link.name),
            Change::Add(object @ (HostObject::Address(_) | HostObject::Sysctl(_))) => {
                self.host.objects.set(object.key(), Vec::new())
            }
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
                is_new != exists(link.name) && parent.into_iter().chain(link.master).all(exists)
            }
            HostObject::Route(route) => {
                let reachable = |via: std::net::IpAddr| {
                    let device = route.device.unwrap();
                    self.has(Route::new(route.table, via.into(), device, None))
                        || via.is_ipv4() && self.has(Address { device, address: via.into() })
                };
                let is_free =
                    !matches!(change, Change::Add(_)) || self.host.objects.get(&object.key()).is_empty();
                let is_up =
                    route.device.is_none_or(|device| self.host.link(device).is_some_and(|link| link.up));
                is_free && is_up && route.via.is_none_or(reachable)
            }
            HostObject::Statement(
                Statement::RouterId { instance, .. }
                | Statement::Redistribute { instance, .. }
                | Statement::ImportVrf { instance, .. },
            ) => self.has(Statement::Router { instance: *instance }),
            _ => object.device().is_none_or(exists),
        }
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
            self.host.objects.replace(Link { master: None, ..member }.into());
        }
    }

    pub fn announced(&self) -> BTreeSet<IpNet> {
        let on_nic = self.host.objects.iter().filter(|object| object.device() == Some(self.settings.nic));
        let prefix = |object: &HostObject| match object {
            HostObject::Address(address) => Some(address.address).filter(|a| reconcilers::net::is_host(*a)),
            HostObject::Route(route) => Some(route.to).filter(|_| route.protocol == Route::BOOT),
            _ => None,
        };
        on_nic.filter_map(prefix).collect()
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
