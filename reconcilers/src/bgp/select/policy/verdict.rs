//! Turns the candidates of one address space, the underlay or a VRF, into announcements. A node can route a
//! prefix only one way, so one claim to it wins.

use std::collections::{BTreeMap, BTreeSet};
use std::iter::successors;
use std::sync::Arc;

use ipnet::IpNet;

use super::protected::Protected;
use crate::bgp::profile::ReaderKind;
use crate::bgp::select::announcement::{Announcement, Candidate, Origin, Outcome, Path, Role, RoutedSubnet};
use crate::bgp::select::exclusion::{Exclusion, Purpose, Wait};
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
    pub evidence: Arc<OwnEvidence>,
}

/// What a node knows better than a database that is out of reach.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct OwnEvidence {
    /// The gateways that a standby has taken over.
    pub fenced: BTreeSet<Arc<str>>,
    /// The ports that have lost their interface.
    pub unplugged: BTreeSet<Arc<str>>,
}

impl Policy {
    /// Takes the candidates out of `found`, and returns at most one announcement for each prefix, in their order.
    /// What is refused goes to `found.left_out`, with a warning of each claim that really loses something.
    /// `gateway_of` gives [`Self::gateway_of`] for any prefix, so `found` need have only some of them.
    pub fn decide(
        &self,
        found: &mut Selection,
        gateway_of: impl Fn(IpNet) -> Option<Arc<str>>,
    ) -> Vec<Announcement> {
        let mut claims = std::mem::take(&mut found.candidates);
        claims.sort_by(|a, b| rank(a).cmp(&rank(b)).then_with(|| a.cmp(b)));
        let mut winners = Vec::<Announcement>::new();
        for claim in claims {
            if let Some(cause) = self.protected.refuses(&claim) {
                refuse(found, claim.prefix, claim.origin, cause);
                continue;
            }
            if let Path::Inside { subnet, .. } = claim.path {
                // A tenant host's packets follow the narrowest subnet around it, which may be another tenant's.
                let narrowest = successors(Some(claim.prefix), IpNet::supernet).find_map(&gateway_of);
                let winner = gateway_of(subnet).and(narrowest);
                if winner.as_ref() != Some(deciding_port(&claim)) {
                    let taken = winner.map(Exclusion::SubnetTaken);
                    let cause = self.protected.refuses_subnet(subnet, None).or(taken);
                    found.leave_out(claim.prefix, claim.origin, cause.unwrap_or(Exclusion::Unroutable));
                    continue;
                }
            }
            let Some(winner) = winners.last_mut().filter(|winner| winner.prefix == claim.prefix) else {
                let Candidate { prefix, origin, provider, path, rule } = claim;
                let verdict = match rule.clone().filter(|rule| !rule.announce) {
                    Some(rule) => Outcome::LeftOut(Exclusion::Rule { rule, is_guess: false }),
                    None => self.verdict(&origin),
                };
                winners.push(Announcement { prefix, origin, provider, path, verdict, rule });
                continue;
            };
            if !is_same_way(winner, &claim) {
                let (prefix, winner, loser) = (claim.prefix, &winner.origin, &claim.origin);
                found.warn(format!("{prefix} is claimed twice: it is routed to {winner}, not to {loser}"));
            } else if let Path::Direct { mac: known, .. } = claim.path
                && let Path::Direct { mac, .. } = &mut winner.path
            {
                *mac = mac.or(known);
            }
        }
        winners
    }

