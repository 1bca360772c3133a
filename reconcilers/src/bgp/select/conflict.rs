//! Settles claims to one prefix, since a node can route it only one way.

use std::collections::BTreeMap;
use std::iter::successors;
use std::sync::Arc;

use ipnet::IpNet;

use super::exposure::{Candidate, Origin, Path, Role, Selection};
use super::protected::{Protected, Purpose};
use super::reason::Exclusion;

/// Leaves one exposure per prefix, in prefix order, and none that would take `protected` packets. It reports each
/// claim that really lost something.
pub(crate) fn settle(found: &mut Selection, protected: &Protected) {
    let mut subnets = BTreeMap::<_, Vec<_>>::new();
    for claim in found.candidates.iter().filter(|claim| is_subnet(claim)) {
        subnets.entry(claim.prefix).or_default().push(claim.clone());
    }
    let routers: BTreeMap<_, _> =
        subnets.iter().map(|(subnet, claims)| (subnet, router_of(claims, protected))).collect();
    settle_among(found, protected, |subnet| *routers.get(&subnet)?);
}

/// Given all claims to one prefix, the gateway port that it is routed to as a tenant subnet.
pub(crate) fn router_of<'a>(claims: &'a [Candidate], protected: &Protected) -> Option<&'a Arc<str>> {
    claims.iter().filter(|claim| is_subnet(claim) && protected.refuses(claim).is_none()).map(placer).min()
}

fn is_subnet(claim: &Candidate) -> bool {
    matches!(claim.path, Path::Subnet { .. })
}

/// [`settle`] for some prefixes. `router` answers for all, as [`router_of`] does.
pub(crate) fn settle_among<'a>(
    found: &mut Selection,
    protected: &Protected,
    router: impl Fn(IpNet) -> Option<&'a Arc<str>>,
) {
    let mut claims = std::mem::take(&mut found.candidates);
    claims.sort_by(|a, b| rank(a).cmp(&rank(b)).then_with(|| a.cmp(b)));
    for claim in claims {
        if let Some(exclusion) = protected.refuses(&claim) {
            refuse(found, claim.prefix, claim.origin, exclusion);
            continue;
        }
        if let Path::Inside { subnet, .. } = claim.path {
            // Its packets would reach another tenant's router.
            let narrowest = successors(Some(claim.prefix), IpNet::supernet).find_map(&router);
            let exclusion = match router(subnet).and(narrowest) {
                Some(winner) if winner == placer(&claim) => None,
                winner => (protected.refuses_subnet(subnet, None))
                    .or(winner.map(|winner| Exclusion::SubnetTaken(winner.clone())))
                    .or(Some(Exclusion::Unroutable)),
            };
            if let Some(exclusion) = exclusion {
                found.left_out.push((claim.prefix, claim.origin, exclusion));
                continue;
            }
        }
        match found.candidates.last_mut().filter(|winner| winner.prefix == claim.prefix) {
            None => found.candidates.push(claim),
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

/// Leaves out a claim to a protected range, with a warning: its owner expects it to be reachable.
pub(crate) fn refuse(found: &mut Selection, prefix: IpNet, origin: Origin, exclusion: Exclusion) {
    let or_gateway = match exclusion {
        Exclusion::Overlaps(_, Purpose::ProviderSubnet) => {
            " or, if that VLAN network is its own, its router at the subnet's first address"
        }
        _ => "",
    };
    found.problems.insert(format!(
        "{prefix}, the {origin}, is neither wired nor announced: {exclusion}; \
         its network needs another range{or_gateway}"
    ));
    found.left_out.push((prefix, origin, exclusion));
}

/// The port whose place brings the address to this node.
fn placer(claim: &Candidate) -> &Arc<str> {
    claim.origin.gateway.as_ref().unwrap_or(&claim.origin.name)
}

/// The lowest port name wins, except that an address on the provider network beats a tenant's, and a
/// floating IP's own NAT row beats a load balancer's note of it.
fn rank(claim: &Candidate) -> impl Ord {
    let tenant = !matches!(claim.path, Path::Direct { .. });
    (claim.prefix, tenant, claim.origin.role == Role::BalancerFloatingIp, placer(claim))
}

fn agree(winner: &Candidate, other: &Candidate) -> bool {
    let same_way = match (winner.path, other.path) {
        (Path::Direct { mac: a, .. }, Path::Direct { mac: b, .. }) => {
            a.zip(b).is_none_or(|(a, b)| a == b) || other.origin.role == Role::BalancerFloatingIp
        }
        (Path::Direct { .. }, _) => winner.origin.name == other.origin.name,
        // A router with several gateways is reached through any of them.
        (a, b) => a == b || winner.origin.name == other.origin.name,
    };
    same_way && (winner.provider == other.provider || winner.origin.name == other.origin.name)
}
