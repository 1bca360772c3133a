//! Searches the Southbound database for what holds an address.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::sync::Arc;

use uuid::Uuid;

use super::holder::{
    self, CENTRALISED, DISTRIBUTED, FORWARDED, GATEWAY_ADDRESS, Gateway, OTHER_TYPE, Physnets,
    ROUTER_INTERFACE, Rule, Search, Seat,
};
use crate::bgp::Exclusion;
use crate::bgp::select::sb;
use crate::snapshot::sb::{Binding, RouterLink};
use crate::snapshot::{PortKind, Southbound};

const NOT_TRANSLATED: &str = "no router translates it: its router is disabled or has no gateway chassis, \
    or OVN ignores its NAT row";

struct Cloud<'a> {
    db: &'a Southbound,
    chassis: &'a str,
    /// The gateways that lead to each tenant switch.
    by_switch: BTreeMap<Uuid, Vec<Gateway>>,
    /// The gateways of each load balancer's routers, each after its switch.
    by_balancer: BTreeMap<Arc<str>, Vec<(Uuid, Gateway)>>,
    /// The load balancer whose VIP each port reserves, as far as its address shows.
    by_vip_port: BTreeMap<Uuid, Arc<str>>,
}

impl Cloud<'_> {
    fn seat(&self, label: String, port: &Binding) -> Seat {
        let places = Vec::from_iter(port.chassis.and_then(|uuid| self.db.chassis_name(uuid)).cloned());
        let up =
            !places.is_empty() && (port.up || matches!(port.kind, PortKind::External | PortKind::L3Gateway));
        Seat { port: label, here: places.iter().any(|place| **place == *self.chassis), places, up }
    }

    fn physnets(&self, switch: Uuid) -> Physnets {
        let localnets = self.db.localnets().filter(|port| port.datapath == switch);
        localnets.filter_map(|port| port.physnet.clone()).collect()
    }

    fn leading_to(&self, switch: Uuid) -> &[Gateway] {
        self.by_switch.get(&switch).map_or(&[], Vec::as_slice)
    }

    /// Offers what a gateway answers for, and returns those addresses.
    fn search_gateway(&self, link: RouterLink, gateway: &Gateway, search: &mut Search) -> Vec<IpAddr> {
        let balancers = sb::balancers(self.db, link.router());
        let addresses = sb::addresses(self.db, link, &balancers);
        let at_gateway = |what| holder::at_gateway(what, gateway, self.leading_to(link.switch()));
        let id = &addresses.id;
        search.offer(addresses.own.iter().map(|network| network.addr()), id, || at_gateway(GATEWAY_ADDRESS));
        search.offer(addresses.centralised.iter().copied(), id, || at_gateway(CENTRALISED));
        for balancer in balancers {
            let forwarded = balancer.forwarded.iter().filter(|ip| addresses.forwarded.contains(ip));
            search.offer(forwarded.copied(), &balancer.name, || at_gateway(FORWARDED));
        }
        for entry in link.outer.nat.iter().filter(|entry| !link.serves(entry)) {
            let name = entry.resident.as_deref().unwrap_or_default();
            search.offer(entry.ips.iter().copied(), name, || {
                let rule = match self.db.binding(name) {
                    _ if gateway.physnets.is_empty() => return at_gateway(DISTRIBUTED),
                    None => Rule::Never("the port that its NAT row names does not exist"),
                    Some(port) => {
                        Rule::With(self.seat(format!("port {name}"), port), gateway.physnets.clone())
                    }
                };
                (DISTRIBUTED.to_owned(), rule)
            });
        }
        addresses.all().collect()
    }

    fn vip(&self, balancer: &str, switch: Uuid) -> (String, Rule) {
        let gateways = self.by_balancer.get(balancer).map_or(&[][..], Vec::as_slice);
        let on_it: Vec<_> =
            gateways.iter().filter(|(own, _)| *own == switch).map(|(_, it)| it.clone()).collect();
        let rule = match self.physnets(switch) {
            physnets if physnets.is_empty() => Rule::Tenant(self.leading_to(switch).to_vec(), None),
            _ if on_it.is_empty() && !gateways.is_empty() => Rule::Excluded(Exclusion::VipOffGateway),
            physnets => Rule::AtGateways(on_it, Some(physnets)),
        };
        (format!("a VIP of load balancer {balancer}"), rule)
    }

    fn search_port(&self, port: &Binding, search: &mut Search) {
        let (id, ips) = (&port.name, port.details.ips());
        match (port.kind, port.balancer.as_ref().or(self.by_vip_port.get(&port.uuid))) {
            (PortKind::Plain | PortKind::Virtual, Some(balancer)) => {
                search.offer(ips, balancer, || self.vip(balancer, port.datapath))
            }
            (kind, _) if kind.is_host() => search.offer(ips, id, || {
                let gateways = || self.leading_to(port.datapath).to_vec();
                holder::of_port(
                    kind,
                    self.seat(format!("port {id}"), port),
                    self.physnets(port.datapath),
                    gateways,
                )
            }),
            (kind, _) if kind.is_router_link() => match self.db.link_at(port) {
                Some(link) if link.outer.uuid == port.uuid && !link.is_gateway() => {
                    let own = link.inner.details.ips();
                    search
                        .offer(own, id, || (format!("router interface {id}"), Rule::Never(ROUTER_INTERFACE)));
                    search.offer(link.inner.details.addresses.iter().map(|cidr| cidr.trunc()), "", || {
                        (
                            "a tenant subnet".to_owned(),
                            Rule::Tenant(self.leading_to(port.datapath).to_vec(), None),
                        )
                    });
                }
                // northd keeps the switch's end of a disabled router's link, and drops the other.
                None if port.peer.as_ref().is_some_and(|peer| self.db.binding(peer).is_none()) => {
                    let what = || format!("the address of router port {id}");
                    search.offer(ips, id, || (what(), Rule::Excluded(Exclusion::RouterDisabled)))
                }
                _ => {}
            },
            (PortKind::Other, _) => {
                search.offer(ips, id, || (format!("the address of port {id}"), Rule::Never(OTHER_TYPE)))
            }
            _ => {}
        }
    }
}

