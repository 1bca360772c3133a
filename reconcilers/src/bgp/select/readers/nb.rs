//! The reader of `nb_ovn_bgp_driver`, which finds the addresses of a chassis in the Northbound database.

use std::cell::LazyCell;
use std::collections::BTreeSet;
use std::iter::once;
use std::net::IpAddr;
use std::sync::Arc;

use ipnet::IpNet;
use uuid::Uuid;

use super::Reader;
use super::conditions::nb::to_follow;
use super::gateway::{
    Gateway, GatewayAddresses, TenantNetwork, gateway_owns, router_projects, without_link_local,
};
use crate::bgp::select::announcement::{Origin, Role};
use crate::bgp::select::chassis::Chassis;
use crate::bgp::select::exclusion::Exclusion;
use crate::bgp::select::policy::{Access, Affiliation};
use crate::bgp::select::provider::{Localnet, Providers};
use crate::bgp::select::selection::Selection;
use crate::net::Family;
use crate::rules::{Fact, Rules};
use crate::settings::{TenantAdvertisement, Tenants};
use crate::snapshot::nb::{Balancer, Nat, NatKind, Router, RouterLink, Switch, SwitchPort};
use crate::snapshot::{Northbound, PortKind};

/// Returns the networks of those of a router's `gateways` that are not `gateway`.
fn siblings(gateway: RouterLink, gateways: &[RouterLink]) -> Vec<IpNet> {
    let others = gateways.iter().filter(|other| other.inner.uuid != gateway.inner.uuid);
    others.flat_map(|other| other.inner.networks.iter().copied()).collect()
}

/// Lists what a gateway answers for.
pub(crate) fn addresses(db: &Northbound, gateway: RouterLink) -> GatewayAddresses {
    // Finding the router's gateways costs all its interfaces, and only a floating IP needs them.
    let (router, gateways) = (gateway.router, LazyCell::new(|| db.gateways_of(gateway.router)));
    let own = without_link_local(&gateway.inner.networks);
    let siblings = LazyCell::new(|| siblings(gateway, &gateways));
    let (mut centralised, mut distributed) = (Vec::new(), Vec::new());
    for nat in db.nats_of(router).filter(|nat| nat.floating_ip().is_some() && gateway.serves(nat, &gateways))
    {
        let list = if router.distributes(nat).is_some() { &mut distributed } else { &mut centralised };
        list.extend(nat.floating_ip());
    }
    let forwarded = db.balancers_of(router).into_iter().flat_map(|balancer| &balancer.forwarded).copied();
    let forwarded = forwarded.filter(|ip| gateway_owns(*ip, &own, &siblings)).collect();
    GatewayAddresses { id: gateway.outer.name.clone(), own, centralised, distributed, forwarded }
}

/// Lists the switches on which an address of the port is a floating IP. Networks of other VNIs than that of the
/// port's `switch` do not count, since they may share its addresses.
fn floating_ip_switches(db: &Northbound, port: &SwitchPort, switch: &Switch) -> impl Iterator<Item = Uuid> {
    let vni = |switch: &Switch| Some(switch.annotation.as_deref()?.as_ref().ok()?.vni);
    let nats = port.details.ips().filter(|ip| ip.is_ipv4()).filter_map(|ip| db.floating_ip(ip));
    let served = nats.filter_map(|nat| Some((db.router_of(nat).filter(|router| router.enabled)?, nat)));
    let gateways = served.flat_map(|(router, nat)| db.gateways_serving(router, nat));
    gateways.filter(move |gateway| vni(gateway.switch) == vni(switch)).map(|gateway| gateway.switch.uuid)
}

fn read_tenant_port(db: &Northbound, network: &TenantNetwork, port: &SwitchPort, found: &mut Selection) {
    let is_in_use = db.is_in_use(port);
    if port.kind.is_host() && (is_in_use || found.is_survey) {
        found.warn_of_invalid("port", &port.name, &port.details.problems);
        let owner = (Role::TenantHost, &port.name, port.details.project());
        port.details.ips().for_each(|ip| network.offer(ip, owner, is_in_use, found));
    } else if let Some(nested) = db.link_at(port).filter(|link| link.is_gateway && link.router.enabled) {
        network.offer_nested(&addresses(db, nested), found);
    }
}

