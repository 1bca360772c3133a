//! Reads the exposures of one node from the Northbound database.

use std::collections::BTreeSet;
use std::iter::once;
use std::net::IpAddr;
use std::sync::Arc;

use ipnet::IpNet;
use uuid::Uuid;

use super::exposure::{self, Localnet, Origin, Placement, Providers, Role, Selection};
use super::gateway::{Gateway, GatewayAddresses, Interface, Subnets, faces, without_link_local};
use super::protected::taken_in_northbound;
use super::reason::Exclusion;
use crate::net::Family;
use crate::settings::{Advertisement, Tenants};
use crate::snapshot::nb::{Balancer, Nat, NatKind, Router, RouterLink, SwitchPort};
use crate::snapshot::ovs::Mapping;
use crate::snapshot::{Northbound, PortKind};

/// Gateways are placed by chassis name, and ports by host name or, as OVN also allows, by chassis name.
pub(crate) fn reader<'a>(
    db: &'a Northbound,
    chassis: &'a Arc<str>,
    host: &'a Arc<str>,
    mappings: &[Mapping],
    tenants: &'a Tenants,
) -> Reader<'a> {
    let localnets = db.localnets().filter_map(|port| {
        let switch = db.switch_of(port)?.uuid;
        Some(Localnet {
            name: &port.name,
            uuid: port.uuid,
            switch,
            physnet: port.physnet.as_ref(),
            tag: port.tag,
        })
    });
    let mut found = Selection { providers: Providers::new(localnets, mappings), ..Selection::default() };
    if let Some(alias) =
        db.ports_on(host).chain(db.ports_on(chassis)).next().is_none().then(|| db.host_like(host)).flatten()
    {
        found.problems.insert(format!(
            "no port is on host {host}, but some are on {alias}; if that is this node, \
             set external_ids:hostname in Open vSwitch to Neutron's name for it"
        ));
    }
    Reader { db, chassis, host, tenants, found }
}

/// The provider subnets that routers have a port on.
pub(crate) fn provider_subnets(db: &Northbound, localnet: &str) -> impl Iterator<Item = IpNet> {
    let switch = db.port(localnet).and_then(|port| db.switch_of(port));
    let links = switch.into_iter().flat_map(|switch| db.ports_of(switch)).filter_map(|port| db.link_at(port));
    links.flat_map(|link| link.inner.networks.iter().map(IpNet::trunc))
}

/// The networks of those of a router's `gateways` that are not `gateway`.
fn siblings(gateway: RouterLink, gateways: &[RouterLink]) -> Vec<IpNet> {
    let others = gateways.iter().filter(|other| other.inner.uuid != gateway.inner.uuid);
    others.flat_map(|other| other.inner.networks.iter().copied()).collect()
}

pub(crate) fn addresses(db: &Northbound, gateway: RouterLink) -> GatewayAddresses {
    let (router, gateways) = (gateway.router, db.gateways_of(gateway.router));
    let (own, siblings) = (without_link_local(&gateway.inner.networks), siblings(gateway, &gateways));
    let (mut centralised, mut distributed) = (Vec::new(), Vec::new());
    for nat in db.nats_of(router).filter(|nat| gateway.serves(nat, &gateways)) {
        let list = if router.distributes(nat).is_some() { &mut distributed } else { &mut centralised };
        list.extend(nat.floating_ip());
    }
    let forwarded = db.balancers_of(router).into_iter().flat_map(|balancer| &balancer.forwarded).copied();
    let forwarded = forwarded.filter(|ip| faces(*ip, &own, &siblings)).collect();
    GatewayAddresses { id: gateway.outer.name.clone(), own, centralised, distributed, forwarded }
}

pub(crate) struct Reader<'a> {
    db: &'a Northbound,
    chassis: &'a Arc<str>,
    host: &'a Arc<str>,
    tenants: &'a Tenants,
    found: Selection,
}

impl exposure::Reader for Reader<'_> {
    fn placement(&self) -> Placement {
        Placement::Northbound { chassis: self.chassis.clone(), host: self.host.clone() }
    }

    fn rows(&self) -> Vec<Uuid> {
        let ports = self.db.ports_on(self.host).chain(self.db.ports_on(self.chassis)).map(|port| port.uuid);
        BTreeSet::from_iter(ports.chain(self.db.anchors_on(self.chassis))).into_iter().collect()
    }

    fn read(&mut self, row: Uuid) -> bool {
        if let Some(port) = self.db.port_at(row) {
            if !port.hosts.iter().any(|name| self.is_here(name)) {
                return false;
            }
            // A subport's own row does not change when its parent moves, so it is read with the parent's.
            once(port).chain(self.db.subports_of(port)).for_each(|each| self.port(each, &port.hosts));
            return true;
        }
        let Some(gateways) = self.db.gateways_at(row, self.chassis) else { return false };
        gateways.into_iter().for_each(|link| self.gateway(link));
        true
    }

    fn found(&mut self) -> &mut Selection {
        &mut self.found
    }
}

