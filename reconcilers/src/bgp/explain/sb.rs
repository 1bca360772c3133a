//! Searches the Southbound database for what holds an address.

use std::collections::BTreeMap;

use uuid::Uuid;

use super::holder::{self, Gateway, OTHER_TYPE, Physnets, ROUTER_INTERFACE, Rule, Search, Seat};
use crate::snapshot::sb::Binding;
use crate::snapshot::{PortKind, Southbound};

pub(super) fn search(db: &Southbound, search: &mut Search) {
    let here = search.chassis;
    let seat = |label: String, port: &Binding| {
        let places: Vec<_> =
            port.chassis.and_then(|uuid| db.chassis_name(uuid)).cloned().into_iter().collect();
        Seat { port: label, here: places.iter().any(|place| **place == *here), places, up: port.up }
    };
    let physnets = |switch: Uuid| -> Physnets {
        db.localnets()
            .filter(|port| port.datapath == switch)
            .filter_map(|port| port.physnet.clone())
            .collect()
    };

    // The gateways that lead to each tenant switch, and to each load balancer.
    let (mut by_switch, mut by_balancer) = (BTreeMap::<_, Vec<_>>::new(), BTreeMap::<_, Vec<_>>::new());
    for port in db.all_bindings().filter(|port| port.kind == PortKind::ChassisRedirect) {
        let Some(outside) = port.name.strip_prefix("cr-lrp-").and_then(|id| db.binding(id)) else { continue };
        let id = &outside.name;
        let gateway =
            Gateway { seat: seat(format!("gateway port {id}"), port), physnets: physnets(outside.datapath) };
        let at_gateway = |what: String| (what, Rule::AtGateways(vec![gateway.clone()], None));
        let own: Vec<_> = port.details.ips().collect();
        search.offer(own.iter().copied(), id, || at_gateway("a router's gateway address".to_owned()));
        for entry in &outside.nat {
            let floating = entry.ips.iter().copied().filter(|ip| !own.contains(ip));
            match db.binding(&entry.resident).filter(|_| entry.resident != port.name) {
                None => search.offer(floating, id, || at_gateway("a centralised floating IP".to_owned())),
                Some(port) => search.offer(floating, &port.name, || {
                    let rule =
                        Rule::With(seat(format!("port {}", port.name), port), gateway.physnets.clone());
                    ("a distributed floating IP".to_owned(), rule)
                }),
            }
        }

        let interfaces =
            db.on_datapath(port.datapath).filter(|port| port.kind == PortKind::Patch && !port.redirected);
        let mut switches: Vec<_> =
            interfaces.filter_map(|port| Some(db.binding(port.peer.as_ref()?)?.datapath)).collect();
        switches.sort();
        switches.dedup();
        for balancer in db.balancers_of(port.datapath, switches.iter().copied()) {
            search.offer(balancer.forwarded.iter().copied(), &balancer.name, || {
                at_gateway("a floating IP with port forwarding".to_owned())
            });
            by_balancer.entry(&balancer.name).or_default().push(gateway.clone());
        }
        switches.into_iter().for_each(|switch| by_switch.entry(switch).or_default().push(gateway.clone()));
    }

    for port in db.all_bindings() {
        let (id, ips) = (&port.name, port.details.ips());
        let gateways = || by_switch.get(&port.datapath).cloned().unwrap_or_default();
        match (port.kind, &port.balancer) {
            (PortKind::Plain | PortKind::Virtual, Some(balancer)) => search.offer(ips, balancer, || {
                let rule = match physnets(port.datapath) {
                    physnets if physnets.is_empty() => Rule::Tenant(gateways(), None),
                    physnets => Rule::AtGateways(
                        by_balancer.get(balancer).cloned().unwrap_or_default(),
                        Some(physnets),
                    ),
                };
                (format!("a VIP of load balancer {balancer}"), rule)
            }),
            (PortKind::Plain | PortKind::Virtual, None) => search.offer(ips, id, || {
                holder::of_port(
                    port.kind,
                    seat(format!("port {id}"), port),
                    physnets(port.datapath),
                    gateways,
                )
            }),
            (PortKind::Patch, _) if !port.redirected && id.starts_with("lrp-") => {
                let Some(peer) = port.peer.as_ref().and_then(|peer| db.binding(peer)) else { continue };
                search.offer(ips, &peer.name, || {
                    (format!("router interface {}", peer.name), Rule::Never(ROUTER_INTERFACE))
                });
                search.offer(port.details.addresses.iter().map(|cidr| cidr.trunc()), "", || {
                    let gateways = by_switch.get(&peer.datapath).cloned().unwrap_or_default();
                    ("a tenant subnet".to_owned(), Rule::Tenant(gateways, None))
                });
            }
            (PortKind::Other, _) => {
                search.offer(ips, id, || (format!("the address of port {id}"), Rule::Never(OTHER_TYPE)))
            }
            _ => {}
        }
    }
}
