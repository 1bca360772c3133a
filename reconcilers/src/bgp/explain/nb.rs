//! Searches the Northbound database for what holds an address.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use uuid::Uuid;

use super::holder::{
    self, CENTRALISED, DISTRIBUTED, FORWARDED, GATEWAY_ADDRESS, Gateway, OTHER_TYPE, Physnets,
    ROUTER_INTERFACE, Rule, Search, Seat,
};
use crate::bgp::Exclusion;
use crate::bgp::select::gateway::without_link_local;
use crate::bgp::select::nb;
use crate::snapshot::nb::{Nat, Router, RouterLink, SwitchPort};
use crate::snapshot::{Northbound, PortKind};

struct Cloud<'a> {
    db: &'a Northbound,
    host: &'a str,
    chassis: &'a str,
    /// The gateways that lead to each tenant switch.
    by_switch: BTreeMap<Uuid, Vec<Gateway>>,
}

impl Cloud<'_> {
    fn seat(&self, port: &SwitchPort, hosts: &[Arc<str>]) -> Seat {
        let here = hosts.iter().any(|host| [self.host, self.chassis].contains(&&**host));
        let trunk =
            port.parent.as_ref().map(|parent| format!(", a subport of {parent},")).unwrap_or_default();
        // An external port's host has its machine, and is not the gateway node that has claimed it.
        let places = if port.kind == PortKind::External { Vec::new() } else { hosts.to_vec() };
        Seat { port: format!("port {}{trunk}", port.name), places, here, up: port.up }
    }

    fn physnets(&self, switch: Uuid) -> Physnets {
        let is_on_it = |port: &&SwitchPort| self.db.switch_of(port).is_some_and(|own| own.uuid == switch);
        self.db.localnets().filter(is_on_it).filter_map(|port| port.physnet.clone()).collect()
    }

    fn gateway(&self, link: RouterLink) -> Gateway {
        let seat = Seat {
            port: format!("gateway port {}", link.outer.name),
            places: link.chassis().into_iter().cloned().collect(),
            here: link.chassis().is_some_and(|chassis| **chassis == *self.chassis),
            up: link.chassis().is_some(),
        };
        Gateway { seat, physnets: self.physnets(link.switch.uuid), enabled: link.router.enabled }
    }

    fn leading_to(&self, switch: Uuid) -> &[Gateway] {
        self.by_switch.get(&switch).map_or(&[], Vec::as_slice)
    }

    fn at_gateway(&self, what: &str, link: RouterLink) -> (String, Rule) {
        holder::at_gateway(what, &self.gateway(link), self.leading_to(link.switch.uuid))
    }

    /// Describes a floating IP that `link` serves.
    fn floating_ip(&self, nat: &Nat, link: RouterLink) -> (String, Rule) {
        let Some(name) = link.router.distributes(nat) else { return self.at_gateway(CENTRALISED, link) };
        let physnets = self.physnets(link.switch.uuid);
        let rule = match self.db.port(name) {
            _ if physnets.is_empty() => return self.at_gateway(DISTRIBUTED, link),
            _ if !link.router.enabled => Rule::Excluded(Exclusion::RouterDisabled),
            None => Rule::Never("the port that its NAT row names does not exist"),
            Some(port) if port.kind == PortKind::External => Rule::Excluded(Exclusion::ExternalPortUnplaced),
            Some(port) => {
                let hosts = self.db.hosts_of(port);
                Rule::With(self.seat(port, hosts.get(..1).unwrap_or(hosts)), physnets)
            }
        };
        (DISTRIBUTED.to_owned(), rule)
    }

    fn search_router(&self, router: &Router, search: &mut Search) {
        let gateways = self.db.gateways_of(router);
        for &link in &gateways {
            let addresses = nb::addresses(self.db, link);
            let own = addresses.own.iter().map(|network| network.addr());
            search.offer(own, &addresses.id, || self.at_gateway(GATEWAY_ADDRESS, link));
            for balancer in self.db.balancers_of(router) {
                let forwarded = balancer.forwarded.iter().filter(|ip| addresses.forwarded.contains(ip));
                search.offer(forwarded.copied(), &balancer.name, || self.at_gateway(FORWARDED, link));
                let is_served = |nat| self.db.router_of(nat) == Some(router) && link.serves(nat, &gateways);
                let floating =
                    balancer.floating_ips.iter().filter(|ip| self.db.floating_ip(**ip).is_none_or(is_served));
                search.offer(floating.copied(), &balancer.name, || {
                    self.at_gateway(&format!("a floating IP of load balancer {}", balancer.name), link)
                });
            }
        }
        for nat in self.db.nats_of(router) {
            let (id, serving) =
                (nat.logical_port.as_deref().unwrap_or_default(), RouterLink::serving(&gateways, nat));
            if serving.is_empty() {
                let ignored = || ("a floating IP".to_owned(), Rule::Excluded(Exclusion::NoGatewayForNat));
                search.offer(nat.floating_ip(), id, ignored);
            }
            for link in serving {
                search.offer(nat.floating_ip(), id, || self.floating_ip(nat, link));
            }
        }
    }

    /// Describes a VIP on `switch`. `links` are the gateways of its load balancer's routers.
    fn vip(&self, balancer: &str, switch: Uuid, links: &[RouterLink]) -> (String, Rule) {
        let is_on_it =
            |router: Uuid| links.iter().any(|link| link.router.uuid == router && link.switch.uuid == switch);
        let leading = links.iter().filter(|link| link.switch.uuid == switch || !is_on_it(link.router.uuid));
        let gateways = leading.map(|link| self.gateway(*link)).collect();
        let rule = match self.physnets(switch) {
            physnets if physnets.is_empty() => Rule::Tenant(gateways, None),
            physnets => Rule::AtGateways(gateways, Some(physnets)),
        };
        (format!("a VIP of load balancer {balancer}"), rule)
    }
}

