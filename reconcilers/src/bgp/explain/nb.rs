//! Searches the Northbound database for what holds an address.

use std::collections::BTreeMap;

use uuid::Uuid;

use super::holder::{self, Gateway, OTHER_TYPE, Physnets, ROUTER_INTERFACE, Rule, Search, Seat};
use crate::snapshot::nb::{RouterPort, SwitchPort};
use crate::snapshot::{Northbound, PortKind};

struct Cloud<'a> {
    db: &'a Northbound,
    host: &'a str,
    chassis: &'a str,
}

impl Cloud<'_> {
    fn seat(&self, port: &SwitchPort) -> Seat {
        let here = port.hosts.iter().any(|host| **host == *self.host);
        Seat { port: format!("port {}", port.name), places: port.hosts.to_vec(), here, up: port.up }
    }

    fn switch(&self, port: &SwitchPort) -> Option<Uuid> {
        self.db.switch_of(port).map(|switch| switch.uuid)
    }

    fn physnets(&self, switch: Option<Uuid>) -> Physnets {
        let localnets = self.db.localnets().filter(|port| self.switch(port) == switch);
        localnets.filter_map(|port| port.physnet.clone()).collect()
    }

    /// `None` for a port that is a router's interface on a tenant network.
    fn gateway<'a>(&self, port: &'a RouterPort) -> Option<(&'a str, Gateway)> {
        let id = port.name.strip_prefix("lrp-").unwrap_or(&port.name);
        if port.chassis.is_none() && self.db.port(id).is_some_and(|outside| outside.interface_of.is_some()) {
            return None;
        }
        let here = port.chassis.as_deref() == Some(self.chassis);
        let seat = Seat {
            port: format!("gateway port {id}"),
            places: port.chassis.iter().cloned().collect(),
            here,
            up: true,
        };
        Some((
            id,
            Gateway { seat, physnets: self.physnets(self.db.switch_at(port).map(|switch| switch.uuid)) },
        ))
    }
}

pub(super) fn search(db: &Northbound, search: &mut Search) {
    let cloud = Cloud { db, host: search.host, chassis: search.chassis };

    // The gateways that lead to each tenant switch, and to the VIP that each port reserves.
    let (mut by_switch, mut by_vip) = (BTreeMap::<_, Vec<_>>::new(), BTreeMap::<_, (_, Vec<_>)>::new());
    for router in db.all_routers() {
        let mut gateways = Vec::new();
        for port in db.router_ports(router) {
            let Some((id, gateway)) = cloud.gateway(port) else { continue };
            let own =
                || ("a router's gateway address".to_owned(), Rule::AtGateways(vec![gateway.clone()], None));
            search.offer(port.networks.iter().map(|network| network.addr()), id, own);
            gateways.push(gateway);
        }
        let at_gateways = |what: String| (what, Rule::AtGateways(gateways.clone(), None));
        for nat in db.nats_of(router) {
            let id = nat.logical_port.as_deref().unwrap_or_default();
            search.offer(nat.floating_ip(), id, || {
                match nat.distributed_to().and_then(|port| db.port(port)) {
                    Some(port) => (
                        "a distributed floating IP".to_owned(),
                        Rule::With(
                            cloud.seat(port),
                            cloud.physnets(db.switch_of_floating_ip(nat).map(|switch| switch.uuid)),
                        ),
                    ),
                    None => at_gateways("a centralised floating IP".to_owned()),
                }
            });
        }
        for balancer in db.balancers_of(router) {
            let id = &balancer.name;
            search.offer(balancer.forwarded.iter().copied(), id, || {
                at_gateways("a floating IP with port forwarding".to_owned())
            });
            search.offer(balancer.floating_ips.iter().copied(), id, || {
                at_gateways(format!("a floating IP of load balancer {id}"))
            });
            for (_, port) in &balancer.vips {
                by_vip.entry(port).or_insert((id, Vec::new())).1.extend(gateways.iter().cloned());
            }
        }
        let mut switches: Vec<_> = db.interfaces_of(router).map(|port| cloud.switch(port)).collect();
        switches.sort();
        switches.dedup();
        switches
            .into_iter()
            .for_each(|switch| by_switch.entry(switch).or_default().extend(gateways.iter().cloned()));
    }

    for port in db.all_ports() {
        let (id, ips) = (&port.name, port.details.ips());
        let gateways = || by_switch.get(&cloud.switch(port)).cloned().unwrap_or_default();
        match (port.kind, by_vip.get(id)) {
            (PortKind::Plain | PortKind::Virtual, Some((balancer, own))) => {
                search.offer(ips, balancer, || {
                    let rule = match cloud.physnets(cloud.switch(port)) {
                        physnets if physnets.is_empty() => Rule::Tenant(own.clone(), None),
                        physnets => Rule::AtGateways(own.clone(), Some(physnets)),
                    };
                    (format!("a VIP of load balancer {balancer}"), rule)
                })
            }
            (PortKind::Plain | PortKind::Virtual, None) => search.offer(ips, id, || {
                holder::of_port(port.kind, cloud.seat(port), cloud.physnets(cloud.switch(port)), gateways)
            }),
            (PortKind::Patch, _) if port.interface_of.is_some() => {
                search.offer(ips, id, || (format!("router interface {id}"), Rule::Never(ROUTER_INTERFACE)));
                let subnets = port.details.cidrs.iter().map(|cidr| cidr.trunc());
                search.offer(subnets, "", || ("a tenant subnet".to_owned(), Rule::Tenant(gateways(), None)));
            }
            (PortKind::Other, _) => {
                search.offer(ips, id, || (format!("the address of port {id}"), Rule::Never(OTHER_TYPE)))
            }
            _ => {}
        }
    }
}
