//! Searches OVN for what holds an address. Where that is announced is for the readers to say.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::net::IpAddr;
use std::sync::Arc;

use ipnet::IpNet;
use itertools::Itertools;
use uuid::Uuid;

use crate::bgp::select::{PortLocation, nb, sb, without_link_local};
use crate::snapshot::nb::RouterLink;
use crate::snapshot::sb::Binding;
use crate::snapshot::{Northbound, Ovn, PortKind, Southbound};

/// Something in OVN that has an address.
pub(super) struct Holder {
    pub prefix: IpNet,
    /// The id of the port or load balancer.
    pub id: Arc<str>,
    pub kind: HolderKind,
    pub ties: Ties,
}

/// What the search came across on its way to a holder. The rest of its owner is looked up from these.
#[derive(Clone, Default)]
pub(super) struct Ties {
    /// The port that has the address, or that a floating IP leads to.
    pub port: Option<Arc<str>>,
    pub router: Option<Arc<str>>,
    pub fixed_ip: Option<IpAddr>,
}

impl Ties {
    fn with_port(self, port: &Arc<str>) -> Self {
        Self { port: Some(port.clone()), ..self }
    }

    /// Takes the router's id from the switch's end of a link, which is Neutron's port.
    fn at_link(outer: &Binding) -> Self {
        Self { router: outer.details.labels.as_ref().and_then(|it| it.device.clone()), ..Self::default() }
    }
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

/// Tells whether OVN may have rows that are not among these: a daemon has only the rows that it asked for.
pub(super) fn is_partial(ovn: &Ovn) -> bool {
    let is_unread = match ovn {
        Ovn::Southbound(view) => view.is_unread(),
        Ovn::Northbound(view) => view.is_unread(),
    };
    is_unread || !ovn.conditions().0.is_empty()
}

/// Hands each holder to `visit`. This costs what the cloud holds.
pub(super) fn each_holder(ovn: &Ovn, mut visit: impl FnMut(Holder)) {
    let mut search =
        Search { visit: &mut visit, provider_switches: ovn.provider_switches(), is_partial: is_partial(ovn) };
    match ovn {
        Ovn::Southbound(view) => search.southbound(&view.rows),
        Ovn::Northbound(view) => search.northbound(&view.rows),
    }
}

struct Search<'a> {
    visit: &'a mut dyn FnMut(Holder),
    provider_switches: BTreeSet<Uuid>,
    is_partial: bool,
}

