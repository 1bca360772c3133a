//! Decides, for one address at a time, whether it becomes a candidate.

use std::net::{IpAddr, Ipv6Addr};
use std::sync::Arc;

use ipnet::IpNet;
use uuid::Uuid;

use super::rules::Affiliation;
use crate::bgp::select::announcement::{Candidate, Origin, Path, Role};
use crate::bgp::select::exclusion::{Exclusion, Purpose};
use crate::bgp::select::provider::Provider;
use crate::bgp::select::selection::Selection;
use crate::net::{Family, Mac, is_link_local};
use crate::settings::{TenantNetworks, Tenants};
use crate::snapshot::{PortDetails, PortKind, Scopes};

/// Says how packets get from a chassis to a port or a gateway, and what OVN has in their way.
#[derive(Clone)]
pub(crate) struct Access {
    pub provider: Result<Arc<Provider>, Exclusion>,
    obstacles: Vec<Exclusion>,
}

impl Access {
    pub fn new(provider: Result<Arc<Provider>, Exclusion>) -> Self {
        Self { provider, obstacles: Vec::new() }
    }

    /// Adds an obstacle if `holds` is true.
    pub fn blocked_if(mut self, holds: bool, obstacle: Exclusion) -> Self {
        self.obstacles.extend(holds.then_some(obstacle));
        self
    }

    /// Lists all that is in the way. A pass reports only the first.
    pub fn causes(&self) -> impl Iterator<Item = &Exclusion> {
        self.provider.as_ref().err().into_iter().chain(&self.obstacles)
    }
}

impl Selection {
    /// Makes an address a candidate, or leaves it out. `path` is an error if a filter has refused its subnet.
    pub(crate) fn offer(
        &mut self,
        prefix: IpNet,
        origin: Origin,
        (access, affiliation): (&Access, Affiliation),
        path: Result<Path, Exclusion>,
    ) {
        let (provider, path) = match (&access.provider, &access.obstacles[..], path) {
            (Ok(_), [], Ok(_)) if !is_routable(prefix) => {
                return self.leave_out(prefix, origin, Exclusion::Unroutable);
            }
            (Ok(provider), [], Ok(path)) => (provider.clone(), path),
            (provider, _, path) => {
                let causes = path.as_ref().err().into_iter().chain(access.causes());
                for cause in causes.take(if self.is_survey { usize::MAX } else { 1 }) {
                    self.leave_out(prefix, origin.clone(), cause.clone());
                }
                if let (Ok(provider), true) = (provider, self.is_survey)
                    && let Err(cause) = self.rule_on(prefix, origin.role, provider.physnet(), affiliation)
                {
                    self.leave_out(prefix, origin, cause);
                }
                return;
            }
        };
        let rule = match self.rule_on(prefix, origin.role, provider.physnet(), affiliation) {
            Ok(rule) => rule,
            Err(cause) => {
                let rule = cause.rule().cloned();
                self.leave_out(prefix, origin.clone(), cause);
                // Other addresses may be reached through these two, which `settle_rules` finds out.
                if self.is_survey || !matches!(origin.role, Role::Gateway | Role::TenantSubnet) {
                    return;
                }
                rule
            }
        };
        self.candidates.push(Candidate { prefix, origin, provider, path, rule });
    }

    /// Offers a floating IP or a VIP, which is on the provider network but is not a port's own address.
    pub(crate) fn offer_ip(
        &mut self,
        ip: IpAddr,
        origin: Origin,
        way: (&Access, Affiliation),
        mac: Option<Mac>,
    ) {
        self.offer(ip.into(), origin, way, Ok(Path::Direct { mac, subnet: None }));
    }

    /// Offers a port's own addresses, unless its switch is a tenant network that only a router leads to.
    ///
    /// `floating_ip_switches` are the switches on which any of these addresses is a floating IP. A tenant network
    /// of type VLAN has a localnet port, so its ports are announced like a provider's, from a range that the tenant
    /// has chosen. They must not take another provider network's floating IP.
    pub(crate) fn offer_port(
        &mut self,
        (name, kind, port): (&Arc<str>, PortKind, &PortDetails),
        switch: Uuid,
        is_down: bool,
        mut floating_ip_switches: impl Iterator<Item = Uuid>,
    ) {
        self.warn_of_invalid("port", name, &port.problems);
        if !self.providers.has_localnet(switch) {
            return;
        }
        let access = Access::new(self.providers.leading_to(switch))
            .blocked_if(kind == PortKind::External, Exclusion::ExternalPort)
            .blocked_if(is_down, Exclusion::PortDown);
        let is_taken = access.causes().next().is_none()
            && floating_ip_switches.any(|other| other != switch && self.providers.has_localnet(other));
        let access = access.blocked_if(is_taken, Exclusion::AddressInUse(Purpose::FloatingIp));
        let role = if kind == PortKind::Virtual { Role::VirtualPort } else { Role::Vm };
        // No VM has a virtual port's MAC: the parent that holds the address answers with its own.
        let mac = port.mac.filter(|_| role == Role::Vm);
        for ip in port.ips() {
            let subnet = port.cidrs.iter().find(|cidr| cidr.contains(&ip)).map(IpNet::trunc);
            self.offer(
                ip.into(),
                Origin::of_port(role, name),
                (&access, Affiliation::of(port)),
                Ok(Path::Direct { mac, subnet }),
            );
        }
    }
}

