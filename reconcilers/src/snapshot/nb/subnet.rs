//! Subnets, as their rows of DHCP options show them.

use std::net::{IpAddr, Ipv6Addr};
use std::sync::Arc;

use ipnet::IpNet;

use crate::db::{Column, Row, Table};
use crate::net::Invalid;
use crate::neutron::key;
use crate::snapshot::port::{self, external_id, keep, name};

pub(super) const TABLE: Table = Table {
    name: "DHCP_Options",
    columns: &[
        Column::whole("cidr"),
        Column::keys("options", &["router", "dns_server", "dhcpv6_stateless", "server_id"]),
        Column::keys("external_ids", &["port_id", "subnet_id", key::NETWORK_ID]),
    ],
};

#[derive(Clone, Debug, PartialEq)]
pub(super) struct DhcpRow {
    pub subnet_id: Option<Arc<str>>,
    pub network_id: Option<Arc<str>>,
    /// There is none for a subnet without DHCP, or for a port's own row, which the port's owner can fill at will.
    pub subnet: Option<Subnet>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Subnet {
    pub cidr: Option<IpNet>,
    pub router: Option<IpAddr>,
    pub resolvers: Vec<Ipv6Addr>,
    pub stateless: bool,
    /// The values that could not be parsed, and were skipped.
    pub problems: Vec<Invalid>,
}

impl DhcpRow {
    pub fn parse(row: &Row) -> Self {
        let trusted = external_id(row, "port_id").is_none() && row.entries("options").next().is_some();
        Self {
            subnet_id: external_id(row, "subnet_id").cloned(),
            network_id: external_id(row, key::NETWORK_ID).cloned(),
            subnet: trusted.then(|| Subnet::parse(row)),
        }
    }
}

impl Subnet {
    fn parse(row: &Row) -> Self {
        let mut problems = Vec::new();
        let Some(cidr) = keep(port::prefix(&name(row, "cidr")), &mut problems) else {
            return Self { problems, ..Self::default() };
        };
        let option = |key| row.entry("options", key);
        let router = |text: &Arc<str>| {
            let inside = port::ip(text).ok().filter(|ip| cidr.contains(ip));
            inside.ok_or_else(|| Invalid::new(text, "one router address inside the subnet"))
        };
        let resolver =
            |item: &str| item.parse().map_err(|_| Invalid::new(item, "the IPv6 address of a DNS server"));
        let resolvers = option("dns_server").filter(|_| cidr.addr().is_ipv6()).map_or("", |text| text);
        let resolvers =
            resolvers.trim_matches(['{', '}']).split(',').map(str::trim).filter(|item| !item.is_empty());
        Self {
            cidr: Some(cidr.trunc()),
            router: option("router").and_then(|text| keep(router(text), &mut problems)),
            resolvers: resolvers.filter_map(|item| keep(resolver(item), &mut problems)).collect(),
            stateless: option("dhcpv6_stateless").is_some_and(|value| &**value == "true"),
            problems,
        }
    }
}
