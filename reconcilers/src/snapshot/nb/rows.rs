//! The Northbound rows that are read, and how each is parsed.

use std::net::{IpAddr, Ipv6Addr};
use std::sync::Arc;

use ipnet::IpNet;
use uuid::Uuid;

use crate::db::{Layout, Row, Table, table};
use crate::net::{Invalid, Mac};
use crate::neutron::{self, key, owner};
use crate::snapshot::annotation;
use crate::snapshot::port::{self, PortDetails, PortKind, items, keep, name};
use crate::vpn::Annotation;

pub(super) const LAYOUT: Layout = Layout {
    database: "OVN_Northbound",
    global: "NB_Global",
    tables: &[
        Table { name: "NB_Global", columns: &[] },
        table!("Logical_Switch" => "name", "ports", "external_ids"[key::ANY_BGPVPN, key::MTU]),
        table!("DHCP_Options" =>
            "cidr", "options"["router", "dns_server", "dhcpv6_stateless", "server_id"],
            "external_ids"["port_id", "subnet_id", key::NETWORK_ID]
        ),
        table!("Logical_Switch_Port" =>
            "name", "type", "addresses", "up", "enabled", "tag", "parent_name", "dhcpv4_options", "dhcpv6_options",
            "options"["requested-chassis", "network_name", "router-port", "virtual-parents"], "external_ids"[key::CIDRS,
            key::HOST_ID, key::PARENT_HOSTNAME, key::DEVICE_OWNER, key::ADDRESS_SCOPE_IPV4,
            key::ADDRESS_SCOPE_IPV6, key::PORT_NAME, key::PROJECT_ID, key::NETWORK_NAME, key::DEVICE_ID]
        ),
        table!("Logical_Router" => "name", "enabled", "ports", "nat", "load_balancer", "options"["chassis"]),
        table!("Logical_Router_Port" =>
            "name", "mac", "networks", "status"["hosting-chassis"], "ha_chassis_group", "gateway_chassis"
        ),
        table!("HA_Chassis_Group" => "ha_chassis"),
        table!("HA_Chassis" => "chassis_name", "priority"),
        table!("Gateway_Chassis" => "chassis_name", "priority"),
        table!("NAT" =>
            "type", "external_ip", "external_mac", "logical_ip", "logical_port", "gateway_port",
            "external_ids"[key::FIP_PORT_ID]
        ),
        table!("Load_Balancer" =>
            "name", "vips", "external_ids"[key::ROUTERS, key::ROUTER_NAME, key::VIP, key::VIP_PORT,
            key::VIP_FIP, key::ADDITIONAL_VIPS, key::ADDITIONAL_VIP_PORTS, key::ADDITIONAL_VIP_FIPS]
        ),
    ],
};

/// Returns a router's id, which Neutron gives with or without the prefix of its row name.
fn bare(id: &str) -> Arc<str> {
    neutron::id_in_row_name(id).unwrap_or(id).into()
}

#[derive(Clone, Debug, PartialEq)]
pub struct Switch {
    pub uuid: Uuid,
    pub name: Arc<str>,
    /// What the `neutron_bgpvpn:` keys ask for, or what is wrong with them. There is none without such keys.
    pub annotation: Option<Box<Result<Annotation, String>>>,
    pub mtu: Option<u32>,
}

