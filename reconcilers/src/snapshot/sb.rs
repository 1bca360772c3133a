//! The OVN Southbound database: chassis, port bindings and load balancers.

mod routers;

pub use routers::RouterLink;

use std::net::{IpAddr, Ipv4Addr};
use std::sync::Arc;

use ipnet::IpNet;
use itertools::Itertools;
use uuid::Uuid;

use super::annotation;
use super::group::GroupMember;
use super::port::{self, PortDetails, PortKind, keep, name};
use crate::db::trace::database;
use crate::db::{Index, Layout, Listed, Replica, Row, Rows, Table, table};
use crate::net::{Asn, Invalid, Mac};
use crate::neutron::{self, key, owner};
use crate::vpn::Vni;

const LAYOUT: Layout = Layout {
    database: "OVN_Southbound",
    global: "SB_Global",
    tables: &[
        Table { name: "SB_Global", columns: &[] },
        table!("Encap" => "ip"),
        table!("Chassis" => "name"),
        table!("Port_Binding" =>
            "logical_port", "type", "datapath", "chassis", "up", "mac", "tag", "nat_addresses",
            "parent_port", "virtual_parent", "ha_chassis_group",
            "options"["network_name", "peer", "chassis-redirect-port", "requested-chassis", "l3gateway-chassis",
            "virtual-parents"], "external_ids"[key::ANY_BGPVPN,
            key::CIDRS, key::PORT_NAME, key::PORT_FIP, key::DEVICE_OWNER, key::ADDRESS_SCOPE_IPV4,
            key::ADDRESS_SCOPE_IPV6, key::PROJECT_ID, key::NETWORK_NAME, key::DEVICE_ID]
        ),
        table!("Load_Balancer" =>
            "name", "vips", "datapaths", "datapath_group", "ls_datapath_group", "lr_datapath_group"
        ),
        table!("Logical_DP_Group" => "datapaths"),
        table!("HA_Chassis_Group" => "ha_chassis"),
        table!("HA_Chassis" => "priority", "external_ids"["chassis-name"]),
    ],
};

/// One element of `nat_addresses`: addresses that are answered for wherever `resident` is bound.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct NatEntry {
    /// A router that is pinned to a chassis names no port, and answers for the addresses on that chassis.
    pub resident: Option<Arc<str>>,
    pub mac: Mac,
    pub ips: Box<[IpAddr]>,
}

