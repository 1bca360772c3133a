//! The OVN Northbound database: its tables, indexes and look-ups.

mod routers;
mod rows;

pub use routers::RouterLink;
pub use rows::{Balancer, Nat, NatKind, Router, RouterPort, Subnet, Switch, SwitchPort};

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::sync::Arc;

use uuid::Uuid;

use super::group::GroupMember;
use super::port::PortKind;
use crate::db::trace::database;
use crate::db::{Index, Layout, Listed, Replica, Row, Rows};
use crate::neutron;
use crate::persistent::changed_members;
use crate::rules::Rules;

/// The column that says where a gateway is active. OVN has it since 23.09.
pub(crate) const GATEWAY_STATUS: &str = "Logical_Router_Port.status";

database! {
    pub struct Northbound {
        switches: Rows<Switch>,
        /// The ports of each switch. They change often, and whoever reads the switch need not hear of that.
        members: Rows<im::OrdSet<Uuid>>,
        switches_by_port: Index<Uuid>,
        /// A walk through this or any other table costs what the cloud holds, so no pass makes one.
        pub(crate) ports: Rows<SwitchPort>,
        ports_by_name: Index<Arc<str>>,
        ports_by_host: Index<Arc<str>>,
        ports_by_parent: Index<Arc<str>>,
        ports_by_router_port: Index<Arc<str>>,
        /// Its keys have a type of their own, so that a look-up here is not traced as one of any port's name.
        externals_by_name: Index<(Arc<str>,)>,
        externals: Index<()>,
        localnets: Index<()>,
        pub routers: Rows<Router>,
        routers_by_port: Index<Uuid>,
        routers_by_chassis: Index<Arc<str>>,
        /// Like `members`, these two change more often than the rest of a router.
        router_nats: Rows<im::OrdSet<Uuid>>,
        router_balancers: Rows<im::OrdSet<Uuid>>,
        routers_by_nat: Index<Uuid>,
        router_ports: Rows<RouterPort>,
        router_ports_by_chassis: Index<Arc<str>>,
        router_ports_by_name: Index<Arc<str>>,
        chassis_groups: Rows<Box<[Uuid]>>,
        /// The chassis that each row of `HA_Chassis` or `Gateway_Chassis` names.
        group_members: Rows<GroupMember>,
        members_by_chassis: Index<Arc<str>>,
        nats: Rows<Nat>,
        nats_by_port: Index<Arc<str>>,
        nats_by_address: Index<IpAddr>,
        pub(crate) balancers: Rows<Balancer>,
        balancers_by_router: Index<Arc<str>>,
        dhcp: Rows<rows::DhcpRow>,
        dhcp_by_subnet: Index<Arc<str>>,
        dhcp_by_network: Index<Arc<str>>,
        /// The ports of a switch that refer to a row of DHCP options, and for each switch the rows that have any.
        dhcp_users: Index<(Uuid, Uuid)>,
        dhcp_by_switch: Index<Uuid>,
    }
}

impl Replica for Northbound {
    const LAYOUT: &'static Layout = &rows::LAYOUT;

