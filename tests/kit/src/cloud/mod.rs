//! A cloud as its operator thinks of it, and the rows that Neutron and OVN would hold for it.

mod agreement;
mod nb;
mod random;
mod rows;
mod sb;
mod switch;
mod topologies;

pub use rows::{edit, id, insert};
pub use switch::Tunnel;

use std::collections::BTreeSet;
use std::net::IpAddr;

use ipnet::IpNet;
use reconcilers::db::{Datum, Dump};
use reconcilers::net::Mac;
use reconcilers::settings::Driver;
use reconcilers::snapshot::{Ovn, Snapshot};

use crate::neutron;
pub use crate::neutron::{map, set};

/// The chassis that the tests reconcile.
pub const HERE: &str = "node-1";
/// Another chassis of the same cloud.
pub const THERE: &str = "node-2";

pub const PROJECTS: [&str; 2] = ["red", "blue"];

/// Returns the project of a port, which depends only on its name.
pub fn project(port: &str) -> &'static str {
    PROJECTS[usize::from(mac(port).0[5] % 2)]
}

pub fn hostname(chassis: &str) -> String {
    format!("{chassis}.example.org")
}

pub fn ip(text: &str) -> IpAddr {
    text.parse().unwrap()
}

/// Returns a MAC address that depends only on the name.
pub fn mac(name: &str) -> Mac {
    let [a, b, c, ..] = *id(name).as_bytes();
    Mac([0xfa, 0x16, 0x3e, a, b, c])
}

#[derive(Clone, Debug, Default)]
pub struct Network {
    pub name: String,
    /// Each subnet is written with the address of its router interface, such as 10.0.0.1/24.
    pub subnets: Vec<IpNet>,
    pub physnet: Option<String>,
    pub tag: Option<u16>,
    pub scope: Option<String>,
    /// The OpenFlow number of the network's patch port, once ovn-controller has made that port.
    pub ofport: Option<i64>,
    /// Its `neutron_bgpvpn:` keys, as `type=l3 vni=1001`.
    pub vpn: String,
    pub dhcp: bool,
    /// Its switch is named after a segment, while its `external_ids` go on naming the network.
    pub by_segment: bool,
}

#[derive(Clone, Debug, Default)]
pub struct Port {
    pub name: String,
    pub network: String,
    pub ips: Vec<IpAddr>,
    pub chassis: Option<&'static str>,
    pub up: bool,
    pub is_virtual: bool,
    /// An SR-IOV or bare-metal port. `chassis` is the gateway node that has claimed it.
    pub is_external: bool,
    /// The port of a network's metadata service, which no chassis claims.
    pub is_local: bool,
    /// The parent of a trunk's subport. `chassis` and `migrating_to` must be the parent's.
    pub parent: Option<String>,
    pub migrating_to: Option<&'static str>,
}

#[derive(Clone, Debug, Default)]
pub struct Router {
    pub name: String,
    pub gateway: Port,
    pub more_gateways: Vec<Port>,
    /// The whole router is on the chassis of `gateway`.
    pub pinned: bool,
    pub disabled: bool,
    /// The device owner of its interfaces, if not the usual one.
    pub interface_owner: Option<&'static str>,
    /// It has one interface on each network, with an address in every subnet.
    pub shares_interfaces: bool,
    pub snat: bool,
    /// The `neutron_bgpvpn:` keys of all its ports.
    pub vpn: String,
    pub networks: Vec<String>,
}

/// A floating IP.
#[derive(Clone, Debug)]
pub struct Floating {
    pub ip: IpAddr,
    pub router: String,
    pub port: String,
    pub distributed: bool,
}

#[derive(Clone, Debug, Default)]
pub struct Balancer {
    pub name: String,
    pub routers: Vec<String>,
    /// The first is the VIP; the others are additional ones. Port forwarding has none.
    pub vips: Vec<Port>,
    pub floating: Option<IpAddr>,
    /// Its user made the VIP ports, so they have neither the provider's name nor its owner.
    pub has_users_ports: bool,
}

/// A cloud with the chassis [`HERE`] and [`THERE`].
#[derive(Clone, Debug, Default)]
pub struct Cloud {
    /// The `ovn-bridge-mappings` of [`HERE`].
    pub mappings: String,
    /// `br-ex` has a port on a physical segment.
    pub has_nic: bool,
    /// The ports that have an interface on [`HERE`].
    pub plugged: BTreeSet<String>,
    pub tunnel: Tunnel,
    /// OVN has no row for [`HERE`], and so binds nothing there. Neutron still asks for the same places.
    pub is_unregistered: bool,
    /// [`HERE`] is in no gateway's chassis group.
    pub is_in_no_group: bool,
    /// A port that migrates has no activation strategy, and Neutron notes no host on it.
    pub has_bare_migrations: bool,
    pub networks: Vec<Network>,
    pub ports: Vec<Port>,
    pub routers: Vec<Router>,
    pub floating: Vec<Floating>,
    pub balancers: Vec<Balancer>,
}