impl NatEntry {
    /// Reads `MAC IP...`, which `is_chassis_resident("PORT")` may follow.
    fn parse(element: &str, problems: &mut Vec<Invalid>) -> Option<Self> {
        let (addresses, resident) = match element.split_once("is_chassis_resident(\"") {
            Some((addresses, rest)) => {
                let resident = rest.trim_end().strip_suffix("\")");
                let resident = resident.ok_or_else(|| Invalid::new(element, "a NAT address list"));
                (addresses, Some(keep(resident, problems)?))
            }
            None => (element, None),
        };
        let mut words = addresses.split_whitespace();
        let mac = keep(port::unicast_mac(words.next().unwrap_or_default()), problems)?;
        let ips = words.filter_map(|word| keep(port::ip(word), problems)).collect();
        Some(Self { resident: resident.map(Arc::from), mac, ips })
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Binding {
    pub uuid: Uuid,
    pub name: Arc<str>,
    pub kind: PortKind,
    pub datapath: Uuid,
    pub chassis: Option<Uuid>,
    pub up: bool,
    /// The chassis or hosts that may claim the port, with commas between them. A port that migrates has two.
    pub(crate) requested: Option<Arc<str>>,
    /// The ports whose interfaces a subport or a virtual port may be behind, with commas between them.
    pub(crate) parents: Option<Arc<str>>,
    /// The group of chassis that a gateway can be active on.
    group: Option<Uuid>,
    pub details: PortDetails,
    pub tag: Option<u16>,
    pub physnet: Option<Arc<str>>,
    pub peer: Option<Arc<str>>,
    /// This is a distributed gateway port, which has a `cr-` twin.
    redirected: bool,
    /// This is the router's end of a link, or its `cr-` twin. Only those give prefix lengths with their addresses.
    on_router: bool,
    owned_as_gateway: Option<bool>,
    /// Neutron's note of the port's floating IP. It stays when OVN does not serve the address.
    pub noted_floating_ip: Option<IpAddr>,
    /// The entries of `nat_addresses`, sorted by resident port.
    pub nat: Box<[NatEntry]>,
    /// The port reserves the VIP of an OVN load balancer.
    pub is_vip: bool,
    /// The name of that load balancer, where the port's Neutron name gives it.
    pub balancer: Option<Arc<str>>,
    /// The VNI and AS that a router's port is annotated with, or what is wrong with them.
    pub vpn: Option<Box<Result<(Vni, Asn), String>>>,
}

fn ipv4(ip: IpAddr) -> Option<Ipv4Addr> {
    if let IpAddr::V4(ip) = ip { Some(ip) } else { None }
}

impl Binding {
    fn parse(uuid: Uuid, row: &Row) -> Self {
        let mut problems = Vec::new();
        let mut nat: Vec<_> =
            row.texts("nat_addresses").filter_map(|e| NatEntry::parse(e, &mut problems)).collect();
        nat.sort();
        let (kind, chassis, up) = (PortKind::of(row), row.uuid("chassis"), row.boolean("up") == Some(true));
        let balancer = row.external_id(key::PORT_NAME).and_then(|name| neutron::balancer_in_port_name(name));
        let owned = row.external_id(key::DEVICE_OWNER).is_some_and(|value| &**value == owner::VIP);
        let looks_like_vip = owned || balancer.is_some() || row.text("mac").is_none();
        let is_vip = kind.is_workload() && chassis.is_none() && !up && looks_like_vip;
        let option = |key| row.entry("options", key);
        Self {
            uuid,
            name: name(row, "logical_port"),
            kind,
            datapath: row.uuid("datapath").unwrap_or_default(),
            chassis,
            up,
            requested: option("requested-chassis").or(option("l3gateway-chassis")).cloned(),
            parents: row
                .text("parent_port")
                .or(row.text("virtual_parent"))
                .or(option("virtual-parents"))
                .cloned(),
            group: row.uuid("ha_chassis_group"),
            details: PortDetails::parse(row, "mac", problems),
            tag: port::tag(row),
            physnet: option("network_name").cloned(),
            peer: option("peer").cloned(),
            redirected: option("chassis-redirect-port").is_some(),
            on_router: (kind.is_router_link() || kind == PortKind::ChassisRedirect)
                && row.texts("mac").any(|addresses| addresses.contains('/')),
            owned_as_gateway: port::owned_as_gateway(row),
            noted_floating_ip: row.external_id(key::PORT_FIP).and_then(|ip| port::ip(ip).ok()),
            nat: nat.into(),
            is_vip,
            balancer: balancer.filter(|_| is_vip).map(Arc::from),
            vpn: annotation::of_port(row).map(Box::new),
        }
    }

    /// Lists a gateway port's NAT addresses but for its own. Neutron's floating IPs are all IPv4.
    fn floating_ips(&self) -> impl Iterator<Item = Ipv4Addr> {
        let ips =
            self.nat.iter().filter(|_| self.owned_as_gateway == Some(true)).flat_map(|entry| &entry.ips);
        ips.filter(|ip| self.details.ips().all(|own| own != **ip)).filter_map(|ip| ipv4(*ip))
    }

    pub(crate) fn nat_of(&self, resident: &str) -> &[NatEntry] {
        let start = self.nat.partition_point(|entry| entry.resident.as_deref() < Some(resident));
        let end = self.nat.partition_point(|entry| entry.resident.as_deref() <= Some(resident));
        &self.nat[start..end]
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Balancer {
    pub name: Arc<str>,
    /// The floating addresses, if the row carries port forwarding.
    pub forwarded: Vec<IpAddr>,
    /// The VIPs and their floating IPs, if the row is a real load balancer.
    pub frontends: Vec<IpAddr>,
    pub problems: Vec<Invalid>,
    router_group: Option<Uuid>,
    /// A group of switches, or the switches themselves on the oldest schemas.
    switches: Vec<Uuid>,
}

impl Balancer {
    fn parse(row: &Row) -> Self {
        let (name, mut problems) = (name(row, "name"), Vec::new());
        let mut addresses = port::frontend_addresses(row, &mut problems);
        addresses.retain(|address| !neutron::PLACEHOLDER_VIPS.contains(address));
        let (forwarded, frontends) = if name.starts_with(neutron::PORT_FORWARDING_PREFIX) {
            (addresses, Vec::new())
        } else {
            (Vec::new(), addresses)
        };
        let group = row.uuid("ls_datapath_group").or(row.uuid("datapath_group"));
        Self {
            forwarded,
            frontends,
            name,
            problems,
            router_group: row.uuid("lr_datapath_group"),
            switches: group.map_or_else(|| row.uuids("datapaths").into_iter().collect(), |group| vec![group]),
        }
    }
}

database! {
    pub struct Southbound {
        /// The name of each chassis.
        pub(crate) chassis: Rows<Arc<str>>,
        chassis_by_name: Index<Arc<str>>,
        encaps: Rows<IpAddr>,
        pub(crate) encaps_by_ip: Index<IpAddr>,
        /// A walk through all of these costs what the cloud holds, so no pass makes one.
        pub(crate) bindings: Rows<Binding>,
        by_name: Index<Arc<str>>,
        by_chassis: Index<Uuid>,
        by_datapath: Index<Uuid>,
        by_resident: Index<Arc<str>>,
        by_balancer: Index<Arc<str>>,
        /// The ports that only reserve an address, by their switch and that address.
        reservations: Index<(Uuid, IpAddr)>,
        localnets: Index<()>,
        externals: Index<()>,
        /// The ports that say where a gateway is active, among others of their types.
        anchors: Index<()>,
        nat_carriers: Index<Uuid>,
        by_floating_ip: Index<Ipv4Addr>,
        balancers: Rows<Balancer>,
        by_router_group: Index<Uuid>,
        /// This has only the load balancers that name no routers.
        by_switches: Index<Uuid>,
        groups: Rows<im::OrdSet<Uuid>>,
        groups_by_member: Index<Uuid>,
        chassis_groups: Rows<Box<[Uuid]>>,
        by_chassis_group: Index<Uuid>,
        chassis_groups_by_member: Index<Uuid>,
        /// The members of those groups. Each keeps its name when the chassis's own row goes.
        group_members: Rows<GroupMember>,
        members_by_chassis: Index<Arc<str>>,
    }
}

impl Replica for Southbound {
    const LAYOUT: &'static Layout = &LAYOUT;

    fn load<'a>(rows: impl Iterator<Item = Listed<'a>>) -> Self {
        Self::load_in_bulk(rows)
    }

    fn set(&mut self, table: &str, uuid: Uuid, row: Option<&Row>) {
        match table {
            "Chassis" => {
                let swap = self.chassis.set(uuid, row.map(|row| name(row, "name")));
                swap.index(&mut self.chassis_by_name, |name| [name.clone()]);
            }
            "Encap" => {
                let ip = row.and_then(|row| port::ip(row.text("ip")?).ok());
                self.encaps.set(uuid, ip).index(&mut self.encaps_by_ip, |ip| [*ip]);
            }
            "Port_Binding" => {
                let swap = self.bindings.set(uuid, row.map(|row| Binding::parse(uuid, row)));
                swap.index(&mut self.by_name, |b| [b.name.clone()]);
                swap.index(&mut self.by_chassis, |b| b.chassis);
                swap.index(&mut self.by_datapath, |b| [b.datapath]);
                swap.index(&mut self.by_resident, |b| b.nat.iter().filter_map(|nat| nat.resident.clone()));
                swap.index(&mut self.by_balancer, |b| b.balancer.clone());
                swap.index(&mut self.reservations, |b| {
                    let is_idle = b.kind.is_workload() && b.chassis.is_none();
                    b.details.ips().filter(move |_| is_idle).map(|ip| (b.datapath, ip))
                });
                swap.index(&mut self.localnets, |b| (b.kind == PortKind::Localnet).then_some(()));
                swap.index(&mut self.externals, |b| (b.kind == PortKind::External).then_some(()));
                swap.index(&mut self.anchors, |b| b.may_anchor_gateway().then_some(()));
                swap.index(&mut self.by_chassis_group, |b| b.group);
                swap.index(&mut self.nat_carriers, |b| (!b.nat.is_empty()).then_some(b.datapath));
                swap.index(&mut self.by_floating_ip, Binding::floating_ips);
            }
            "Load_Balancer" => {
                let swap = self.balancers.set(uuid, row.map(Balancer::parse));
                swap.index(&mut self.by_router_group, |lb| lb.router_group);
                swap.index(&mut self.by_switches, |lb| {
                    lb.switches.iter().copied().filter(|_| lb.router_group.is_none())
                });
            }
            "Logical_DP_Group" => {
                let swap = self.groups.set(uuid, row.map(|row| row.uuids("datapaths")));
                swap.index_members(&mut self.groups_by_member, |members| members);
            }
            "HA_Chassis_Group" => {
                let members = row.map(|row| row.uuids("ha_chassis").into_iter().collect());
                let swap = self.chassis_groups.set(uuid, members);
                swap.index(&mut self.chassis_groups_by_member, |members| members.iter().copied());
            }
            "HA_Chassis" => {
                let member = row.and_then(|row| GroupMember::parse(row.external_id("chassis-name"), row));
                let swap = self.group_members.set(uuid, member);
                swap.index(&mut self.members_by_chassis, |member| [member.chassis.clone()]);
            }
            _ => {}
        }
    }
}

impl Southbound {
    /// Lists the chassis that a gateway can be active on, registered or not.
    pub(crate) fn group_of(&self, anchor: &Binding) -> impl Iterator<Item = &GroupMember> {
        let members = anchor.group.and_then(|group| self.chassis_groups.get(group));
        self.group_members.pick(members.into_iter().flatten().copied())
    }

    pub(crate) fn chassis_named(&self, name: &Arc<str>) -> Option<Uuid> {
        self.chassis_by_name.get(name.clone()).next()
    }

    /// Finds the switch's end of each gateway that has this floating IP.
    pub(crate) fn gateways_with_floating_ip(&self, ip: IpAddr) -> impl Iterator<Item = &Binding> {
        ipv4(ip).into_iter().flat_map(|ip| self.bindings.find(&self.by_floating_ip, ip))
    }

    pub fn binding(&self, name: &str) -> Option<&Binding> {
        self.bindings.find(&self.by_name, name.into()).next()
    }

    pub(crate) fn bound_to(&self, chassis: Uuid) -> impl Iterator<Item = &Binding> {
        self.bindings.find(&self.by_chassis, chassis)
    }

    pub(crate) fn on_datapath(&self, datapath: Uuid) -> impl Iterator<Item = &Binding> {
        self.bindings.find(&self.by_datapath, datapath)
    }

    pub fn localnets(&self) -> impl Iterator<Item = &Binding> {
        self.bindings.find(&self.localnets, ())
    }

    pub(crate) fn external_ports(&self) -> impl Iterator<Item = &Binding> {
        self.bindings.find(&self.externals, ())
    }

    /// Lists the subnets of a switch that routers have a gateway on.
    pub(crate) fn gateway_subnets(&self, switch: Uuid) -> impl Iterator<Item = IpNet> {
        let gateways = self.bindings.find(&self.nat_carriers, switch);
        gateways.flat_map(|port| port.details.cidrs.iter().map(IpNet::trunc))
    }

    /// Lists the ports whose NAT addresses name `resident`.
    pub(crate) fn carrying_nat_of(&self, resident: &Arc<str>) -> impl Iterator<Item = &Binding> {
        self.bindings.find(&self.by_resident, resident.clone())
    }

    pub fn vip_ports(&self, balancer: &Arc<str>) -> impl Iterator<Item = &Binding> {
        self.bindings.find(&self.by_balancer, balancer.clone())
    }

    /// Finds the unbound port that has this address on a switch. A VIP port that a user made shows in no other way.
    pub(crate) fn reserving(&self, switch: Uuid, ip: IpAddr) -> Option<&Binding> {
        self.bindings.find(&self.reservations, (switch, ip)).next()
    }

    /// Lists the load balancers on a router. Before OVN 23.09 a row names only switches, and counts as being
    /// on every router that has an interface on one of them.
    pub(crate) fn balancers_of(&self, router: Uuid) -> Vec<&Balancer> {
        let switches = self.interfaces_of(router).map(|link| link.switch());
        let named = self.groups_by_member.get(router).flat_map(|group| self.by_router_group.get(group));
        let places = switches.flat_map(|switch| self.groups_by_member.get(switch).chain([switch]));
        let found = named.chain(places.flat_map(|place| self.by_switches.get(place)));
        self.balancers.pick(found.sorted().dedup()).collect()
    }
}
