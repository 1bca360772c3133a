//! The northbound rows that load balancers depend on, indexed so that a lookup never scans the cloud.

use std::net::{IpAddr, Ipv4Addr};
use std::sync::Arc;

use im::OrdSet;
use uuid::Uuid;

use super::{
    Acl, CheckRow, Datapath, DatapathKind, FloatingIp, GROUP_MARK, GroupRow, OPT_IN_KEY, OvnRow, RouterPort,
    SwitchPort, parse_mapping,
};
use crate::db::{self, Column, Index, Layout, Replica, Rows, Table, table};
use crate::neutron::key;
use crate::openstack::BalancerTree;
use crate::persistent::changed_members;

/// The last release of OVN in which a backend gets traffic before its first probe.
const LAST_TO_START_ONLINE: [u32; 3] = [26, 3, 89];

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Northbound {
    /// True if Neutron distributes floating IPs. Releases before 26 do not say.
    pub(crate) distributes_fips: Option<bool>,
    /// True if ovn-northd marks a backend `offline` until its first probes succeed.
    pub(crate) checks_start_offline: bool,
    pub(crate) rows: Rows<OvnRow>,
    pub(crate) checks: Rows<CheckRow>,
    pub(crate) groups: Rows<GroupRow>,
    pub(crate) acls: Rows<Acl>,
    pub(crate) datapaths: Rows<Datapath>,
    pub(crate) switch_ports: Rows<SwitchPort>,
    pub(crate) router_ports: Rows<RouterPort>,
    pub(crate) floating_ips: Rows<FloatingIp>,
    rows_by_balancer: Index<Uuid>,
    pub(crate) rows_by_check: Index<Uuid>,
    groups_by_balancer: Index<Uuid>,
    pub(crate) groups_by_acl: Index<Uuid>,
    pub(crate) rows_by_vip_port: Index<Uuid>,
    /// The key is a member's subnet and address.
    pub(crate) rows_by_member: Index<(Uuid, IpAddr)>,
    pub(crate) rows_by_probe_source: Index<IpAddr>,
    /// The key is the name of a port that the row maps, and a port of a backend there, or 0.
    pub(crate) rows_by_probed_port: Index<(Arc<str>, u16)>,
    pub(crate) routers_by_nat: Index<Uuid>,
    pub(crate) router_ports_by_subnet: Index<Uuid>,
    pub(crate) datapaths_by_row: Index<Uuid>,
    pub(crate) datapaths_by_port: Index<Uuid>,
    pub(crate) switches_by_network: Index<Uuid>,
    /// The ports on switches that are not named after their network, by network and switch.
    pub(crate) segments_by_network: Index<(Uuid, Uuid)>,
    /// The same ports, by switch and network.
    pub(crate) networks_by_segment: Index<(Uuid, Uuid)>,
    pub(crate) ports_by_name: Index<Arc<str>>,
    /// The key is a switch and an address on it.
    pub(crate) ports_by_address: Index<(Uuid, IpAddr)>,
    /// The key is a switch and the address of an allowed address pair on it.
    pub(crate) ports_by_pair: Index<(Uuid, IpAddr)>,
    /// Switch ports, by the name of the router port that they lead to.
    pub(crate) ports_by_peer: Index<Arc<str>>,
    /// The ports of type `router`, less the known gateways, of which an external network has thousands.
    pub(crate) interfaces_by_switch: Index<Uuid>,
    pub(crate) localnets_by_switch: Index<Uuid>,
    floating_ips_by_port: Index<Arc<str>>,
}