pub(super) fn search(db: &Southbound, search: &mut Search) {
    let mut cloud = Cloud {
        db,
        chassis: search.chassis,
        by_switch: BTreeMap::new(),
        by_balancer: BTreeMap::new(),
        by_vip_port: BTreeMap::new(),
    };
    // A gateway that has no chassis to choose from has no anchor but its own port, which is never bound.
    let links =
        db.all_bindings().filter_map(|port| db.link_at(port).filter(|link| link.inner.uuid == port.uuid));
    let unscheduled =
        links.filter(|link| link.is_gateway() && !link.is_scheduled()).map(|link| (link.inner, link));
    let mut gateways = Vec::new();
    for (anchor, link) in db.gateways().chain(unscheduled) {
        let seat = cloud.seat(format!("gateway port {}", link.outer.name), anchor);
        let gateway = Gateway { seat, physnets: cloud.physnets(link.switch()), enabled: true };
        for switch in BTreeSet::from_iter(sb::interfaces(db, link.router()).map(|link| link.switch())) {
            cloud.by_switch.entry(switch).or_default().push(gateway.clone());
        }
        for balancer in sb::balancers(db, link.router()) {
            cloud
                .by_balancer
                .entry(balancer.name.clone())
                .or_default()
                .push((link.switch(), gateway.clone()));
            for switch in db.links_of(link.router()).map(|link| link.switch()) {
                let ports = balancer.frontends.iter().filter_map(|ip| db.reserving(switch, *ip));
                cloud.by_vip_port.extend(ports.map(|port| (port.uuid, balancer.name.clone())));
            }
        }
        gateways.push((link, gateway));
    }

    let translated: BTreeSet<_> =
        gateways.iter().flat_map(|(link, gateway)| cloud.search_gateway(*link, gateway, search)).collect();
    for port in db.all_bindings() {
        cloud.search_port(port, search);
        search.offer(port.noted_floating_ip.filter(|ip| !translated.contains(ip)), &port.name, || {
            (format!("the floating IP that Neutron notes on port {}", port.name), Rule::Never(NOT_TRANSLATED))
        });
    }
}
