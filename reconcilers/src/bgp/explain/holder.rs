//! Something in OVN that has an address, and the conditions under which a node announces it.

use std::sync::Arc;

use ipnet::IpNet;

use crate::bgp::{Exclusion, Role};
use crate::settings::{TenantNetworks, Tenants};
use crate::snapshot::PortKind;
use crate::snapshot::ovs::Mapping;

/// Where a port is.
#[derive(Clone, Debug)]
pub(super) struct Seat {
    /// Such as "port 1234".
    pub port: String,
    /// Empty if it is not bound or, for a port that is up, if the database does not say where.
    pub places: Vec<Arc<str>>,
    pub here: bool,
    pub up: bool,
}

/// The physical networks of the switch through which packets enter OVN. A tenant network has none.
pub(super) type Physnets = Vec<Arc<str>>;

#[derive(Clone, Debug)]
pub(super) struct Gateway {
    pub seat: Seat,
    pub physnets: Physnets,
    /// Whether its router is.
    pub enabled: bool,
}

pub(super) enum Rule {
    /// Holds why.
    Never(&'static str),
    /// Announced by no node, for a cause that the readers know too.
    Excluded(Exclusion),
    /// Announced by the node that has this port.
    With(Seat, Physnets),
    /// Announced by the nodes that have these gateways, on this provider network or else on theirs.
    AtGateways(Vec<Gateway>, Option<Physnets>),
    /// A tenant address: announced by the nodes that have these gateways, if its own port is in use.
    Tenant(Vec<Gateway>, Option<Seat>),
}

pub(super) const ROUTER_INTERFACE: &str =
    "a router's own address on a tenant network is not announced by itself";
pub(super) const GATEWAY_ADDRESS: &str = "a router's gateway address";
pub(super) const CENTRALISED: &str = "a centralised floating IP";
pub(super) const DISTRIBUTED: &str = "a distributed floating IP";
pub(super) const FORWARDED: &str = "a floating IP with port forwarding";
pub(super) const OTHER_TYPE: &str = "ports of this type, such as the metadata service's, are never announced";

pub(super) struct Holder {
    pub prefix: IpNet,
    pub description: String,
    rule: Rule,
    mapped: Vec<Arc<str>>,
}

pub(super) struct Search<'a> {
    pub chassis: &'a str,
    pub host: &'a str,
    pub mappings: Vec<Mapping>,
    /// Takes a prefix, and the id of the port or load balancer that has it.
    pub matches: &'a dyn Fn(IpNet, &str) -> bool,
    pub found: Vec<Holder>,
}

impl Search<'_> {
    /// `describe` gives what holds the prefixes, and its rule. It is called only for those that match.
    pub fn offer<P: Into<IpNet>>(
        &mut self,
        prefixes: impl IntoIterator<Item = P>,
        id: &str,
        describe: impl Fn() -> (String, Rule),
    ) {
        for prefix in prefixes.into_iter().map(P::into).filter(|prefix| (self.matches)(*prefix, id)) {
            let (what, rule) = describe();
            let seats: Vec<_> = match &rule {
                Rule::Never(_) | Rule::Excluded(_) => Vec::new(),
                Rule::With(seat, _) => vec![seat],
                Rule::AtGateways(gateways, _) => gateways.iter().map(|gateway| &gateway.seat).collect(),
                Rule::Tenant(gateways, own) => {
                    own.iter().chain(gateways.iter().map(|gateway| &gateway.seat)).collect()
                }
            };
            let description = seats.iter().fold(what, |text, seat| format!("{text}; {}", seat.whereabouts()));
            let mapped = self.mappings.iter().map(|mapping| mapping.physnet.clone()).collect();
            self.found.push(Holder { prefix, description, rule, mapped });
        }
    }
}

impl Seat {
    fn whereabouts(&self) -> String {
        match &*self.places {
            [] if self.up => format!("{} is up, but the Northbound database does not say where", self.port),
            [] => format!("{} is not bound to any chassis", self.port),
            places => format!("{} is bound on {}", self.port, places.join(" and ")),
        }
    }

    fn obstacle(&self) -> Option<String> {
        match (self.here, &*self.places) {
            (false, [_, ..]) => Some(format!("{}, another chassis", self.whereabouts())),
            (false, []) if self.up => Some(self.whereabouts()),
            _ => self.idleness(),
        }
    }

