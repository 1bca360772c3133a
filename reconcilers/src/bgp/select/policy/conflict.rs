//! Chooses among the claims to one prefix, since a node can route it only one way.

use std::collections::BTreeMap;
use std::iter::successors;
use std::sync::Arc;

use ipnet::IpNet;

use super::protected::Protected;
use crate::bgp::select::announcement::{Candidate, Origin, Path, Role, RoutedSubnet};
use crate::bgp::select::exclusion::{Exclusion, Purpose};
use crate::bgp::select::selection::Selection;

/// Takes the candidates out of `found`, and returns one for each prefix, but none that would take `protected`
/// packets. It warns of each claim that really loses something.
pub(super) fn resolve<'a>(
    found: &mut Selection,
    protected: &Protected,
    gateway_of: impl Fn(IpNet) -> Option<&'a Arc<str>>,
) -> Vec<Candidate> {
    let mut claims = std::mem::take(&mut found.candidates);
    claims.sort_by(|a, b| rank(a).cmp(&rank(b)).then_with(|| a.cmp(b)));
    let mut winners = Vec::<Candidate>::new();
    for claim in claims {
        if let Some(cause) = protected.refuses(&claim) {
            refuse(found, claim.prefix, claim.origin, cause);
            continue;
        }
        if let Path::Inside { subnet, .. } = claim.path {
            // A tenant host's packets follow the narrowest subnet around it, which may be another tenant's.
            let narrowest = successors(Some(claim.prefix), IpNet::supernet).find_map(&gateway_of);
            let winner = gateway_of(subnet).and(narrowest);
            if winner != Some(deciding_port(&claim)) {
                let taken = winner.map(|winner| Exclusion::SubnetTaken(winner.clone()));
                let cause = protected.refuses_subnet(subnet, None).or(taken).unwrap_or(Exclusion::Unroutable);
                found.leave_out(claim.prefix, claim.origin, cause);
                continue;
            }
        }
        match winners.last_mut().filter(|winner| winner.prefix == claim.prefix) {
            None => winners.push(claim),
            Some(winner) if is_same_way(winner, &claim) => {
                if let (Path::Direct { mac, .. }, Path::Direct { mac: known, .. }) =
                    (&mut winner.path, claim.path)
                {
                    *mac = mac.or(known);
                }
            }
            Some(winner) => {
                let (prefix, winner, loser) = (claim.prefix, &winner.origin, &claim.origin);
                found
                    .problems
                    .insert(format!("{prefix} is claimed twice: it is routed to {winner}, not to {loser}"));
            }
        }
    }
    winners
}

/// Keeps the lowest next hop of each subnet, and no subnet that would take `protected` packets.
pub(super) fn resolve_next_hops(
    mut claims: Vec<RoutedSubnet>,
    found: &mut Selection,
    protected: &Protected,
) -> Vec<RoutedSubnet> {
    claims.sort_by(|a, b| (a.next_hop.addr(), &a.origin).cmp(&(b.next_hop.addr(), &b.origin)));
    let mut first_claims = BTreeMap::new();
    claims.retain(|RoutedSubnet { prefix, origin, next_hop }| {
        if let Some(cause) = protected.refuses_subnet(*prefix, Some(&origin.name)) {
            refuse(found, *prefix, origin.clone(), cause);
            return false;
        }
        let via = next_hop.addr();
        let (winner, interface) = first_claims.entry(*prefix).or_insert_with(|| (via, origin.name.clone()));
        // A router with several gateways is reached through any of them, so it loses nothing.
        if *winner != via && *interface != origin.name {
            let warning =
                format!("{prefix} is claimed twice: its next hop is {winner}, not {via} of {origin}");
            found.problems.insert(warning);
        }
        *winner == via
    });
    claims
}

/// Leaves out a claim to a protected range, and warns of it, since its owner expects it to be reachable.
fn refuse(found: &mut Selection, prefix: IpNet, origin: Origin, cause: Exclusion) {
    let or_gateway = match cause {
        Exclusion::Overlaps(_, Purpose::ProviderSubnet) => {
            " or, if that VLAN network is its own, its router at the subnet's first address"
        }
        _ => "",
    };
    found.problems.insert(format!(
        "{prefix}, the {origin}, is neither wired nor announced: {cause}; \
         its network needs another range{or_gateway}"
    ));
    found.leave_out(prefix, origin, cause);
}

/// Returns the port whose binding brings the address to this chassis.
pub(super) fn deciding_port(claim: &Candidate) -> &Arc<str> {
    claim.origin.gateway.as_ref().unwrap_or(&claim.origin.name)
}

/// Orders the claims to a prefix, best first. The lowest port name wins, except that an address on the provider
/// network beats a tenant's, and a floating IP's own NAT row beats a load balancer's note of it.
fn rank(claim: &Candidate) -> impl Ord {
    let tenant = !matches!(claim.path, Path::Direct { .. });
    (claim.prefix, tenant, claim.origin.role == Role::BalancerFloatingIp, deciding_port(claim))
}

/// Tells whether the winner's wiring serves the other claim as well.
fn is_same_way(winner: &Candidate, other: &Candidate) -> bool {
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
