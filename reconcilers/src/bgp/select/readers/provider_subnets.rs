//! Finds the subnets of provider networks. OVN has no row for a subnet, so they are read from the ports in them.
//!
//! Every network with a localnet port counts, mapped on this node or not: an announcement reaches the whole fabric.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::sync::Arc;

use ipnet::IpNet;
use uuid::Uuid;

use super::nb;
use crate::bgp::select::exclusion::Purpose;
use crate::bgp::select::policy::Ranges;
use crate::settings::Tenants;
use crate::snapshot::{Northbound, Ovn, PortDetails, PortKind, Southbound};

/// What the ports of one provider switch show.
#[derive(Default)]
struct Network {
    subnets: BTreeSet<IpNet>,
    /// Floating IPs and ports without a noted subnet. A subnet that holds only these shows in no other way.
    addresses: Vec<IpAddr>,
    /// The address of each other port, with its subnet.
    ports: Vec<IpNet>,
    /// For each subnet, the router interface that has its first address.
    first_routers: BTreeMap<IpNet, Arc<str>>,
    has_gateway_ports: bool,
}

impl Network {
    fn add_port(&mut self, name: &Arc<str>, kind: PortKind, port: &PortDetails) {
        self.subnets.extend(port.cidrs.iter().map(IpNet::trunc));
        self.ports.extend(&port.cidrs);
        if port.cidrs.is_empty() {
            self.addresses.extend(port.ips());
        }
        let is_first =
            |cidr: &&IpNet| cidr.hosts().take(2).find(|ip| *ip != cidr.network()) == Some(cidr.addr());
        let default_gateways =
            port.cidrs.iter().filter(|cidr| is_first(cidr) || cidr.addr() == cidr.network());
        if kind.is_router_link() {
            self.first_routers.extend(default_gateways.map(|cidr| (cidr.trunc(), name.clone())));
        }
    }

    /// Adds the ranges to protect.
    ///
    /// A network that is no router's external one may be a tenant network of type VLAN, which has a localnet port
    /// too. The router at Neutron's default gateway address may therefore expose it. If only `scoped` subnets are
    /// exposed, the operator has had a say in those, while this network's range may be just another tenant's
    /// choice. Then only its addresses in use are protected.
    fn add_to(self, ranges: &mut Ranges, scoped: bool) {
        let own_router =
            |subnet| self.first_routers.get(&subnet).filter(|_| !self.has_gateway_ports).cloned();
        if scoped && !self.has_gateway_ports {
            for port in &self.ports {
                ranges.insert(port.addr().into(), Purpose::ProviderSubnet, own_router(port.trunc()));
            }
        } else {
            self.subnets.iter().for_each(|it| ranges.insert(*it, Purpose::ProviderSubnet, own_router(*it)));
        }
        for ip in self.addresses.iter().filter(|ip| !self.subnets.iter().any(|subnet| subnet.contains(*ip))) {
            ranges.insert((*ip).into(), Purpose::ProviderSubnet, None);
        }
    }
}

/// Reads the subnets of these provider switches. The cache counts on their not depending on where a port is, or on
/// whether it is up.
pub(crate) fn provider_subnets(ovn: &Ovn, tenants: &Tenants, switches: &BTreeSet<Uuid>) -> Ranges {
    let mut ranges = Ranges::default();
    for &switch in switches {
        let network = match ovn {
            Ovn::Southbound(view) => southbound(&view.rows, switch),
            Ovn::Northbound(view) => northbound(&view.rows, switch),
        };
        network.add_to(&mut ranges, !tenants.address_scopes.is_empty());
    }
    ranges
}

fn southbound(db: &Southbound, switch: Uuid) -> Network {
    let mut network = Network::default();
    for port in db.on_datapath(switch) {
        network.add_port(&port.name, port.kind, &port.details);
        network.addresses.extend(port.nat.iter().flat_map(|entry| &entry.ips));
        network.has_gateway_ports |= db.link_at(port).is_some_and(|link| link.is_gateway());
    }
    network
}

fn northbound(db: &Northbound, switch: Uuid) -> Network {
    let mut network = Network::default();
    let Some(switch) = db.switch(switch) else { return network };
    db.ports_of(switch).for_each(|port| network.add_port(&port.name, port.kind, &port.details));
    // The Southbound database has nothing of a disabled router, and both drivers must protect the same.
    let links = db.ports_of(switch).filter_map(|port| db.link_at(port));
    for gateway in links.filter(|link| link.is_gateway && link.router.enabled) {
        network.has_gateway_ports = true;
        let addresses = nb::addresses(db, gateway);
        network.addresses.extend(addresses.centralised.into_iter().chain(addresses.distributed));
    }
    network
}
