//! Reads the exposures of one chassis from the Southbound database, and says which rows that takes.

use std::collections::BTreeSet;
use std::sync::Arc;

use ipnet::IpNet;
use uuid::Uuid;

use super::exposure::{self, Findings, Localnet, Origin, Placement, Providers, Role};
use super::gateway::{Gateway, Interface, without_link_local};
use super::reason::Exclusion;
use crate::db::{Clause, Conditions};
use crate::settings::Tenants;
use crate::snapshot::ovs::Mapping;
use crate::snapshot::sb::Binding;
use crate::snapshot::{PortKind, Southbound};

pub(super) fn reader<'a>(
    db: &'a Southbound,
    chassis: &Arc<str>,
    mappings: &[Mapping],
    tenants: &'a Tenants,
) -> Reader<'a> {
    let mut found = Findings { providers: providers(db, mappings), ..Findings::default() };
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
pub(super) fn conditions_of(chassis: &str, found: &mut Findings) -> Conditions {
    let is_gateway = found.clauses.contains(&router_ports());
    conditions(chassis, std::mem::take(&mut found.clauses), is_gateway)
}

pub(super) fn router_ports() -> Clause {
    Clause::equals("type", "patch")
}

pub(super) fn providers(db: &Southbound, mappings: &[Mapping]) -> Providers {
    let localnets = db.localnets().map(|port| Localnet {
        name: &port.name,
        uuid: port.uuid,
        switch: port.datapath,
        physnet: port.physnet.as_ref(),
        tag: port.tag,
    });
    Providers::new(localnets, mappings)
}

pub(super) fn chassis(db: &Southbound, name: &Arc<str>, found: &mut Findings) -> Option<Uuid> {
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
pub(super) fn conditions(chassis: &str, bindings: BTreeSet<Clause>, balancers: bool) -> Conditions {
    let mut conditions = Conditions::default();
    conditions.0.insert("Chassis", BTreeSet::from([Clause::equals("name", chassis)]));
    conditions.0.insert("Port_Binding", bindings);
    if !balancers {
        conditions.0.extend([("Load_Balancer", BTreeSet::new()), ("Logical_DP_Group", BTreeSet::new())]);
    }
    conditions
}

/// A router's ports on tenant networks, each with its peer on the switch.
pub(super) fn interfaces(db: &Southbound, router: Uuid) -> impl Iterator<Item = (&Binding, &Binding)> {
    db.on_datapath(router)
        .filter(|port| port.kind == PortKind::Patch && port.name.starts_with("lrp-"))
        .filter(|port| port.chassis.is_none() && !port.redirected)
        .filter_map(|port| Some((port, db.binding(port.peer.as_ref()?)?)))
        .filter(|(_, peer)| peer.kind == PortKind::Patch)
}

/// The provider subnets that routers have a gateway on.
pub(super) fn provider_subnets(db: &Southbound, switch: Uuid) -> impl Iterator<Item = IpNet> {
    db.nat_carriers(switch).flat_map(|port| port.details.cidrs.iter().map(IpNet::trunc))
}

pub(super) struct Reader<'a> {
    db: &'a Southbound,
    chassis: Option<Uuid>,
    tenants: &'a Tenants,
    found: Findings,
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
        match (port.kind, port.name.strip_prefix("cr-lrp-")) {
            (PortKind::Plain, _) => self.workload(port, Role::Vm),
            (PortKind::Virtual, _) => self.workload(port, Role::VirtualPort),
            (PortKind::ChassisRedirect, Some(id)) => self.gateway(port, id),
            _ => {}
        }
        true
    }

    fn found(&mut self) -> &mut Findings {
        &mut self.found
    }
}

