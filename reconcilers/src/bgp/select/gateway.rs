//! A router's gateway port on this node, and the rules that say which tenant subnets it exposes.

use std::net::{IpAddr, Ipv6Addr};
use std::sync::Arc;

use ipnet::{IpNet, Ipv6Net};

use super::exposure::{Origin, Path, Provider, Role, Selection};
use super::reason::Exclusion;
use crate::net::{Family, Mac};
use crate::settings::{TenantNetworks, Tenants};
use crate::snapshot::Scopes;

pub(crate) struct Gateway {
    /// The Neutron port's id.
    pub id: Arc<str>,
    pub mac: Option<Mac>,
    pub networks: Vec<IpNet>,
    /// The networks of the router's other gateway ports.
    pub siblings: Vec<IpNet>,
    pub provider: Arc<Provider>,
}

/// A router's port on a tenant network.
pub(crate) struct Interface<'a> {
    pub id: &'a Arc<str>,
    pub cidrs: &'a [IpNet],
    pub scopes: &'a Scopes,
    /// The ranges that the router translates, where that keeps a subnet out.
    pub translated: &'a [IpNet],
}

/// The subnets of one interface that passed the filters, each with its next hop.
pub(crate) struct Subnets(Vec<(IpNet, IpAddr)>);

impl Subnets {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

/// What a gateway answers for on its own network, whether or not this node can lead to it.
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

    /// Leaves out those that the gateway's node would announce.
    pub fn exclude(&self, cause: &Exclusion, found: &mut Selection) {
        let origin = |role| Origin { role, name: self.id.clone(), gateway: Some(self.id.clone()) };
        found.exclude(self.own.iter().map(IpNet::addr), &origin(Role::Gateway), cause);
        let floating = self.centralised.iter().chain(&self.forwarded).copied();
        found.exclude(floating, &origin(Role::CentralisedFloatingIp), cause);
    }
}

impl Gateway {
    pub fn origin(&self, role: Role, name: &Arc<str>) -> Origin {
        Origin { role, name: name.clone(), gateway: Some(self.id.clone()) }
    }

    pub fn expose_own_addresses(&self, found: &mut Selection) {
        for network in &self.networks {
            let path = Path::Direct { mac: self.mac, subnet: Some(network.trunc()) };
            found.expose(network.addr().into(), self.origin(Role::Gateway, &self.id), &self.provider, path);
        }
    }

    pub fn expose_forwarding(&self, ip: IpAddr, row: &Arc<str>, found: &mut Selection) {
        if faces(ip, &self.networks, &self.siblings) {
            found.expose_ip(ip, self.origin(Role::PortForwarding, row), &self.provider, None);
        }
    }

    /// Warns of a floating IP that OVN serves here although it is on another gateway's subnet. Neutron names a
    /// router's first gateway in all its distributed NAT rows.
    pub fn warn_if_misplaced(&self, ip: IpAddr, found: &mut Selection) {
        if !faces(ip, &self.networks, &self.siblings) {
            found.problems.insert(format!(
                "floating IP {ip} is on the subnet of another gateway of its router, but OVN translates it only \
                 at gateway port {}, so answers that leave by the other are lost; clear gateway_port in its NAT row",
                self.id
            ));
        }
    }

    /// The subnets of `interface` that are exposed. `each` hears the verdict on every one.
    pub fn admit(
        &self,
        interface: &Interface,
        tenants: &Tenants,
        mut each: impl FnMut(IpNet, Result<IpAddr, Exclusion>),
    ) -> Subnets {
        let mut admitted = Vec::new();
        for cidr in interface.cidrs {
            let verdict = self.next_hop(cidr.addr(), interface, tenants);
            admitted.extend(verdict.as_ref().ok().map(|via| (cidr.trunc(), *via)));
            each(cidr.trunc(), verdict);
        }
        Subnets(admitted)
    }

    pub fn expose_subnets(&self, interface: &Interface, tenants: &Tenants, found: &mut Selection) -> Subnets {
        self.admit(interface, tenants, |subnet, verdict| {
            let origin = self.origin(Role::TenantSubnet, interface.id);
            match verdict {
                Ok(via) => found.expose(subnet, origin, &self.provider, Path::Subnet { via }),
                Err(exclusion) => found.left_out.push((subnet, origin, exclusion)),
            }
        })
    }

