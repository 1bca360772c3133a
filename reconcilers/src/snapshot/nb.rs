//! The OVN Northbound database: its tables, indexes and look-ups.

mod rows;
mod subnet;

pub use rows::{Balancer, Nat, NatKind, Router, RouterPort, Switch, SwitchPort};

pub use subnet::Subnet;

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::sync::Arc;

use uuid::Uuid;

use super::index::{Index, Rows};
use super::port::PortKind;
use super::trace::database;
use crate::db::{Layout, Listed, Replica, Row};

database! {
    pub struct Northbound {
        switches: Rows<Switch>,
        switches_by_name: Index<Arc<str>>,
        /// The ports of each switch. They change often, and whoever reads the switch need not hear of that.
        members: Rows<im::OrdSet<Uuid>>,
        switches_by_port: Index<Uuid>,
        ports: Rows<SwitchPort>,
        ports_by_name: Index<Arc<str>>,
        ports_by_host: Index<Arc<str>>,
        interfaces_by_router: Index<Arc<str>>,
        localnets: Index<()>,
        routers: Rows<Router>,
        routers_by_port: Index<Uuid>,
        router_ports: Rows<RouterPort>,
        router_ports_by_chassis: Index<Arc<str>>,
        router_ports_by_network: Index<Arc<str>>,
        nats: Rows<Nat>,
        nats_by_port: Index<Arc<str>>,
        nats_by_address: Index<IpAddr>,
        balancers: Rows<Balancer>,
        balancers_by_router: Index<Arc<str>>,
        dhcp: Rows<subnet::DhcpRow>,
        dhcp_by_subnet: Index<Arc<str>>,
        dhcp_by_network: Index<Arc<str>>,
    }
}

impl Replica for Northbound {
    const LAYOUT: &'static Layout = &rows::LAYOUT;

    fn load<'a>(rows: impl Iterator<Item = Listed<'a>>) -> Self {
        Self::load_in_bulk(rows)
    }

    fn set(&mut self, table: &str, uuid: Uuid, row: Option<&Row>) {
        match table {
            "Logical_Switch" => {
                let swap = self.switches.set(uuid, row.map(|row| Switch::parse(uuid, row)));
                swap.index(&mut self.switches_by_name, |switch| [switch.name.clone()]);
                let swap = self.members.set(uuid, row.map(|row| row.uuids("ports")));
                swap.index_members(&mut self.switches_by_port, |members| members);
            }
            "Logical_Switch_Port" => {
                let swap = self.ports.set(uuid, row.map(|row| SwitchPort::parse(uuid, row)));
                swap.index(&mut self.ports_by_name, |port| [port.name.clone()]);
                swap.index(&mut self.ports_by_host, |port| port.hosts.iter().cloned());
                swap.index(&mut self.interfaces_by_router, |port| port.interface_of.clone());
                swap.index(&mut self.localnets, |port| (port.kind == PortKind::Localnet).then_some(()));
            }
            "Logical_Router" => {
                let swap = self.routers.set(uuid, row.map(Router::parse));
                swap.index_members(&mut self.routers_by_port, |router| &router.ports);
            }
            "Logical_Router_Port" => {
                let swap = self.router_ports.set(uuid, row.map(|row| RouterPort::parse(uuid, row)));
                swap.index(&mut self.router_ports_by_chassis, |port| port.chassis.clone());
                swap.index(&mut self.router_ports_by_network, |port| port.network.clone());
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
                let swap = self.dhcp.set(uuid, row.map(subnet::DhcpRow::parse));
                swap.index(&mut self.dhcp_by_subnet, |row| row.subnet.as_ref().and(row.subnet_id.clone()));
                swap.index(&mut self.dhcp_by_network, |row| row.subnet.as_ref().and(row.network_id.clone()));
            }
            _ => {}
        }
    }
}

impl Northbound {
    /// The parts of the layout that only [`Self::subnets_of`] needs.
    pub const SUBNET_PARTS: &[&str] =
        &["DHCP_Options", "Logical_Switch_Port.dhcpv4_options", "Logical_Switch_Port.dhcpv6_options"];

    pub fn switch(&self, uuid: Uuid) -> Option<&Switch> {
        self.switches.get(uuid)
    }

    /// The subnets that have DHCP. Before Neutron noted their network, only the ports led to them.
    pub fn subnets_of(&self, switch: &Switch) -> Vec<&Subnet> {
        let used: BTreeSet<_> = self.ports_of(switch).flat_map(|port| port.dhcp.iter().copied()).collect();
        let ids: BTreeSet<_> =
            used.iter().filter_map(|uuid| self.dhcp.get(*uuid)?.subnet_id.clone()).collect();
        let network = switch.name.strip_prefix("neutron-").unwrap_or(&switch.name);
        let named = ids.into_iter().flat_map(|id| self.dhcp_by_subnet.get(id));
        let rows: BTreeSet<_> = named.chain(self.dhcp_by_network.get(network.into())).chain(used).collect();
        rows.into_iter().filter_map(|uuid| self.dhcp.get(uuid)?.subnet.as_ref()).collect()
    }

