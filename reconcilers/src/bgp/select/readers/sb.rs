//! The reader of `ovn_bgp_driver`, which finds the addresses of a chassis in the Southbound database.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::Arc;

use ipnet::IpNet;
use uuid::Uuid;

use super::Reader;
use super::conditions::sb::router_ports;
use super::gateway::{
    Gateway, GatewayAddresses, TenantNetwork, gateway_owns, router_projects, without_link_local,
};
use crate::bgp::select::announcement::{Origin, Role};
use crate::bgp::select::chassis::Chassis;
use crate::bgp::select::exclusion::Exclusion;
use crate::bgp::select::policy::{Access, Affiliation};
use crate::bgp::select::provider::{Localnet, Providers};
use crate::bgp::select::selection::Selection;
use crate::db::Clause;
use crate::neutron::PLACEHOLDER_VIPS;
use crate::rules::Rules;
use crate::settings::Tenants;
use crate::snapshot::ovs::Mapping;
use crate::snapshot::sb::{Balancer, Binding, RouterLink};
use crate::snapshot::{PortKind, Southbound};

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

/// Finds the provider networks of a chassis, and its row. It warns if there is none.
pub(super) fn begin(db: &Southbound, chassis: &Chassis, rules: &Rules) -> (Selection, Option<Uuid>) {
    let mut found = Selection::new(providers(db, &chassis.mappings), rules);
    let row = db.chassis_named(&chassis.name);
    found.clauses.extend(row.map(|row| Clause::equals("chassis", row)));
    if row.is_none() {
        found.warn(format!(
            "the Southbound database has no chassis {}, so nothing is bound here; \
             check that ovn-controller runs and uses this database",
            chassis.name
        ));
    }
    (found, row)
}

/// Returns the networks of the router's other gateways.
fn siblings(db: &Southbound, gateway: RouterLink) -> Vec<IpNet> {
    let others = db.links_of(gateway.router()).filter(|other| other.inner.uuid != gateway.inner.uuid);
    let others = others.filter(RouterLink::is_gateway);
    others.flat_map(|other| other.inner.details.addresses.iter().copied()).collect()
}

pub(super) fn gateway(link: RouterLink<'_>, siblings: Vec<IpNet>, access: Access) -> Gateway<'_> {
    Gateway {
        id: link.outer.name.clone(),
        mac: link.inner.details.mac,
        switch: link.switch(),
        networks: without_link_local(&link.inner.details.addresses),
        siblings,
        access,
        port: &link.outer.details,
        projects: None,
    }
}

/// Lists what a gateway answers for. `balancers` are those of its router, or none if the reader does not fetch them.
pub(crate) fn addresses(db: &Southbound, gateway: RouterLink, balancers: &[&Balancer]) -> GatewayAddresses {
    let (own, siblings) = (without_link_local(&gateway.inner.details.addresses), siblings(db, gateway));
    let is_owned = |ip: &IpAddr| gateway_owns(*ip, &own, &siblings);
    // northd lists the router's SNAT addresses too, and for a pinned router the addresses of all its gateways.
    let is_floating = |ip: &IpAddr| {
        own.iter().chain(&siblings).all(|network| network.addr() != *ip)
            && (!gateway.is_pinned() || is_owned(ip))
            && !PLACEHOLDER_VIPS.contains(ip)
    };
    let (mut centralised, mut distributed) = (Vec::new(), Vec::new());
    for entry in &gateway.outer.nat {
        let list = if gateway.serves(entry) { &mut centralised } else { &mut distributed };
        list.extend(entry.ips.iter().copied().filter(is_floating));
    }
    let forwarded = balancers.iter().flat_map(|balancer| &balancer.forwarded).copied();
    let forwarded = forwarded.filter(|ip| gateway.is_scheduled() && is_owned(ip)).collect();
    GatewayAddresses { id: gateway.outer.name.clone(), own, centralised, distributed, forwarded }
}

pub(crate) struct SouthboundReader<'a> {
    db: &'a Southbound,
    name: Arc<str>,
    chassis: Option<Uuid>,
    tenants: &'a Tenants,
    found: Selection,
}