/// The bridges that the node has, mapped or not.
pub const BRIDGES: [&str; 3] = ["br-ex", "br-provider-a", "br-provider-b"];

/// The bridges of a second OVN's uplinks. Each has a NIC as port 1, and its patch port as port 2.
pub const UPLINKS: [&str; 2] = ["br-up1", "br-up2"];

fn vpn_keys(keys: &str) -> impl Iterator<Item = (String, String)> {
    let pairs = keys.split(' ').filter_map(|pair| pair.split_once('='));
    pairs.map(|(key, value)| (format!("neutron_bgpvpn:{key}"), value.to_owned()))
}

fn port(name: &str, network: &str, ips: &[&str], chassis: Option<&'static str>) -> Port {
    let ips = ips.iter().map(|text| ip(text)).collect();
    Port {
        name: name.into(),
        network: network.into(),
        ips,
        chassis,
        up: chassis.is_some(),
        ..Port::default()
    }
}

impl Cloud {
    /// Returns a cloud with the provider networks `public` (flat) and `vlan` (tag 101), the tenant network
    /// `private`, and no ports.
    pub fn small() -> Self {
        let mut cloud = Self { mappings: "physnet1:br-ex".into(), ..Self::default() };
        cloud.provider("public", &["203.0.113.1/24", "2001:db8:1::1/64"], "physnet1", None);
        cloud.provider("vlan", &["198.51.100.1/24", "2001:db8:2::1/64"], "physnet1", Some(101));
        cloud.network("private", &["10.0.0.1/24", "2a00:1::1/64"]);
        cloud
    }

    pub fn network(&mut self, name: &str, subnets: &[&str]) -> &mut Network {
        let subnets = subnets.iter().map(|text| text.parse().unwrap()).collect();
        pushed(&mut self.networks, Network { name: name.into(), subnets, ..Network::default() })
    }

    pub fn provider(
        &mut self,
        name: &str,
        subnets: &[&str],
        physnet: &str,
        tag: Option<u16>,
    ) -> &mut Network {
        let ofport = self.networks.len() as i64 + 1;
        let network = self.network(name, subnets);
        (network.physnet, network.tag, network.ofport) = (Some(physnet.into()), tag, Some(ofport));
        network
    }

    pub fn vm(&mut self, name: &str, network: &str, ips: &[&str], chassis: &'static str) -> &mut Port {
        pushed(&mut self.ports, port(name, network, ips, Some(chassis)))
    }

    /// Adds a router with a gateway port called `NAME-gw`.
    pub fn router(&mut self, name: &str, network: &str, ips: &[&str], chassis: &'static str) -> &mut Router {
        let gateway = port(&format!("{name}-gw"), network, ips, Some(chassis));
        pushed(&mut self.routers, Router { name: name.into(), gateway, snat: true, ..Router::default() })
    }

    /// Gives a router another gateway port, called `ROUTER-gw2`.
    pub fn second_gateway(&mut self, router: &str, network: &str, ips: &[&str], chassis: &'static str) {
        let gateway = port(&format!("{router}-gw2"), network, ips, Some(chassis));
        self.routers.iter_mut().find(|other| other.name == router).unwrap().more_gateways.push(gateway);
    }

    pub fn subport(&mut self, name: &str, network: &str, ips: &[&str], parent: &str) -> &mut Port {
        let Port { chassis, up, migrating_to, .. } = *self.find_port(parent).unwrap();
        let own = port(name, network, ips, chassis);
        pushed(&mut self.ports, Port { up, migrating_to, parent: Some(parent.into()), ..own })
    }

    pub fn floating_ip(&mut self, address: &str, router: &str, port: &str, distributed: bool) {
        self.floating.push(Floating {
            ip: ip(address),
            router: router.into(),
            port: port.into(),
            distributed,
        });
    }

    pub fn balancer(&mut self, name: &str, router: &str, network: &str, vips: &[&str]) -> &mut Balancer {
        let vips =
            vips.iter().enumerate().map(|(n, vip)| port(&format!("{name}-vip{n}"), network, &[vip], None));
        let balancer = Balancer {
            name: name.into(),
            routers: vec![router.into()],
            vips: vips.collect(),
            ..Balancer::default()
        };
        pushed(&mut self.balancers, balancer)
    }

