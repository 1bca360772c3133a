//! What a port row says in either OVN database: its kind, its addresses and Neutron's notes on it.

use std::net::IpAddr;
use std::slice::from_ref;
use std::sync::Arc;

use ipnet::IpNet;
use itertools::Itertools;

use crate::db::Row;
use crate::net::{Family, Invalid, Mac};
use crate::neutron::{id_in_row_name, key, owner};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PortKind {
    /// A VM's port, a trunk's subport, or a port that only reserves an address.
    Plain,
    Virtual,
    /// An SR-IOV or bare-metal port. A gateway chassis claims it, and runs OVN's services for it.
    External,
    Localnet,
    /// A port that is on every chassis, such as that of a network's metadata service.
    Localport,
    /// Either end of a link between a switch and a router.
    Patch,
    /// In the Southbound database, either end of such a link if the router is pinned to a chassis.
    L3Gateway,
    ChassisRedirect,
    Other,
}

impl PortKind {
    pub(super) fn of(row: &Row) -> Self {
        match row.text("type").map(|kind| &**kind) {
            None => Self::Plain,
            Some("virtual") => Self::Virtual,
            Some("external") => Self::External,
            Some("l3gateway") => Self::L3Gateway,
            Some("localnet") => Self::Localnet,
            Some("localport") => Self::Localport,
            Some("patch" | "router") => Self::Patch,
            Some("chassisredirect") => Self::ChassisRedirect,
            Some(_) => Self::Other,
        }
    }

    /// Tells whether the port's own addresses can be announced.
    pub(crate) fn is_workload(self) -> bool {
        matches!(self, Self::Plain | Self::Virtual)
    }

    /// Tells whether a router can lead to the port's own addresses.
    pub fn is_host(self) -> bool {
        self.is_workload() || self == Self::External
    }

    pub(crate) fn is_router_link(self) -> bool {
        matches!(self, Self::Patch | Self::L3Gateway)
    }
}

/// The address scopes of a port's subnets. One that Neutron notes as none is empty.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Scopes([Option<Arc<str>>; 2]);

impl Scopes {
    pub fn of(&self, family: Family) -> Option<&Arc<str>> {
        self.noted(family)?.first()
    }

    /// Lists the family's scope, if it has one. Returns `None` if Neutron does not say.
    pub(crate) fn noted(&self, family: Family) -> Option<&[Arc<str>]> {
        let scope = self.0[usize::from(family == Family::Ipv6)].as_ref()?;
        Some(if scope.is_empty() { &[] } else { from_ref(scope) })
    }
}

/// What Neutron calls a port, and whose it is. Only `[[announce]]` rules decide by any of these.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Labels {
    /// The port's owner chooses it, so it can be any text.
    pub name: Option<Arc<str>>,
    pub project: Option<Arc<str>>,
    /// The id of its network. The switch of a routed provider network is named after a segment instead.
    pub network: Option<Arc<str>>,
    /// The id of its router or instance, or whatever else its owner has put there.
    pub device: Option<Arc<str>>,
    pub is_of_instance: bool,
}

