//! All that the readers have found for each prefix, with the indexes that the methods need.

use std::collections::BTreeMap;
use std::sync::Arc;

use ipnet::IpNet;
use uuid::Uuid;

use super::announcement::{Candidate, LeftOut, Role, RoutedSubnet};
use crate::net::Family;
use crate::persistent::Counts;
use crate::vpn::Vni;

/// One thing that a reader says of a prefix.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Claim {
    Candidate(Candidate),
    /// A router's own address on a tenant network. Only some address spaces announce it.
    Interface(Candidate),
    Routed(RoutedSubnet),
    LeftOut(LeftOut),
}

impl Claim {
    pub fn prefix(&self) -> IpNet {
        match self {
            Self::Candidate(it) | Self::Interface(it) => it.prefix,
            Self::Routed(it) => it.prefix,
            Self::LeftOut(it) => it.prefix,
        }
    }

    /// Returns the gateway port, if the claim is to one of its own addresses.
    pub fn gateway_port(&self) -> Option<&Arc<str>> {
        let Self::Candidate(Candidate { origin, .. }) = self else { return None };
        Some(&origin.name).filter(|_| origin.role == Role::Gateway)
    }

    /// Returns the provider network that the claim leads through.
    pub fn network(&self) -> Option<NetworkId> {
        let (Self::Candidate(it) | Self::Interface(it)) = self else { return None };
        Some((it.provider.localnet_uuid, it.provider.vni))
    }

    pub fn is_subnet(&self) -> bool {
        matches!(self, Self::Candidate(it) if it.is_subnet())
    }
}

/// A provider network as a reader names it: its localnet port, and a VNI if the reader has chosen one.
pub(crate) type NetworkId = (Uuid, Option<Vni>);

/// The claims that lead through one provider network.
#[derive(Default)]
struct Usage {
    prefixes: Counts<IpNet>,
    subnets: usize,
}

#[derive(Default)]
pub(crate) struct Claims {
    /// Each list is sorted.
    by_prefix: BTreeMap<IpNet, Vec<Claim>>,
    /// The prefixes that are claimed as tenant subnets.
    subnets: Counts<IpNet>,
    by_network: BTreeMap<NetworkId, Usage>,
    by_gateway_port: Counts<(Arc<str>, IpNet)>,
    /// The routed subnets, by the provider subnet of their next hop.
    by_segment: BTreeMap<IpNet, Counts<RoutedSubnet>>,
}

impl Claims {
    /// Adds a claim, or removes one that is equal to it.
    pub fn set(&mut self, claim: &Claim, is_new: bool) {
        let prefix = claim.prefix();
        let list = self.by_prefix.entry(prefix).or_insert_with(|| Vec::with_capacity(1));
        match list.binary_search(claim) {
            Ok(at) | Err(at) if is_new => list.insert(at, claim.clone()),
            found => found.into_iter().for_each(|at| drop(list.remove(at))),
        }
        if list.is_empty() {
            self.by_prefix.remove(&prefix);
        }
        if let Some(port) = claim.gateway_port() {
            self.by_gateway_port.count((port.clone(), prefix), is_new);
        }
        match claim {
            Claim::Candidate(candidate) | Claim::Interface(candidate) => {
                let network = (candidate.provider.localnet_uuid, candidate.provider.vni);
                let usage = self.by_network.entry(network).or_default();
                usage.prefixes.count(prefix, is_new);
                if claim.is_subnet() {
                    self.subnets.count(prefix, is_new);
                    usage.subnets = usage.subnets.saturating_add_signed(if is_new { 1 } else { -1 });
                }
                if usage.prefixes.iter().next().is_none() {
                    self.by_network.remove(&network);
                }
            }
            Claim::Routed(subnet) => {
                let subnets = self.by_segment.entry(subnet.next_hop.trunc()).or_default();
                subnets.count(subnet.clone(), is_new);
                if subnets.iter().next().is_none() {
                    self.by_segment.remove(&subnet.next_hop.trunc());
                }
            }
            Claim::LeftOut(_) => {}
        }
    }

    pub fn to(&self, prefix: IpNet) -> &[Claim] {
        self.by_prefix.get(&prefix).map_or(&[], Vec::as_slice)
    }

    pub fn has_subnet(&self, prefix: IpNet) -> bool {
        self.subnets.contains(&prefix)
    }

    pub fn prefixes(&self) -> impl Iterator<Item = IpNet> {
        self.by_prefix.keys().copied()
    }

    pub fn prefixes_inside(&self, network: NetworkId, subnet: IpNet) -> impl Iterator<Item = IpNet> {
        let later =
            self.by_network.get(&network).into_iter().flat_map(move |it| it.prefixes.starting_at(subnet));
        later.copied().take_while(move |it| subnet.contains(it))
    }

    /// Lists the provider networks that have candidates.
    pub fn networks(&self) -> impl Iterator<Item = NetworkId> {
        self.by_network.keys().copied()
    }

    pub fn is_used(&self, network: NetworkId) -> bool {
        self.by_network.contains_key(&network)
    }

    pub fn prefixes_on(&self, network: NetworkId) -> impl Iterator<Item = IpNet> {
        self.by_network.get(&network).into_iter().flat_map(|usage| usage.prefixes.iter().copied())
    }

    pub fn has_subnets_on(&self, network: NetworkId) -> bool {
        self.by_network.get(&network).is_some_and(|usage| usage.subnets > 0)
    }

    pub fn addresses_of_gateway(&self, port: &Arc<str>) -> impl Iterator<Item = IpNet> {
        let later = self.by_gateway_port.starting_at((port.clone(), Family::Ipv4.everything()));
        later.take_while(move |(other, _)| other == port).map(|(_, prefix)| *prefix)
    }

    pub fn routed_to(&self, prefix: IpNet) -> Vec<RoutedSubnet> {
        let routed = |claim: &Claim| if let Claim::Routed(it) = claim { Some(it.clone()) } else { None };
        self.to(prefix).iter().filter_map(routed).collect()
    }

    /// Lists the provider subnets that routed subnets have a next hop in, each with those, lowest next hop first.
    pub fn segments(&self) -> impl Iterator<Item = (IpNet, impl Iterator<Item = &RoutedSubnet>)> {
        self.by_segment.iter().map(|(segment, subnets)| (*segment, subnets.iter()))
    }
}