pub(super) fn search(db: &Northbound, search: &mut Search) {
    let mut cloud = Cloud { db, host: search.host, chassis: search.chassis, by_switch: BTreeMap::new() };
    // For the port that reserves each VIP, its load balancer and the gateways of that one's routers.
    let mut by_vip = BTreeMap::<_, (_, Vec<_>)>::new();
    for balancer in db.all_balancers() {
        by_vip.extend(balancer.vips.iter().map(|(_, port)| (port, (&balancer.name, Vec::new()))));
    }
    for router in db.all_routers() {
        let (links, interfaces): (Vec<_>, Vec<_>) = db.links_of(router).partition(|link| link.is_gateway);
        let gateways: Vec<_> = links.iter().map(|link| cloud.gateway(*link)).collect();
        for switch in BTreeSet::from_iter(interfaces.iter().map(|link| link.switch.uuid)) {
            cloud.by_switch.entry(switch).or_default().extend(gateways.iter().cloned());
        }
        for balancer in db.balancers_of(router) {
            for (_, port) in &balancer.vips {
                by_vip.entry(port).and_modify(|(_, gateways)| gateways.extend(&links));
            }
        }
    }
    db.all_routers().for_each(|router| cloud.search_router(router, search));

    for port in db.all_ports() {
        let (id, ips) = (&port.name, port.details.ips());
        let switch = || db.switch_of(port).map(|switch| switch.uuid).unwrap_or_default();
        let gateways = || cloud.leading_to(switch()).to_vec();
        match (port.kind, by_vip.get(id)) {
            (PortKind::Plain | PortKind::Virtual, Some((balancer, links))) => {
                search.offer(ips, balancer, || cloud.vip(balancer, switch(), links))
            }
            (kind, _) if kind.is_host() => search.offer(ips, id, || {
                holder::of_port(kind, cloud.seat(port, db.hosts_of(port)), cloud.physnets(switch()), gateways)
            }),
            (PortKind::Patch, _) => {
                let Some(link) = db.link_at(port).filter(|link| !link.is_gateway) else { continue };
                let cidrs = without_link_local(&link.inner.networks);
                let own = cidrs.iter().map(|cidr| cidr.addr());
                search.offer(own, id, || (format!("router interface {id}"), Rule::Never(ROUTER_INTERFACE)));
                let subnets = cidrs.iter().map(|cidr| cidr.trunc());
                search.offer(subnets, "", || ("a tenant subnet".to_owned(), Rule::Tenant(gateways(), None)));
            }
            (PortKind::Other, _) => {
                search.offer(ips, id, || (format!("the address of port {id}"), Rule::Never(OTHER_TYPE)))
            }
            _ => {}
        }
    }
}