impl Switch {
    pub(super) fn parse(uuid: Uuid, row: &Row) -> Self {
        let mtu = row
            .external_id(key::MTU)
            .and_then(|mtu| mtu.parse().ok())
            .filter(|mtu| (68..=65_000).contains(mtu));
        Self { uuid, name: name(row, "name"), annotation: annotation::of_switch(row).map(Box::new), mtu }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct SwitchPort {
    pub uuid: Uuid,
    pub name: Arc<str>,
    pub kind: PortKind,
    pub up: bool,
    pub(crate) enabled: bool,
    pub details: PortDetails,
    /// The host or chassis names of where the port is. A VM that is migrating has first its source, and then its
    /// destination. A subport has none.
    pub hosts: Box<[Arc<str>]>,
    /// The port is no virtual one, and the text that places it is exactly the name of one host.
    pub(crate) is_settled: bool,
    /// Its owner says that it reserves the VIP of an OVN load balancer.
    pub(crate) is_vip: bool,
    /// The name of a trunk subport's parent, with which OVN binds it.
    pub parent: Option<Arc<str>>,
    /// The ports that may hold a virtual port's address, with commas between them.
    pub(crate) virtual_parents: Option<Arc<str>>,
    pub tag: Option<u16>,
    pub physnet: Option<Arc<str>>,
    /// The name of the router port at the other end.
    pub(super) router_port: Option<Arc<str>>,
    pub(super) owned_as_gateway: Option<bool>,
    pub(super) dhcp: Box<[Uuid]>,
}

impl SwitchPort {
    pub(super) fn parse(uuid: Uuid, row: &Row) -> Self {
        let kind = PortKind::of(row);
        let parent = row.text("parent_name").filter(|_| kind == PortKind::Plain).cloned();
        let placement = match kind {
            PortKind::Plain if parent.is_some() => None,
            PortKind::Plain => row.entry("options", "requested-chassis").or(row.external_id(key::HOST_ID)),
            PortKind::Virtual => row.external_id(key::PARENT_HOSTNAME).or(row.external_id(key::HOST_ID)),
            PortKind::External => row.external_id(key::HOST_ID),
            _ => None,
        };
        let name = name(row, "name");
        // Older snapshot files lack the option, so there Neutron's way of naming the two ends must do.
        let usual_peer = || format!("{}{name}", neutron::ROUTER_PORT_PREFIX).into();
        let router_port = || row.entry("options", "router-port").cloned().unwrap_or_else(usual_peer);
        Self {
            uuid,
            router_port: (kind == PortKind::Patch).then(router_port),
            name,
            kind,
            up: row.boolean("up") == Some(true),
            enabled: row.boolean("enabled") != Some(false),
            virtual_parents: row.entry("options", "virtual-parents").cloned(),
            details: PortDetails::parse(row, "addresses", Vec::new()),
            hosts: items(placement).map(Arc::from).collect(),
            is_settled: kind != PortKind::Virtual && items(placement).next() == placement.map(|it| &**it),
            is_vip: row.external_id(key::DEVICE_OWNER).is_some_and(|it| &**it == owner::VIP),
            tag: port::tag(row),
            physnet: row.entry("options", "network_name").cloned(),
            parent,
            owned_as_gateway: port::owned_as_gateway(row),
            dhcp: ["dhcpv4_options", "dhcpv6_options"].iter().filter_map(|column| row.uuid(column)).collect(),
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Router {
    pub uuid: Uuid,
    /// The router's id in Neutron.
    pub id: Arc<str>,
    /// OVN makes no flows for a disabled router.
    pub enabled: bool,
    /// The chassis of `options:chassis`. The whole router is there, whatever its ports and NAT rows say.
    pub pinned_to: Option<Arc<str>>,
    pub(super) ports: im::OrdSet<Uuid>,
}

impl Router {
    /// Returns the port on whose chassis OVN serves a floating IP, or `None` if it is served at the gateway.
    pub(crate) fn distributes<'a>(&self, nat: &'a Nat) -> Option<&'a Arc<str>> {
        nat.distributed_to().filter(|_| self.pinned_to.is_none())
    }

    pub(super) fn parse(uuid: Uuid, row: &Row) -> Self {
        Self {
            uuid,
            id: bare(&name(row, "name")),
            enabled: row.boolean("enabled") != Some(false),
            pinned_to: row.entry("options", "chassis").cloned(),
            ports: row.uuids("ports"),
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct RouterPort {
    pub uuid: Uuid,
    pub name: Arc<str>,
    pub mac: Option<Mac>,
    pub networks: Vec<IpNet>,
    /// Where a distributed gateway port was last active. northd leaves it when the router is disabled or pinned.
    pub(super) chassis: Option<Arc<str>>,
    /// The port has chassis to choose from, which makes it a distributed gateway port.
    pub(super) scheduled: bool,
    /// Neutron 29 names those chassis through a group, and earlier versions one by one.
    pub(super) group: Option<Uuid>,
    pub(super) gateway_chassis: Box<[Uuid]>,
    pub problems: Vec<Invalid>,
}

impl RouterPort {
    pub(super) fn parse(uuid: Uuid, row: &Row) -> Self {
        let mut problems = Vec::new();
        let chassis = row.entry("status", "hosting-chassis").cloned();
        let group = row.uuid("ha_chassis_group");
        let gateway_chassis: Box<[Uuid]> = row.uuids("gateway_chassis").into_iter().collect();
        Self {
            uuid,
            name: name(row, "name"),
            mac: keep(port::unicast_mac(&name(row, "mac")), &mut problems),
            networks: row.texts("networks").filter_map(|it| keep(port::prefix(it), &mut problems)).collect(),
            scheduled: chassis.is_some() || group.is_some() || !gateway_chassis.is_empty(),
            group,
            gateway_chassis,
            chassis,
            problems,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NatKind {
    Floating,
    Source,
    Other,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Nat {
    pub uuid: Uuid,
    pub kind: NatKind,
    pub external_ip: Result<IpAddr, Invalid>,
    pub external_mac: Option<Result<Mac, Invalid>>,
    pub logical_ip: Result<IpNet, Invalid>,
    pub logical_port: Option<Arc<str>>,
    /// The port that a floating IP leads to. Neutron clears `logical_port` where it centralises one.
    pub target_port: Option<Arc<str>>,
    pub gateway_port: Option<Uuid>,
}

impl Nat {
    pub(super) fn parse(uuid: Uuid, row: &Row) -> Self {
        Self {
            uuid,
            kind: match &*name(row, "type") {
                "dnat_and_snat" => NatKind::Floating,
                "snat" => NatKind::Source,
                _ => NatKind::Other,
            },
            external_ip: port::ip(&name(row, "external_ip")),
            external_mac: row.text("external_mac").map(|mac| port::unicast_mac(mac)),
            logical_ip: port::prefix(&name(row, "logical_ip")),
            logical_port: row.text("logical_port").cloned(),
            target_port: row.text("logical_port").or_else(|| row.external_id(key::FIP_PORT_ID)).cloned(),
            gateway_port: row.uuid("gateway_port"),
        }
    }

    pub fn mac(&self) -> Option<Mac> {
        self.external_mac.clone()?.ok()
    }

    pub fn floating_ip(&self) -> Option<IpAddr> {
        self.external_ip.as_ref().ok().copied().filter(|_| self.kind == NatKind::Floating)
    }

    /// Returns the port on whose chassis the row asks for its floating IP to be served.
    pub(super) fn distributed_to(&self) -> Option<&Arc<str>> {
        self.logical_port.as_ref().filter(|_| self.kind == NatKind::Floating && self.external_mac.is_some())
    }
}

/// A load balancer that serves nothing, being disabled or without members, has no addresses here.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Balancer {
    pub name: Arc<str>,
    /// The routers that its `external_ids` name.
    pub(super) routers: Vec<Arc<str>>,
    /// Each VIP with the name of the port that reserves it.
    pub vips: Vec<(IpAddr, Arc<str>)>,
    pub floating_ips: Vec<IpAddr>,
    /// The floating addresses, if the row carries port forwarding.
    pub forwarded: Vec<IpAddr>,
    pub problems: Vec<Invalid>,
}

impl Balancer {
    pub(super) fn parse(row: &Row) -> Self {
        let list = |key| items(row.external_id(key));
        let mut balancer = Self { name: name(row, "name"), ..Self::default() };
        let problems = &mut balancer.problems;
        if balancer.name.starts_with(neutron::PORT_FORWARDING_PREFIX) {
            balancer.routers = list(key::ROUTER_NAME).map(bare).collect();
            balancer.forwarded = port::frontend_addresses(row, problems);
        } else if row.entries("vips").next().is_some() {
            balancer.routers = list(key::ROUTERS).map(bare).collect();
            for (vips, ports) in
                [(key::VIP, key::VIP_PORT), (key::ADDITIONAL_VIPS, key::ADDITIONAL_VIP_PORTS)]
            {
                let mut ports = list(ports);
                for vip in list(vips) {
                    let port = ports.next().unwrap_or_default();
                    balancer.vips.extend(keep(port::ip(vip), problems).map(|vip| (vip, port.into())));
                }
            }
            let floating = list(key::VIP_FIP).chain(list(key::ADDITIONAL_VIP_FIPS));
            balancer.floating_ips = floating.filter_map(|ip| keep(port::ip(ip), problems)).collect();
        }
        balancer
    }
}

#[derive(Clone, Debug, PartialEq)]
pub(super) struct DhcpRow {
    pub subnet_id: Option<Arc<str>>,
    pub network_id: Option<Arc<str>>,
    /// There is none for a subnet without DHCP, or for a port's own row, which the port's owner can fill at will.
    pub subnet: Option<Subnet>,
}

/// A subnet, as its row of DHCP options shows it.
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
        let trusted = row.external_id("port_id").is_none() && row.entries("options").next().is_some();
        Self {
            subnet_id: row.external_id("subnet_id").cloned(),
            network_id: row.external_id(key::NETWORK_ID).cloned(),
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