    /// Returns the gateway port that a tenant subnet is routed to, given all the claims to its prefix.
    pub fn gateway_of<'a>(&self, claims: &'a [Candidate]) -> Option<&'a Arc<str>> {
        let allowed =
            claims.iter().filter(|claim| claim.is_subnet() && self.protected.refuses(claim).is_none());
        allowed.map(deciding_port).min()
    }

    /// Does what [`Self::decide`] does for subnets that the peers reach through their routers. The lowest next hop
    /// of each wins.
    pub fn decide_routed(&self, mut claims: Vec<RoutedSubnet>, found: &mut Selection) -> Vec<RoutedSubnet> {
        claims.sort_by(|a, b| (a.next_hop.addr(), &a.origin).cmp(&(b.next_hop.addr(), &b.origin)));
        let mut first_claims = BTreeMap::new();
        claims.retain(|RoutedSubnet { prefix, origin, next_hop, .. }| {
            if let Some(cause) = self.protected.refuses_subnet(*prefix, Some(&origin.name)) {
                refuse(found, *prefix, origin.clone(), cause);
                return false;
            }
            let via = next_hop.addr();
            let (winner, port) = first_claims.entry(*prefix).or_insert_with(|| (via, origin.name.clone()));
            // A router with several gateways is reached through any of them, so it loses nothing.
            if *winner != via && *port != origin.name {
                found.warn(format!(
                    "{prefix} is claimed twice: its next hop is {winner}, not {via} of {origin}"
                ));
            }
            *winner == via
        });
        claims
    }

    /// Decides whether an address that is wired is announced too.
    pub fn verdict(&self, Origin { role, name, gateway }: &Origin) -> Outcome {
        let OwnEvidence { fenced, unplugged } = &*self.evidence;
        let by_host = self.advertisement == TenantAdvertisement::Host;
        match (self.reader, role) {
            (ReaderKind::AnnotatedRouters, Role::Gateway | Role::TenantSubnet) => {
                Outcome::LeftOut(Exclusion::OnlyTenantHosts)
            }
            (ReaderKind::Southbound | ReaderKind::Northbound, Role::TenantSubnet) if by_host => {
                Outcome::LeftOut(Exclusion::AnnouncedByHost)
            }
            _ if gateway.as_ref().is_some_and(|id| fenced.contains(id)) => Outcome::Waiting(Wait::Fenced),
            _ if gateway.is_none() && unplugged.contains(name) => Outcome::Waiting(Wait::Unplugged),
            _ if self.expired => Outcome::Waiting(Wait::Expired),
            _ => Outcome::Announced,
        }
    }
}

/// Leaves out a claim to a protected range, and warns of it, since its owner expects it to be reachable.
fn refuse(found: &mut Selection, prefix: IpNet, origin: Origin, cause: Exclusion) {
    let or_gateway = match cause {
        Exclusion::Overlaps(_, Purpose::ProviderSubnet) => {
            " or, if that VLAN network is its own, its router at the subnet's first address"
        }
        _ => "",
    };
    found.warn(format!(
        "{prefix}, the {origin}, is neither wired nor announced: {cause}; \
         its network needs another range{or_gateway}"
    ));
    found.leave_out(prefix, origin, cause);
}

/// Returns the port whose binding brings the address to this chassis.
fn deciding_port(claim: &Candidate) -> &Arc<str> {
    claim.origin.gateway.as_ref().unwrap_or(&claim.origin.name)
}

/// Orders the claims to a prefix, best first. The lowest port name wins, except that an address on the provider
/// network beats a tenant's, and a floating IP's own NAT row beats a load balancer's note of it.
fn rank(claim: &Candidate) -> impl Ord {
    let tenant = !matches!(claim.path, Path::Direct { .. });
    (claim.prefix, tenant, claim.origin.role == Role::BalancerFloatingIp, deciding_port(claim))
}

/// Tells whether the winner's wiring serves the other claim as well.
fn is_same_way(winner: &Announcement, other: &Candidate) -> bool {
    let same_path = match (winner.path, other.path) {
        (Path::Direct { mac: a, .. }, Path::Direct { mac: b, .. }) => {
            a.zip(b).is_none_or(|(a, b)| a == b) || other.origin.role == Role::BalancerFloatingIp
        }
        (Path::Direct { .. }, _) => winner.origin.name == other.origin.name,
        // A router with several gateways is reached through any of them.
        (a, b) => a == b || winner.origin.name == other.origin.name,
    };
    same_path && (winner.provider == other.provider || winner.origin.name == other.origin.name)
}