impl Replica for Northbound {
    const LAYOUT: &'static Layout = &Layout {
        database: "OVN_Northbound",
        global: "NB_Global",
        tables: &[
            table!("NB_Global" => "external_ids"[key::FIP_DISTRIBUTED], "options"["northd_internal_version"]),
            Table {
                name: "Load_Balancer",
                columns: &[
                    Column::whole("name"),
                    Column::whole("protocol"),
                    Column::whole("vips"),
                    Column::with_newer_value("selection_fields", "ipv6_src"),
                    Column::whole("options"),
                    Column::whole("external_ids"),
                    Column::whole("health_check"),
                    Column::whole("ip_port_mappings"),
                ],
            },
            // Security groups fill these two tables, so only the rows with our mark are asked for.
            Table {
                name: "Port_Group",
                columns: &[
                    Column::whole("name"),
                    Column::whole("ports"),
                    Column::whole("acls"),
                    Column::marked("external_ids", GROUP_MARK),
                ],
            },
            Table {
                name: "ACL",
                columns: &[
                    Column::whole("direction"),
                    Column::whole("priority"),
                    Column::whole("match"),
                    Column::whole("action"),
                    Column::marked("external_ids", GROUP_MARK),
                ],
            },
            table!("Load_Balancer_Health_Check" => "vip", "options", "external_ids"),
            table!("Logical_Switch" =>
                "name", "ports", "load_balancer", "external_ids"[key::PHYSICAL_NETWORK, OPT_IN_KEY]
            ),
            table!("Logical_Router" =>
                "name", "ports", "load_balancer", "nat", "enabled", "options"["chassis"]
            ),
            table!("Logical_Switch_Port" =>
                "name", "type", "addresses", "port_security", "enabled", "up",
                "options"["router-port", "nat-addresses"],
                "external_ids"[key::CIDRS, key::DEVICE_OWNER, key::PROJECT_ID, key::NETWORK_NAME]
            ),
            table!("Logical_Router_Port" =>
                "name", "networks", "gateway_chassis", "ha_chassis_group",
                "external_ids"[key::IS_EXTERNAL_GATEWAY, key::SUBNET_IDS]
            ),
            table!("NAT" =>
                "type", "external_ip", "logical_ip", "gateway_port", "external_mac", "logical_port",
                "external_ids"[key::FIP_ID, key::FIP_PORT_ID]
            ),
        ],
    };

    fn set(&mut self, table: &str, uuid: Uuid, row: Option<&db::Row>) {
        match table {
            "NB_Global" => {
                let flag = row.and_then(|row| row.external_id(key::FIP_DISTRIBUTED));
                self.distributes_fips = flag.map(|flag| flag.eq_ignore_ascii_case("true"));
                let version = row.and_then(|row| row.entry("options", "northd_internal_version"));
                let numbers = version.into_iter().flat_map(|text| text.split(['.', '-']).take(3));
                self.checks_start_offline =
                    numbers.map_while(|number| number.parse::<u32>().ok()).gt(LAST_TO_START_ONLINE);
            }
            "Load_Balancer" => self.set_row(uuid, row.and_then(|row| OvnRow::parse(uuid, row))),
            "Load_Balancer_Health_Check" => drop(self.checks.set(uuid, row.map(CheckRow::parse))),
            "Port_Group" => {
                let swap = self.groups.set(uuid, row.and_then(|row| GroupRow::parse(uuid, row)));
                swap.index(&mut self.groups_by_balancer, |group| [group.balancer]);
                swap.index_members(&mut self.groups_by_acl, |group| &group.acls);
            }
            "ACL" => drop(self.acls.set(uuid, row.and_then(Acl::parse))),
            "Logical_Switch" => self.set_datapath(uuid, DatapathKind::Switch, row),
            "Logical_Router" => self.set_datapath(uuid, DatapathKind::Router, row),
            "Logical_Switch_Port" => self.set_switch_port(uuid, row.map(SwitchPort::parse)),
            "Logical_Router_Port" => {
                let swap = self.router_ports.set(uuid, row.map(RouterPort::parse));
                swap.index(&mut self.ports_by_name, |port| [port.name.clone()]);
                swap.index(&mut self.router_ports_by_subnet, |port| port.subnet_ids.iter().copied());
            }
            "NAT" => {
                let swap = self.floating_ips.set(uuid, row.and_then(|row| FloatingIp::parse(uuid, row)));
                swap.index(&mut self.floating_ips_by_port, |fip| [fip.port.clone()]);
            }
            _ => {}
        }
    }
}

impl Northbound {
    fn set_row(&mut self, uuid: Uuid, row: Option<OvnRow>) {
        let swap = self.rows.set(uuid, row);
        swap.index(&mut self.rows_by_balancer, |it| [it.row.balancer]);
        swap.index_members(&mut self.rows_by_check, |it| &it.checks);
        swap.index(&mut self.rows_by_vip_port, OvnRow::vip_ports);
        swap.index(&mut self.rows_by_member, OvnRow::members);
        swap.index(&mut self.rows_by_probed_port, OvnRow::probed_ports);
        swap.index(&mut self.rows_by_probe_source, |it| {
            it.row.ip_port_mappings.values().filter_map(|value| Some(parse_mapping(value)?.1))
        });
    }

    fn set_switch_port(&mut self, uuid: Uuid, port: Option<SwitchPort>) {
        let swap = self.switch_ports.set(uuid, port);
        swap.index(&mut self.ports_by_name, |port| [port.name.clone()]);
        swap.index(&mut self.ports_by_peer, |port| port.peer.iter().map(|peer| peer.name.clone()));
        for switch in Vec::from_iter(self.datapaths.find(&self.datapaths_by_port, uuid).cloned()) {
            swap.versions().for_each(|(port, present)| self.index_port(&switch, uuid, port, present));
        }
    }

    fn index_port(&mut self, holder: &Datapath, uuid: Uuid, port: &SwitchPort, present: bool) {
        let switch = holder.uuid;
        for address in &port.addresses {
            self.ports_by_address.set((switch, *address), uuid, present);
        }
        for address in &port.paired_addresses {
            self.ports_by_pair.set((switch, *address), uuid, present);
        }
        if port.peer.as_ref().is_some_and(|peer| peer.is_gateway != Some(true)) {
            self.interfaces_by_switch.set(switch, uuid, present);
        } else if port.is_localnet {
            self.localnets_by_switch.set(switch, uuid, present);
        }
        if let Some(network) = port.network.filter(|network| holder.network() != Some(*network)) {
            self.segments_by_network.set((network, switch), uuid, present);
            self.networks_by_segment.set((switch, network), uuid, present);
        }
    }