impl Reader<'_> {
    fn workload(&mut self, port: &Binding, role: Role) {
        let origin = |role| Origin { role, name: port.name.clone(), gateway: None };
        self.found.expose_port(&origin(role), &port.details, port.datapath, port.up);
        for carrier in self.db.carrying_nat_of(&port.name) {
            self.found.report("port", &carrier.name, &carrier.details.problems);
            let Some(provider) = self.found.providers.of(carrier.datapath).cloned() else { continue };
            for entry in carrier.nat_of(&port.name) {
                for &ip in &entry.ips {
                    let origin = origin(Role::DistributedFloatingIp);
                    if port.up {
                        self.found.expose_ip(ip, origin, &provider, Some(entry.mac));
                    } else {
                        self.found.excluded.push((ip.into(), origin, Exclusion::PortDown));
                    }
                }
            }
        }
    }

    fn gateway(&mut self, port: &Binding, id: &str) {
        self.found.clauses.insert(router_ports());
        self.found.report("port", &port.name, &port.details.problems);
        let Some(outside) = self.db.binding(id).filter(|port| port.kind == PortKind::Patch) else { return };
        let Some(provider) = self.found.providers.of(outside.datapath).cloned() else { return };
        self.found.report("port", &outside.name, &outside.details.problems);

        let ports = self.db.on_datapath(port.datapath).filter(|port| port.kind == PortKind::Patch);
        let siblings = ports.filter(|port| port.redirected && port.peer.as_deref() != Some(id));
        let gateway = Gateway {
            id: outside.name.clone(),
            mac: port.details.mac,
            networks: without_link_local(&port.details.addresses),
            siblings: siblings.flat_map(|port| port.details.addresses.iter().copied()).collect(),
            provider,
        };
        if !port.up {
            let origin = gateway.origin(Role::Gateway, &gateway.id);
            let down = |network: &IpNet| (network.addr().into(), origin.clone(), Exclusion::PortDown);
            return self.found.excluded.extend(gateway.networks.iter().map(down));
        }

        gateway.expose_own_addresses(&mut self.found);
        for entry in outside.nat_of(&port.name) {
            for &ip in entry.ips.iter().filter(|ip| gateway.networks.iter().all(|own| own.addr() != **ip)) {
                let origin = gateway.origin(Role::CentralisedFloatingIp, &gateway.id);
                self.found.expose_ip(ip, origin, &gateway.provider, Some(entry.mac));
            }
        }

        let interfaces: Vec<_> = interfaces(self.db, port.datapath).collect();
        for (interface, peer) in &interfaces {
            self.tenant_network(&gateway, interface, peer);
        }
        self.balancers(&gateway, port.datapath, interfaces.iter().map(|(_, peer)| peer.datapath));
    }

    fn tenant_network(&mut self, gateway: &Gateway, port: &Binding, peer: &Binding) {
        self.found.report("port", &port.name, &port.details.problems);
        let cidrs = without_link_local(&port.details.addresses);
        let interface =
            Interface { id: &peer.name, cidrs: &cidrs, scopes: &peer.details.scopes, translated: &[] };
        let subnets = gateway.expose_subnets(&interface, self.tenants, &mut self.found);
        if subnets.is_empty() {
            return;
        }
        self.found.clauses.insert(Clause::equals("datapath", peer.datapath));
        for port in self.db.on_datapath(peer.datapath) {
            let origin = if port.is_vip {
                gateway.origin(Role::TenantVip, port.balancer.as_ref().unwrap_or(&port.name))
            } else if port.kind.is_workload() && port.chassis.is_some() {
                gateway.origin(Role::TenantHost, &port.name)
            } else {
                continue;
            };
            self.found.report("port", &port.name, &port.details.problems);
            for ip in port.details.ips() {
                gateway.expose_inside(ip, origin.clone(), &subnets, &mut self.found);
            }
        }
    }

    fn balancers(&mut self, gateway: &Gateway, router: Uuid, switches: impl Iterator<Item = Uuid>) {
        for balancer in self.db.balancers_of(router, switches) {
            self.found.report("load balancer", &balancer.name, &balancer.problems);
            for &ip in &balancer.forwarded {
                gateway.expose_forwarding(ip, &balancer.name, &mut self.found);
            }
            let network = gateway.provider.switch;
            self.found.clauses.insert(Clause::equals("datapath", network));
            for port in self.db.vip_ports(&balancer.name).filter(|port| port.datapath == network) {
                self.found.report("port", &port.name, &port.details.problems);
                for ip in port.details.ips() {
                    let origin = gateway.origin(Role::ProviderVip, &balancer.name);
                    self.found.expose_ip(ip, origin, &gateway.provider, None);
                }
            }
        }
    }
}