    /// Exposes a tenant address, if it is in one of `subnets`.
    pub fn expose_inside(&self, ip: IpAddr, origin: Origin, subnets: &Subnets, found: &mut Selection) {
        if let Some(&(subnet, via)) = subnets.0.iter().find(|(subnet, _)| subnet.contains(&ip)) {
            found.expose(ip.into(), origin, &self.provider, Path::Inside { subnet, via });
        }
    }

    /// Exposes what another router has on a tenant network, where its own gateway is.
    pub fn expose_nested(&self, inner: &GatewayAddresses, subnets: &Subnets, found: &mut Selection) {
        for ip in inner.all() {
            self.expose_inside(ip, self.origin(Role::TenantHost, &inner.id), subnets, found);
        }
    }

    fn next_hop(
        &self,
        address: IpAddr,
        interface: &Interface,
        tenants: &Tenants,
    ) -> Result<IpAddr, Exclusion> {
        match (tenants.expose, address) {
            (TenantNetworks::All, _) => {}
            (TenantNetworks::GlobalIpv6, IpAddr::V6(address)) if is_global(address) => {}
            (TenantNetworks::GlobalIpv6, _) => return Err(Exclusion::NotGlobalIpv6),
            (TenantNetworks::None, _) => return Err(Exclusion::TenantNetworksOff),
        }
        let family = Family::of(address);
        let scope = interface.scopes.of(family);
        let listed = |scope: &Arc<str>| tenants.address_scopes.iter().any(|listed| **listed == **scope);
        if !tenants.address_scopes.is_empty() && !scope.is_some_and(listed) {
            return Err(Exclusion::OutsideAddressScopes(scope.cloned()));
        }
        if interface.translated.iter().any(|range| range.contains(&address)) {
            return Err(Exclusion::SnatEnabled);
        }
        let own = self.networks.iter().map(IpNet::addr).find(|own| Family::of(*own) == family);
        own.ok_or(Exclusion::NoGatewayAddress)
    }
}

/// Whether an address that the router translates is this gateway's, and not plainly that of one of its `siblings`.
pub(crate) fn faces(ip: IpAddr, networks: &[IpNet], siblings: &[IpNet]) -> bool {
    let within = |networks: &[IpNet]| networks.iter().any(|network| network.contains(&ip));
    within(networks) || !within(siblings)
}

/// The addresses of a gateway port that can be announced: northd may list its link-local one too.
pub(crate) fn without_link_local(networks: &[IpNet]) -> Vec<IpNet> {
    networks.iter().filter(|net| !crate::net::is_ipv6_link_local(**net)).copied().collect()
}

/// Global unless IANA's special-purpose registry says otherwise. That is wider than `2000::/3`.
fn is_global(address: Ipv6Addr) -> bool {
    let within = |ranges: &[(u128, u8)]| {
        let range = |&(high, length): &(u128, u8)| Ipv6Net::new(Ipv6Addr::from_bits(high), length);
        ranges.iter().flat_map(range).any(|range| range.contains(&address))
    };
    let special = [
        (0, 127),
        (0xffff << 32, 96),
        (0x0064_ff9b_0001 << 80, 48),
        (0x0100 << 112, 64),
        (0x2001 << 112, 23),
        (0x2001_0db8 << 96, 32),
        (0x2002 << 112, 16),
        (0x3fff << 112, 20),
        (0xfc00 << 112, 7),
        (0xfe80 << 112, 10),
    ];
    let global_all_the_same = [
        (0x2001_0001 << 96 | 1, 128),
        (0x2001_0001 << 96 | 2, 128),
        (0x2001_0003 << 96, 32),
        (0x2001_0004_0112 << 80, 48),
        (0x2001_0020 << 96, 27),
    ];
    !within(&special) || within(&global_all_the_same)
}

#[test]
fn global_ipv6_follows_the_special_purpose_registry() {
    for global in ["2a00::1", "64:ff9b::1", "fec0::1", "4000::1", "3fff:1000::", "2001:3::1", "2001:200::"] {
        assert!(is_global(global.parse().unwrap()), "{global}");
    }
    for special in ["2001:db8::1", "fd00::1", "fe80::1", "::1", "2001::1", "3fff:fff::", "64:ff9b:1::1"] {
        assert!(!is_global(special.parse().unwrap()), "{special}");
    }
}