impl Reader for SouthboundReader<'_> {
    fn rows(&self) -> Vec<Uuid> {
        let bound = self.chassis.iter().flat_map(|uuid| self.db.bound_to(*uuid)).map(|port| port.uuid);
        bound.chain(self.db.memberships(&self.name)).collect()
    }

    fn read(&mut self, row: Uuid) -> bool {
        let is_here = |port: &&Binding| port.chassis.is_some() && port.chassis == self.chassis;
        let Some(port) = self.db.bindings.get(row).filter(is_here) else {
            let Some(gateways) = self.db.gateways_open_to(row, &self.name) else { return false };
            self.found.clauses.extend(router_ports());
            gateways.into_iter().for_each(|link| self.stand_by(link));
            return true;
        };
        if port.kind.is_host() {
            // A port that migrates stays in sight as it leaves, so that its withdrawal need not wait for its row.
            if port.requested.as_ref().is_some_and(|hosts| hosts.contains(',')) {
                self.found.clauses.insert(Clause::equals("logical_port", &*port.name));
            }
            self.read_port(port);
        } else if port.may_anchor_gateway() {
            self.found.clauses.extend(router_ports());
            self.found.warn_of_invalid("port", &port.name, &port.details.problems);
            self.db.gateway_at(port).into_iter().for_each(|link| self.read_gateway(port, link));
        }
        true
    }

    fn found(&mut self) -> &mut Selection {
        &mut self.found
    }
}

impl<'a> SouthboundReader<'a> {
    pub fn new(db: &'a Southbound, chassis: &Chassis, tenants: &'a Tenants, rules: &Rules) -> Self {
        let (found, row) = begin(db, chassis, rules);
        Self { db, name: chassis.name.clone(), chassis: row, tenants, found }
    }

    /// Asks for the rows that [`Self::read_gateway`] would, so that a failover does not wait for them.
    fn stand_by(&mut self, link: RouterLink) {
        let Ok(provider) = self.found.providers.leading_to(link.switch()) else { return };
        let (db, gateway) = (self.db, gateway(link, Vec::new(), Access::new(Ok(provider))));
        let is_exposed = |interface: &RouterLink| {
            !offer_subnets(&gateway, *interface, self.tenants, &mut Selection::default()).subnets.is_empty()
        };
        let tenants = db.interfaces_of(link.router()).filter(is_exposed).map(|interface| interface.switch());
        let of_vips = (!db.balancers_of(link.router()).is_empty()).then_some(gateway.switch);
        self.found.clauses.extend(tenants.chain(of_vips).map(|switch| Clause::equals("datapath", switch)));
    }

    /// Offers a port's own addresses and its distributed floating IPs.
    pub(super) fn read_port(&mut self, port: &Binding) {
        let db = self.db;
        // No interface is plugged in for an external port: OVN serves it once a chassis has claimed it.
        let is_down = !port.up && port.kind != PortKind::External;
        let gateways = port.details.ips().flat_map(|ip| db.gateways_with_floating_ip(ip));
        let switches = gateways.map(|gateway| gateway.datapath);
        self.found.offer_port((&port.name, port.kind, &port.details), port.datapath, is_down, switches);
        for carrier in db.carrying_nat_of(&port.name) {
            self.found.warn_of_invalid("port", &carrier.name, &carrier.details.problems);
            let provider = self.found.providers.leading_to(carrier.datapath);
            let access = Access::new(provider).blocked_if(is_down, Exclusion::PortDown);
            for entry in carrier.nat_of(&port.name) {
                for &ip in &entry.ips {
                    let origin = Origin::of_port(Role::DistributedFloatingIp, &port.name);
                    let affiliation = Affiliation { on: &carrier.details, project: port.details.project() };
                    self.found.offer_ip(ip, origin, (&access, affiliation), Some(entry.mac));
                }
            }
        }
    }

    /// Offers all that comes in at a gateway. `anchor` is the port whose binding says where the gateway is active.
    pub(super) fn read_gateway(&mut self, anchor: &Binding, link: RouterLink) {
        self.found.warn_of_invalid("port", &link.outer.name, &link.outer.details.problems);
        let balancers = self.db.balancers_of(link.router());
        let addresses = addresses(self.db, link, &balancers);
        let access = Access::new(self.found.providers.leading_to(link.switch()))
            .blocked_if(!anchor.up && !link.is_pinned(), Exclusion::PortDown);
        let mut gateway = gateway(link, siblings(self.db, link), access);
        if gateway.access.causes().next().is_some() && !self.found.is_survey {
            return gateway.offer_outside(&addresses, &mut self.found);
        }
        let interfaces: Vec<_> = self.db.interfaces_of(link.router()).collect();
        // The port that a floating IP leads to has its project, and Neutron's note of the address.
        let mut projects = BTreeMap::new();
        if self.found.rules.reads_projects() {
            gateway.projects = router_projects(gateway.port, interfaces.iter().map(|it| &it.outer.details));
            let ports = interfaces.iter().flat_map(|it| self.db.on_datapath(it.switch()));
            projects.extend(ports.filter_map(|port| port.noted_floating_ip.zip(port.details.project())));
            projects.extend(
                addresses.forwarded.iter().filter_map(|ip| Some((*ip, gateway.projects.as_deref()?))),
            );
        }
        let start = self.found.bookmark();
        gateway.offer_own_addresses(&mut self.found);
        for ip in &addresses.centralised {
            gateway.offer_floating_ip(*ip, projects.get(ip).copied(), &mut self.found);
        }
        for &ip in addresses.centralised.iter().chain(&addresses.distributed) {
            gateway.warn_if_misplaced(ip, &mut self.found);
        }
        interfaces.iter().for_each(|interface| self.read_tenant_network(&gateway, *interface, &balancers));

        let tenant_subnets: Vec<_> =
            interfaces.iter().flat_map(|link| link.inner.details.addresses.iter().copied()).collect();
        balancers.iter().for_each(|balancer| self.read_balancer(&gateway, balancer, &tenant_subnets));
        self.found.settle_rules(start);
    }