impl Reader<'_> {
    fn is_here(&self, name: &Arc<str>) -> bool {
        name == self.host || name == self.chassis
    }

    /// `hosts` says where the port is, and names this node.
    fn port(&mut self, port: &SwitchPort, hosts: &[Arc<str>]) {
        let is_external = port.kind == PortKind::External;
        if let Some(switch) = self.db.switch_of(port) {
            let role = if port.kind == PortKind::Virtual { Role::VirtualPort } else { Role::Vm };
            let origin = Origin { role, name: port.name.clone(), gateway: None };
            let down = (!self.db.is_in_use(port)).then_some(Exclusion::PortDown);
            let obstacle = is_external.then_some(Exclusion::ExternalPort).or(down);
            let obstacle = obstacle
                .or_else(|| taken_in_northbound(self.db, &self.found.providers, switch, &port.details));
            self.found.expose_port(&origin, &port.details, switch.uuid, obstacle);
        }
        for nat in self.db.distributed_to(port) {
            let router = self.db.router_of(nat).filter(|router| router.distributes(nat).is_some());
            let Some((router, ip)) = router.and_then(|router| Some((router, self.usable(nat)?))) else {
                continue;
            };
            let obstacle = match hosts.first() {
                _ if !router.enabled => Some(Exclusion::RouterDisabled),
                _ if is_external => Some(Exclusion::ExternalPortUnplaced),
                Some(source) if !self.is_here(source) => Some(Exclusion::Migrating(source.clone())),
                _ => (!port.up).then_some(Exclusion::PortDown),
            };
            let gateways = self.db.gateways_serving(router, nat);
            if gateways.is_empty() {
                let origin =
                    Origin { role: Role::DistributedFloatingIp, name: port.name.clone(), gateway: None };
                self.found.exclude_and_warn(ip, &origin, &Exclusion::NoGatewayForNat);
            }
            let mac = nat.external_mac.clone().and_then(Result::ok);
            for gateway in gateways {
                self.found.expose_distributed((ip, mac), &port.name, gateway.switch.uuid, obstacle.clone());
            }
        }
    }

    /// The floating IP of a NAT row, unless the row is malformed: that is reported.
    fn usable(&mut self, nat: &Nat) -> Option<IpAddr> {
        let bad_mac = nat.external_mac.as_ref().and_then(|mac| mac.as_ref().err());
        if let Some(problem) = nat.external_ip.as_ref().err().or(bad_mac) {
            self.found.report("NAT row", &nat.uuid.to_string(), [problem]);
            return None;
        }
        nat.floating_ip()
    }

    fn gateway(&mut self, link: RouterLink) {
        let RouterLink { router, inner, .. } = link;
        self.found.report("router port", &inner.name, &inner.problems);
        let provider = match self.found.providers.of_gateway(link.switch.uuid) {
            Ok(_) if inner.networks.is_empty() => return,
            Ok(provider) => provider,
            Err(cause) => return addresses(self.db, link).exclude(&cause, &mut self.found),
        };
        let gateways = self.db.gateways_of(router);
        let gateway = Gateway {
            id: link.outer.name.clone(),
            mac: inner.mac,
            networks: without_link_local(&inner.networks),
            siblings: siblings(link, &gateways),
            provider,
        };
        let before = self.found.candidates.len();
        gateway.expose_own_addresses(&mut self.found);
        for nat in self.db.nats_of(router).filter(|nat| nat.kind == NatKind::Floating) {
            self.floating_ip(&gateway, link, &gateways, nat);
        }

        let networks = self.tenant_networks(&gateway, router);
        for balancer in self.db.balancers_of(router) {
            self.vips(&gateway, &gateways, balancer, &networks);
            for &ip in &balancer.forwarded {
                gateway.expose_forwarding(ip, &balancer.name, &mut self.found);
            }
            for &ip in &balancer.floating_ips {
                let nat = self.db.floating_ip(ip);
                // Of a load balancer's routers and their gateways, only one has the floating IP.
                let is_here =
                    |nat: &Nat| self.db.router_of(nat) == Some(router) && link.serves(nat, &gateways);
                if nat.map_or_else(|| faces(ip, &gateway.networks, &gateway.siblings), is_here) {
                    let own_mac = nat
                        .filter(|_| router.pinned_to.is_none())
                        .and_then(|nat| nat.external_mac.clone()?.ok());
                    let origin = gateway.origin(Role::BalancerFloatingIp, &balancer.name);
                    self.found.expose_ip(ip, origin, &gateway.provider, own_mac.or(gateway.mac));
                }
            }
        }
        if !router.enabled {
            let withheld = self.found.candidates.drain(before..);
            self.found.left_out.extend(withheld.map(|it| (it.prefix, it.origin, Exclusion::RouterDisabled)));
        }
    }

    /// Exposes a NAT row of the router if it is served at this gateway, and warns of one that no node can announce.
    fn floating_ip(&mut self, gateway: &Gateway, link: RouterLink, gateways: &[RouterLink], nat: &Nat) {
        if let Some(ip) = nat.floating_ip().filter(|_| nat.gateway_port == Some(link.inner.uuid)) {
            gateway.warn_if_misplaced(ip, &mut self.found);
        }
        if let Some(port) = link.router.distributes(nat) {
            if link.router.enabled && self.db.is_external(port) && link.serves(nat, gateways) {
                let origin = gateway.origin(Role::DistributedFloatingIp, port);
                let Some(ip) = self.usable(nat) else { return };
                self.found.exclude_and_warn(ip, &origin, &Exclusion::ExternalPortUnplaced);
            }
            return;
        }
        let Some(ip) = self.usable(nat) else { return };
        let origin = gateway.origin(Role::CentralisedFloatingIp, &gateway.id);
        let serving = RouterLink::serving(gateways, nat);
        if serving.is_empty() {
            self.found.exclude_and_warn(ip, &origin, &Exclusion::NoGatewayForNat);
        } else if serving.iter().any(|other| other.inner.uuid == link.inner.uuid) {
            self.found.expose_ip(ip, origin, &gateway.provider, gateway.mac);
            if serving.iter().any(|other| other.chassis() != link.chassis()) {
                self.found.problems.insert(format!(
                    "floating IP {ip} is announced at several gateways of router {}, but OVN serves it at only \
                     one, and does not say which; set gateway_port in its NAT row {}",
                    link.router.id, nat.uuid
                ));
            }
        }
    }

    /// Exposes the router's subnets and their hosts. Returns, by switch, those that are announced by host.
    fn tenant_networks(&mut self, gateway: &Gateway, router: &Router) -> Vec<(Uuid, Subnets)> {
        let translated = self.translated(router);
        let mut networks = Vec::new();
        for RouterLink { inner, outer, switch, .. } in
            self.db.links_of(router).filter(|link| !link.is_gateway)
        {
            self.found.report("router port", &inner.name, &inner.problems);
            let (cidrs, scopes) = (&without_link_local(&inner.networks), &outer.details.scopes);
            let interface = Interface { id: &outer.name, cidrs, scopes, translated: &translated };
            let subnets = gateway.expose_subnets(&interface, self.tenants, &mut self.found);
            if self.tenants.advertisement == Advertisement::Host && !subnets.is_empty() {
                self.db.ports_of(switch).for_each(|port| self.tenant_port(gateway, port, &subnets));
                networks.push((switch.uuid, subnets));
            }
        }
        networks
    }

    fn tenant_port(&mut self, gateway: &Gateway, port: &SwitchPort, subnets: &Subnets) {
        if port.kind.is_host() && self.db.is_in_use(port) {
            self.found.report("port", &port.name, &port.details.problems);
            for ip in port.details.ips() {
                gateway.expose_inside(
                    ip,
                    gateway.origin(Role::TenantHost, &port.name),
                    subnets,
                    &mut self.found,
                );
            }
        } else if let Some(nested) =
            self.db.link_at(port).filter(|link| link.is_gateway && link.router.enabled)
        {
            gateway.expose_nested(&addresses(self.db, nested), subnets, &mut self.found);
        }
    }

    /// The ranges that SNAT keeps from being exposed. A range that cannot be read could be any.
    fn translated(&mut self, router: &Router) -> Vec<IpNet> {
        let mut ranges = Vec::new();
        if self.tenants.require_snat_disabled {
            for nat in self.db.nats_of(router).filter(|nat| nat.kind == NatKind::Source) {
                self.found.report("NAT row", &nat.uuid.to_string(), nat.logical_ip.as_ref().err());
                match nat.logical_ip {
                    Ok(range) => ranges.push(range),
                    Err(_) => ranges.extend(Family::BOTH.map(Family::everything)),
                }
            }
        }
        ranges
    }

    fn vips(
        &mut self,
        gateway: &Gateway,
        gateways: &[RouterLink],
        balancer: &Balancer,
        networks: &[(Uuid, Subnets)],
    ) {
        self.found.report("load balancer", &balancer.name, &balancer.problems);
        for (vip, port) in &balancer.vips {
            let Some(switch) = self.db.port(port).and_then(|port| self.db.switch_of(port)) else {
                let name = &balancer.name;
                let problem =
                    format!("load balancer {name}: VIP {vip} is skipped, as its port {port:?} is gone");
                self.found.problems.insert(problem);
                continue;
            };
            // OVN answers for a VIP on a gateway's network only where that gateway is active.
            let is_siblings = switch.uuid != gateway.provider.switch
                && gateways.iter().any(|other| other.switch.uuid == switch.uuid);
            if let Some(provider) = self.found.providers.of(switch.uuid).filter(|_| !is_siblings).cloned() {
                self.found.expose_ip(
                    *vip,
                    gateway.origin(Role::ProviderVip, &balancer.name),
                    &provider,
                    None,
                );
            }
            for (_, subnets) in networks.iter().filter(|(network, _)| *network == switch.uuid) {
                gateway.expose_inside(
                    *vip,
                    gateway.origin(Role::TenantVip, &balancer.name),
                    subnets,
                    &mut self.found,
                );
            }
        }
    }
}
