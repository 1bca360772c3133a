//! Turns the candidates of one address space, the underlay or a VRF, into announcements.

use std::collections::BTreeMap;
use std::sync::Arc;

use ipnet::IpNet;

use super::conflict;
use super::protected::Protected;
use crate::bgp::profile::ReaderKind;
use crate::bgp::select::announcement::{Announcement, Candidate, Outcome, Role, RoutedSubnet};
use crate::bgp::select::exclusion::{Exclusion, Wait};
use crate::bgp::select::selection::Selection;
use crate::settings::TenantAdvertisement;

/// Holds all that a verdict depends on, apart from the candidates. The cache decides anew when this changes.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Policy {
    pub protected: Protected,
    pub reader: ReaderKind,
    pub advertisement: TenantAdvertisement,
    /// OVN has been out of reach for longer than `max_stale_age`.
    pub expired: bool,
}

impl Policy {
    /// Takes the candidates out of `found`, and returns at most one announcement for each prefix, in their order.
    /// What is refused goes to `found.left_out`.
    pub fn decide(&self, found: &mut Selection) -> Vec<Announcement> {
        let mut subnets = BTreeMap::<_, Vec<_>>::new();
        for candidate in found.candidates.iter().filter(|candidate| candidate.is_subnet()) {
            subnets.entry(candidate.prefix).or_default().push(candidate.clone());
        }
        let gateways: BTreeMap<_, _> =
            subnets.iter().map(|(subnet, claims)| (subnet, self.gateway_of(claims))).collect();
        self.decide_part(found, |subnet| *gateways.get(&subnet)?)
    }

    /// Does the same for only some prefixes. `gateway_of` gives [`Self::gateway_of`] for any prefix.
    pub fn decide_part<'a>(
        &self,
        found: &mut Selection,
        gateway_of: impl Fn(IpNet) -> Option<&'a Arc<str>>,
    ) -> Vec<Announcement> {
        let announce = |Candidate { prefix, origin, provider, path }| {
            let verdict = self.verdict(origin.role);
            Announcement { prefix, origin, provider, path, verdict }
        };
        conflict::resolve(found, &self.protected, gateway_of).into_iter().map(announce).collect()
    }

    /// Returns the gateway port that a tenant subnet is routed to, given all the claims to its prefix.
    pub fn gateway_of<'a>(&self, claims: &'a [Candidate]) -> Option<&'a Arc<str>> {
        let allowed =
            claims.iter().filter(|claim| claim.is_subnet() && self.protected.refuses(claim).is_none());
        allowed.map(conflict::deciding_port).min()
    }

    /// Does what [`Self::decide`] does for subnets that the peers reach through their routers.
    pub fn decide_routed(
        &self,
        subnets: Vec<RoutedSubnet>,
        found: &mut Selection,
    ) -> Vec<(RoutedSubnet, Outcome)> {
        let winners = conflict::resolve_next_hops(subnets, found, &self.protected);
        winners.into_iter().map(|subnet| (subnet, self.verdict(Role::TenantSubnet))).collect()
    }

    /// Decides whether an address that is wired is announced too.
    fn verdict(&self, role: Role) -> Outcome {
        let by_host = self.advertisement == TenantAdvertisement::Host;
        match (self.reader, role) {
            (ReaderKind::AnnotatedRouters, Role::Gateway | Role::TenantSubnet) => {
                Outcome::LeftOut(Exclusion::OnlyTenantHosts)
            }
            (ReaderKind::Southbound | ReaderKind::Northbound, Role::TenantSubnet) if by_host => {
                Outcome::LeftOut(Exclusion::AnnouncedByHost)
            }
            _ if self.expired => Outcome::Waiting(Wait::Expired),
            _ => Outcome::Announced,
        }
    }
}
