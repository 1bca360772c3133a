//! How routers are joined to switches, as the port bindings show it.

use std::sync::Arc;

use uuid::Uuid;

use super::{Binding, NatEntry, Southbound};
use crate::snapshot::port::PortKind;

/// The two ends of a link between a router and a switch.
#[derive(Clone, Copy)]
pub struct RouterLink<'a> {
    /// The router's end, which has the MAC and the addresses.
    pub inner: &'a Binding,
    /// The switch's end, which has Neutron's id and notes, and the NAT addresses.
    pub outer: &'a Binding,
}

impl RouterLink<'_> {
    pub fn router(&self) -> Uuid {
        self.inner.datapath
    }

    pub fn switch(&self) -> Uuid {
        self.outer.datapath
    }

    pub fn is_pinned(&self) -> bool {
        self.inner.kind == PortKind::L3Gateway
    }

    /// A gateway leads out of the router. Any other link is an interface on a tenant network.
    pub fn is_gateway(&self) -> bool {
        // northd gives NAT addresses to those ports of a pinned router that are on a provider network.
        let faces_provider = || self.is_pinned() && !self.outer.nat.is_empty();
        self.inner.redirected || self.outer.owned_as_gateway.unwrap_or_else(faces_provider)
    }

    /// Tells whether OVN translates addresses here. It does not at a gateway for which no chassis was ever chosen.
    pub(crate) fn is_scheduled(&self) -> bool {
        self.inner.redirected || self.is_pinned()
    }

    /// Tells whether these NAT addresses are served at this gateway, and not beside some port.
    pub fn serves(&self, entry: &NatEntry) -> bool {
        entry.resident.as_ref().is_none_or(|resident| resident.strip_prefix("cr-") == Some(&self.inner.name))
    }
}

impl Binding {
    /// Tells whether [`Southbound::gateway_at`] may find a gateway here, once it has the routers' links.
    pub(crate) fn may_anchor_gateway(&self) -> bool {
        self.on_router && matches!(self.kind, PortKind::ChassisRedirect | PortKind::L3Gateway)
    }
}

impl Southbound {
    /// Returns the link of which `port` is either end. A disabled router has no bindings, and so no links.
    pub(crate) fn link_at<'a>(&'a self, port: &'a Binding) -> Option<RouterLink<'a>> {
        let peer = self.binding(port.peer.as_ref().filter(|_| port.kind.is_router_link())?)?;
        let (inner, outer) = if port.on_router { (port, peer) } else { (peer, port) };
        (peer.kind.is_router_link() && inner.on_router && !outer.on_router)
            .then_some(RouterLink { inner, outer })
    }

    pub(crate) fn links_of(&self, router: Uuid) -> impl Iterator<Item = RouterLink<'_>> {
        self.on_datapath(router).filter_map(|port| self.link_at(port))
    }

    /// Lists a router's links to tenant networks.
    pub(crate) fn interfaces_of(&self, router: Uuid) -> impl Iterator<Item = RouterLink<'_>> {
        self.links_of(router).filter(|link| !link.is_gateway())
    }

    /// Returns the gateway that is active wherever `anchor` is bound. An anchor is the `cr-` twin of a distributed
    /// gateway port, or a pinned router's own end of the link.
    pub(crate) fn gateway_at<'a>(&'a self, anchor: &'a Binding) -> Option<RouterLink<'a>> {
        match anchor.kind {
            _ if !anchor.may_anchor_gateway() => None,
            PortKind::ChassisRedirect => self.link_at(self.binding(anchor.name.strip_prefix("cr-")?)?),
            _ => self.link_at(anchor).filter(RouterLink::is_gateway),
        }
    }

    /// Lists the rows that make a chassis a member of a group.
    pub(crate) fn memberships(&self, chassis: &Arc<str>) -> impl Iterator<Item = Uuid> {
        self.members_by_chassis.get(chassis.clone())
    }

    /// Returns the gateways that `row` lets a chassis have, or `None` if it is not among [`Self::memberships`].
    pub(crate) fn gateways_open_to(&self, row: Uuid, chassis: &Arc<str>) -> Option<Vec<RouterLink<'_>>> {
        self.group_members.get(row).filter(|member| member.chassis == *chassis)?;
        let groups = self.chassis_groups_by_member.get(row);
        let anchors = groups.flat_map(|group| self.bindings.find(&self.by_chassis_group, group));
        Some(anchors.filter_map(|anchor| self.gateway_at(anchor)).collect())
    }

    /// Lists the ports of the whole cloud for which [`Binding::may_anchor_gateway`] is true.
    pub(crate) fn anchors(&self) -> impl Iterator<Item = &Binding> {
        self.bindings.find(&self.anchors, ())
    }

    /// Lists the gateways of the whole cloud, each with its anchor.
    pub fn gateways(&self) -> impl Iterator<Item = (&Binding, RouterLink<'_>)> {
        self.anchors().filter_map(|anchor| Some((anchor, self.gateway_at(anchor)?)))
    }

    /// Adds to [`Self::gateways`] those that have no chassis to choose from. Such a gateway's anchor is its own
    /// port, which is never bound. This walks through every binding, so no pass uses it.
    pub(crate) fn all_gateways(&self) -> impl Iterator<Item = (&Binding, RouterLink<'_>)> {
        let links = self.bindings.iter().filter(|port| port.on_router).filter_map(|port| self.link_at(port));
        let unscheduled = links.filter(|link| link.is_gateway() && !link.is_scheduled());
        self.gateways().chain(unscheduled.map(|link| (link.inner, link)))
    }
}