    fn idleness(&self) -> Option<String> {
        match (&*self.places, self.up) {
            ([], false) => Some(format!("{}, and is not up", self.whereabouts())),
            (_, false) => Some(format!("{} is not up", self.port)),
            _ => None,
        }
    }
}

impl Holder {
    pub fn obstacles(&self, tenants: &Tenants) -> Vec<String> {
        match &self.rule {
            Rule::Never(why) => vec![(*why).to_owned()],
            Rule::Excluded(cause) => vec![cause.to_string()],
            Rule::With(seat, physnets) => {
                seat.obstacle().into_iter().chain(self.unmapped(physnets)).collect()
            }
            Rule::AtGateways(gateways, physnets) => self.at_gateways(gateways, physnets.as_ref()),
            Rule::Tenant(gateways, own) => {
                let off = (tenants.expose == TenantNetworks::None)
                    .then(|| Exclusion::TenantNetworksOff.to_string());
                let idle = own.as_ref().and_then(Seat::idleness);
                off.into_iter().chain(self.at_gateways(gateways, None)).chain(idle).collect()
            }
        }
    }

    fn at_gateways(&self, gateways: &[Gateway], physnets: Option<&Physnets>) -> Vec<String> {
        let of = |gateway: &Gateway| -> Vec<_> {
            let unmapped = self.unmapped(physnets.unwrap_or(&gateway.physnets));
            let disabled = (!gateway.enabled).then(|| Exclusion::RouterDisabled.to_string());
            // Where a gateway is makes no difference if no node can lead to it.
            let place = gateway.seat.obstacle().filter(|_| !gateway.physnets.is_empty());
            disabled.or(place).into_iter().chain(unmapped).collect()
        };
        let local: Vec<_> = gateways.iter().filter(|gateway| gateway.seat.here).map(of).collect();
        match gateways {
            [] => vec!["no router with an active gateway leads to it".to_owned()],
            _ if local.is_empty() => gateways.iter().flat_map(of).collect(),
            _ if local.iter().any(Vec::is_empty) => Vec::new(),
            _ => local.concat(),
        }
    }

    fn unmapped(&self, physnets: &Physnets) -> Option<String> {
        match &**physnets {
            [] => Some(Exclusion::GatewayNotOnProvider.to_string()),
            _ if physnets.iter().any(|physnet| self.mapped.contains(physnet)) => None,
            _ => Some(Exclusion::NoBridgeMapping(physnets.join(" or ").into()).to_string()),
        }
    }
}

/// The rule that lets in an address of this role.
pub(super) fn rule(role: Role) -> &'static str {
    match role {
        Role::Vm | Role::VirtualPort | Role::DistributedFloatingIp => {
            "its port is up here, and its provider network is mapped"
        }
        Role::TenantSubnet | Role::TenantHost | Role::TenantVip => {
            "the tenant options admit its subnet, and its router's gateway serves this node"
        }
        _ => "its router's gateway serves this node",
    }
}

/// Describes the address of a VM, virtual or external port. `gateways` are those that lead to its network.
pub(super) fn of_port(
    kind: PortKind,
    seat: Seat,
    physnets: Physnets,
    gateways: impl Fn() -> Vec<Gateway>,
) -> (String, Rule) {
    let what = if kind == PortKind::Virtual { "a virtual IP" } else { "a port's address" };
    if physnets.is_empty() {
        (format!("{what} on a tenant network"), Rule::Tenant(gateways(), Some(seat)))
    } else if kind == PortKind::External {
        (format!("{what} on a provider network"), Rule::Excluded(Exclusion::ExternalPort))
    } else {
        (format!("{what} on a provider network"), Rule::With(seat, physnets))
    }
}

/// Describes what a gateway answers for. `outer` are the gateways that lead to its network, if that is a tenant's.
pub(super) fn at_gateway(what: &str, gateway: &Gateway, outer: &[Gateway]) -> (String, Rule) {
    if gateway.physnets.is_empty() && gateway.enabled && !outer.is_empty() {
        (format!("{what} on another router's tenant network"), Rule::Tenant(outer.to_vec(), None))
    } else {
        (what.to_owned(), Rule::AtGateways(vec![gateway.clone()], None))
    }
}