/// Applies the tenant options to the subnet in which a router has `address`, and returns its next hop.
///
/// `snat_ranges` are the ranges that the router translates, and `gateway` has the addresses of its gateway port.
pub(crate) fn admit_subnet(
    tenants: &Tenants,
    address: IpAddr,
    scopes: &Scopes,
    snat_ranges: &[IpNet],
    gateway: &[IpNet],
) -> Result<IpAddr, Exclusion> {
    match (tenants.expose, address) {
        (TenantNetworks::All, _) => {}
        (TenantNetworks::GlobalIpv6, IpAddr::V6(address)) if is_global(address) => {}
        (TenantNetworks::GlobalIpv6, _) => return Err(Exclusion::NotGlobalIpv6),
        (TenantNetworks::None, _) => return Err(Exclusion::TenantNetworksOff),
    }
    let family = Family::of(address);
    check_scope(tenants, scopes.of(family))?;
    if snat_ranges.iter().any(|range| range.contains(&address)) {
        return Err(Exclusion::SnatEnabled);
    }
    gateway.iter().map(IpNet::addr).find(|own| Family::of(*own) == family).ok_or(Exclusion::NoGatewayAddress)
}

/// Does the same for `ovn_stretched_l2_bgp_driver`, to which only `address_scopes` applies. The next hop keeps the
/// prefix length of its provider subnet.
pub(crate) fn admit_routed_subnet(
    tenants: &Tenants,
    subnet: IpNet,
    scopes: &Scopes,
    gateway_scopes: &Scopes,
    gateway: &[IpNet],
) -> Result<IpNet, Exclusion> {
    if !is_routable(subnet) {
        return Err(Exclusion::Unroutable);
    }
    let family = Family::of(subnet.addr());
    check_scope(tenants, scopes.of(family))?;
    if !tenants.address_scopes.is_empty() && scopes.of(family) != gateway_scopes.of(family) {
        return Err(Exclusion::OtherScopeThanGateway);
    }
    let usable = gateway.iter().filter(|own| Family::of(own.addr()) == family && is_routable(own.trunc()));
    usable.min().copied().ok_or(Exclusion::NoGatewayAddress)
}

fn check_scope(tenants: &Tenants, scope: Option<&Arc<str>>) -> Result<(), Exclusion> {
    match scope {
        _ if tenants.address_scopes.is_empty() => Ok(()),
        Some(scope) if tenants.address_scopes.iter().any(|listed| **listed == **scope) => Ok(()),
        Some(scope) => Err(Exclusion::OutsideAddressScopes(scope.clone())),
        None => Err(Exclusion::NoAddressScope),
    }
}

/// Tells whether a node can attract this prefix without harm to itself.
fn is_routable(prefix: IpNet) -> bool {
    let special = |ip: IpAddr| {
        let is_reserved = match ip {
            IpAddr::V4(ip) => ip.is_broadcast(),
            IpAddr::V6(ip) => ip.to_ipv4_mapped().is_some(),
        };
        is_reserved || is_link_local(ip) || ip.is_unspecified() || ip.is_loopback() || ip.is_multicast()
    };
    !special(prefix.network()) && !special(prefix.broadcast())
}

/// Tells whether an address is global, as all are unless IANA's special-purpose registry says otherwise. That is
/// wider than `2000::/3`.
fn is_global(address: Ipv6Addr) -> bool {
    match address.segments() {
        // 2001:1::1, 2001:1::2, 2001:3::/32, 2001:20::/27 and 2001:4:112::/48 are global although in 2001::/23.
        [0x2001, 1, 0, 0, 0, 0, 0, 1 | 2] | [0x2001, 3 | 0x20..=0x3f, ..] | [0x2001, 4, 0x112, ..] => true,
        [0, 0, 0, 0, 0, 0, 0, 0 | 1] | [0, 0, 0, 0, 0, 0xffff, ..] => false, // ::/127, ::ffff:0:0/96
        [0x64, 0xff9b, 1, ..] | [0x100, 0, 0, 0, ..] => false,               // 64:ff9b:1::/48, 100::/64
        [0x2001, 0..=0x1ff | 0xdb8, ..] => false,                            // 2001::/23, 2001:db8::/32
        [0x2002, ..] | [0x3fff, 0..=0xfff, ..] => false,                     // 2002::/16, 3fff::/20
        [0xfc00..=0xfdff | 0xfe80..=0xfebf, ..] => false,                    // fc00::/7, fe80::/10
        _ => true,
    }
}

#[cfg(test)]
mod tests {
    use super::is_global;

    #[test]
    fn global_ipv6_follows_the_special_purpose_registry() {
        let global = "2a00::1 64:ff9b::1 fec0::1 4000::1 3fff:1000:: 2001:200:: 100:0:0:1:: fe00:: \
                      2001:1::1 2001:1::2 2001:3::1 2001:4:112:: 2001:20:: 2001:3f::";
        for address in global.split(' ') {
            assert!(is_global(address.parse().unwrap()), "{address}");
        }
        let special = "2001:db8::1 fc00:: fd00::1 fe80::1 febf:: ::1 ::ffff:1.2.3.4 3fff:fff:: 64:ff9b:1::1 100:: \
                       2001::1 2001:1::3 2001:4:113:: 2001:1f:: 2001:40:: 2001:1ff:: 2002::";
        for address in special.split(' ') {
            assert!(!is_global(address.parse().unwrap()), "{address}");
        }
    }
}
