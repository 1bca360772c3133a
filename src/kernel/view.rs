//! Holds what is known of the kernel, and applies notifications to it. It does no I/O.
//!
//! Notifications that a dump already reflects are replayed on top of it, so each must be harmless the second
//! time. One whose effect is not certain marks its part as stale instead.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use anyhow::Result;
use nix::libc;
use reconcilers::net::{Family, IfName};
use reconcilers::plan::{Inventory, Object};
use reconcilers::state::{Address, Dependent, HostObject, Key, Route, Rule, Scope, SysctlKey};
use rtnetlink::packet_core::NLM_F_REPLACE;

use super::ages::AddressAges;
use super::dependents::{Dependents, RTM_DELNEXTHOP, RTM_NEWNEXTHOP};
use super::devices::{Device, Devices};
use super::kinds::{Decoded, address, link, neighbour, route, rule};
use super::wire::Message;

const RTM_NEWNETCONF: u16 = 80;
const RTM_DELNETCONF: u16 = 81;
const NETCONFA_IFINDEX: u16 = 1;
const NETCONFA_IFINDEX_ALL: u32 = u32::MAX;

/// A part of the kernel's state that one dump reads. Links come first, because the others refer to them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Part {
    Links,
    Addresses,
    Rules,
    Routes,
    /// The routes of one table, which can be read without wading through `main`.
    Table(u32),
    /// These follow the routes, whose dump shows which protocols to ask for.
    Dependents,
    Neighbours,
    Proxies,
    TableNames,
}

impl Part {
    pub const ALL: [Self; 8] = [
        Self::Links,
        Self::Addresses,
        Self::Rules,
        Self::Routes,
        Self::Dependents,
        Self::Neighbours,
        Self::Proxies,
        Self::TableNames,
    ];

    pub fn of(key: &Key) -> Option<Self> {
        Some(match key {
            Key::Link(_) | Key::BridgePort(_) => Self::Links,
            Key::Address(..) => Self::Addresses,
            Key::Rule { .. } => Self::Rules,
            Key::Route { table, .. } => Self::Table(*table),
            Key::Neighbour(..) => Self::Neighbours,
            Key::NdpProxy(..) => Self::Proxies,
            Key::TableName(_) => Self::TableNames,
            Key::Sysctl(_) | Key::OvsPort(_) | Key::LocalRow(_) | Key::Flow(_) | Key::Statement(_) => {
                return None;
            }
        })
    }

    /// Returns the lowest key that the part can have.
    fn start(self) -> Key {
        let (device, to) = (IfName::literal(""), Family::Ipv4.everything());
        match self {
            Self::Links => Key::Link(device),
            Self::Addresses => Key::Address(device, to),
            Self::Rules => Key::Rule { table: 0, to, priority: 0 },
            Self::Routes | Self::Dependents => Key::Route { table: 0, to, metric: 0 },
            Self::Table(table) => Key::Route { table, to, metric: 0 },
            Self::Neighbours => Key::Neighbour(device, to.addr()),
            Self::Proxies => Key::NdpProxy(device, to.addr()),
            Self::TableNames => Key::TableName(0),
        }
    }

    fn holds(self, key: &Key) -> bool {
        Self::of(key) == Some(self) || (self == Self::Routes && matches!(key, Key::Route { .. }))
    }
}

#[derive(Default)]
pub struct KernelView {
    pub scope: Scope,
    pub objects: Inventory<HostObject>,
    pub devices: Devices,
    pub dependents: Dependents,
    pub ages: AddressAges,
    /// These parts must be read again.
    pub stale: BTreeSet<Part>,
    /// The kernel may have dropped the routes of these devices without a notification.
    routes_maybe_lost: BTreeSet<IfName>,
    /// The sysctls of these devices may have changed.
    pub reconfigured: BTreeSet<IfName>,
    /// These tables have routes of FRR. Only one route of each is kept, to show that the table is in use, and it
    /// stays until the table is read again.
    frr_tables: BTreeSet<u32>,
    /// Counts the notifications about rules. A dump of rules does not say when it was disturbed.
    pub rule_changes: u64,
}

impl KernelView {
    pub fn mark_stale(&mut self) {
        self.stale.extend(Part::ALL);
        self.reconfigured.insert(SysctlKey::ALL);
    }

