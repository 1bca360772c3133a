//! Keeps a tenant's choice of range from steering packets that are not the tenant's.
//!
//! The rule and route for a tenant subnet catch every packet for that range, the node's own included, and its
//! announcement draws the range from the whole fabric. So a subnet is refused if it overlaps anything that the
//! node or a provider network needs. `node` and `providers` find those ranges.

mod floating_ips;
mod node;
mod providers;
mod ranges;

pub(crate) use floating_ips::{taken_in_northbound, taken_in_southbound};
pub(crate) use providers::provider_rows;
pub use ranges::Purpose;
pub(crate) use ranges::Ranges;

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::Arc;

use ipnet::IpNet;
use uuid::Uuid;

use super::exposure::{Candidate, Path, Selection};
use super::reason::Exclusion;
use crate::settings::Settings;
use crate::snapshot::{Ovn, TunnelEndpoints};

/// What must not be steered in one routing table.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Protected {
    ranges: Ranges,
    /// The hosts that the node talks to outside its provider bridges. No port may take one's address.
    remote_hosts: BTreeMap<IpAddr, Purpose>,
    tunnels: Vec<TunnelEndpoints>,
    providers: Arc<Ranges>,
    /// Only the subnets of `address_scopes` are exposed, so the operator has had a say in their ranges.
    scoped: bool,
}

impl Protected {
    /// Protects only what the operator has listed. That is the start for a VRF, which the node does not use.
    pub fn configured(settings: &Settings) -> Self {
        let empty = Self { scoped: !settings.tenants.address_scopes.is_empty(), ..Self::default() };
        empty.with(settings.protected_prefixes.iter().copied(), Purpose::Configured)
    }

    pub fn with(mut self, prefixes: impl IntoIterator<Item = IpNet>, purpose: Purpose) -> Self {
        prefixes.into_iter().for_each(|prefix| self.ranges.insert(prefix, purpose, None));
        self
    }

    pub fn with_provider_subnets(self, providers: Arc<Ranges>) -> Self {
        Self { providers, ..self }
    }

    /// Adds the subnets of the provider switches that share this table, if `found` has a tenant subnet to test.
    pub fn with_providers(self, found: &Selection, ovn: &Ovn, shares_table: impl Fn(Uuid) -> bool) -> Self {
        if !found.candidates.iter().any(|exposure| matches!(exposure.path, Path::Subnet { .. })) {
            return self;
        }
        let subnets = self.read_provider_subnets(ovn, shares_table);
        self.with_provider_subnets(subnets.into())
    }

    /// Says why a tenant subnet behind this router interface may not be routed, if it may not.
    pub fn refuses_subnet(&self, subnet: IpNet, interface: Option<&Arc<str>>) -> Option<Exclusion> {
        let entries = self.ranges.overlapping(subnet).chain(self.providers.overlapping(subnet));
        let mut entries =
            entries.filter(|(_, it)| interface.is_none() || it.own_router.as_ref() != interface);
        let tunnel = || Some((self.tunnel_within(subnet)?.into(), Purpose::TunnelEndpoint));
        let (range, purpose) = entries.next().map(|(range, entry)| (range, entry.purpose)).or_else(tunnel)?;
        Some(Exclusion::Overlaps(range, purpose))
    }

    /// Says why an address on a provider network may not be routed, if it may not. OVN does not tell a tenant's
    /// VLAN network from the operator's, so a tenant can choose these addresses too.
    pub fn refuses_address(&self, ip: IpAddr) -> Option<Exclusion> {
        let tunnel = || self.tunnel_within(ip.into()).map(|_| Purpose::TunnelEndpoint);
        self.remote_hosts.get(&ip).copied().or_else(tunnel).map(Exclusion::AddressInUse)
    }

    /// Judges a subnet or an address on a provider network. A tenant host shares the fate of its subnet.
    pub fn refuses(&self, claim: &Candidate) -> Option<Exclusion> {
        match claim.path {
            Path::Direct { .. } => self.refuses_address(claim.prefix.addr()),
            Path::Subnet { .. } => self.refuses_subnet(claim.prefix, Some(&claim.origin.name)),
            Path::Inside { .. } => None,
        }
    }

    fn tunnel_within(&self, prefix: IpNet) -> Option<IpAddr> {
        self.tunnels.iter().find_map(|endpoints| endpoints.first_within(prefix))
    }
}
