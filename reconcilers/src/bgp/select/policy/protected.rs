//! Keeps a tenant's choice of range from steering packets that are not the tenant's.
//!
//! The rule and route for a tenant subnet catch every packet for that range, the node's own included, and its
//! announcement draws the range from the whole fabric. So a subnet is refused if it overlaps anything that the
//! node or a provider network needs.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::sync::Arc;

use ipnet::IpNet;

use crate::bgp::select::announcement::{Candidate, Path};
use crate::bgp::select::exclusion::{Exclusion, Purpose};
use crate::db::Index;
use crate::settings::Settings;

/// Lists what must not be steered in one address space. Copies share their parts, and compare cheaply.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Protected {
    ranges: Arc<Ranges>,
    /// The hosts that the node talks to outside its provider bridges. No port may take one's address.
    remote_hosts: Arc<BTreeMap<IpAddr, Purpose>>,
    /// The tunnel endpoints that each database knows. A copy is free, however many chassis the cloud has.
    pub tunnels: Vec<Index<IpAddr>>,
    pub provider_subnets: Arc<Ranges>,
}

impl Protected {
    /// Protects only what the operator has listed. A VRF starts from this, since the node does not use it.
    pub fn configured(settings: &Settings) -> Self {
        Self::default().with(settings.protected_prefixes.iter().copied(), Purpose::Configured)
    }

    /// Keeps tenant subnets off these prefixes.
    pub fn with(mut self, prefixes: impl IntoIterator<Item = IpNet>, purpose: Purpose) -> Self {
        prefixes.into_iter().for_each(|prefix| self.add_range(prefix, purpose));
        self
    }

    pub fn add_range(&mut self, prefix: IpNet, purpose: Purpose) {
        Arc::make_mut(&mut self.ranges).insert(prefix, purpose, None);
    }

    /// Keeps the ports of provider networks off this address.
    pub fn add_remote_host(&mut self, ip: IpAddr, purpose: Purpose) {
        Arc::make_mut(&mut self.remote_hosts).entry(ip).or_insert(purpose);
    }

    /// Says why a tenant subnet behind this router interface may not be routed, if it may not.
    pub fn refuses_subnet(&self, subnet: IpNet, interface: Option<&Arc<str>>) -> Option<Exclusion> {
        let entries = self.ranges.overlapping(subnet).chain(self.provider_subnets.overlapping(subnet));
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
    pub(super) fn refuses(&self, claim: &Candidate) -> Option<Exclusion> {
        match claim.path {
            Path::Direct { .. } => self.refuses_address(claim.prefix.addr()),
            Path::Subnet { .. } => self.refuses_subnet(claim.prefix, Some(&claim.origin.name)),
            Path::Inside { .. } => None,
        }
    }

    fn tunnel_within(&self, prefix: IpNet) -> Option<IpAddr> {
        let lowest = self.tunnels.iter().filter_map(|endpoints| endpoints.first_from(prefix.network()));
        lowest.copied().find(|endpoint| prefix.contains(endpoint))
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Entry {
    purpose: Purpose,
    /// The router interface that may expose this prefix all the same, because it is the subnet's own gateway.
    own_router: Option<Arc<str>>,
}

/// A set of protected prefixes that can be searched for overlaps.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Ranges {
    entries: BTreeMap<IpNet, BTreeSet<Entry>>,
    /// The prefix lengths in use, which spare a search most of its look-ups.
    lengths: BTreeSet<u8>,
}

impl Ranges {
    pub fn insert(&mut self, prefix: IpNet, purpose: Purpose, own_router: Option<Arc<str>>) {
        self.lengths.insert(prefix.prefix_len());
        self.entries.entry(prefix.trunc()).or_default().insert(Entry { purpose, own_router });
    }

    /// Lists the entries that contain `prefix`, widest first, and then those that it contains.
    fn overlapping(&self, prefix: IpNet) -> impl Iterator<Item = (IpNet, &Entry)> {
        let prefix = prefix.trunc();
        let wider = self.lengths.range(..prefix.prefix_len());
        let wider = wider.flat_map(move |&length| IpNet::new(prefix.addr(), length));
        let wider = wider.filter_map(|wider| self.entries.get_key_value(&wider.trunc()));
        let inside = self.entries.range(prefix..).take_while(move |(other, _)| prefix.contains(*other));
        wider.chain(inside).flat_map(|(range, entries)| entries.iter().map(|entry| (*range, entry)))
    }
}