/// Gateways are placed by chassis name, and ports by host name or, as OVN also allows, by chassis name.
pub(crate) struct NorthboundReader<'a> {
    db: &'a Northbound,
    chassis: &'a Chassis,
    tenants: &'a Tenants,
    found: Selection,
}

impl Reader for NorthboundReader<'_> {
    fn rows(&self) -> Vec<Uuid> {
        let Chassis { name, host, .. } = self.chassis;
        let ports = self.db.ports_on(host).chain(self.db.ports_on(name)).map(|port| port.uuid);
        BTreeSet::from_iter(ports.chain(self.db.anchors_on(name))).into_iter().collect()
    }

    fn read(&mut self, row: Uuid) -> bool {
        if let Some(port) = self.db.ports.get(row) {
            if !port.hosts.iter().any(|name| self.chassis.is_called(name)) {
                return false;
            }
            self.found.clauses.extend(to_follow(port));
            // A subport's own row does not change when its parent moves, so it is read with the parent's.
            once(port).chain(self.db.subports_of(port)).for_each(|each| self.read_port(each, &port.hosts));
            return true;
        }
        let Some(gateways) = self.db.gateways_at(row, &self.chassis.name) else { return false };
        gateways.into_iter().for_each(|link| self.read_gateway(link));
        true
    }

    fn found(&mut self) -> &mut Selection {
        &mut self.found
    }
}

impl<'a> NorthboundReader<'a> {
    pub fn new(db: &'a Northbound, chassis: &'a Chassis, tenants: &'a Tenants, rules: &Rules) -> Self {
        let localnets = db.localnets().filter_map(|port| {
            let (switch, physnet) = (db.switch_of(port)?.uuid, port.physnet.as_ref());
            Some(Localnet { name: &port.name, uuid: port.uuid, switch, physnet, tag: port.tag })
        });
        let Chassis { name, host, mappings, .. } = chassis;
        let mut found = Selection::new(Providers::new(localnets, mappings), rules);
        if db.ports_on(host).chain(db.ports_on(name)).next().is_none()
            && let Some(alias) = db.host_like(host)
        {
            found.warn(format!(
                "no port is on host {host}, but some are on {alias}; if that is this node, \
                 set external_ids:hostname in Open vSwitch to Neutron's name for it"
            ));
        }
        Self { db, chassis, tenants, found }
    }

    /// Offers a port's own addresses and its distributed floating IPs. `hosts` says where the port is.
    pub(super) fn read_port(&mut self, port: &SwitchPort, hosts: &[Arc<str>]) {
        let db = self.db;
        if let Some(switch) = db.switch_of(port) {
            let (is_down, switches) = (!db.is_in_use(port), floating_ip_switches(db, port, switch));
            self.found.offer_port((&port.name, port.kind, &port.details), switch.uuid, is_down, switches);
        }
        // A port that migrates has first its source, and then its destination.
        let is_arriving = hosts.iter().position(|host| self.chassis.is_called(host)).is_some_and(|at| at > 0);
        for nat in db.distributed_to(port) {
            let Some(router) = db.router_of(nat).filter(|router| router.distributes(nat).is_some()) else {
                continue;
            };
            let Some(ip) = self.floating_ip_of(nat) else { continue };
            let origin = Origin::of_port(Role::DistributedFloatingIp, &port.name);
            let gateways = db.gateways_serving(router, nat);
            if gateways.is_empty() {
                self.leave_out_and_warn(ip, origin.clone(), Exclusion::NoGatewayForNat);
            }
            for gateway in gateways {
                let access = Access::new(self.found.providers.leading_to(gateway.switch.uuid))
                    .blocked_if(!router.enabled, Exclusion::RouterDisabled)
                    .blocked_if(port.kind == PortKind::External, Exclusion::ExternalPortUnplaced)
                    .blocked_if(is_arriving, Exclusion::Migrating(hosts.first().cloned().unwrap_or_default()))
                    .blocked_if(!port.up, Exclusion::PortDown);
                let affiliation = Affiliation { on: &gateway.outer.details, project: port.details.project() };
                self.found.offer_ip(ip, origin.clone(), (&access, affiliation), nat.mac());
            }
        }
    }

