//! Northbound rows, parsed into what load balancers read of them.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use im::OrdSet;
use ipnet::IpNet;
use itertools::Itertools;
use serde::Serialize;
use uuid::Uuid;

use super::{
    BALANCER_KEY, Role, all_members, bracketed, noted_places, parse_address, parse_id, parse_mapping,
    vips_and_ports,
};
use crate::db;
use crate::neutron::{self, key, owner};
use crate::openstack::Protocol;

/// The key with which an operator asks for load balancers on the switch of a provider network.
pub(crate) const OPT_IN_KEY: &str = "ovn-reconciler-load-balancers";
/// OVN drops the packet from which it learns a client's member, so this option is never set, and is kept
/// only where nothing can take its place.
pub(crate) const AFFINITY_OPTION: &str = "affinity_timeout";

pub type StringMap = BTreeMap<String, String>;

/// Identifies a `Load_Balancer` row. A row keeps its UUID when its protocol changes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum RowId {
    Existing(Uuid),
    New(Option<Protocol>),
    NewHelper(Role, Protocol),
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct BalancerRow {
    pub balancer: Uuid,
    #[serde(rename = "slot")]
    pub row_id: RowId,
    #[serde(skip_serializing_if = "Role::is_main")]
    pub role: Role,
    pub protocol: Option<Protocol>,
    pub vips: StringMap,
    pub selection_fields: BTreeSet<String>,
    pub options: StringMap,
    pub external_ids: StringMap,
    pub ip_port_mappings: StringMap,
}

/// A `Load_Balancer` row of ours. No other is kept, so no other can be changed.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct OvnRow {
    pub uuid: Uuid,
    pub row: BalancerRow,
    pub checks: OrdSet<Uuid>,
}