    fn load<'a>(rows: impl Iterator<Item = Listed<'a>>) -> Self {
        let mut new = Self::load_in_bulk(rows);
        // During the load, no row could look another up.
        new.ports.clone().iter().for_each(|port| new.note_dhcp_everywhere(port, true));
        new
    }

    fn set(&mut self, table: &str, uuid: Uuid, row: Option<&Row>) {
        match table {
            "Logical_Switch" => {
                self.switches.set(uuid, row.map(|row| Switch::parse(uuid, row)));
                let swap = self.members.set(uuid, row.map(|row| row.uuids("ports")));
                swap.index_members(&mut self.switches_by_port, |members| members);
                let none = im::OrdSet::new();
                let [old, new] = [&swap.old, &swap.new].map(|members| members.as_deref().unwrap_or(&none));
                for (&port, is_member) in changed_members(old, new) {
                    let rows = self.ports.get(port).map(|port| port.dhcp.clone()).unwrap_or_default();
                    self.note_dhcp(uuid, port, &rows, is_member);
                }
            }
            "Logical_Switch_Port" => {
                let swap = self.ports.set(uuid, row.map(|row| SwitchPort::parse(uuid, row)));
                swap.index(&mut self.ports_by_name, |port| [port.name.clone()]);
                swap.index(&mut self.ports_by_host, |port| port.hosts.iter().cloned());
                swap.index(&mut self.ports_by_parent, |port| port.parent.clone());
                swap.index(&mut self.ports_by_router_port, |port| port.router_port.clone());
                swap.index(&mut self.externals, |port| (port.kind == PortKind::External).then_some(()));
                swap.index(&mut self.externals_by_name, |port| {
                    (port.kind == PortKind::External).then(|| (port.name.clone(),))
                });
                swap.index(&mut self.localnets, |port| (port.kind == PortKind::Localnet).then_some(()));
                if swap.old.as_ref().map(|port| &port.dhcp) != swap.new.as_ref().map(|port| &port.dhcp) {
                    swap.versions().for_each(|(port, is_new)| self.note_dhcp_everywhere(port, is_new));
                }
            }
            "Logical_Router" => {
                let swap = self.routers.set(uuid, row.map(|row| Router::parse(uuid, row)));
                swap.index_members(&mut self.routers_by_port, |router| &router.ports);
                swap.index(&mut self.routers_by_chassis, |router| router.pinned_to.clone());
                let swap = self.router_nats.set(uuid, row.map(|row| row.uuids("nat")));
                swap.index_members(&mut self.routers_by_nat, |nats| nats);
                self.router_balancers.set(uuid, row.map(|row| row.uuids("load_balancer")));
            }
            "Logical_Router_Port" => {
                let swap = self.router_ports.set(uuid, row.map(|row| RouterPort::parse(uuid, row)));
                swap.index(&mut self.router_ports_by_chassis, |port| port.chassis.clone());
                swap.index(&mut self.router_ports_by_name, |port| [port.name.clone()]);
            }
            "HA_Chassis_Group" => {
                self.chassis_groups.set(uuid, row.map(|row| row.uuids("ha_chassis").into_iter().collect()));
            }
            "HA_Chassis" | "Gateway_Chassis" => {
                let member = row.and_then(|row| GroupMember::parse(row.text("chassis_name"), row));
                let swap = self.group_members.set(uuid, member);
                swap.index(&mut self.members_by_chassis, |member| [member.chassis.clone()]);
            }
            "NAT" => {
                let swap = self.nats.set(uuid, row.map(|row| Nat::parse(uuid, row)));
                swap.index(&mut self.nats_by_port, |nat| nat.distributed_to().cloned());
                swap.index(&mut self.nats_by_address, |nat| nat.floating_ip());
            }
            "Load_Balancer" => {
                let swap = self.balancers.set(uuid, row.map(Balancer::parse));
                swap.index(&mut self.balancers_by_router, |balancer| balancer.routers.iter().cloned());
            }
            "DHCP_Options" => {
                let swap = self.dhcp.set(uuid, row.map(rows::DhcpRow::parse));
                swap.index(&mut self.dhcp_by_subnet, |row| row.subnet.as_ref().and(row.subnet_id.clone()));
                swap.index(&mut self.dhcp_by_network, |row| row.subnet.as_ref().and(row.network_id.clone()));
            }
            _ => {}
        }
    }
}