    /// Returns the floating IP of a NAT row. If the row is malformed, it warns of that instead.
    fn floating_ip_of(&mut self, nat: &Nat) -> Option<IpAddr> {
        let bad_mac = nat.external_mac.as_ref().and_then(|mac| mac.as_ref().err());
        if let Some(problem) = nat.external_ip.as_ref().err().or(bad_mac) {
            self.found.warn_of_invalid("NAT row", &nat.uuid.to_string(), [problem]);
            return None;
        }
        nat.floating_ip()
    }

    /// Returns the project of the port that a floating IP leads to. Without a rule for it, that port is not read.
    fn project_behind(&self, nat: &Nat) -> Fact<'a> {
        let port = nat.target_port.as_ref().filter(|_| self.found.rules.reads_projects())?;
        self.db.port(port)?.details.project()
    }

    /// Records a floating IP that no chassis can announce, and warns of it, since its owner expects it to work.
    fn leave_out_and_warn(&mut self, ip: IpAddr, origin: Origin, cause: Exclusion) {
        self.found.warn(format!("{ip}, the {origin}, is not announced: {cause}"));
        self.found.leave_out(ip, origin, cause);
    }

    /// Offers all that comes in at a gateway.
    pub(super) fn read_gateway(&mut self, link: RouterLink) {
        let (db, RouterLink { router, inner, .. }) = (self.db, link);
        self.found.warn_of_invalid("router port", &inner.name, &inner.problems);
        let gateways = db.gateways_of(router);
        let interfaces = || db.links_of(router).filter(|it| !it.is_gateway).map(|it| &it.outer.details);
        let (port, start) = (&link.outer.details, self.found.bookmark());
        let gateway = Gateway {
            port,
            projects: self
                .found
                .rules
                .reads_projects()
                .then(|| router_projects(port, interfaces()))
                .flatten(),
            id: link.outer.name.clone(),
            mac: inner.mac,
            switch: link.switch.uuid,
            networks: without_link_local(&inner.networks),
            siblings: siblings(link, &gateways),
            access: Access::new(self.found.providers.leading_to(link.switch.uuid))
                .blocked_if(!router.enabled, Exclusion::RouterDisabled),
        };
        if gateway.access.provider.is_err() && !self.found.is_survey {
            return gateway.offer_outside(&addresses(db, link), &mut self.found);
        }
        if inner.networks.is_empty() {
            return;
        }
        gateway.offer_own_addresses(&mut self.found);
        for nat in db.nats_of(router).filter(|nat| nat.kind == NatKind::Floating) {
            self.read_nat(&gateway, link, &gateways, nat);
        }

        let networks = self.read_tenants(&gateway, router);
        for balancer in db.balancers_of(router) {
            self.read_vips(&gateway, &gateways, balancer, &networks);
            gateway.offer_forwarding(&balancer.forwarded, &balancer.name, &mut self.found);
            for &ip in &balancer.floating_ips {
                let nat = db.floating_ip(ip);
                // Of a load balancer's routers and their gateways, only one has the floating IP.
                let is_here = |nat: &Nat| db.router_of(nat) == Some(router) && link.serves(nat, &gateways);
                if nat.map_or_else(|| gateway.owns(ip), is_here) {
                    let own_mac = nat.filter(|_| router.pinned_to.is_none()).and_then(Nat::mac);
                    let origin = gateway.origin(Role::BalancerFloatingIp, &balancer.name);
                    let way = gateway.way(nat.and_then(|nat| self.project_behind(nat)));
                    self.found.offer_ip(ip, origin, way, own_mac.or(gateway.mac));
                }
            }
        }
        self.found.settle_rules(start);
    }

    /// Offers a floating IP of the router if it is served at this gateway, and warns of one that no node can announce.
    fn read_nat(&mut self, gateway: &Gateway, link: RouterLink, gateways: &[RouterLink], nat: &Nat) {
        if let Some(ip) = nat.floating_ip().filter(|_| nat.gateway_port == Some(link.inner.uuid)) {
            gateway.warn_if_misplaced(ip, &mut self.found);
        }
        if let Some(port) = link.router.distributes(nat) {
            if link.router.enabled && self.db.is_external(port) && link.serves(nat, gateways) {
                let origin = gateway.origin(Role::DistributedFloatingIp, port);
                let Some(ip) = self.floating_ip_of(nat) else { return };
                self.leave_out_and_warn(ip, origin, Exclusion::ExternalPortUnplaced);
            }
            return;
        }
        let Some(ip) = self.floating_ip_of(nat) else { return };
        let serving = RouterLink::serving(gateways, nat);
        if serving.is_empty() {
            let origin = gateway.origin(Role::CentralisedFloatingIp, &gateway.id);
            self.leave_out_and_warn(ip, origin, Exclusion::NoGatewayForNat);
        } else if serving.iter().any(|other| other.inner.uuid == link.inner.uuid) {
            gateway.offer_floating_ip(ip, self.project_behind(nat), &mut self.found);
            if serving.iter().any(|other| other.chassis() != link.chassis()) {
                self.found.warn(format!(
                    "floating IP {ip} is announced at several gateways of router {}, but OVN serves it at only \
                     one, and does not say which; set gateway_port in its NAT row {}",
                    link.router.id, nat.uuid
                ));
            }
        }
    }

    /// Offers the router's subnets and their hosts. Returns, with their switches, the networks whose hosts were read.
    fn read_tenants<'g>(&mut self, gateway: &'g Gateway, router: &'g Router) -> Vec<(Uuid, TenantNetwork<'g>)>
    where
        'a: 'g,
    {
        let snat_ranges = self.snat_ranges(router);
        let (db, found, mut networks) = (self.db, &mut self.found, Vec::new());
        let reads_hosts = self.tenants.advertisement == TenantAdvertisement::Host || found.is_survey;
        for RouterLink { inner, outer, switch, .. } in db.links_of(router).filter(|link| !link.is_gateway) {
            found.warn_of_invalid("router port", &inner.name, &inner.problems);
            let interface = (&outer.name, &inner.networks[..], &outer.details);
            let network = gateway.offer_subnets(interface, &snat_ranges, self.tenants, found);
            if reads_hosts && !network.subnets.is_empty() {
                db.ports_of(switch).for_each(|port| read_tenant_port(db, &network, port, found));
                networks.push((switch.uuid, network));
            }
        }
        networks
    }

    /// Returns the ranges that the router translates, if an option asks for them. A malformed one could be any.
    fn snat_ranges(&mut self, router: &Router) -> Vec<IpNet> {
        let mut ranges = Vec::new();
        if self.tenants.require_snat_disabled {
            for nat in self.db.nats_of(router).filter(|nat| nat.kind == NatKind::Source) {
                self.found.warn_of_invalid("NAT row", &nat.uuid.to_string(), nat.logical_ip.as_ref().err());
                match nat.logical_ip {
                    Ok(range) => ranges.push(range),
                    Err(_) => ranges.extend(Family::BOTH.map(Family::everything)),
                }
            }
        }
        ranges
    }

    fn read_vips(
        &mut self,
        gateway: &Gateway,
        gateways: &[RouterLink],
        balancer: &Balancer,
        networks: &[(Uuid, TenantNetwork)],
    ) {
        let (db, found, name) = (self.db, &mut self.found, &balancer.name);
        found.warn_of_invalid("load balancer", name, &balancer.problems);
        for (vip, port) in &balancer.vips {
            let Some((switch, vip_port)) =
                db.port(port).and_then(|it| Some((db.switch_of(it)?.uuid, &it.details)))
            else {
                found.warn(format!(
                    "load balancer {name}: VIP {vip} is skipped, as its port {port:?} is gone"
                ));
                continue;
            };
            // OVN answers for a VIP on a gateway's network only where that gateway is active.
            let is_siblings = switch != gateway.switch && gateways.iter().any(|it| it.switch.uuid == switch);
            let is_listed = found.providers.of(switch).is_some() || found.is_survey;
            if found.providers.has_localnet(switch) && is_listed && !is_siblings {
                let mut access = gateway.access.clone();
                access.provider = access.provider.and(found.providers.leading_to(switch));
                found.offer_ip(
                    *vip,
                    gateway.origin(Role::ProviderVip, name),
                    (&access, Affiliation::of(vip_port)),
                    None,
                );
            }
            for (_, network) in networks.iter().filter(|(other, _)| *other == switch) {
                network.offer(*vip, (Role::TenantVip, name, vip_port.project()), true, found);
            }
        }
    }
}
