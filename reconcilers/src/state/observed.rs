//! What a node has now, and which parts of it could be read.

use std::collections::BTreeSet;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use derive_more::Display;
use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use super::{
    Address, Dependent, DependentKind, HostObject, Key, Link, MapEntry, MapName, NdpProxy, OvsPort, Pulse,
    Route, Rule, Statement, StatementKey, Vitals,
};
use crate::net::{Family, IfName};
use crate::plan::Inventory;

/// A part of the node that is read and written on its own.
#[derive(Clone, Copy, Debug, Display, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Backend {
    #[display("the kernel")]
    Kernel,
    #[display("the flows of {_0}")]
    Flows(IfName),
    /// FRR's BGP daemon.
    #[display("FRR")]
    Frr,
    /// FRR's VRFs and interfaces.
    #[display("FRR's zebra")]
    Zebra,
    #[display("the ports of Open vSwitch")]
    OvsPorts,
    #[display("the node's own OVN")]
    LocalOvn,
}

/// The reason why a backend cannot be read. A snapshot stores it as its sentence.
#[derive(Clone, Debug, Display, PartialEq, Eq, Serialize, Deserialize)]
pub enum ReadFault {
    /// The first attempt has not ended yet.
    #[display("still connecting")]
    #[serde(rename = "still connecting")]
    Loading,
    #[serde(untagged)]
    Failed(String),
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Observed {
    pub objects: Inventory<HostObject>,
    /// What else the kernel would delete along with a device.
    #[serde(skip_serializing_if = "im::OrdSet::is_empty")]
    pub dependents: im::OrdSet<Dependent>,
    /// The backends whose objects are missing from `objects`, each with the cause.
    pub unreadable: Vec<(Backend, ReadFault)>,
    /// The router id that FRR's default BGP instance uses, configured or not.
    pub router_id: Option<Ipv4Addr>,
    /// FRR is older than 10. If two devices have one address and either loses it, such a zebra drops the newer route.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub zebra_confuses_devices: bool,
    /// The kernel's host name.
    pub hostname: Option<String>,
    /// This process cannot add a line to `rt_tables`.
    pub rt_tables_read_only: bool,
    /// The node's own OVN is older than 24.03, so its router policies cannot follow BFD sessions.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub policies_lack_bfd: bool,
    /// The neighbours of FRR's default BGP instance, as they were last read.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub bgp_peers: BTreeSet<IpAddr>,
    /// The addresses of the database servers that are given by name, as they were last resolved.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub ovn_servers: BTreeSet<IpAddr>,
    /// The DNS servers. They are read only if a database server is given by name.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub dns_servers: BTreeSet<IpAddr>,
    /// Only a writer keeps these current. `check` asks for itself if they are unknown.
    #[serde(skip_serializing_if = "Vitals::is_unknown")]
    pub vitals: Vitals,
}

impl Observed {
    pub fn link(&self, name: IfName) -> Option<&Link> {
        self.objects.get(&Key::Link(name)).iter().find_map(HostObject::try_as_link_ref)
    }

    pub fn links(&self) -> impl Iterator<Item = &Link> {
        self.objects.iter().map_while(HostObject::try_as_link_ref)
    }

    pub fn addresses_on(&self, device: IfName) -> impl Iterator<Item = IpNet> {
        let first = Key::Address(device, Family::Ipv4.everything());
        self.objects.starting_at(first).map_while(move |object| match object {
            HostObject::Address(address) if address.device == device => Some(address.address),
            _ => None,
        })
    }

    /// Lists the addresses of all devices but some, without walking through theirs, which may be thousands.
    pub(crate) fn addresses_except_on(
        &self,
        is_skipped: impl Fn(IfName) -> bool,
    ) -> impl Iterator<Item = &Address> {
        let from = |device, address| self.objects.starting_at(Key::Address(device, address));
        let mut rest = from(IfName::default(), Family::Ipv4.everything());
        std::iter::from_fn(move || {
            loop {
                let address = rest.next()?.try_as_address_ref()?;
                if !is_skipped(address.device) {
                    return Some(address);
                }
                let last = IpAddr::from(Ipv6Addr::from_bits(u128::MAX)).into();
                if address.address != last {
                    rest = from(address.device, last);
                }
            }
        })
    }