    /// Adds port forwarding on a floating IP.
    pub fn forward(&mut self, address: &str, router: &str, protocol: &str) {
        let name = format!("pf-floatingip-{address}-{protocol}");
        self.balancers.push(Balancer {
            name,
            routers: vec![router.into()],
            floating: Some(ip(address)),
            ..Balancer::default()
        });
    }

    /// Sets a network's `neutron_bgpvpn:` keys, which are written as `type=l3 vni=1001`.
    pub fn annotate(&mut self, network: &str, keys: &str) {
        self.networks.iter_mut().find(|other| other.name == network).unwrap().vpn = keys.into();
    }

    pub fn find_port(&self, name: &str) -> Option<&Port> {
        self.ports.iter().find(|port| port.name == name)
    }

    pub fn find_router(&self, name: &str) -> &Router {
        self.routers.iter().find(|router| router.name == name).unwrap()
    }

    /// Returns the gateway ports of a router that have `ip` in their subnets, or else its first one.
    pub fn gateways_for<'a>(&self, router: &'a Router, ip: IpAddr) -> Vec<&'a Port> {
        let has_it =
            |port: &&Port| self.cidrs(port).iter().any(|cidr| cidr.parse::<IpNet>().unwrap().contains(&ip));
        let found: Vec<_> = router.gateways().filter(has_it).collect();
        if found.is_empty() { vec![&router.gateway] } else { found }
    }

    pub fn find_network(&self, name: &str) -> &Network {
        self.networks.iter().find(|network| network.name == name).unwrap()
    }

    /// Returns a port's addresses, each with the prefix length of its subnet.
    fn cidrs(&self, port: &Port) -> Vec<String> {
        let subnets = &self.find_network(&port.network).subnets;
        let length = |ip| subnets.iter().find(|subnet| subnet.contains(ip)).map_or(32, IpNet::prefix_len);
        port.ips.iter().map(|ip| format!("{ip}/{}", length(ip))).collect()
    }

    /// Returns a router's interface ports: one for each subnet, or for each network if it shares them.
    pub fn interfaces(&self, router: &Router) -> Vec<Port> {
        let mut ports = Vec::new();
        for network in &router.networks {
            let addresses: Vec<_> = self.find_network(network).subnets.iter().map(IpNet::addr).collect();
            let each = if router.shares_interfaces { addresses.len().max(1) } else { 1 };
            for (n, ips) in addresses.chunks(each).enumerate() {
                let name = format!("{}-{network}-{n}", router.name);
                ports.push(Port { ips: ips.into(), ..port(&name, network, &[], None) });
            }
        }
        ports
    }

    fn router_port_notes(&self, router: &Router, port: &Port) -> Datum {
        let is_gateway = router.gateways().any(|gateway| gateway.name == port.name);
        let owner =
            router.interface_owner.filter(|_| !is_gateway).unwrap_or(neutron::router_port_owner(is_gateway));
        self.notes(
            port,
            &[("neutron:device_owner", owner.to_owned()), ("neutron:device_id", router.name.clone())],
        )
    }

    /// Returns the `external_ids` that Neutron gives a port, and that northd copies.
    fn notes(&self, port: &Port, more: &[(&str, String)]) -> Datum {
        let scope = self.find_network(&port.network).scope.clone().unwrap_or_default();
        let host_key = if port.is_virtual { "neutron:parent_hostname" } else { "neutron:host_id" };
        let host = match port.chassis {
            _ if port.parent.is_some() || self.has_bare_migrations && port.migrating_to.is_some() => None,
            // The machine of an external port is not on the node that claims the port.
            Some(claimer) if port.is_external => Some(if claimer == HERE { THERE } else { HERE }),
            chassis => chassis,
        };
        let floating = self.floating.iter().find(|floating| floating.port == port.name);
        let mut notes = vec![
            ("neutron:cidrs", self.cidrs(port).join(" ")),
            ("neutron:subnet_pool_addr_scope4", scope.clone()),
            ("neutron:subnet_pool_addr_scope6", scope),
            ("neutron:port_fip", floating.map(|floating| floating.ip.to_string()).unwrap_or_default()),
            (host_key, host.map(hostname).unwrap_or_default()),
        ];
        notes.push(("neutron:network_name", neutron::row_name(&port.network)));
        let is_gateway = self.routers.iter().flat_map(Router::gateways).any(|it| it.name == port.name);
        notes.extend((!is_gateway).then(|| ("neutron:project_id", project(&port.name).to_owned())));
        notes.extend_from_slice(more);
        let router = self.routers.iter().find(|router| port.name.starts_with(&format!("{}-", router.name)));
        let notes = notes.into_iter().map(|(key, value)| (key.to_owned(), value));
        map(notes.chain(vpn_keys(router.map_or("", |router| &router.vpn))))
    }

    fn vip_notes(&self, balancer: &Balancer, n: usize) -> Datum {
        if balancer.has_users_ports {
            return self.notes(&balancer.vips[n], &[("neutron:port_name", "front".into())]);
        }
        let name = neutron::vip_port_name(&balancer.name, n);
        self.notes(
            &balancer.vips[n],
            &[("neutron:port_name", name), ("neutron:device_owner", neutron::VIP_OWNER.into())],
        )
    }

    /// Lists the chassis that every distributed gateway can be active on.
    fn group(&self) -> impl Iterator<Item = &'static str> {
        [HERE, THERE].into_iter().skip(self.is_in_no_group.into())
    }

    /// Returns the chassis that has claimed a port.
    fn claimer(&self, port: &Port) -> Option<&'static str> {
        port.chassis.filter(|chassis| !(self.is_unregistered && *chassis == HERE))
    }

    fn is_up(&self, port: &Port) -> bool {
        port.up && self.claimer(port) == port.chassis
    }

    /// Returns the OVN database that a driver reads.
    pub fn ovn(&self, driver: Driver) -> Dump {
        if driver == Driver::Northbound { self.northbound() } else { self.southbound() }
    }

    pub fn snapshot(&self, driver: Driver) -> Snapshot {
        self.snapshot_of(driver, &self.ovn(driver))
    }

    /// Returns a snapshot with OVN rows that a test has edited.
    pub fn snapshot_of(&self, driver: Driver, ovn: &Dump) -> Snapshot {
        let ovn = if driver == Driver::Northbound {
            Ovn::Northbound(ovn.view())
        } else {
            Ovn::Southbound(ovn.view())
        };
        Snapshot::new(self.ovs().view(), ovn)
    }
}

