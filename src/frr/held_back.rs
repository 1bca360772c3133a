//! Finds out what keeps a prefix from the peers: the operator's policy, or a fault.
//!
//! A prefix counts as filtered only if the configuration has a policy, at the very step where the prefix stops, that
//! can deny it.

use std::collections::BTreeSet;

use ipnet::IpNet;
use itertools::Itertools;
use reconcilers::net::{Family, IfName};
use reconcilers::state::{Advertisement, BgpSession, Filter, PolicyName, Via};
use serde_json::Value;

use super::advertised::BgpdQuery;
use super::peers::PeerKind;
use super::policy::{Policy, Section, Verdict};

impl Verdict {
    /// Returns what to say of a prefix that stops where this policy applies, unless the policy cannot be the cause.
    fn as_cause(&self, filter: fn(PolicyName) -> Filter) -> Option<Advertisement> {
        match self {
            Self::Permits => None,
            Self::Denies { by, .. } => Some(Advertisement::Filtered(filter(by.clone()))),
            Self::Undefined(name) => Some(Advertisement::UndefinedPolicy(name.clone())),
        }
    }
}

impl BgpdQuery {
    /// Says why bgpd has no route of this node's for the prefix.
    pub(super) async fn why_absent(&mut self, prefix: IpNet, vrf: IfName) -> Result<Advertisement, String> {
        let (policy, section) = (self.policy().await?, Section::Unicast(Family::of(prefix.addr())));
        // Under a master that is no VRF, zebra has the route in the default one.
        for vrf in [Some(vrf), None] {
            for source in ["connected", "kernel"] {
                let line = policy.lines(vrf, section, &["redistribute", source]).next();
                let verdict =
                    line.and_then(|it| Some(policy.route_map(it.value("route-map")?, Some(prefix))));
                if let Some(cause) = verdict.and_then(|it| it.as_cause(Filter::Redistribute))
                    && self.zebra_routes(vrf, prefix).await.iter().any(|route| is_offered(route, source))
                {
                    return Ok(cause);
                }
            }
        }
        Ok(Advertisement::Missing)
    }
}

/// Tells whether zebra hands this route to a `redistribute` of this source.
fn is_offered(route: &Value, source: &str) -> bool {
    route["protocol"] == source && route["selected"] == true
}

/// Finds the policy that keeps a prefix in its VRF, if the way out is otherwise configured.
pub(super) fn why_not_leaked(policy: &Policy, prefix: IpNet, via: Via) -> Option<Advertisement> {
    let family = Family::of(prefix.addr());
    let first = |vrf, section, start: &[&str]| policy.lines(vrf, section, start).next();
    let (line, filter): (_, fn(_) -> _) = match via {
        Via::Leak(vrf) => {
            first(None, Section::Unicast(family), &["import", "vrf", vrf.as_str()])?;
            (first(None, Section::Unicast(family), &["import", "vrf", "route-map"])?, Filter::Import)
        }
        Via::Evpn(vrf) => {
            first(None, Section::Evpn, &["advertise-all-vni"])?;
            (first(Some(vrf), Section::Evpn, &["advertise", &family.to_string(), "unicast"])?, Filter::Evpn)
        }
    };
    policy.route_map(line.value("route-map")?, Some(prefix)).as_cause(filter)
}

/// Says why bgpd sends its best path for a prefix to no peer. `neighbours` is `show bgp vrf all neighbors json`.
pub(super) fn why_unsent(
    policy: &Policy,
    neighbours: &Value,
    (prefix, via): (IpNet, Via),
    communities: &[String],
    sessions: &[BgpSession],
) -> Advertisement {
    let (mut filters, mut faults) = (BTreeSet::new(), Vec::new());
    let sessions = sessions.iter().filter(|it| it.vrf == "default" && it.is_for(prefix, via));
    for session in sessions.sorted_by_key(|session| !session.is_established()) {
        let about = &neighbours[&session.vrf][&session.peer];
        let plain = matches!(via, Via::Leak(_)).then_some(prefix);
        let by_community = community_against(about, communities).map(Filter::Community);
        let cause = by_community
            .map(Advertisement::Filtered)
            .or_else(|| session.lacks_policy.then_some(Advertisement::PolicyRequired))
            .or_else(|| {
                // A policy that only may deny the prefix excuses a peer that is down if it is seen to deny it to another.
                let counts = |verdict: &Verdict| match verdict {
                    Verdict::Denies { by, is_certain: false } => {
                        session.is_established() || filters.contains(&Filter::Outbound(by.clone()))
                    }
                    _ => true,
                };
                let verdicts = outbound(policy, &about["addressFamilyInfo"][&session.family], plain);
                verdicts.filter(counts).find_map(|verdict| verdict.as_cause(Filter::Outbound))
            });
        match cause {
            Some(Advertisement::Filtered(filter)) => {
                filters.extend(session.is_established().then_some(filter))
            }
            _ if !session.is_established() => faults.push(Advertisement::PeerDown(session.peer.clone())),
            Some(fault) => faults.push(fault),
            None => faults.push(Advertisement::Unsent(session.peer.clone())),
        }
    }
    let filtered = || filters.pop_first().map(Advertisement::Filtered);
    faults.into_iter().next().or_else(filtered).unwrap_or_else(|| via.without_peer(prefix))
}

/// Returns the well-known community, among those of a route, that keeps it from this neighbour.
fn community_against(neighbour: &Value, communities: &[String]) -> Option<&'static str> {
    let kind = PeerKind::of(neighbour);
    let bars = [
        ("no-advertise", true),
        ("local-AS", kind != PeerKind::Internal),
        ("no-export", kind == PeerKind::External),
    ];
    let has = |name: &str| communities.iter().any(|it| it.eq_ignore_ascii_case(name));
    bars.into_iter().find(|(name, applies)| *applies && has(name)).map(|(name, _)| name)
}

/// Lists what each outbound policy of a neighbour's address family makes of the prefix.
fn outbound(policy: &Policy, family: &Value, prefix: Option<IpNet>) -> impl Iterator<Item = Verdict> + use<> {
    let unfollowed = |by| Verdict::Denies { by, is_certain: false };
    let named = |key: &str| family[key].as_str().map(str::to_owned);
    let condition = &family["advertiseMap"];
    let verdicts = [
        named("outgoingUpdatePrefixFilterList").map(|list| match prefix {
            Some(prefix) => policy.prefix_list(&list, prefix),
            None => unfollowed(PolicyName::PrefixList(list)),
        }),
        named("routeMapForOutgoingAdvertisements").map(|map| policy.route_map(&map, prefix)),
        named("outgoingUpdateNetworkFilterList").map(PolicyName::AccessList).map(unfollowed),
        named("outgoingUpdateAsPathFilterList").map(PolicyName::AsPathList).map(unfollowed),
        (condition["advertiseMap"].as_str().filter(|_| condition["advertiseStatus"] == "Withdraw"))
            .map(|map| unfollowed(PolicyName::RouteMap(map.to_owned()))),
    ];
    verdicts.into_iter().flatten()
}
