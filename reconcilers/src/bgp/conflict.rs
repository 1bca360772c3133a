//! Settles claims to one prefix, since a node can route it only one way.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use ipnet::IpNet;

use super::exposure::{Exposure, Findings, Path, Role};
use super::reason::Exclusion;

/// Leaves one exposure per prefix, in prefix order, and reports each claim that really lost something.
pub(super) fn settle(found: &mut Findings) {
    let mut claims = std::mem::take(&mut found.exposures);
    claims.sort_by(|a, b| rank(a).cmp(&rank(b)).then_with(|| a.cmp(b)));

    let mut routed = BTreeMap::new();
    for claim in claims.iter().filter(|claim| matches!(claim.path, Path::Subnet { .. })) {
        routed.entry(claim.prefix).or_insert_with(|| placer(claim).clone());
    }
    let lengths: BTreeSet<_> = routed.keys().map(IpNet::prefix_len).collect();

    for claim in claims {
        if let Path::Inside { subnet, .. } = claim.path {
            // Its packets would reach another tenant's router.
            let narrowest = lengths.iter().rev().flat_map(|&length| IpNet::new(claim.prefix.addr(), length));
            let narrowest = narrowest.into_iter().find_map(|around| routed.get(&around.trunc()));
            let exclusion = match routed.get(&subnet).and(narrowest) {
                Some(winner) if winner == placer(&claim) => None,
                Some(winner) => Some(Exclusion::SubnetTaken(winner.clone())),
                None => Some(Exclusion::Unroutable),
            };
            if let Some(exclusion) = exclusion {
                found.excluded.push((claim.prefix, claim.origin, exclusion));
                continue;
            }
        }
        match found.exposures.last_mut().filter(|winner| winner.prefix == claim.prefix) {
            None => found.exposures.push(claim),
            Some(winner) if agree(winner, &claim) => {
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
}

/// Leaves out the tenant subnets that overlap a provider subnet of the exposures, or one of `others`.
pub(super) fn refuse_overlaps(found: &mut Findings, others: impl IntoIterator<Item = IpNet>) {
    let own =
        |exposure: &Exposure| if let Path::Direct { subnet, .. } = exposure.path { subnet } else { None };
    let reserved: BTreeSet<_> = found.exposures.iter().filter_map(own).chain(others).collect();
    found.exposures.retain(|exposure| {
        let subnet = match exposure.path {
            Path::Direct { .. } => return true,
            Path::Subnet { .. } => exposure.prefix,
            Path::Inside { subnet, .. } => subnet,
        };
        let hidden = reserved.iter().find(|other| other.contains(&subnet) || subnet.contains(*other));
        found.excluded.extend(
            hidden.map(|other| (exposure.prefix, exposure.origin.clone(), Exclusion::Overlaps(*other))),
        );
        hidden.is_none()
    });
}

/// The port whose place brings the address to this node.
fn placer(claim: &Exposure) -> &Arc<str> {
    claim.origin.gateway.as_ref().unwrap_or(&claim.origin.name)
}

/// The lowest port name wins, except that an address on the provider network beats a tenant's, and a
/// floating IP's own NAT row beats a load balancer's note of it.
fn rank(claim: &Exposure) -> impl Ord {
    let tenant = !matches!(claim.path, Path::Direct { .. });
    (claim.prefix, tenant, claim.origin.role == Role::BalancerFloatingIp, placer(claim))
}

fn agree(winner: &Exposure, other: &Exposure) -> bool {
    let same_way = match (winner.path, other.path) {
        (Path::Direct { mac: a, .. }, Path::Direct { mac: b, .. }) => {
            a.zip(b).is_none_or(|(a, b)| a == b) || other.origin.role == Role::BalancerFloatingIp
        }
        (Path::Direct { .. }, _) => winner.origin.name == other.origin.name,
        (a, b) => a == b,
    };
    same_way && (winner.provider == other.provider || winner.origin.name == other.origin.name)
}