impl Labels {
    fn parse(row: &Row) -> Option<Box<Self>> {
        let text = |key| row.external_id(key).cloned();
        let (name, project, device) = (text(key::PORT_NAME), text(key::PROJECT_ID), text(key::DEVICE_ID));
        let is_of_instance = device.is_some()
            && row.external_id(key::DEVICE_OWNER).is_some_and(|it| it.starts_with(owner::INSTANCE_PREFIX));
        let network = row.external_id(key::NETWORK_NAME).and_then(|it| id_in_row_name(it)).map(Arc::from);
        let labels = Self { name, project, network, device, is_of_instance };
        (labels != Self::default()).then(|| labels.into())
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct PortDetails {
    /// The MAC that goes with `addresses`. There is none if they have different ones.
    pub mac: Option<Mac>,
    /// The addresses of the `MAC IP...` elements. A router's port gives prefix lengths; others are host prefixes.
    pub addresses: Box<[IpNet]>,
    /// The addresses of `neutron:cidrs`, each with its subnet's prefix length.
    pub cidrs: Box<[IpNet]>,
    pub scopes: Scopes,
    pub labels: Option<Box<Labels>>,
    /// The values that could not be parsed, and were skipped.
    pub problems: Box<[Invalid]>,
}

impl PortDetails {
    /// Parses a port's row. The elements of `column` are `MAC IP...`, `MAC`, `unknown` or `router`.
    pub(super) fn parse(row: &Row, column: &str, mut problems: Vec<Invalid>) -> Self {
        let (mut macs, mut addresses, mut bare) = (Vec::new(), Vec::new(), Vec::new());
        for element in row.texts(column) {
            let mut words = element.split_whitespace();
            let Some(first) = words.next().filter(|w| !matches!(*w, "unknown" | "router" | "dynamic")) else {
                continue;
            };
            let Some(own) = keep(unicast_mac(first), &mut problems) else { continue };
            let before = addresses.len();
            addresses
                .extend(words.filter(|w| *w != "dynamic").filter_map(|w| keep(prefix(w), &mut problems)));
            if addresses.len() > before { macs.push(own) } else { bare.push(own) }
        }
        let cidrs = row.external_id(key::CIDRS).map_or("", |text| text).split_whitespace();
        let scope = |key: &str| {
            let (_, value) = row.entries("external_ids").find(|(name, _)| ***name == *key)?;
            Some(if value.is_empty() { Arc::default() } else { value.clone() })
        };
        // Of several bare MACs, any may be an allowed address pair's.
        let macs = if macs.is_empty() { bare } else { macs };
        Self {
            mac: macs.into_iter().all_equal_value().ok(),
            addresses: addresses.into(),
            cidrs: cidrs.filter_map(|word| keep(prefix(word), &mut problems)).collect(),
            scopes: Scopes([scope(key::ADDRESS_SCOPE_IPV4), scope(key::ADDRESS_SCOPE_IPV6)]),
            labels: Labels::parse(row),
            problems: problems.into(),
        }
    }

    /// Lists the port's project, if that is known.
    pub(crate) fn project(&self) -> Option<&[Arc<str>]> {
        self.labels.as_ref()?.project.as_ref().map(from_ref)
    }

    /// Lists the port's network, if that is known.
    pub(crate) fn network(&self) -> Option<&[Arc<str>]> {
        self.labels.as_ref()?.network.as_ref().map(from_ref)
    }

    /// Lists the port's own addresses: those that OVN has, or else those that Neutron notes.
    pub fn ips(&self) -> impl Iterator<Item = IpAddr> {
        if self.addresses.is_empty() { &self.cidrs } else { &self.addresses }.iter().map(IpNet::addr)
    }
}

/// Tells whether Neutron calls this port a router's gateway. Returns `None` if it gives the port no owner.
///
/// OVN has no mark for the gateway of a router that is pinned to a chassis, or for one that no chassis was chosen
/// for. Neutron has one owner for gateways, and several for a router's other ports.
pub(super) fn owned_as_gateway(row: &Row) -> Option<bool> {
    row.external_id(key::DEVICE_OWNER).map(|value| &**value == owner::ROUTER_GATEWAY)
}

pub(super) fn name(row: &Row, column: &str) -> Arc<str> {
    row.text(column).cloned().unwrap_or_default()
}

/// Splits a list at its commas.
pub(crate) fn items(list: Option<&Arc<str>>) -> impl Iterator<Item = &str> {
    list.map_or("", |text| text).split(',').map(str::trim).filter(|item| !item.is_empty())
}

/// Returns the VLAN tag of a localnet port.
pub(super) fn tag(row: &Row) -> Option<u16> {
    row.integer("tag").and_then(|tag| u16::try_from(tag).ok()).filter(|&tag| tag != 0)
}

pub(super) fn keep<T>(parsed: Result<T, Invalid>, problems: &mut Vec<Invalid>) -> Option<T> {
    parsed.map_err(|problem| problems.push(problem)).ok()
}

pub(super) fn unicast_mac(word: &str) -> Result<Mac, Invalid> {
    let mac = word.parse::<Mac>().ok().filter(|mac| mac.is_unicast());
    mac.ok_or_else(|| Invalid::new(word, "a unicast MAC address"))
}

pub(super) fn ip(word: &str) -> Result<IpAddr, Invalid> {
    word.trim().parse().map_err(|_| Invalid::new(word, "an IP address"))
}

/// Parses `IP/length`, or a bare address as a host prefix.
pub(super) fn prefix(word: &str) -> Result<IpNet, Invalid> {
    let Some((address, length)) = word.split_once('/') else { return ip(word).map(IpNet::from) };
    let parsed =
        ip(address).ok().zip(length.parse().ok()).and_then(|(ip, length)| IpNet::new(ip, length).ok());
    parsed.ok_or_else(|| Invalid::new(word, "an IP address with a prefix length"))
}

/// Parses the keys of a load balancer's `vips`, which are `IP`, `IP:port` or `[IP]:port`.
pub(super) fn frontend_addresses(row: &Row, problems: &mut Vec<Invalid>) -> Vec<IpAddr> {
    let parse = |key: &str| key.parse().map(|socket: std::net::SocketAddr| socket.ip()).or_else(|_| ip(key));
    row.entries("vips").filter_map(|(key, _)| keep(parse(key), problems)).sorted().dedup().collect()
}