    pub(crate) fn ndp_proxies(&self) -> impl Iterator<Item = &NdpProxy> {
        let first = Key::NdpProxy(IfName::default(), Family::Ipv4.everything().addr());
        self.objects.starting_at(first).map_while(HostObject::try_as_ndp_proxy_ref)
    }

    /// Lists the routes in key order, starting at those of `table`.
    pub(crate) fn routes_from(&self, table: u32) -> impl Iterator<Item = &Route> {
        let first = Key::Route { table, to: Family::Ipv4.everything(), metric: 0 };
        self.objects.starting_at(first).map_while(HostObject::try_as_route_ref)
    }

    /// Lists a table's routes to exactly this prefix, lowest metric first.
    pub(crate) fn routes_to(&self, table: u32, to: IpNet) -> impl Iterator<Item = &Route> {
        let rest = self.objects.starting_at(Key::Route { table, to, metric: 0 });
        rest.map_while(move |it| it.try_as_route_ref().filter(|route| (route.table, route.to) == (table, to)))
    }

    /// Lists the rules in key order, starting at those for `table`.
    pub(crate) fn rules_from(&self, table: u32) -> impl Iterator<Item = &Rule> {
        let first = Key::Rule { table, to: Family::Ipv4.everything(), priority: 0 };
        self.objects.starting_at(first).map_while(HostObject::try_as_rule_ref)
    }

    /// Finds something that is not among `objects`, and that would be deleted along with the device.
    pub(crate) fn dependent_on(&self, device: IfName) -> Option<&Dependent> {
        let kind = DependentKind::Route { table: 0, to: Family::Ipv4.everything() };
        self.dependents.range(Dependent { device, via: None, kind }..).next().filter(|it| it.device == device)
    }

    /// Lists the gateways of the main table's routes, of multipath routes and of nexthop objects, except for
    /// those of routing daemons and router advertisements.
    pub fn next_hops(&self) -> impl Iterator<Item = IpAddr> {
        self.dependents.iter().filter_map(|dependent| dependent.via)
    }

    pub fn ovs_ports(&self) -> impl Iterator<Item = &OvsPort> {
        self.objects.starting_at(Key::OvsPort(IfName::default())).map_while(HostObject::try_as_ovs_port_ref)
    }

    pub(crate) fn ovs_ports_named(&self, name: IfName) -> impl Iterator<Item = &OvsPort> {
        self.objects.get(&Key::OvsPort(name)).iter().filter_map(HostObject::try_as_ovs_port_ref)
    }

    pub(crate) fn statements(&self) -> impl Iterator<Item = &Statement> {
        self.objects.backwards().map_while(HostObject::try_as_statement_ref)
    }

    pub(crate) fn map_entries(&self, map: MapName) -> impl Iterator<Item = &MapEntry> {
        let first = Key::Statement(StatementKey::RouteMapEntry(map, 0));
        self.objects.starting_at(first).map_while(move |object| match object {
            HostObject::Statement(Statement::RouteMapEntry(entry)) if entry.map == map => Some(entry),
            _ => None,
        })
    }

    pub fn statement(&self, key: StatementKey) -> Option<&Statement> {
        self.objects.get(&Key::Statement(key)).iter().find_map(HostObject::try_as_statement_ref)
    }

    /// Tells whether some backend has yet to answer, or fail, for the first time.
    pub fn is_loading(&self) -> bool {
        self.unreadable.iter().any(|(_, fault)| *fault == ReadFault::Loading)
    }

    /// Tells whether ovs-vswitchd hangs or is not running, so that what its database says of ports and BFD is old.
    /// One that this process may not ask does not count.
    pub fn switch_is_silent(&self) -> bool {
        self.vitals.vswitchd.is_some_and(Pulse::is_silent)
    }

    pub(crate) fn why_unreadable(&self, backend: Backend) -> Option<&ReadFault> {
        self.unreadable.iter().find(|(part, _)| *part == backend).map(|(_, why)| why)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_read_fault_is_stored_as_its_sentence() {
        let (faults, stored) =
            ([ReadFault::Loading, ReadFault::Failed("down".into())], r#"["still connecting","down"]"#);
        assert_eq!(serde_json::to_string(&faults).unwrap(), stored);
        assert_eq!(serde_json::from_str::<[ReadFault; 2]>(stored).unwrap(), faults);
    }
}
