//! Decides what a cleanup removes: what the method's rules call ours, and what a daemon sets but never removes.
//!
//! The contents are decided before what holds them, so that one plan can remove both. Whatever holds something of the
//! operator's stays, and the plan says why.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::net::IpAddr;

use ipnet::IpNet;

use super::TableFacts;
use crate::bgp::desired::ManagedDevices;
use crate::bgp::methods::method::Rules;
use crate::bgp::node::Node;
use crate::bgp::vni_names::Veth;
use crate::net::is_host;
use crate::plan::{Object, Owner};
use crate::state::{Address, DaemonRoute, HostObject, Key, Route, TableName};

/// A longer subnet's network address could as well be a host's, for which the operator has made a proxy.
const LONGEST_PROXIED_SUBNET: u8 = 112;
/// An address that ends in more zeros says nothing of its subnet's length, and would match the routes of other subnets.
const SHORTEST_PROXIED_SUBNET: u8 = 64;

pub(super) struct Owners<'a> {
    pub node: Node<'a>,
    pub devices: &'a ManagedDevices,
    pub rules: &'a dyn Rules,
    pub daemon_routes: &'a [DaemonRoute],
    /// The owners that differ from those of the rules.
    decided: BTreeMap<Key, Owner>,
    /// The addresses to add, so that the kernel keeps the operator's routes when our last IPv4 address goes.
    pub stand_ins: Vec<Address>,
}

/// Returns the owner of an object that stays for the sake of something of the operator's.
pub(super) fn needed_by(other: impl Display) -> Owner {
    Owner::ForeignReported(format!("it stays for {other}").into())
}

impl<'a> Owners<'a> {
    pub fn decide(
        node: &Node<'a>,
        devices: &'a ManagedDevices,
        rules: &'a dyn Rules,
        clears_underlay: bool,
        tables: &'a TableFacts,
    ) -> Self {
        let daemon_routes = &tables.daemon_routes;
        let mut owners = Self {
            node: *node,
            devices,
            rules,
            daemon_routes,
            decided: BTreeMap::new(),
            stand_ins: Vec::new(),
        };
        owners.decide_proxies();
        let attached = owners.operators_objects_by_device();
        if clears_underlay {
            owners.decide_leak(&attached);
            owners.decide_table_names(&tables.own_lines);
        }
        owners.decide_policy();
        owners.decide_devices(&attached, clears_underlay);
        owners
    }

    pub fn of(&self, object: &HostObject) -> Owner {
        self.decided.get(&object.key()).cloned().unwrap_or_else(|| self.rules.owner(object))
    }

    pub fn goes(&self, object: &HostObject) -> bool {
        self.of(object) == Owner::Ours
    }

    pub fn set(&mut self, key: Key, owner: Owner) {
        self.decided.insert(key, owner);
    }

    /// Lists the routes of a table that are neither ours, nor made by the kernel or by FRR.
    pub fn operators_routes_in(&self, table: u32) -> impl Iterator<Item = &'a Route> {
        let routes = self.node.host.routes_from(table).take_while(move |route| route.table == table);
        routes.filter(|route| !is_derived(route) && !self.goes(&(**route).into()))
    }

    /// Finds the NDP proxies of subnets that are no /64. A daemon knows those from OVN, and here a route of ours to a
    /// host in the subnet must show it.
    fn decide_proxies(&mut self) {
        let host = self.node.host;
        for proxy in host.ndp_proxies().filter(|proxy| self.devices.bridge_of(proxy.device).is_some()) {
            let IpAddr::V6(ip) = proxy.ip else { continue };
            let length = u8::try_from(128 - ip.to_bits().trailing_zeros()).unwrap_or(u8::MAX);
            let subnet = IpNet::new(proxy.ip, length.max(SHORTEST_PROXIED_SUBNET))
                .ok()
                .filter(|_| length <= LONGEST_PROXIED_SUBNET);
            let is_witness = |route: &Route| {
                is_host(route.to)
                    && route.to.addr() != proxy.ip
                    && subnet.is_some_and(|subnet| subnet.contains(&route.to))
                    && route.device.is_some_and(|it| it == proxy.device || Veth::is_of_routers(it))
                    && self.goes(&(*route).into())
            };
            if host.routes_from(0).any(is_witness) {
                self.set(Key::NdpProxy(proxy.device, proxy.ip), Owner::Ours);
            } else if length <= SHORTEST_PROXIED_SUBNET
                && matches!(self.of(&(*proxy).into()), Owner::ForeignReported(_))
            {
                let remark = "no route of ours is in its /64; remove it if it is for a provider subnet";
                self.set(Key::NdpProxy(proxy.device, proxy.ip), Owner::ForeignReported(remark.into()));
            }
        }
    }

    /// Decides on the names of the bridges' tables. The operator's rules and routes may be given by that name.
    fn decide_table_names(&mut self, own_lines: &[TableName]) {
        let host = self.node.host;
        for (&table, bridge) in &self.devices.tables.ours {
            let line = TableName { table, name: bridge.to_string() };
            // We take no number above these, and give none a second name.
            let is_only_name = host.objects.get(&Key::TableName(table)) == [line.clone().into()];
            if !(is_only_name && table < 253 && own_lines.contains(&line)) {
                continue;
            }
            let mut rules = host.rules_from(table).take_while(|rule| rule.table == table);
            let rule = rules.find(|rule| !self.goes(&(**rule).into())).map(needed_by);
            let user = rule.or_else(|| self.operators_routes_in(table).next().map(needed_by));
            self.set(Key::TableName(table), user.unwrap_or(Owner::Ours));
        }
    }
}

/// Tells whether the kernel or FRR has made a route, and would make it again.
pub(super) fn is_derived(route: &Route) -> bool {
    route.protocol == Route::KERNEL || route.is_frrs()
}
