//! Reads the exposures of one chassis from the Southbound database, and says which rows that takes.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::sync::Arc;

use ipnet::IpNet;
use uuid::Uuid;

use super::exposure::{self, Localnet, Origin, Placement, Providers, Role, Selection};
use super::gateway::{Gateway, GatewayAddresses, Interface, faces, without_link_local};
use super::protected::taken_in_southbound;
use super::reason::Exclusion;
use crate::db::{Clause, Conditions};
use crate::settings::Tenants;
use crate::snapshot::ovs::Mapping;
use crate::snapshot::sb::{Balancer, Binding, RouterLink};
use crate::snapshot::{PortKind, Southbound};

pub(crate) fn reader<'a>(
    db: &'a Southbound,
    chassis: &Arc<str>,
    mappings: &[Mapping],
    tenants: &'a Tenants,
) -> Reader<'a> {
    let mut found = Selection { providers: providers(db, mappings), ..Selection::default() };
    let chassis = self::chassis(db, chassis, &mut found);
    found.clauses.extend([Clause::equals("type", "localnet"), Clause::not_empty("nat_addresses")]);
    found.clauses.extend(chassis.map(|uuid| Clause::equals("chassis", uuid)));
    Reader { db, chassis, tenants, found }
}

/// The monitor conditions under which the findings are the same as with every row present.
///
/// Each row that arrives can call for more: the chassis for its ports, a gateway for its router, the
/// router for its tenant networks. Until the server has answered these conditions, the exposures may be
/// too few.
pub(crate) fn conditions_of(chassis: &str, found: &mut Selection) -> Conditions {
    let is_gateway = asks_for_router_ports(&found.clauses);
    conditions(chassis, std::mem::take(&mut found.clauses), is_gateway)
}

/// Asks for both ends of every router's links.
pub(crate) fn router_ports() -> [Clause; 2] {
    ["patch", "l3gateway"].map(|kind| Clause::equals("type", kind))
}

pub(crate) fn asks_for_router_ports(clauses: &BTreeSet<Clause>) -> bool {
    router_ports().iter().all(|clause| clauses.contains(clause))
}

pub(crate) fn providers(db: &Southbound, mappings: &[Mapping]) -> Providers {
    let localnets = db.localnets().map(|port| Localnet {
        name: &port.name,
        uuid: port.uuid,
        switch: port.datapath,
        physnet: port.physnet.as_ref(),
        tag: port.tag,
    });
    Providers::new(localnets, mappings)
}

pub(crate) fn chassis(db: &Southbound, name: &Arc<str>, found: &mut Selection) -> Option<Uuid> {
    let uuid = db.chassis_named(name);
    if uuid.is_none() {
        found.problems.insert(format!(
            "the Southbound database has no chassis {name}, so nothing is bound here; \
             check that ovn-controller runs and uses this database"
        ));
    }
    uuid
}

/// Asks for this chassis, these port bindings, and all load balancers or none.
pub(crate) fn conditions(chassis: &str, bindings: BTreeSet<Clause>, balancers: bool) -> Conditions {
    let mut conditions = Conditions::default();
    conditions.0.insert("Chassis", BTreeSet::from([Clause::equals("name", chassis)]));
    conditions.0.insert("Port_Binding", bindings);
    if !balancers {
        conditions.0.extend([("Load_Balancer", BTreeSet::new()), ("Logical_DP_Group", BTreeSet::new())]);
    }
    conditions
}

/// A router's links to tenant networks.
pub(crate) fn interfaces(db: &Southbound, router: Uuid) -> impl Iterator<Item = RouterLink<'_>> {
    db.links_of(router).filter(|link| !link.is_gateway())
}

/// The networks of the router's other gateways.
fn siblings(db: &Southbound, gateway: RouterLink) -> Vec<IpNet> {
    let others = db.links_of(gateway.router()).filter(|other| other.inner.uuid != gateway.inner.uuid);
    others
        .filter(RouterLink::is_gateway)
        .flat_map(|other| other.inner.details.addresses.iter().copied())
        .collect()
}

pub(crate) fn balancers(db: &Southbound, router: Uuid) -> Vec<&Balancer> {
    db.balancers_of(router, interfaces(db, router).map(|link| link.switch()))
}