impl Search<'_> {
    fn add(
        &mut self,
        prefixes: impl IntoIterator<Item: Into<IpNet>>,
        id: &Arc<str>,
        kind: HolderKind,
        ties: &Ties,
    ) {
        for prefix in prefixes.into_iter().map(Into::into) {
            (self.visit)(Holder { prefix, id: id.clone(), kind: kind.clone(), ties: ties.clone() });
        }
    }

    fn add_interface(&mut self, addresses: &[IpNet], id: &Arc<str>, ties: &Ties) {
        let addresses = without_link_local(addresses);
        self.add(addresses.iter().map(IpNet::addr), id, HolderKind::RouterInterface, ties);
        self.add(addresses.iter().map(IpNet::trunc), id, HolderKind::Subnet, ties);
    }

    fn port(&self, kind: PortKind, switch: Uuid, location: PortLocation) -> HolderKind {
        let on_provider = self.provider_switches.contains(&switch);
        HolderKind::Port { location, is_virtual: kind == PortKind::Virtual, on_provider }
    }

    /// Adds what the switch's end of a gateway says by itself, if the router's end is not among the rows.
    fn add_lone_gateway(&mut self, outer: &Binding) {
        let (id, router) = (&outer.name, Ties::at_link(outer));
        self.add(outer.details.ips(), id, HolderKind::Gateway, &router.clone().with_port(id));
        for entry in &outer.nat {
            let ips = entry.ips.iter().copied().filter(|ip| !outer.details.ips().contains(ip));
            match entry.resident.as_ref().filter(|resident| !resident.starts_with("cr-")) {
                Some(port) => {
                    self.add(ips, port, HolderKind::DistributedFloatingIp, &router.clone().with_port(port))
                }
                None => self.add(ips, id, HolderKind::CentralisedFloatingIp, &router),
            }
        }
    }

    fn southbound(&mut self, db: &Southbound) {
        let (mut translated, mut vip_ports) = (BTreeSet::new(), BTreeMap::new());
        for (_, link) in db.all_gateways() {
            let (balancers, router) = (db.balancers_of(link.router()), Ties::at_link(link.outer));
            let addresses = sb::addresses(db, link, &balancers);
            translated.extend(addresses.all());
            let own = router.clone().with_port(&addresses.id);
            self.add(addresses.own.iter().map(IpNet::addr), &addresses.id, HolderKind::Gateway, &own);
            self.add(addresses.centralised, &addresses.id, HolderKind::CentralisedFloatingIp, &router);
            for entry in link.outer.nat.iter().filter(|entry| !link.serves(entry)) {
                let port = entry.resident.clone().unwrap_or_default();
                let ties = router.clone().with_port(&port);
                self.add(entry.ips.iter().copied(), &port, HolderKind::DistributedFloatingIp, &ties);
            }
            for balancer in balancers {
                let forwarded = balancer.forwarded.iter().filter(|ip| addresses.forwarded.contains(ip));
                self.add(forwarded.copied(), &balancer.name, HolderKind::PortForwarding, &router);
                for switch in db.links_of(link.router()).map(|link| link.switch()) {
                    let ports = balancer.frontends.iter().filter_map(|ip| db.reserving(switch, *ip));
                    vip_ports.extend(ports.map(|port| (port.uuid, &balancer.name)));
                }
            }
        }
        for port in db.bindings.iter() {
            let (id, ips, own) = (&port.name, port.details.ips(), &Ties::default().with_port(&port.name));
            let untranslated =
                port.noted_floating_ip.filter(|ip| !translated.contains(ip) && !self.is_partial);
            self.add(untranslated, id, HolderKind::NotedFloatingIp, own);
            let lacks_peer = || port.peer.as_ref().is_some_and(|peer| db.binding(peer).is_none());
            if let Some(balancer) = port.balancer.as_ref().or(vip_ports.get(&port.uuid).copied()) {
                self.add(ips, balancer, HolderKind::Vip, own);
            } else if port.kind.is_host() {
                let location = PortLocation::of_binding(db, format!("port {id}"), port);
                self.add(ips, id, self.port(port.kind, port.datapath, location), own);
            } else if matches!(port.kind, PortKind::Localport | PortKind::Other) {
                self.add(ips, id, HolderKind::OtherPort, own);
            } else if port.kind.is_router_link() && lacks_peer() {
                if !self.is_partial {
                    self.add(ips, id, HolderKind::DisabledRouterPort, &Ties::at_link(port).with_port(id));
                } else if !port.nat.is_empty() {
                    self.add_lone_gateway(port);
                }
            } else if let Some(link) =
                db.link_at(port).filter(|it| it.outer.uuid == port.uuid && !it.is_gateway())
            {
                self.add_interface(&link.inner.details.addresses, id, &Ties::at_link(port).with_port(id));
            }
        }
    }

    fn northbound(&mut self, db: &Northbound) {
        let mut routers_of_balancers = BTreeMap::new();
        for router in db.routers.iter() {
            let gateways = db.gateways_of(router);
            let ties = Ties { router: Some(router.id.clone()), ..Ties::default() };
            for addresses in gateways.iter().map(|link| nb::addresses(db, *link)) {
                let own = ties.clone().with_port(&addresses.id);
                self.add(addresses.own.iter().map(IpNet::addr), &addresses.id, HolderKind::Gateway, &own);
            }
            for nat in db.nats_of(router) {
                let kind = match router.distributes(nat) {
                    _ if RouterLink::serving(&gateways, nat).is_empty() => HolderKind::StrayFloatingIp,
                    Some(_) => HolderKind::DistributedFloatingIp,
                    None => HolderKind::CentralisedFloatingIp,
                };
                let (port, fixed_ip) =
                    (nat.logical_port.clone(), nat.logical_ip.as_ref().ok().map(IpNet::addr));
                let id = port.clone().unwrap_or_default();
                self.add(nat.floating_ip(), &id, kind, &Ties { port, fixed_ip, ..ties.clone() });
            }
            routers_of_balancers.extend(db.balancers_of(router).iter().map(|it| (&it.name, &router.id)));
        }
        let mut vip_ports = BTreeMap::new();
        for balancer in db.balancers.iter() {
            vip_ports.extend(balancer.vips.iter().map(|(_, port)| (port, &balancer.name)));
            let router = routers_of_balancers.get(&balancer.name).map(|id| Arc::clone(id));
            let mut ties = Ties { router, ..Ties::default() };
            self.add(balancer.forwarded.iter().copied(), &balancer.name, HolderKind::PortForwarding, &ties);
            if let Ok((vip, port)) = balancer.vips.iter().filter(|(vip, _)| vip.is_ipv4()).exactly_one() {
                ties = Ties { fixed_ip: Some(*vip), ..ties.with_port(port) };
            }
            self.add(
                balancer.floating_ips.iter().copied(),
                &balancer.name,
                HolderKind::BalancerFloatingIp,
                &ties,
            );
        }
        for port in db.ports.iter() {
            let (id, ips, own) = (&port.name, port.details.ips(), &Ties::default().with_port(&port.name));
            if let Some(balancer) = vip_ports.get(id).filter(|_| port.kind.is_workload()) {
                self.add(ips, balancer, HolderKind::Vip, own);
            } else if port.kind.is_host() {
                let switch = db.switch_of(port).map(|switch| switch.uuid).unwrap_or_default();
                self.add(ips, id, self.port(port.kind, switch, PortLocation::of_switch_port(db, port)), own);
            } else if matches!(port.kind, PortKind::Localport | PortKind::Other) {
                self.add(ips, id, HolderKind::OtherPort, own);
            } else if let Some(link) = db.link_at(port).filter(|link| !link.is_gateway) {
                let ties = Ties { router: Some(link.router.id.clone()), ..own.clone() };
                self.add_interface(&link.inner.networks, id, &ties);
            }
        }
    }
}