    pub fn switch_named(&self, name: &str) -> Option<&Switch> {
        self.switches.find(&self.switches_by_name, name.into()).next()
    }

    pub fn switch_of(&self, port: &SwitchPort) -> Option<&Switch> {
        self.switches.find(&self.switches_by_port, port.uuid).next()
    }

    pub fn ports_of<'a>(&'a self, switch: &'a Switch) -> impl Iterator<Item = &'a SwitchPort> {
        self.members.get(switch.uuid).into_iter().flatten().filter_map(|uuid| self.ports.get(*uuid))
    }

    pub fn port_at(&self, uuid: Uuid) -> Option<&SwitchPort> {
        self.ports.get(uuid)
    }

    pub fn router_port_at(&self, uuid: Uuid) -> Option<&RouterPort> {
        self.router_ports.get(uuid)
    }

    pub fn port(&self, name: &str) -> Option<&SwitchPort> {
        self.ports.find(&self.ports_by_name, name.into()).next()
    }

    /// The VM and virtual ports that are, or are about to be, on a host.
    pub fn ports_on(&self, host: &Arc<str>) -> impl Iterator<Item = &SwitchPort> {
        self.ports.find(&self.ports_by_host, host.clone())
    }

    /// This and [`Self::all_routers`] cost what the cloud holds, so no pass uses them.
    pub fn all_ports(&self) -> impl Iterator<Item = &SwitchPort> {
        self.ports.iter()
    }

    pub fn all_routers(&self) -> impl Iterator<Item = &Router> {
        self.routers.iter()
    }

    /// A host that has ports, and whose name is this one's without its domain, or with one.
    pub fn host_like(&self, host: &str) -> Option<&Arc<str>> {
        let (wanted, is_prefix) =
            host.split_once('.').map_or((format!("{host}."), true), |(short, _)| (short.to_owned(), false));
        let next = self.ports_by_host.first_from(wanted.as_str().into())?;
        (if is_prefix { next.starts_with(&wanted) } else { **next == *wanted }).then_some(next)
    }

    /// The switch that a router port is on.
    pub fn switch_at(&self, port: &RouterPort) -> Option<&Switch> {
        let outside = port.name.strip_prefix("lrp-").and_then(|id| self.port(id));
        outside
            .and_then(|outside| self.switch_of(outside))
            .or_else(|| self.switch_named(port.network.as_ref()?))
    }

    /// With a switch per segment, none has the network's name: then it is the switch of the row's gateway.
    pub fn switch_of_floating_ip(&self, nat: &Nat) -> Option<&Switch> {
        let named = nat.network.as_ref().and_then(|name| self.switch_named(name));
        named.or_else(|| self.switch_at(self.router_ports.get(nat.gateway_port?)?))
    }

    pub fn localnets(&self) -> impl Iterator<Item = &SwitchPort> {
        self.ports.find(&self.localnets, ())
    }

    pub fn interfaces_of(&self, router: &Router) -> impl Iterator<Item = &SwitchPort> {
        self.ports.find(&self.interfaces_by_router, router.id.clone())
    }

    /// The gateway ports that are active on a chassis.
    pub fn gateways_on(&self, chassis: &Arc<str>) -> impl Iterator<Item = &RouterPort> {
        self.router_ports.find(&self.router_ports_by_chassis, chassis.clone())
    }

    pub fn router_ports_on(&self, switch: &Switch) -> impl Iterator<Item = &RouterPort> {
        self.router_ports.find(&self.router_ports_by_network, switch.name.clone())
    }

    pub fn router_of(&self, port: &RouterPort) -> Option<&Router> {
        self.routers.find(&self.routers_by_port, port.uuid).next()
    }

    pub fn router_ports<'a>(&'a self, router: &'a Router) -> impl Iterator<Item = &'a RouterPort> {
        router.ports.iter().filter_map(|uuid| self.router_ports.get(*uuid))
    }

    pub fn nats_of<'a>(&'a self, router: &'a Router) -> impl Iterator<Item = &'a Nat> {
        router.nat.iter().filter_map(|uuid| self.nats.get(*uuid))
    }

    /// The floating IPs that are served wherever this port is.
    pub fn distributed_to(&self, port: &SwitchPort) -> impl Iterator<Item = &Nat> {
        self.nats.find(&self.nats_by_port, port.name.clone())
    }

    pub fn floating_ip(&self, ip: IpAddr) -> Option<&Nat> {
        self.nats.find(&self.nats_by_address, ip).next()
    }

    pub fn balancers_of(&self, router: &Router) -> impl Iterator<Item = &Balancer> {
        self.balancers.find(&self.balancers_by_router, router.id.clone())
    }
}
