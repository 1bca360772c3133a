//! A router's gateway port, and the addresses that packets reach through it. All readers share this.

use std::net::IpAddr;
use std::sync::Arc;

use ipnet::IpNet;
use uuid::Uuid;

use crate::bgp::select::announcement::{Origin, Path, Role};
use crate::bgp::select::exclusion::Exclusion;
use crate::bgp::select::policy::{Access, admit_subnet};
use crate::bgp::select::selection::Selection;
use crate::net::{Mac, is_ipv6_link_local};
use crate::settings::Tenants;
use crate::snapshot::Scopes;

pub(super) struct Gateway {
    /// The Neutron port's id.
    pub id: Arc<str>,
    pub mac: Option<Mac>,
    pub switch: Uuid,
    pub networks: Vec<IpNet>,
    /// The networks of the router's other gateway ports.
    pub siblings: Vec<IpNet>,
    pub access: Access,
}

/// A router's port on a tenant network.
pub(super) struct Interface<'a> {
    pub id: &'a Arc<str>,
    pub addresses: &'a [IpNet],
    pub scopes: &'a Scopes,
    /// The ranges that the router translates, if that keeps a subnet out.
    pub snat_ranges: &'a [IpNet],
}

/// A tenant subnet whose hosts are to be read, with its next hop. Only a survey has subnets that were refused.
pub(super) struct TenantSubnet {
    prefix: IpNet,
    via: Result<IpAddr, Exclusion>,
}

/// The addresses that a gateway answers for on its own network, whether or not this chassis can lead to it.
pub(crate) struct GatewayAddresses {
    /// The Neutron port's id.
    pub id: Arc<str>,
    pub own: Vec<IpNet>,
    /// The floating IPs that are served at the gateway.
    pub centralised: Vec<IpAddr>,
    pub distributed: Vec<IpAddr>,
    pub forwarded: Vec<IpAddr>,
}

impl GatewayAddresses {
    pub fn all(&self) -> impl Iterator<Item = IpAddr> {
        let translated = [&self.centralised, &self.distributed, &self.forwarded];
        self.own.iter().map(IpNet::addr).chain(translated.into_iter().flatten().copied())
    }
}

impl Gateway {
    pub fn origin(&self, role: Role, name: &Arc<str>) -> Origin {
        Origin { role, name: name.clone(), gateway: Some(self.id.clone()) }
    }

    pub fn offer_own_addresses(&self, found: &mut Selection) {
        for network in &self.networks {
            let path = Path::Direct { mac: self.mac, subnet: Some(network.trunc()) };
            found.offer(network.addr().into(), self.origin(Role::Gateway, &self.id), &self.access, Ok(path));
        }
    }

    pub fn offer_floating_ip(&self, ip: IpAddr, found: &mut Selection) {
        found.offer_ip(ip, self.origin(Role::CentralisedFloatingIp, &self.id), &self.access, self.mac);
    }

    /// Offers only what the gateway itself answers for. That is all that a pass lists of one that it cannot reach.
    pub fn offer_outside(&self, addresses: &GatewayAddresses, found: &mut Selection) {
        self.offer_own_addresses(found);
        addresses
            .centralised
            .iter()
            .chain(&addresses.forwarded)
            .for_each(|ip| self.offer_floating_ip(*ip, found));
    }

    /// Offers a floating IP with port forwarding, which `row` carries.
    pub fn offer_forwarding(&self, ip: IpAddr, row: &Arc<str>, found: &mut Selection) {
        if self.owns(ip) {
            found.offer_ip(ip, self.origin(Role::PortForwarding, row), &self.access, None);
        }
    }

    pub fn owns(&self, ip: IpAddr) -> bool {
        gateway_owns(ip, &self.networks, &self.siblings)
    }

    /// Warns of a floating IP that OVN serves here although it is on another gateway's subnet. Neutron names a
    /// router's first gateway in all its distributed NAT rows.
    pub fn warn_if_misplaced(&self, ip: IpAddr, found: &mut Selection) {
        if !self.owns(ip) {
            found.warn(format!(
                "floating IP {ip} is on the subnet of another gateway of its router, but OVN translates it only \
                 at gateway port {}, so answers that leave by the other are lost; clear gateway_port in its NAT row",
                self.id
            ));
        }
    }

    /// Offers the subnets of an interface, and returns those whose hosts are to be read.
    pub fn offer_subnets(
        &self,
        interface: &Interface,
        tenants: &Tenants,
        found: &mut Selection,
    ) -> Vec<TenantSubnet> {
        let Interface { id, addresses, scopes, snat_ranges } = interface;
        let mut subnets = Vec::new();
        for address in without_link_local(addresses) {
            let via = admit_subnet(tenants, address.addr(), scopes, snat_ranges, &self.networks);
            let path = via.clone().map(|via| Path::Subnet { via });
            found.offer(address.trunc(), self.origin(Role::TenantSubnet, id), &self.access, path);
            if via.is_ok() || found.is_survey {
                subnets.push(TenantSubnet { prefix: address.trunc(), via });
            }
        }
        subnets
    }

    /// Offers those of a tenant's addresses that are in one of `subnets`.
    pub fn offer_inside(
        &self,
        ips: impl IntoIterator<Item = IpAddr>,
        origin: Origin,
        is_in_use: bool,
        subnets: &[TenantSubnet],
        found: &mut Selection,
    ) {
        let access = self.access.clone().blocked_if(!is_in_use, Exclusion::PortDown);
        for ip in ips {
            if let Some(TenantSubnet { prefix, via }) = subnets.iter().find(|it| it.prefix.contains(&ip)) {
                let path = via.clone().map(|via| Path::Inside { subnet: *prefix, via });
                found.offer(ip.into(), origin.clone(), &access, path);
            }
        }
    }

    /// Offers what another router has on the tenant network that its own gateway is on.
    pub fn offer_nested(&self, inner: &GatewayAddresses, subnets: &[TenantSubnet], found: &mut Selection) {
        self.offer_inside(inner.all(), self.origin(Role::TenantHost, &inner.id), true, subnets, found);
    }
}

/// Tells whether an address that the router translates belongs to the gateway with these `networks`. It does
/// unless it is plainly on one of the `siblings`, the networks of the router's other gateways.
pub(super) fn gateway_owns(ip: IpAddr, networks: &[IpNet], siblings: &[IpNet]) -> bool {
    let within = |networks: &[IpNet]| networks.iter().any(|network| network.contains(&ip));
    within(networks) || !within(siblings)
}

/// Returns the addresses of a router's port that can be announced. northd may list its link-local one too.
pub(crate) fn without_link_local(networks: &[IpNet]) -> Vec<IpNet> {
    networks.iter().filter(|network| !is_ipv6_link_local(**network)).copied().collect()
}
