//! Puts into words what the readers have found of one holder of an address.

use itertools::Itertools;

use super::search::{Holder, HolderKind};
use crate::bgp::select::{Chassis, Exclusion, Lead, PortLocation, Role};

/// A holder, with the leads that the readers have for it.
pub(super) struct HolderLeads<'a> {
    holder: &'a Holder,
    leads: Vec<&'a Lead>,
}

impl<'a> HolderLeads<'a> {
    pub fn new(holder: &'a Holder, leads: &'a [Lead]) -> Self {
        // Tenants can share a range, so only the name tells their ports and subnets apart.
        let is_named = matches!(holder.kind, HolderKind::Port { .. } | HolderKind::Vip | HolderKind::Subnet);
        let is_its =
            |lead: &&Lead| lead.prefix == holder.prefix && (!is_named || lead.origin.name == holder.id);
        let mut leads: Vec<_> = leads.iter().filter(is_its).collect();

        // A gateway that cannot take the address in is no news if another can.
        let has = |lead: &Lead, cause| lead.cause == Some(cause);
        if leads.iter().any(|lead| !has(lead, Exclusion::VipOffGateway)) {
            leads.retain(|lead| !has(lead, Exclusion::VipOffGateway));
        }
        let inner = leads.iter().filter(|lead| has(lead, Exclusion::GatewayNotOnProvider));
        let inner: Vec<_> = inner.map(|lead| &lead.port).collect();
        if leads.iter().any(|lead| !inner.contains(&&lead.port)) {
            leads.retain(|lead| !inner.contains(&&lead.port));
        }
        Self { holder, leads }
    }

    fn own_port(&self) -> Option<&'a PortLocation> {
        if let HolderKind::Port { location, .. } = &self.holder.kind { Some(location) } else { None }
    }

    /// Says what the holder is, and where the ports are that it goes with.
    pub fn description(&self) -> String {
        let mut text = self.holder.to_string();
        if self.own_port().is_none() && self.leads.iter().any(|lead| lead.origin.role == Role::TenantHost) {
            text += " on another router's tenant network";
        }
        let ports = self.own_port().into_iter().chain(self.leads.iter().map(|lead| &lead.port));
        [text].into_iter().chain(ports.map(whereabouts)).unique().join("; ")
    }

    /// Lists all that keeps the address from a chassis.
    pub fn obstacles(&self, chassis: &Chassis) -> Vec<String> {
        if self.leads.is_empty() {
            let idle = self.own_port().and_then(idleness);
            return [why_no_reader_finds(&self.holder.kind)].into_iter().chain(idle).collect();
        }
        // What holds at a port of this chassis says more than where the other ports are.
        let any_here = self.leads.iter().any(|lead| lead.port.is_on(chassis));
        let by_port = self.leads.chunk_by(|a, b| a.port == b.port);
        let ways = by_port.filter(|leads| !any_here || leads[0].port.is_on(chassis));
        let ways: Vec<_> = ways.map(|leads| self.obstacles_at(leads, chassis)).collect();
        // One way in is enough, so a way that has all of another's obstacles and more is left unsaid.
        let is_worse = |way: &[String], other: &[String]| {
            way.len() > other.len() && other.iter().all(|it| way.contains(it))
        };
        ways.iter().filter(|way| !ways.iter().any(|other| is_worse(way, other))).flatten().cloned().collect()
    }

    /// Lists what keeps the address from coming in through the one port that all these leads have.
    fn obstacles_at(&self, leads: &[&Lead], chassis: &Chassis) -> Vec<String> {
        let (port, causes) = (&leads[0].port, leads.iter().filter_map(|lead| lead.cause.as_ref()));
        let (down, others): (Vec<_>, Vec<_>) = causes.partition(|cause| **cause == Exclusion::PortDown);
        let mut obstacles: Vec<_> = others.iter().map(ToString::to_string).collect();
        if !port.is_on(chassis) && !others.into_iter().any(holds_on_every_chassis) {
            obstacles.push(absence(port));
        }
        if !down.is_empty() {
            obstacles.extend(self.own_port().into_iter().chain([port]).filter_map(idleness));
        }
        obstacles.into_iter().unique().collect()
    }
}

/// Tells whether a cause makes it pointless to ask on the chassis that has the port.
fn holds_on_every_chassis(cause: &Exclusion) -> bool {
    matches!(
        cause,
        Exclusion::RouterDisabled
            | Exclusion::GatewayNotOnProvider
            | Exclusion::NoGatewayForNat
            | Exclusion::ExternalPort
            | Exclusion::ExternalPortUnplaced
            | Exclusion::VipOffGateway
            | Exclusion::Rule { .. }
    )
}

/// Says why no port or gateway of any chassis leads to a holder of this kind.
fn why_no_reader_finds(kind: &HolderKind) -> String {
    match kind {
        HolderKind::RouterInterface => "a router's own address on a tenant network is not announced by itself",
        HolderKind::OtherPort => "ports of this type, such as the metadata service's, are never announced",
        HolderKind::DistributedFloatingIp => "the port that its NAT row names does not exist",
        HolderKind::NotedFloatingIp => {
            "no router translates it: its router is disabled or has no gateway chassis, or OVN ignores its NAT row"
        }
        HolderKind::StrayFloatingIp => return Exclusion::NoGatewayForNat.to_string(),
        HolderKind::DisabledRouterPort => return Exclusion::RouterDisabled.to_string(),
        _ => "no router with an active gateway leads to it",
    }
    .to_owned()
}

fn whereabouts(PortLocation { label, places, up }: &PortLocation) -> String {
    match &places[..] {
        [] if *up => format!("{label} is up, but the Northbound database does not say where"),
        [] => format!("{label} is not bound to any chassis"),
        places => format!("{label} is bound on {}", places.join(" and ")),
    }
}

/// Says where a port is that is not on this chassis.
fn absence(port: &PortLocation) -> String {
    match &port.places[..] {
        [] => idleness(port).unwrap_or_else(|| whereabouts(port)),
        _ => format!("{}, another chassis", whereabouts(port)),
    }
}

/// Says that a port is not up, unless it is.
fn idleness(port: &PortLocation) -> Option<String> {
    match &port.places[..] {
        _ if port.up => None,
        [] => Some(format!("{}, and is not up", whereabouts(port))),
        _ => Some(format!("{} is not up", port.label)),
    }
}