/// `balancers` are those of the gateway's router, or none for a reader that does not ask for them.
pub(crate) fn addresses(db: &Southbound, gateway: RouterLink, balancers: &[&Balancer]) -> GatewayAddresses {
    let (own, siblings) = (without_link_local(&gateway.inner.details.addresses), siblings(db, gateway));
    let is_faced = |ip: &IpAddr| faces(*ip, &own, &siblings);
    // northd lists the router's SNAT addresses too, and for a pinned router the addresses of all its gateways.
    let is_floating = |ip: &IpAddr| {
        own.iter().chain(&siblings).all(|network| network.addr() != *ip)
            && (!gateway.is_pinned() || is_faced(ip))
    };
    let (mut centralised, mut distributed) = (Vec::new(), Vec::new());
    for entry in &gateway.outer.nat {
        let list = if gateway.serves(entry) { &mut centralised } else { &mut distributed };
        list.extend(entry.ips.iter().copied().filter(is_floating));
    }
    let forwarded = balancers.iter().flat_map(|balancer| &balancer.forwarded).copied();
    let forwarded = forwarded.filter(|ip| gateway.is_scheduled() && is_faced(ip)).collect();
    GatewayAddresses { id: gateway.outer.name.clone(), own, centralised, distributed, forwarded }
}

/// The provider subnets that routers have a gateway on.
pub(crate) fn provider_subnets(db: &Southbound, switch: Uuid) -> impl Iterator<Item = IpNet> {
    db.nat_carriers(switch).flat_map(|port| port.details.cidrs.iter().map(IpNet::trunc))
}

pub(crate) struct Reader<'a> {
    db: &'a Southbound,
    chassis: Option<Uuid>,
    tenants: &'a Tenants,
    found: Selection,
}

impl exposure::Reader for Reader<'_> {
    fn placement(&self) -> Placement {
        Placement::Southbound { chassis: self.chassis }
    }

    fn rows(&self) -> Vec<Uuid> {
        self.chassis.iter().flat_map(|uuid| self.db.bound_to(*uuid)).map(|port| port.uuid).collect()
    }

    fn read(&mut self, row: Uuid) -> bool {
        let is_here = |port: &&Binding| port.chassis.is_some() && port.chassis == self.chassis;
        let Some(port) = self.db.binding_at(row).filter(is_here) else { return false };
        if port.kind.is_host() {
            self.port(port);
        } else if port.may_anchor_gateway() {
            self.found.clauses.extend(router_ports());
            self.found.report("port", &port.name, &port.details.problems);
            self.db.gateway_at(port).into_iter().for_each(|link| self.gateway(port, link));
        }
        true
    }

    fn found(&mut self) -> &mut Selection {
        &mut self.found
    }
}

