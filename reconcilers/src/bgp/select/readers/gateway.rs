//! A router's gateway port, and the addresses that packets reach through it. All readers share this.

use std::net::IpAddr;
use std::sync::Arc;

use ipnet::IpNet;
use uuid::Uuid;

use crate::bgp::select::announcement::{Origin, Path, Role};
use crate::bgp::select::exclusion::Exclusion;
use crate::bgp::select::policy::{Access, Affiliation, admit_subnet};
use crate::bgp::select::selection::Selection;
use crate::net::{Mac, is_ipv6_link_local};
use crate::rules::Fact;
use crate::settings::{TenantAdvertisement, Tenants};
use crate::snapshot::PortDetails;

pub(super) struct Gateway<'a> {
    /// The Neutron port's id.
    pub id: Arc<str>,
    pub mac: Option<Mac>,
    pub switch: Uuid,
    pub networks: Vec<IpNet>,
    /// The networks of the router's other gateway ports.
    pub siblings: Vec<IpNet>,
    pub access: Access,
    /// The switch's end of the link.
    pub port: &'a PortDetails,
    /// The projects that the router may belong to. They are read only if a rule needs them.
    pub projects: Option<Vec<Arc<str>>>,
}

/// A tenant network behind a gateway.
pub(super) struct TenantNetwork<'a> {
    gateway: &'a Gateway<'a>,
    /// The switch's end of the router's interface.
    interface: &'a PortDetails,
    /// The subnets whose hosts are to be read, each with its next hop. Only a survey has subnets that were refused.
    pub subnets: Vec<(IpNet, Result<IpAddr, Exclusion>)>,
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

/// Returns the projects that a router may belong to. OVN does not record that, and Neutron gives most gateway ports no
/// project, so those of its interfaces stand in.
pub(super) fn router_projects<'a>(
    gateway: &PortDetails,
    interfaces: impl Iterator<Item = &'a PortDetails>,
) -> Option<Vec<Arc<str>>> {
    let of_interfaces = || Some(interfaces.map(PortDetails::project).collect::<Option<Vec<_>>>()?.concat());
    gateway.project().map(<[_]>::to_vec).or_else(of_interfaces).filter(|projects| !projects.is_empty())
}

impl Gateway<'_> {
    /// Returns the way to an address of this project on the gateway's network.
    pub fn way<'a>(&'a self, project: Fact<'a>) -> (&'a Access, Affiliation<'a>) {
        (&self.access, Affiliation { on: self.port, project })
    }

    pub fn origin(&self, role: Role, name: &Arc<str>) -> Origin {
        Origin { role, name: name.clone(), gateway: Some(self.id.clone()) }
    }

    pub fn offer_own_addresses(&self, found: &mut Selection) {
        for network in &self.networks {
            let path = Path::Direct { mac: self.mac, subnet: Some(network.trunc()) };
            found.offer(
                network.addr().into(),
                self.origin(Role::Gateway, &self.id),
                self.way(self.projects.as_deref()),
                Ok(path),
            );
        }
    }

    pub fn offer_floating_ip(&self, ip: IpAddr, project: Fact, found: &mut Selection) {
        found.offer_ip(ip, self.origin(Role::CentralisedFloatingIp, &self.id), self.way(project), self.mac);
    }

    /// Offers only what the gateway itself answers for. That is all that a pass lists of one that it cannot reach.
    pub fn offer_outside(&self, addresses: &GatewayAddresses, found: &mut Selection) {
        self.offer_own_addresses(found);
        for &ip in addresses.centralised.iter().chain(&addresses.forwarded) {
            self.offer_floating_ip(ip, None, found);
        }
    }

    /// Offers the floating IPs with port forwarding that `row` carries.
    pub fn offer_forwarding(&self, ips: &[IpAddr], row: &Arc<str>, found: &mut Selection) {
        for &ip in ips.iter().filter(|ip| self.owns(**ip)) {
            found.offer_ip(
                ip,
                self.origin(Role::PortForwarding, row),
                self.way(self.projects.as_deref()),
                None,
            );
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

    /// Offers the subnets in which the router's interface `id` has `addresses`. `snat_ranges` are those that the
    /// router translates, if that keeps a subnet out.
    pub fn offer_subnets<'a>(
        &'a self,
        (id, addresses, interface): (&Arc<str>, &[IpNet], &'a PortDetails),
        snat_ranges: &[IpNet],
        tenants: &Tenants,
        found: &mut Selection,
    ) -> TenantNetwork<'a> {
        let mut subnets = Vec::new();
        for address in without_link_local(addresses) {
            let via = admit_subnet(tenants, address.addr(), &interface.scopes, snat_ranges, &self.networks);
            let path = via.clone().map(|via| Path::Subnet { via });
            let (way, known) = ((&self.access, Affiliation::of(interface)), found.candidates.len());
            found.offer(address.trunc(), self.origin(Role::TenantSubnet, id), way, path);
            if let Some(subnet) = found.candidates.get(known)
                && tenants.advertisement == TenantAdvertisement::Subnet
            {
                found.warn_if_partly_refused(subnet.prefix, subnet.rule.clone().as_deref());
            }
            if via.is_ok() || found.is_survey {
                subnets.push((address.trunc(), via));
            }
        }
        TenantNetwork { gateway: self, interface, subnets }
    }
}

impl TenantNetwork<'_> {
    /// Offers a tenant's address if it is in one of the subnets.
    pub fn offer(
        &self,
        ip: IpAddr,
        (role, name, project): (Role, &Arc<str>, Fact),
        is_in_use: bool,
        found: &mut Selection,
    ) {
        if let Some((subnet, via)) = self.subnets.iter().find(|(subnet, _)| subnet.contains(&ip)) {
            let access = self.gateway.access.clone().blocked_if(!is_in_use, Exclusion::PortDown);
            let path = via.clone().map(|via| Path::Inside { subnet: *subnet, via });
            found.offer(
                ip.into(),
                self.gateway.origin(role, name),
                (&access, Affiliation { on: self.interface, project }),
                path,
            );
        }
    }

    /// Offers what another router has on this network, which its own gateway is on.
    pub fn offer_nested(&self, inner: &GatewayAddresses, found: &mut Selection) {
        inner.all().for_each(|ip| self.offer(ip, (Role::TenantHost, &inner.id, None), true, found));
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