    fn set_datapath(&mut self, uuid: Uuid, kind: DatapathKind, row: Option<&db::Row>) {
        let new = row.map(|row| Datapath::parse(uuid, kind, row));
        // The name decides how its ports are indexed.
        if self.datapaths.get(uuid).zip(new.as_ref()).is_some_and(|(old, new)| old.name != new.name) {
            self.set_datapath(uuid, kind, None);
        }
        let swap = self.datapaths.set(uuid, new);
        swap.index(&mut self.switches_by_network, Datapath::network);
        swap.index_members(&mut self.datapaths_by_row, |datapath| &datapath.rows);
        swap.index_members(&mut self.routers_by_nat, |datapath| &datapath.nat);
        swap.index_members(&mut self.datapaths_by_port, |datapath| &datapath.ports);
        let Some(holder) = swap.new.as_ref().or(swap.old.as_ref()) else { return };
        let none = OrdSet::new();
        let [old, new] = [&swap.old, &swap.new].map(|it| it.as_ref().map_or(&none, |it| &it.ports));
        for (port, present) in changed_members(old, new) {
            if let Some(found) = self.switch_ports.get(*port).cloned() {
                self.index_port(holder, *port, &found, present);
            }
        }
    }

    /// Returns the load balancer of each of these rows.
    pub(crate) fn owners(&self, rows: impl IntoIterator<Item = Uuid>) -> impl Iterator<Item = Uuid> {
        self.rows.pick(rows).map(|ovn_row| ovn_row.row.balancer)
    }

    /// Returns the rows that list a member on this subnet, once for each member.
    pub(crate) fn rows_on(&self, subnet: Uuid) -> impl Iterator<Item = Uuid> {
        let entries = self.rows_by_member.entries_from((subnet, Ipv4Addr::UNSPECIFIED.into()));
        entries.take_while(move |((on, _), _)| *on == subnet).map(|(_, row)| *row)
    }

    /// Returns whether anything of this load balancer is in the database, be it only a port group.
    pub fn has_rows(&self, balancer: Uuid) -> bool {
        self.rows_of(balancer).next().is_some() || self.groups_of(balancer).next().is_some()
    }

    pub(crate) fn main_rows_of(&self, balancer: Uuid) -> impl Iterator<Item = &OvnRow> {
        self.rows_of(balancer).filter(|it| it.row.role.is_main())
    }

    pub(crate) fn groups_of(&self, balancer: Uuid) -> impl Iterator<Item = &GroupRow> {
        self.groups.find(&self.groups_by_balancer, balancer)
    }

    pub fn has_port(&self, id: Uuid) -> bool {
        self.port(id).is_some()
    }

    pub(crate) fn rows_of(&self, balancer: Uuid) -> impl Iterator<Item = &OvnRow> {
        self.rows.find(&self.rows_by_balancer, balancer)
    }

    pub(crate) fn attached(&self, row: Uuid) -> impl Iterator<Item = &Datapath> {
        self.datapaths.find(&self.datapaths_by_row, row)
    }

    /// Returns the subnet and address of each member that the rows of this load balancer list.
    pub fn members_of(&self, balancer: Uuid) -> impl Iterator<Item = (Uuid, IpAddr)> {
        self.rows_of(balancer).flat_map(OvnRow::members)
    }

    /// Returns the VIP ports that the rows of this load balancer name.
    pub fn vip_ports_of(&self, balancer: Uuid) -> impl Iterator<Item = Uuid> {
        self.rows_of(balancer).flat_map(OvnRow::vip_ports)
    }

    pub(crate) fn port(&self, id: Uuid) -> Option<&SwitchPort> {
        self.switch_ports.find(&self.ports_by_name, id.to_string().into()).next()
    }

    pub(crate) fn datapaths_with_port(&self, port_name: Arc<str>) -> impl Iterator<Item = &Datapath> {
        let ports = self.ports_by_name.get(port_name);
        self.datapaths.pick(ports.flat_map(|port| self.datapaths_by_port.get(port)))
    }

    pub(crate) fn floating_ips_of(&self, port: &SwitchPort) -> impl Iterator<Item = &FloatingIp> {
        self.floating_ips.find(&self.floating_ips_by_port, port.name.clone())
    }

    /// Returns the floating IPs that lead to this address of a port, which may have other addresses too.
    pub(crate) fn floating_ips_at(&self, port: Uuid, address: IpAddr) -> impl Iterator<Item = &FloatingIp> {
        let fips = self.floating_ips.find(&self.floating_ips_by_port, port.to_string().into());
        fips.filter(move |fip| fip.logical_ip.is_none_or(|inside| inside == address))
    }

    pub(crate) fn vip_floating_ips(&self, tree: &BalancerTree) -> impl Iterator<Item = &FloatingIp> {
        tree.vips().flat_map(|(address, port)| self.floating_ips_at(port, address))
    }
}