impl Reader<'_> {
    fn port(&mut self, port: &Binding) {
        let role = if port.kind == PortKind::Virtual { Role::VirtualPort } else { Role::Vm };
        let origin = Origin { role, name: port.name.clone(), gateway: None };
        let is_external = port.kind == PortKind::External;
        // No interface is plugged in for an external port: OVN serves it once a chassis has claimed it.
        let down = (!port.up && !is_external).then_some(Exclusion::PortDown);
        let obstacle = is_external.then_some(Exclusion::ExternalPort).or(down.clone());
        let obstacle = obstacle
            .or_else(|| taken_in_southbound(self.db, &self.found.providers, port.datapath, &port.details));
        self.found.expose_port(&origin, &port.details, port.datapath, obstacle);
        for carrier in self.db.carrying_nat_of(&port.name) {
            self.found.report("port", &carrier.name, &carrier.details.problems);
            for entry in carrier.nat_of(&port.name) {
                for &ip in &entry.ips {
                    self.found.expose_distributed(
                        (ip, Some(entry.mac)),
                        &port.name,
                        carrier.datapath,
                        down.clone(),
                    );
                }
            }
        }
    }

    fn gateway(&mut self, anchor: &Binding, link: RouterLink) {
        self.found.report("port", &link.outer.name, &link.outer.details.problems);
        let balancers = balancers(self.db, link.router());
        let addresses = addresses(self.db, link, &balancers);
        let provider = match self.found.providers.of_gateway(link.switch()) {
            Ok(_) if !anchor.up && !link.is_pinned() => Err(Exclusion::PortDown),
            other => other,
        };
        let provider = match provider {
            Ok(provider) => provider,
            Err(cause) => return addresses.exclude(&cause, &mut self.found),
        };
        let gateway = Gateway {
            id: addresses.id,
            mac: link.inner.details.mac,
            networks: addresses.own,
            siblings: siblings(self.db, link),
            provider,
        };
        gateway.expose_own_addresses(&mut self.found);
        for &ip in &addresses.centralised {
            let origin = gateway.origin(Role::CentralisedFloatingIp, &gateway.id);
            self.found.expose_ip(ip, origin, &gateway.provider, gateway.mac);
        }
        for &ip in addresses.centralised.iter().chain(&addresses.distributed) {
            gateway.warn_if_misplaced(ip, &mut self.found);
        }
        let interfaces: Vec<_> = interfaces(self.db, link.router()).collect();
        interfaces.iter().for_each(|interface| self.tenant_network(&gateway, *interface, &balancers));

        let tenant_subnets: Vec<_> =
            interfaces.iter().flat_map(|link| &link.inner.details.addresses).collect();
        for balancer in balancers {
            self.balancer(&gateway, balancer);
            // The cause for an address on a tenant network is its subnet's. An exposure overrides this one.
            let is_outside = |ip: &&IpAddr| {
                !tenant_subnets.iter().any(|subnet| subnet.contains(*ip))
                    && faces(**ip, &gateway.networks, &gateway.siblings)
            };
            let origin = gateway.origin(Role::ProviderVip, &balancer.name);
            self.found.exclude(
                balancer.frontends.iter().filter(is_outside).copied(),
                &origin,
                &Exclusion::VipOffGateway,
            );
        }
    }

    fn tenant_network(&mut self, gateway: &Gateway, link: RouterLink, own: &[&Balancer]) {
        let RouterLink { inner, outer } = link;
        self.found.report("port", &inner.name, &inner.details.problems);
        let cidrs = without_link_local(&inner.details.addresses);
        let interface =
            Interface { id: &outer.name, cidrs: &cidrs, scopes: &outer.details.scopes, translated: &[] };
        let subnets = gateway.expose_subnets(&interface, self.tenants, &mut self.found);
        if subnets.is_empty() {
            return;
        }
        self.found.clauses.insert(Clause::equals("datapath", link.switch()));
        for balancer in own {
            for &ip in balancer.frontends.iter().filter(|ip| self.db.reserving(link.switch(), **ip).is_some())
            {
                gateway.expose_inside(
                    ip,
                    gateway.origin(Role::TenantVip, &balancer.name),
                    &subnets,
                    &mut self.found,
                );
            }
        }
        for port in self.db.on_datapath(link.switch()) {
            let origin = if port.is_vip {
                gateway.origin(Role::TenantVip, port.balancer.as_ref().unwrap_or(&port.name))
            } else if port.kind.is_host() && port.chassis.is_some() {
                gateway.origin(Role::TenantHost, &port.name)
            } else {
                if let Some(nested) = self.db.link_at(port).filter(RouterLink::is_gateway) {
                    let inner = addresses(self.db, nested, &balancers(self.db, nested.router()));
                    gateway.expose_nested(&inner, &subnets, &mut self.found);
                }
                continue;
            };
            self.found.report("port", &port.name, &port.details.problems);
            for ip in port.details.ips() {
                gateway.expose_inside(ip, origin.clone(), &subnets, &mut self.found);
            }
        }
    }

    fn balancer(&mut self, gateway: &Gateway, balancer: &Balancer) {
        self.found.report("load balancer", &balancer.name, &balancer.problems);
        for &ip in &balancer.forwarded {
            gateway.expose_forwarding(ip, &balancer.name, &mut self.found);
        }
        let network = gateway.provider.switch;
        self.found.clauses.insert(Clause::equals("datapath", network));
        let named: Vec<_> =
            self.db.vip_ports(&balancer.name).filter(|port| port.datapath == network).collect();
        named.iter().for_each(|port| self.found.report("port", &port.name, &port.details.problems));
        let reserved =
            balancer.frontends.iter().copied().filter(|ip| self.db.reserving(network, *ip).is_some());
        for ip in BTreeSet::from_iter(named.iter().flat_map(|port| port.details.ips()).chain(reserved)) {
            let origin = gateway.origin(Role::ProviderVip, &balancer.name);
            self.found.expose_ip(ip, origin, &gateway.provider, None);
        }
    }
}
