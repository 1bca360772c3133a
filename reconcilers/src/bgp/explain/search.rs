//! Searches OVN for what holds an address. Where that is announced is for the readers to say.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::sync::Arc;

use ipnet::IpNet;
use uuid::Uuid;

use crate::bgp::select::{PortLocation, nb, sb, without_link_local};
use crate::snapshot::nb::RouterLink;
use crate::snapshot::{Northbound, Ovn, PortKind, Southbound};

/// Something in OVN that has an address.
pub(super) struct Holder {
    pub prefix: IpNet,
    /// The id of the port or load balancer.
    pub id: Arc<str>,
    pub kind: HolderKind,
}

#[derive(Clone)]
pub(super) enum HolderKind {
    Port {
        location: PortLocation,
        is_virtual: bool,
        on_provider: bool,
    },
    Vip,
    Subnet,
    Gateway,
    CentralisedFloatingIp,
    DistributedFloatingIp,
    PortForwarding,
    BalancerFloatingIp,
    /// A NAT row that belongs to no gateway.
    StrayFloatingIp,
    /// A floating IP that Neutron notes on a port, and that no gateway has.
    NotedFloatingIp,
    RouterInterface,
    /// The switch's end of a link whose router has no bindings. That is all that northd keeps of a disabled router.
    DisabledRouterPort,
    OtherPort,
}

impl fmt::Display for Holder {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let id = &self.id;
        match self.kind {
            HolderKind::Port { is_virtual, on_provider, .. } => {
                let what = if is_virtual { "a virtual IP" } else { "a port's address" };
                write!(f, "{what} on a {} network", if on_provider { "provider" } else { "tenant" })
            }
            HolderKind::Vip => write!(f, "a VIP of load balancer {id}"),
            HolderKind::Subnet => write!(f, "a tenant subnet"),
            HolderKind::Gateway => write!(f, "a router's gateway address"),
            HolderKind::CentralisedFloatingIp => write!(f, "a centralised floating IP"),
            HolderKind::DistributedFloatingIp => write!(f, "a distributed floating IP"),
            HolderKind::PortForwarding => write!(f, "a floating IP with port forwarding"),
            HolderKind::BalancerFloatingIp => write!(f, "a floating IP of load balancer {id}"),
            HolderKind::StrayFloatingIp => write!(f, "a floating IP"),
            HolderKind::NotedFloatingIp => write!(f, "the floating IP that Neutron notes on port {id}"),
            HolderKind::RouterInterface => write!(f, "router interface {id}"),
            HolderKind::DisabledRouterPort => write!(f, "the address of router port {id}"),
            HolderKind::OtherPort => write!(f, "the address of port {id}"),
        }
    }
}

/// Returns the holders that `matches` accepts. This costs what the cloud holds.
pub(super) fn holders(ovn: &Ovn, matches: &dyn Fn(&Holder) -> bool) -> Vec<Holder> {
    let mut search = Search { matches, provider_switches: ovn.provider_switches(), found: Vec::new() };
    match ovn {
        Ovn::Southbound(view) => search.southbound(&view.rows),
        Ovn::Northbound(view) => search.northbound(&view.rows),
    }
    search.found
}

struct Search<'a> {
    matches: &'a dyn Fn(&Holder) -> bool,
    provider_switches: BTreeSet<Uuid>,
    found: Vec<Holder>,
}