    /// Marks everything as stale but the table `main`, whose dump holds up writes for as long as a full BGP feed
    /// takes to pass. No other table is missed, because a table's first route is always notified.
    pub fn mark_stale_but_main(&mut self) {
        let tables: BTreeSet<_> = self.routes().map(|route| Part::Table(route.table)).collect();
        self.stale.extend(Part::ALL.into_iter().filter(|part| *part != Part::Routes).chain(tables));
    }

    pub fn part(&self, part: Part) -> impl Iterator<Item = &HostObject> {
        self.objects.starting_at(part.start()).take_while(move |object| part.holds(&object.key()))
    }

    /// Replaces a part with what was read. It touches only the keys that differ, so that the rest stays shared with
    /// earlier copies.
    pub fn replace(&mut self, part: Part, mut found: Vec<HostObject>) {
        found.sort_by_cached_key(HostObject::key);
        if self.part(part).eq(&found) {
            return;
        }
        self.frr_tables.retain(|table| part != Part::Routes && part != Part::Table(*table));
        let routes = found.iter().filter_map(HostObject::try_as_route_ref);
        self.frr_tables.extend(routes.filter(|route| route::is_from_frr(route)).map(|route| route.table));
        let mut slots: BTreeMap<_, _> = self.part(part).map(|object| (object.key(), Vec::new())).collect();
        found.into_iter().for_each(|object| slots.entry(object.key()).or_default().push(object));
        for (key, slot) in slots {
            if self.objects.get(&key) != slot {
                self.objects.set(key, slot);
            }
        }
    }

    fn routes(&self) -> impl Iterator<Item = &Route> {
        self.part(Part::Routes).filter_map(HostObject::try_as_route_ref)
    }

    /// Returns the parts that may have lost routes without a notification since the last call.
    pub fn take_parts_to_recheck(&mut self) -> BTreeSet<Part> {
        let routes_maybe_lost = std::mem::take(&mut self.routes_maybe_lost);
        if routes_maybe_lost.is_empty() {
            return BTreeSet::new();
        }
        let hit = |route: &&Route| route.device.is_some_and(|device| routes_maybe_lost.contains(&device));
        let tables = self.routes().filter(hit).map(|route| Part::Table(route.table));
        let has_dependents = self.dependents.found.iter().any(|it| routes_maybe_lost.contains(&it.device));
        tables.chain(has_dependents.then_some(Part::Dependents)).collect()
    }

    pub fn set(&mut self, key: Key, object: Option<HostObject>) {
        if self.objects.get(&key) != object.as_slice() {
            self.objects.set(key, object.into_iter().collect());
        }
    }

    pub fn update(&mut self, message: &Message) -> Result<()> {
        // Types come in fours: new, delete, get, set.
        let exists = message.kind.is_multiple_of(4);
        match message.kind {
            libc::RTM_NEWLINK | libc::RTM_DELLINK => {
                match link::decode(message, &self.devices, &self.scope)? {
                    (index, Some(device)) => self.update_link(index, exists.then_some(device)),
                    // `bridge link set` is reported by the bridge alone.
                    (index, None) => self.stale.extend(self.devices.is_port(index).then_some(Part::Links)),
                }
            }
            libc::RTM_NEWADDR | libc::RTM_DELADDR => {
                if let Some(address) = self.known(address::decode(message, &self.devices)?, exists) {
                    self.update_address(address, exists);
                }
            }
            RTM_NEWNEXTHOP | RTM_DELNEXTHOP => self.update_dependent(message)?,
            libc::RTM_NEWROUTE | libc::RTM_DELROUTE => {
                self.update_dependent(message)?;
                if let Some(route) = self.known(route::decode(message, &self.devices, &self.scope)?, exists) {
                    self.update_route(route, exists, message.flags & NLM_F_REPLACE != 0);
                }
            }
            libc::RTM_NEWRULE | libc::RTM_DELRULE => {
                if let Some(rule) = rule::decode(message)? {
                    self.update_rule(rule, exists);
                }
            }
            libc::RTM_NEWNEIGH | libc::RTM_DELNEIGH => {
                if let Some((key, object)) = neighbour::decode(message, &self.devices)? {
                    self.set(key, object.filter(|_| exists));
                }
            }
            RTM_NEWNETCONF | RTM_DELNETCONF => {
                let index = message.split::<4>()?.1.number(NETCONFA_IFINDEX);
                let all = (index == Some(NETCONFA_IFINDEX_ALL)).then_some(SysctlKey::ALL);
                self.reconfigured.extend(index.and_then(|index| self.devices.name(index)).or(all));
            }
            _ => {}
        }
        Ok(())
    }