impl Northbound {
    /// Lists the parts of the layout that a daemon does without, because it may have every port of the cloud. Only
    /// `explain` and some rules read the ports' labels, and only [`Self::subnets_of`] the rest.
    pub fn unwatched_parts(reads_subnets: bool, rules: &Rules) -> &'static [&'static str] {
        const FOR_RULES: usize = 3;
        const LABELS: usize = 5;
        const PARTS: &[&str] = &[
            "NAT.external_ids",
            "Logical_Switch_Port.external_ids:neutron:project_id",
            "Logical_Switch_Port.external_ids:neutron:network_name",
            "Logical_Switch_Port.external_ids:neutron:port_name",
            "Logical_Switch_Port.external_ids:neutron:device_id",
            "DHCP_Options",
            "Logical_Switch_Port.dhcpv4_options",
            "Logical_Switch_Port.dhcpv6_options",
        ];
        let first = if rules.reads_projects() || rules.reads_networks() { FOR_RULES } else { 0 };
        &PARTS[first..if reads_subnets { LABELS } else { PARTS.len() }]
    }

    pub fn switch(&self, uuid: Uuid) -> Option<&Switch> {
        self.switches.get(uuid)
    }

    /// Notes that a port on a switch refers to these rows of DHCP options, or no longer does.
    fn note_dhcp(&mut self, switch: Uuid, port: Uuid, rows: &[Uuid], is_present: bool) {
        for &row in rows {
            self.dhcp_users.set((switch, row), port, is_present);
            self.dhcp_by_switch.set(switch, row, self.dhcp_users.get((switch, row)).next().is_some());
        }
    }

    /// Does the same for each switch that has the port.
    fn note_dhcp_everywhere(&mut self, port: &SwitchPort, is_present: bool) {
        if !port.dhcp.is_empty() {
            for switch in Vec::from_iter(self.switches_by_port.get(port.uuid)) {
                self.note_dhcp(switch, port.uuid, &port.dhcp, is_present);
            }
        }
    }

    /// Lists a switch's subnets that have DHCP. Before Neutron noted their network, only the ports led to them.
    pub(crate) fn subnets_of(&self, switch: &Switch) -> Vec<&Subnet> {
        let used: BTreeSet<_> = self.dhcp_by_switch.get(switch.uuid).collect();
        let ids: BTreeSet<_> =
            used.iter().filter_map(|uuid| self.dhcp.get(*uuid)?.subnet_id.clone()).collect();
        let network = neutron::id_in_row_name(&switch.name).unwrap_or(&switch.name);
        let named = ids.into_iter().flat_map(|id| self.dhcp_by_subnet.get(id));
        let rows: BTreeSet<_> = named.chain(self.dhcp_by_network.get(network.into())).chain(used).collect();
        self.dhcp.pick(rows).filter_map(|row| row.subnet.as_ref()).collect()
    }

    pub fn switch_of(&self, port: &SwitchPort) -> Option<&Switch> {
        self.switches.find(&self.switches_by_port, port.uuid).next()
    }

    pub fn ports_of<'a>(&'a self, switch: &'a Switch) -> impl Iterator<Item = &'a SwitchPort> {
        self.members.get(switch.uuid).into_iter().flatten().filter_map(|uuid| self.ports.get(*uuid))
    }

    pub fn port(&self, name: &str) -> Option<&SwitchPort> {
        self.ports.find(&self.ports_by_name, name.into()).next()
    }

    pub(crate) fn external_ports(&self) -> impl Iterator<Item = &SwitchPort> {
        self.ports.find(&self.externals, ())
    }

    pub fn is_external(&self, port: &Arc<str>) -> bool {
        self.externals_by_name.get((port.clone(),)).next().is_some()
    }

    /// Lists the subports of a trunk. OVN binds none under a port of another type, or under another subport.
    pub(crate) fn subports_of(&self, parent: &SwitchPort) -> impl Iterator<Item = &SwitchPort> {
        let is_trunk = parent.kind == PortKind::Plain && parent.parent.is_none();
        self.ports.find(&self.ports_by_parent, parent.name.clone()).filter(move |_| is_trunk)
    }

    pub(crate) fn subport_count(&self) -> usize {
        self.ports_by_parent.count()
    }

    /// Returns a port's [`SwitchPort::hosts`], or for a subport those of its parent.
    pub fn hosts_of<'a>(&'a self, port: &'a SwitchPort) -> &'a [Arc<str>] {
        let Some(parent) = &port.parent else { return &port.hosts };
        self.port(parent).filter(|parent| parent.kind == PortKind::Plain).map_or(&[], |parent| &parent.hosts)
    }

    /// Tells whether a port is up or migrating. OVN takes it down for a moment as it changes chassis.
    pub fn is_in_use(&self, port: &SwitchPort) -> bool {
        port.up || port.kind == PortKind::Plain && self.hosts_of(port).len() > 1
    }

    /// Lists the ports that are, or are about to be, on a host. Their subports are not among them.
    pub(crate) fn ports_on(&self, host: &Arc<str>) -> impl Iterator<Item = &SwitchPort> {
        self.ports.find(&self.ports_by_host, host.clone())
    }

    /// Finds a host that has ports, and whose name differs from this one only in having or lacking a domain.
    pub(crate) fn host_like(&self, host: &str) -> Option<&Arc<str>> {
        let (wanted, is_prefix) =
            host.split_once('.').map_or((format!("{host}."), true), |(short, _)| (short.to_owned(), false));
        let next = self.ports_by_host.first_from(wanted.as_str().into())?;
        (if is_prefix { next.starts_with(&wanted) } else { **next == *wanted }).then_some(next)
    }

    pub fn localnets(&self) -> impl Iterator<Item = &SwitchPort> {
        self.ports.find(&self.localnets, ())
    }

    /// Lists the floating IPs whose rows ask for them to be served wherever this port is.
    pub(crate) fn distributed_to(&self, port: &SwitchPort) -> impl Iterator<Item = &Nat> {
        self.nats.find(&self.nats_by_port, port.name.clone())
    }

    pub fn floating_ip(&self, ip: IpAddr) -> Option<&Nat> {
        self.nats.find(&self.nats_by_address, ip).next()
    }
}

#[test]
fn a_switch_has_the_subnets_that_its_ports_refer_to_in_any_order_of_updates() {
    use itertools::Itertools;

    use crate::db::{Atom, Datum};

    let [switch, options, first, second] = [1, 2, 3, 4].map(Uuid::from_u128);
    let members =
        |ports: &[Uuid]| Row::default().with("ports", Datum::set(ports.iter().copied().map(Atom::Uuid)));
    let port = Row::default().with("dhcpv4_options", options);
    let router = Datum::map([("router".into(), "192.0.2.1".into())]);
    let subnet = Row::default().with("cidr", "192.0.2.0/24").with("options", router);
    let rows = [
        ("Logical_Switch", switch, &members(&[first, second])),
        ("DHCP_Options", options, &subnet),
        ("Logical_Switch_Port", first, &port),
        ("Logical_Switch_Port", second, &port),
    ];
    let count = |db: &Northbound| db.switch(switch).map(|switch| db.subnets_of(switch).len());
    for order in rows.into_iter().permutations(rows.len()) {
        let mut db = Northbound::default();
        order.iter().for_each(|&(table, uuid, row)| db.set(table, uuid, Some(row)));
        assert_eq!(db, Northbound::load(order.into_iter()));
        db.set("Logical_Switch", switch, Some(&members(&[second])));
        assert_eq!(count(&db), Some(1));
        db.set("Logical_Switch_Port", second, Some(&Row::default()));
        assert_eq!(count(&db), Some(0));
    }
}