impl Search<'_> {
    fn add(&mut self, prefixes: impl IntoIterator<Item: Into<IpNet>>, id: &Arc<str>, kind: HolderKind) {
        let holder = |prefix| Holder { prefix, id: id.clone(), kind: kind.clone() };
        self.found.extend(prefixes.into_iter().map(Into::into).map(holder).filter(self.matches));
    }

    fn add_interface(&mut self, addresses: &[IpNet], id: &Arc<str>) {
        let addresses = without_link_local(addresses);
        self.add(addresses.iter().map(IpNet::addr), id, HolderKind::RouterInterface);
        self.add(addresses.iter().map(IpNet::trunc), id, HolderKind::Subnet);
    }

    fn port(&self, kind: PortKind, switch: Uuid, location: PortLocation) -> HolderKind {
        let on_provider = self.provider_switches.contains(&switch);
        HolderKind::Port { location, is_virtual: kind == PortKind::Virtual, on_provider }
    }

    fn southbound(&mut self, db: &Southbound) {
        let (mut translated, mut vip_ports) = (BTreeSet::new(), BTreeMap::new());
        for (_, link) in db.all_gateways() {
            let balancers = db.balancers_of(link.router());
            let addresses = sb::addresses(db, link, &balancers);
            translated.extend(addresses.all());
            self.add(addresses.own.iter().map(IpNet::addr), &addresses.id, HolderKind::Gateway);
            self.add(addresses.centralised, &addresses.id, HolderKind::CentralisedFloatingIp);
            for entry in link.outer.nat.iter().filter(|entry| !link.serves(entry)) {
                let port = entry.resident.clone().unwrap_or_default();
                self.add(entry.ips.iter().copied(), &port, HolderKind::DistributedFloatingIp);
            }
            for balancer in balancers {
                let forwarded = balancer.forwarded.iter().filter(|ip| addresses.forwarded.contains(ip));
                self.add(forwarded.copied(), &balancer.name, HolderKind::PortForwarding);
                for switch in db.links_of(link.router()).map(|link| link.switch()) {
                    let ports = balancer.frontends.iter().filter_map(|ip| db.reserving(switch, *ip));
                    vip_ports.extend(ports.map(|port| (port.uuid, &balancer.name)));
                }
            }
        }
        for port in db.bindings.iter() {
            let (id, ips) = (&port.name, port.details.ips());
            let untranslated = port.noted_floating_ip.filter(|ip| !translated.contains(ip));
            self.add(untranslated, id, HolderKind::NotedFloatingIp);
            let lacks_peer = || port.peer.as_ref().is_some_and(|peer| db.binding(peer).is_none());
            if let Some(balancer) = port.balancer.as_ref().or(vip_ports.get(&port.uuid).copied()) {
                self.add(ips, balancer, HolderKind::Vip);
            } else if port.kind.is_host() {
                let location = PortLocation::of_binding(db, format!("port {id}"), port);
                self.add(ips, id, self.port(port.kind, port.datapath, location));
            } else if port.kind == PortKind::Other {
                self.add(ips, id, HolderKind::OtherPort);
            } else if port.kind.is_router_link() && lacks_peer() {
                self.add(ips, id, HolderKind::DisabledRouterPort);
            } else if let Some(link) =
                db.link_at(port).filter(|it| it.outer.uuid == port.uuid && !it.is_gateway())
            {
                self.add_interface(&link.inner.details.addresses, id);
            }
        }
    }

    fn northbound(&mut self, db: &Northbound) {
        for router in db.routers.iter() {
            let gateways = db.gateways_of(router);
            for addresses in gateways.iter().map(|link| nb::addresses(db, *link)) {
                self.add(addresses.own.iter().map(IpNet::addr), &addresses.id, HolderKind::Gateway);
            }
            for nat in db.nats_of(router) {
                let kind = match router.distributes(nat) {
                    _ if RouterLink::serving(&gateways, nat).is_empty() => HolderKind::StrayFloatingIp,
                    Some(_) => HolderKind::DistributedFloatingIp,
                    None => HolderKind::CentralisedFloatingIp,
                };
                self.add(nat.floating_ip(), &nat.logical_port.clone().unwrap_or_default(), kind);
            }
        }
        let mut vip_ports = BTreeMap::new();
        for balancer in db.balancers.iter() {
            vip_ports.extend(balancer.vips.iter().map(|(_, port)| (port, &balancer.name)));
            self.add(balancer.forwarded.iter().copied(), &balancer.name, HolderKind::PortForwarding);
            self.add(balancer.floating_ips.iter().copied(), &balancer.name, HolderKind::BalancerFloatingIp);
        }
        for port in db.ports.iter() {
            let (id, ips) = (&port.name, port.details.ips());
            if let Some(balancer) = vip_ports.get(id).filter(|_| port.kind.is_workload()) {
                self.add(ips, balancer, HolderKind::Vip);
            } else if port.kind.is_host() {
                let switch = db.switch_of(port).map(|switch| switch.uuid).unwrap_or_default();
                self.add(ips, id, self.port(port.kind, switch, PortLocation::of_switch_port(db, port)));
            } else if port.kind == PortKind::Other {
                self.add(ips, id, HolderKind::OtherPort);
            } else if let Some(link) = db.link_at(port).filter(|link| !link.is_gateway) {
                self.add_interface(&link.inner.networks, id);
            }
        }
    }
}
