//! How routers are joined to switches, and at which of their gateways OVN serves a NAT row.

use std::net::IpAddr;
use std::sync::Arc;

use ipnet::IpNet;
use uuid::Uuid;

use super::{Balancer, Nat, Northbound, Router, RouterPort, Switch, SwitchPort};
use crate::snapshot::group::GroupMember;

/// A link between a router and a switch.
#[derive(Clone, Copy)]
pub struct RouterLink<'a> {
    pub router: &'a Router,
    /// The router's end, which has the MAC and the addresses.
    pub inner: &'a RouterPort,
    /// The switch's end, which has Neutron's id and notes.
    pub outer: &'a SwitchPort,
    pub switch: &'a Switch,
    /// A gateway leads out of the router. Any other link is an interface on a tenant network.
    pub is_gateway: bool,
}

impl<'a> RouterLink<'a> {
    /// Returns the chassis on which a gateway is active, or would be if its router were enabled.
    pub fn chassis(&self) -> Option<&'a Arc<str>> {
        self.router.pinned_to.as_ref().or(self.inner.chassis.as_ref())
    }

    fn is_on_subnet_of(&self, ip: IpAddr) -> bool {
        self.inner.networks.iter().any(|network| network.contains(&ip))
    }

    /// Tells whether this gateway is among [`Self::serving`].
    pub fn serves(&self, nat: &Nat, gateways: &[RouterLink]) -> bool {
        RouterLink::serving(gateways, nat).iter().any(|gateway| gateway.inner.uuid == self.inner.uuid)
    }

    /// Returns those of a router's `gateways` at which OVN serves a NAT row. If there are none, OVN ignores the row.
    pub fn serving(gateways: &[Self], nat: &Nat) -> Vec<Self> {
        let (Some(first), Ok(ip)) = (gateways.first(), &nat.external_ip) else { return Vec::new() };
        let is_pinned = first.router.pinned_to.is_some();
        let mut found = gateways.to_vec();
        // Older snapshot files do not say which ports are scheduled.
        if !is_pinned && found.iter().any(|gateway| gateway.inner.scheduled) {
            found.retain(|gateway| gateway.inner.scheduled);
        }
        match nat.gateway_port {
            // Only a distributed gateway port may be named, and a pinned router has none.
            Some(named) => found.retain(|gateway| !is_pinned && gateway.inner.uuid == named),
            None if found.len() == 1 => {}
            // A pinned router translates on all its ports.
            None if is_pinned && !found.iter().any(|gateway| gateway.is_on_subnet_of(*ip)) => {}
            None => found.retain(|gateway| gateway.is_on_subnet_of(*ip)),
        }
        found
    }
}