impl Router {
    pub fn gateways(&self) -> impl Iterator<Item = &Port> {
        std::iter::once(&self.gateway).chain(&self.more_gateways)
    }

    /// Returns the chassis on which one of the router's gateways is active.
    pub fn chassis_of(&self, gateway: &Port) -> Option<&'static str> {
        if self.pinned { self.gateway.chassis } else { gateway.chassis }
    }
}

impl Port {
    fn kind(&self) -> &'static str {
        match self {
            Self { is_virtual: true, .. } => "virtual",
            Self { is_external: true, .. } => "external",
            Self { is_local: true, .. } => "localport",
            _ => "",
        }
    }

    /// Returns the port whose interface this one is behind. A virtual port has a holder that the cloud does not list.
    pub fn interface(&self) -> Option<String> {
        let own = if self.is_virtual { format!("{}-holder", self.name) } else { self.name.clone() };
        (!self.is_external).then(|| self.parent.clone().unwrap_or(own))
    }

    /// Returns the `options` that Neutron sets.
    fn options(&self, cloud: &Cloud) -> Datum {
        let hosts: Vec<_> = self.chassis.into_iter().chain(self.migrating_to).map(hostname).collect();
        let is_requested = !hosts.is_empty() && self.kind().is_empty() && self.parent.is_none();
        let parents = self.interface().filter(|_| self.is_virtual).map(|holder| ("virtual-parents", holder));
        let has_strategy = is_requested && hosts.len() > 1 && !cloud.has_bare_migrations;
        let strategy = has_strategy.then(|| ("activation-strategy", "rarp".to_owned()));
        map([is_requested.then(|| ("requested-chassis", hosts.join(","))), strategy, parents]
            .into_iter()
            .flatten())
    }

    /// Returns the port's addresses in OVN's form, `MAC IP...`.
    fn addresses(&self) -> String {
        let ips: Vec<_> = self.ips.iter().map(IpAddr::to_string).collect();
        format!("{} {}", mac(&self.name), ips.join(" "))
    }
}

impl Balancer {
    fn vips_column(&self) -> Datum {
        let fronts = self.vips.iter().flat_map(|port| &port.ips).chain(&self.floating);
        let backend = |ip: &IpAddr| if ip.is_ipv4() { "10.0.0.9:80" } else { "[2a00:1::9]:80" };
        map(fronts.map(|ip| (std::net::SocketAddr::new(*ip, 80).to_string(), backend(ip))))
    }
}

/// Appends an item, and returns it for further changes.
fn pushed<T>(list: &mut Vec<T>, item: T) -> &mut T {
    list.push(item);
    list.last_mut().unwrap()
}