    fn update_dependent(&mut self, message: &Message) -> Result<()> {
        self.stale.extend(self.dependents.update(message)?.then_some(Part::Dependents));
        Ok(())
    }

    pub fn all_dependents(&self) -> impl Iterator<Item = Dependent> {
        self.dependents.found.iter().copied().chain(self.devices.stacked())
    }

    fn known<T>(&mut self, decoded: Decoded<T>, exists: bool) -> Option<T> {
        if exists && matches!(decoded, Decoded::UnknownDevice) {
            self.mark_stale();
        }
        decoded.try_as_object()
    }

    fn update_link(&mut self, index: u32, new: Option<Device>) {
        let old = self.devices.set(index, new.clone());
        if let Some(old) = old {
            let name = old.link.name;
            let link_state = |device: &Device| (device.link.up, device.carrier, device.link.master);
            if new.as_ref().is_none_or(|new| link_state(new) != link_state(&old)) {
                self.routes_maybe_lost.insert(name);
                if self.first_on(name, Key::NdpProxy).is_some() {
                    self.stale.insert(Part::Proxies);
                }
            }
            match &new {
                None => self.forget(name),
                Some(new) if new.link.name != name => {
                    self.stale.extend([Part::Links, Part::Addresses, Part::Neighbours, Part::Proxies]);
                    self.routes_maybe_lost.insert(name);
                }
                Some(_) => {}
            }
            self.reconfigured.insert(name);
        }
        if let Some(Device { link, port, .. }) = new {
            self.set(Key::BridgePort(link.name), port.map(HostObject::from));
            self.reconfigured.insert(link.name);
            self.set(Key::Link(link.name), Some(link.into()));
        }
    }

    /// Drops a deleted device and all that was on it, whose own notifications can come after its name is forgotten.
    fn forget(&mut self, device: IfName) {
        self.set(Key::Link(device), None);
        self.set(Key::BridgePort(device), None);
        for key in [address_key, Key::Neighbour] {
            while let Some(key) = self.first_on(device, key) {
                self.set(key, None);
            }
        }
    }

    /// Returns the key of the device's first object among those whose keys `key` makes. IPv4 comes first.
    fn first_on(&self, device: IfName, key: fn(IfName, IpAddr) -> Key) -> Option<Key> {
        let start = key(device, Family::Ipv4.everything().addr());
        let part = Part::of(&start);
        let first = self.objects.starting_at(start).next().filter(|object| object.device() == Some(device));
        first.map(HostObject::key).filter(|key| Part::of(key) == part)
    }

    fn update_address(&mut self, address: Address, exists: bool) {
        self.set(Key::Address(address.device, address.address), exists.then_some(address.into()));
        self.ages.note(address, exists);
        if !exists && address.address.addr().is_ipv4() {
            let first = self.first_on(address.device, address_key);
            if !matches!(first, Some(Key::Address(_, other)) if other.addr().is_ipv4()) {
                self.routes_maybe_lost.insert(address.device);
            }
        }
    }

    fn update_route(&mut self, route: Route, exists: bool, replaces: bool) {
        let object = HostObject::from(route);
        if route::is_from_frr(&route) {
            if exists && self.frr_tables.insert(route.table) {
                self.objects.insert(object);
            }
            return;
        }
        let key = object.key();
        let plain = |route: &Route| route.kind != reconcilers::state::RouteKind::Other;
        match (self.objects.get(&key), exists) {
            ([], true) => self.objects.insert(object),
            ([], false) => {}
            ([HostObject::Route(old)], true) if replaces && plain(old) && plain(&route) => {
                self.set(key, Some(object))
            }
            ([old], false) if *old == object => self.set(key, None),
            _ => drop(self.stale.insert(Part::Table(route.table))),
        }
    }

    fn update_rule(&mut self, rule: Rule, exists: bool) {
        self.rule_changes += 1;
        let object = HostObject::from(rule);
        if !exists {
            self.objects.remove(&object);
        } else if self.objects.get(&object.key()).contains(&object) {
            // This is either a duplicate rule or one that the last dump already had. Counting a duplicate that is
            // not there would get the only rule removed.
            self.stale.insert(Part::Rules);
        } else {
            self.objects.insert(object);
        }
    }
}

fn address_key(device: IfName, ip: IpAddr) -> Key {
    Key::Address(device, ipnet::IpNet::new_assert(ip, 0))
}