/// The columns of a `Load_Balancer_Health_Check` row.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct CheckRow {
    pub vip: String,
    pub options: StringMap,
    pub external_ids: StringMap,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum DatapathKind {
    Router,
    Switch,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Datapath {
    pub uuid: Uuid,
    pub kind: DatapathKind,
    pub name: Arc<str>,
    /// Older releases of Neutron do not set this, and then only a localnet port shows a provider network.
    pub has_physical_network: bool,
    pub is_opted_in: bool,
    /// Only a router can be disabled.
    pub enabled: bool,
    /// True if `options:chassis` binds the whole router to one chassis.
    pub is_pinned: bool,
    pub nat: OrdSet<Uuid>,
    pub ports: OrdSet<Uuid>,
    pub rows: OrdSet<Uuid>,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct SwitchPort {
    pub name: Arc<str>,
    pub addresses: Vec<IpAddr>,
    /// The single addresses among its allowed address pairs.
    pub paired_addresses: Vec<IpAddr>,
    /// True if a pair has a MAC of its own. OVN then probes any address of the port at that MAC.
    pub has_paired_mac: bool,
    pub enabled: bool,
    /// True if no chassis has the port. A snapshot that lacks the column shows no port as down.
    pub is_down: bool,
    /// True if the port only reserves an address that other ports have as a pair.
    pub is_virtual: bool,
    pub is_localnet: bool,
    pub project: Option<Arc<str>>,
    /// The Neutron network, which a switch of one VLAN segment is not named after.
    pub network: Option<Uuid>,
    pub peer: Option<RouterPeer>,
}

/// What a switch port of type `router` says of the router port that it leads to.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct RouterPeer {
    pub name: Arc<str>,
    /// This is `None` if only the router port can tell.
    pub is_gateway: Option<bool>,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct RouterPort {
    pub name: Arc<str>,
    pub subnets: Vec<IpNet>,
    /// These are in the order of the addresses of its switch port.
    pub subnet_ids: Vec<Uuid>,
    /// The `HA_Chassis_Group` or `Gateway_Chassis` rows that make it a distributed gateway port.
    pub chassis: OrdSet<Uuid>,
    pub is_labelled_gateway: bool,
}

/// A NAT row of type `dnat_and_snat`.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct FloatingIp {
    pub uuid: Uuid,
    pub id: Option<Uuid>,
    pub address: Arc<str>,
    /// This is `None` if a snapshot does not have the column.
    pub logical_ip: Option<IpAddr>,
    pub port: Arc<str>,
    pub gateway_port: Option<Uuid>,
    pub has_mac: bool,
    pub has_port: bool,
}

fn map(row: &db::Row, column: &str) -> StringMap {
    row.entries(column).map(|(key, value)| (key.to_string(), value.to_string())).collect()
}

fn is_true(flag: Option<&Arc<str>>) -> bool {
    flag.is_some_and(|flag| flag.eq_ignore_ascii_case("true"))
}

/// Parses an address, or a prefix that holds only one.
fn single_address(word: &str) -> Option<IpAddr> {
    let host = || word.parse::<IpNet>().ok().filter(|it| it.prefix_len() == it.max_prefix_len());
    word.parse().ok().or_else(|| Some(host()?.addr()))
}

fn neutron_id(name: &str) -> Option<Uuid> {
    parse_id(neutron::id_in_row_name(name)?)
}

impl BalancerRow {
    pub(crate) fn hashes_by_source(&self) -> bool {
        !self.selection_fields.is_empty() && !self.selection_fields.contains("tp_src")
    }
}

impl OvnRow {
    pub fn parse(uuid: Uuid, row: &db::Row) -> Option<Self> {
        let (balancer, role) = Role::in_name(row.text("name")?)?;
        row.external_id(if role.is_main() { key::VIP } else { BALANCER_KEY })?;
        let parsed = BalancerRow {
            balancer,
            row_id: RowId::Existing(uuid),
            role,
            protocol: row.text("protocol").map(|text| Protocol::from_column(text)),
            vips: map(row, "vips"),
            selection_fields: row.texts("selection_fields").map(ToString::to_string).collect(),
            options: map(row, "options"),
            external_ids: map(row, "external_ids"),
            ip_port_mappings: map(row, "ip_port_mappings"),
        };
        Some(Self { uuid, row: parsed, checks: row.uuids("health_check") })
    }

    pub fn vip_ports(&self) -> impl Iterator<Item = Uuid> {
        vips_and_ports(&self.row.external_ids).map(|(_, port)| port)
    }

    /// Returns the subnet and address of each member that the row lists, and the places that it notes.
    pub fn members(&self) -> impl Iterator<Item = (Uuid, IpAddr)> {
        let listed = all_members(&self.row.external_ids);
        let places =
            listed.filter_map(|member| member.subnet.parse().ok().zip(parse_address(member.address)));
        places.chain(noted_places(&self.row.external_ids))
    }

    /// Returns the name of each switch port that the row maps, with 0 and with the port of each backend there.
    pub fn probed_ports(&self) -> impl Iterator<Item = (Arc<str>, u16)> {
        let BalancerRow { vips, ip_port_mappings: mappings, .. } = &self.row;
        let lists = vips.values().filter(|_| !mappings.is_empty());
        let backends =
            lists.flat_map(|list| list.split(',')).unique().filter_map(|it| it.parse::<SocketAddr>().ok());
        let probed = backends.filter_map(|it| Some((mappings.get(&bracketed(it.ip()))?, it.port())));
        let all = mappings.values().map(|value| (value, 0)).chain(probed);
        all.filter_map(|(value, port)| Some((parse_mapping(value)?.0.into(), port)))
    }
}

impl CheckRow {
    pub(crate) fn parse(row: &db::Row) -> Self {
        let vip = row.text("vip").map(ToString::to_string).unwrap_or_default();
        Self { vip, options: map(row, "options"), external_ids: map(row, "external_ids") }
    }
}

impl Datapath {
    pub fn parse(uuid: Uuid, kind: DatapathKind, row: &db::Row) -> Self {
        Self {
            uuid,
            kind,
            name: row.text("name").cloned().unwrap_or_default(),
            has_physical_network: row.external_id(key::PHYSICAL_NETWORK).is_some(),
            is_opted_in: is_true(row.external_id(OPT_IN_KEY)),
            enabled: row.boolean("enabled") != Some(false),
            is_pinned: row.entry("options", "chassis").is_some(),
            nat: row.uuids("nat"),
            ports: row.uuids("ports"),
            rows: row.uuids("load_balancer"),
        }
    }

    /// Returns the network, or the VLAN segment, that this switch is named after.
    pub fn network(&self) -> Option<Uuid> {
        neutron_id(&self.name).filter(|_| self.kind == DatapathKind::Switch)
    }

    /// Returns whether Neutron made it. The switches and routers of other software get no load balancer.
    pub fn belongs_to_neutron(&self) -> bool {
        neutron_id(&self.name).is_some()
    }
}

impl SwitchPort {
    pub fn parse(row: &db::Row) -> Self {
        let is_type = |name| row.text("type").is_some_and(|kind| &**kind == name);
        let cidrs = row.external_id(key::CIDRS).into_iter().flat_map(|text| text.split_whitespace());
        // With neither port security nor DHCP, `addresses` is only "unknown".
        let parts = row.texts("addresses").flat_map(|text| text.split_whitespace()).chain(cidrs);
        // OVN has no type for a gateway, but only a gateway's port is asked to announce NAT addresses.
        let is_gateway = match row.external_id(key::DEVICE_OWNER).map(|owner| &**owner) {
            _ if row.entry("options", "nat-addresses").is_some() => Some(true),
            Some(owner::ROUTER_GATEWAY) => Some(true),
            owner => owner.filter(|owner| owner::ROUTER_INTERFACES.contains(owner)).map(|_| false),
        };
        let peer = row.entry("options", "router-port").filter(|_| is_type("router"));
        let addresses: Vec<_> = parts.filter_map(|word| word.split('/').next()?.parse().ok()).collect();
        let allowed = row.texts("port_security").flat_map(|text| text.split_whitespace());
        let paired = allowed.filter_map(single_address).filter(|address| !addresses.contains(address));
        Self {
            name: row.text("name").cloned().unwrap_or_default(),
            paired_addresses: paired.sorted().dedup().collect(),
            has_paired_mac: row.texts("addresses").any(|text| text.contains(':') && !text.contains(' ')),
            addresses,
            enabled: row.boolean("enabled") != Some(false),
            is_down: row.boolean("up") == Some(false),
            is_virtual: is_type("virtual"),
            is_localnet: is_type("localnet"),
            project: row.external_id(key::PROJECT_ID).cloned(),
            network: row.external_id(key::NETWORK_NAME).and_then(|name| neutron_id(name)),
            peer: peer.map(|name| RouterPeer { name: name.clone(), is_gateway }),
        }
    }
}

impl RouterPort {
    pub fn parse(row: &db::Row) -> Self {
        let networks = row.texts("networks").filter_map(|cidr| cidr.parse::<IpNet>().ok());
        let ids = row.external_id(key::SUBNET_IDS).into_iter().flat_map(|text| text.split_whitespace());
        Self {
            name: row.text("name").cloned().unwrap_or_default(),
            subnets: networks.map(|cidr| cidr.trunc()).collect(),
            subnet_ids: ids.filter_map(parse_id).collect(),
            chassis: row.uuid("ha_chassis_group").map_or_else(|| row.uuids("gateway_chassis"), OrdSet::unit),
            is_labelled_gateway: is_true(row.external_id(key::IS_EXTERNAL_GATEWAY)),
        }
    }
}

impl FloatingIp {
    pub fn is_distributed(&self) -> bool {
        self.has_mac && self.has_port
    }

    pub fn parse(uuid: Uuid, row: &db::Row) -> Option<Self> {
        if row.text("type").is_some_and(|kind| &**kind != "dnat_and_snat") {
            return None;
        }
        Some(Self {
            uuid,
            id: row.external_id(key::FIP_ID).and_then(|id| parse_id(id)),
            address: row.text("external_ip")?.clone(),
            logical_ip: row.text("logical_ip").and_then(|address| address.parse().ok()),
            // A centralised row has no `logical_port`.
            port: row.text("logical_port").or(row.external_id(key::FIP_PORT_ID))?.clone(),
            gateway_port: row.uuid("gateway_port"),
            has_mac: row.text("external_mac").is_some(),
            has_port: row.text("logical_port").is_some(),
        })
    }
}
