//! Finds how OVN's switches and routers are joined, from its own port types and references.

use std::net::IpAddr;

use itertools::Itertools;
use uuid::Uuid;

use super::{Datapath, Northbound, RouterPort, SwitchPort};
use crate::openstack::Subnet;

/// A router port together with the switch that it is on.
pub(crate) struct RouterLink<'a> {
    pub router: &'a Datapath,
    pub port: &'a RouterPort,
    pub switch: &'a Datapath,
    pub switch_port: Uuid,
    /// True if the switch is the router's way out, and not one of its own networks.
    pub is_gateway: bool,
}

impl Northbound {
    pub(crate) fn has_network(&self, network: Uuid) -> bool {
        self.switches(network).next().is_some()
    }

    /// Returns the switch that is named after the network. A network with a switch for each VLAN segment has
    /// none.
    pub(crate) fn switch(&self, network: Uuid) -> Option<&Datapath> {
        self.datapaths.find(&self.switches_by_network, network).next()
    }

    /// Returns the network's own switch, and those of its segments.
    pub(crate) fn switches(&self, network: Uuid) -> impl Iterator<Item = &Datapath> {
        let segments = self.datapaths.pick(self.segments_by_network.paired_with(network));
        self.switch(network).into_iter().chain(segments)
    }

    /// Returns the networks that have this among their [`Self::switches`].
    pub(crate) fn networks_on(&self, switch: &Datapath) -> impl Iterator<Item = Uuid> {
        switch.network().into_iter().chain(self.networks_by_segment.paired_with(switch.uuid))
    }

    /// Returns whether the switch is that of a flat or VLAN network.
    pub(crate) fn is_provider(&self, switch: &Datapath) -> bool {
        switch.has_physical_network || self.localnets_by_switch.get(switch.uuid).next().is_some()
    }

    pub(crate) fn port_at(&self, network: Uuid, address: IpAddr) -> Option<&SwitchPort> {
        let ports =
            self.switches(network).flat_map(|switch| self.ports_by_address.get((switch.uuid, address)));
        self.switch_ports.pick(ports).min_by_key(|port| &port.name)
    }

    /// Returns the ports that have this address as an allowed address pair, in the order of their names.
    pub(crate) fn ports_paired_with(&self, network: Uuid, address: IpAddr) -> Vec<&SwitchPort> {
        let ports = self.switches(network).flat_map(|switch| self.ports_by_pair.get((switch.uuid, address)));
        self.switch_ports.pick(ports).sorted_by_key(|port| &port.name).collect()
    }

    fn holder_of(&self, port: Uuid) -> Option<&Datapath> {
        self.datapaths.find(&self.datapaths_by_port, port).find(|it| it.belongs_to_neutron())
    }

    fn link<'a>(
        &'a self,
        router: &'a Datapath,
        port: &'a RouterPort,
        switch_port: Uuid,
    ) -> Option<RouterLink<'a>> {
        let peer = self.switch_ports.get(switch_port)?.peer.as_ref()?;
        let is_gateway = port.is_labelled_gateway || peer.is_gateway.unwrap_or(!port.chassis.is_empty());
        Some(RouterLink { router, port, switch: self.holder_of(switch_port)?, switch_port, is_gateway })
    }

    fn link_at(&self, switch_port: Uuid) -> Option<RouterLink<'_>> {
        let peer = self.switch_ports.get(switch_port)?.peer.as_ref()?;
        let mut named = self.ports_by_name.get(peer.name.clone());
        let (uuid, port) = named.find_map(|uuid| Some((uuid, self.router_ports.get(uuid)?)))?;
        self.link(self.holder_of(uuid)?, port, switch_port)
    }

    pub(crate) fn links_of<'a>(&'a self, router: &'a Datapath) -> impl Iterator<Item = RouterLink<'a>> {
        let ports =
            self.router_ports.pick(router.ports.iter().copied()).filter(|_| router.belongs_to_neutron());
        ports.flat_map(move |port| {
            self.ports_by_peer.get(port.name.clone()).filter_map(move |peer| self.link(router, port, peer))
        })
    }

    /// Returns the router's own networks, and not those of its gateways.
    pub(crate) fn networks_behind<'a>(&'a self, router: &'a Datapath) -> impl Iterator<Item = Uuid> {
        self.links_of(router).filter(|link| !link.is_gateway).flat_map(|link| self.networks_on(link.switch))
    }

    /// Returns the links of the routers that have this switch among their own networks.
    pub(crate) fn interfaces_on(&self, switch: &Datapath) -> impl Iterator<Item = RouterLink<'_>> {
        let links = self.interfaces_by_switch.get(switch.uuid).filter_map(|port| self.link_at(port));
        links.filter(|link| !link.is_gateway)
    }

    /// Returns the routers that have an interface on this subnet.
    pub(crate) fn routers_on(&self, subnet: &Subnet) -> impl Iterator<Item = &Datapath> {
        let (links, cidr) =
            (self.switches(subnet.network_id).flat_map(|it| self.interfaces_on(it)), subnet.cidr.trunc());
        links.filter(move |link| link.port.subnets.contains(&cidr)).map(|link| link.router)
    }
}