impl Northbound {
    fn link<'a>(&'a self, inner: &'a RouterPort, outer: &'a SwitchPort) -> Option<RouterLink<'a>> {
        let (router, switch) =
            (self.routers.find(&self.routers_by_port, inner.uuid).next()?, self.switch_of(outer)?);
        let faces_provider = || {
            let is_own = |localnet: &SwitchPort| self.switch_of(localnet) == Some(switch);
            router.pinned_to.is_some() && self.localnets().any(is_own)
        };
        let is_distributed = inner.scheduled && router.pinned_to.is_none();
        let is_gateway = is_distributed || outer.owned_as_gateway.unwrap_or_else(faces_provider);
        Some(RouterLink { router, inner, outer, switch, is_gateway })
    }

    /// Returns the link of the router port with this UUID.
    pub(crate) fn link_from(&self, router_port: Uuid) -> Option<RouterLink<'_>> {
        let inner = self.router_ports.get(router_port)?;
        self.link(inner, self.ports.find(&self.ports_by_router_port, inner.name.clone()).next()?)
    }

    /// Returns the link of which `port` is the switch's end.
    pub(crate) fn link_at<'a>(&'a self, port: &'a SwitchPort) -> Option<RouterLink<'a>> {
        self.link(self.router_ports.find(&self.router_ports_by_name, port.router_port.clone()?).next()?, port)
    }

    /// Lists the subnets that routers have a port on, in the network of a localnet port.
    pub(crate) fn router_subnets(&self, localnet: &str) -> impl Iterator<Item = IpNet> {
        let switch = self.port(localnet).and_then(|port| self.switch_of(port));
        let ports = switch.into_iter().flat_map(|switch| self.ports_of(switch));
        let links = ports.filter_map(|port| self.link_at(port));
        links.flat_map(|link| link.inner.networks.iter().map(IpNet::trunc))
    }

    pub(crate) fn links_of<'a>(&'a self, router: &'a Router) -> impl Iterator<Item = RouterLink<'a>> {
        router.ports.iter().filter_map(|uuid| self.link_from(*uuid))
    }

    pub(crate) fn gateways_of<'a>(&'a self, router: &'a Router) -> Vec<RouterLink<'a>> {
        self.links_of(router).filter(|link| link.is_gateway).collect()
    }

    /// Lists the chassis that a distributed gateway port can be active on. OVN prefers its group.
    pub(crate) fn group_of<'a>(&'a self, port: &'a RouterPort) -> impl Iterator<Item = &'a GroupMember> {
        let members = port.group.and_then(|group| self.chassis_groups.get(group));
        self.group_members.pick(members.unwrap_or(&port.gateway_chassis).iter().copied())
    }

    /// Lists the rows that put gateways on a chassis: distributed gateway ports, and pinned routers.
    pub(crate) fn anchors_on(&self, chassis: &Arc<str>) -> impl Iterator<Item = Uuid> {
        self.router_ports_by_chassis.get(chassis.clone()).chain(self.routers_by_chassis.get(chassis.clone()))
    }

    /// Tells whether a chassis has a gateway, or is in a group that could give it one.
    pub(crate) fn may_have_gateways(&self, chassis: &Arc<str>) -> bool {
        self.anchors_on(chassis).chain(self.members_by_chassis.get(chassis.clone())).next().is_some()
    }

    /// Returns the gateways that `row` puts on a chassis, or `None` if it is not among [`Self::anchors_on`].
    pub(crate) fn gateways_at(&self, row: Uuid, chassis: &Arc<str>) -> Option<Vec<RouterLink<'_>>> {
        if let Some(router) = self.routers.get(row) {
            return (router.pinned_to.as_ref() == Some(chassis)).then(|| self.gateways_of(router));
        }
        self.router_ports.get(row).filter(|port| port.chassis.as_ref() == Some(chassis))?;
        Some(Vec::from_iter(self.link_from(row).filter(|link| link.router.pinned_to.is_none())))
    }

    pub(crate) fn nats_of<'a>(&'a self, router: &'a Router) -> impl Iterator<Item = &'a Nat> {
        self.router_nats.get(router.uuid).into_iter().flatten().filter_map(|uuid| self.nats.get(*uuid))
    }

    pub(crate) fn router_of(&self, nat: &Nat) -> Option<&Router> {
        self.routers.find(&self.routers_by_nat, nat.uuid).next()
    }

    /// Does what [`RouterLink::serving`] does, but reads no other port if the row names its gateway.
    pub(crate) fn gateways_serving<'a>(&'a self, router: &'a Router, nat: &Nat) -> Vec<RouterLink<'a>> {
        let is_own = |link: &RouterLink| link.is_gateway && link.router.uuid == router.uuid;
        let candidates = match nat.gateway_port {
            Some(named) => Vec::from_iter(self.link_from(named).filter(is_own)),
            None => self.gateways_of(router),
        };
        RouterLink::serving(&candidates, nat)
    }

    /// Lists the load balancers that a router refers to. Older snapshot files lack the references, so a router that
    /// has none gets the load balancers whose `external_ids` name it.
    pub(crate) fn balancers_of(&self, router: &Router) -> Vec<&Balancer> {
        match self.router_balancers.get(router.uuid).filter(|attached| !attached.is_empty()) {
            Some(attached) => self.balancers.pick(attached.iter().copied()).collect(),
            None => self.balancers.find(&self.balancers_by_router, router.id.clone()).collect(),
        }
    }
}