    fn read_tenant_network(&mut self, gateway: &Gateway, link: RouterLink, balancers: &[&Balancer]) {
        let (db, found) = (self.db, &mut self.found);
        let network = offer_subnets(gateway, link, self.tenants, found);
        if network.subnets.is_empty() {
            return;
        }
        found.clauses.insert(Clause::equals("datapath", link.switch()));
        for balancer in balancers {
            for (ip, port) in reserved_vips(db, balancer, link.switch()) {
                network.offer(ip, (Role::TenantVip, &balancer.name, port.details.project()), true, found);
            }
        }
        for port in db.on_datapath(link.switch()) {
            let is_in_use = port.is_vip || port.chassis.is_some();
            if port.kind.is_host() && (is_in_use || found.is_survey) {
                let role = if port.is_vip { Role::TenantVip } else { Role::TenantHost };
                let name = port.balancer.as_ref().unwrap_or(&port.name);
                found.warn_of_invalid("port", &port.name, &port.details.problems);
                port.details
                    .ips()
                    .for_each(|ip| network.offer(ip, (role, name, port.details.project()), is_in_use, found));
            } else if let Some(nested) = db.link_at(port).filter(RouterLink::is_gateway) {
                network.offer_nested(&addresses(db, nested, &db.balancers_of(nested.router())), found);
            }
        }
    }

    /// Offers a load balancer's VIPs on the gateway's network, or the floating IPs of a row for port forwarding.
    fn read_balancer(&mut self, gateway: &Gateway, balancer: &Balancer, tenant_subnets: &[IpNet]) {
        let (db, found) = (self.db, &mut self.found);
        found.warn_of_invalid("load balancer", &balancer.name, &balancer.problems);
        gateway.offer_forwarding(&balancer.forwarded, &balancer.name, found);

        found.clauses.insert(Clause::equals("datapath", gateway.switch));
        let origin = gateway.origin(Role::ProviderVip, &balancer.name);
        let frontends = balancer.frontends.iter().copied();
        let mut vips: BTreeMap<_, _> = reserved_vips(db, balancer, gateway.switch).collect();
        for port in db.vip_ports(&balancer.name).filter(|port| port.datapath == gateway.switch) {
            found.warn_of_invalid("port", &port.name, &port.details.problems);
            vips.extend(port.details.ips().map(|ip| (ip, port)));
        }
        for (ip, port) in vips {
            found.offer_ip(ip, origin.clone(), gateway.way(port.details.project()), None);
        }

        // This cause counts only if nothing offers the address. One on a tenant network has its subnet's cause.
        let is_outside = |ip: &IpAddr| !tenant_subnets.iter().any(|subnet| subnet.contains(ip));
        for ip in frontends.filter(|ip| is_outside(ip) && gateway.owns(*ip)) {
            found.leave_out(ip, origin.clone(), Exclusion::VipOffGateway);
        }
    }
}

/// Lists those of a load balancer's addresses that a port on this switch reserves, each with that port.
fn reserved_vips<'a>(
    db: &'a Southbound,
    balancer: &Balancer,
    switch: Uuid,
) -> impl Iterator<Item = (IpAddr, &'a Binding)> {
    balancer.frontends.iter().filter_map(move |&ip| Some((ip, db.reserving(switch, ip)?)))
}

/// Offers the subnets of a router's link to a tenant network, and warns if its row is malformed.
pub(super) fn offer_subnets<'a>(
    gateway: &'a Gateway,
    RouterLink { inner, outer }: RouterLink<'a>,
    tenants: &Tenants,
    found: &mut Selection,
) -> TenantNetwork<'a> {
    found.warn_of_invalid("port", &inner.name, &inner.details.problems);
    gateway.offer_subnets((&outer.name, &inner.details.addresses, &outer.details), &[], tenants, found)
}
