//! Tells a route that no chassis should announce from one that is not the cloud's at all.

use std::collections::BTreeMap;
use std::iter::successors;
use std::net::IpAddr;

use ipnet::IpNet;

use super::origins::Route;
use crate::bgp::desired::AddressKey;
use crate::bgp::overview::finding::Surplus;
use crate::bgp::overview::survey::Survey;
use crate::bgp::select::{Exclusion, LeftOut, Role};
use crate::net::is_host;

/// The ranges that the cloud has, besides the prefixes that it announces.
pub(super) struct Ranges<'a> {
    survey: &'a Survey,
    /// The tenant subnets that a chassis routes, each with that chassis.
    exposed: BTreeMap<AddressKey, Vec<usize>>,
    /// What a chassis leaves out, each with that chassis.
    left_out: BTreeMap<IpNet, Vec<(usize, &'a LeftOut)>>,
}

impl<'a> Ranges<'a> {
    pub fn new(survey: &'a Survey) -> Self {
        let mut new = Self { survey, exposed: BTreeMap::new(), left_out: BTreeMap::new() };
        for (at, share) in survey.shares() {
            for (prefix, reason) in share.announced.iter().chain(&share.wired) {
                if reason.origin.role == Role::TenantSubnet {
                    new.exposed.entry((*prefix, reason.vni())).or_default().push(at);
                }
            }
            // A range that is refused for an overlap is someone else's, and a bridged network has routes of its own.
            let is_clouds =
                |it: &&LeftOut| !matches!(it.cause, Exclusion::Overlaps(..) | Exclusion::Bridged(_));
            for it in share.left_out.iter().filter(is_clouds) {
                new.left_out.entry(it.prefix).or_default().push((at, it));
            }
        }
        new
    }

    /// Says why the fabric should not have these routes, to a prefix that no chassis announces. Returns `None` if it
    /// is not the cloud's, or is an aggregate.
    pub fn judge(&self, key @ (prefix, vni): AddressKey, routes: &[Route]) -> Option<Surplus> {
        let survey = self.survey;
        if !is_host(prefix) {
            let is_aggregate = survey.announcers_inside(prefix).any(|it| it.key.1 == vni);
            let is_providers = survey.provider_subnet_of(key).is_some();
            return self.unexposed(prefix, routes).filter(|_| !is_aggregate && !is_providers);
        }
        let left_out = || self.left_out.get(&prefix)?.first().map(|(_, it)| self.surplus(it));
        let mut around = successors(Some(prefix), IpNet::supernet);
        if let Some((subnet, chassis)) =
            around.clone().find_map(|it| Some((it, self.exposed.get(&(it, vni))?)))
        {
            let announcers = survey.announcers_of((subnet, vni));
            let is_astray =
                |route: &Route| route.chassis.is_some_and(|from| chassis.iter().all(|it| !from.contains(it)));
            let holders =
                || announcers.iter().map(|it| survey.holder(it.chassis, survey.origin(it))).collect();
            return Some(match announcers {
                [] => left_out().unwrap_or(Surplus::Unused(subnet)),
                _ if routes.iter().any(is_astray) => Surplus::Misplaced(holders()),
                _ => left_out().unwrap_or(Surplus::InsideAnnounced(subnet)),
            });
        }
        if let Some(subnet) = survey.provider_subnet_of(key) {
            // A provider subnet's default gateway, at its network address or the next, is a router of the fabric.
            let is_gateway =
                subnet != prefix && prefix.supernet().is_some_and(|it| it.addr() == subnet.addr());
            return left_out().or((!is_gateway).then_some(Surplus::Unused(subnet)));
        }
        around.find_map(|subnet| self.unexposed(subnet, routes))
    }

    /// Judges routes into a tenant subnet that is left out. Tenants choose private ranges that the fabric uses too, so
    /// one of those counts only if the route comes from the chassis that has the subnet's gateway.
    fn unexposed(&self, subnet: IpNet, routes: &[Route]) -> Option<Surplus> {
        let is_from = |at: &usize| routes.iter().any(|it| it.chassis.is_some_and(|from| from.contains(at)));
        let mut subnets =
            self.left_out.get(&subnet)?.iter().filter(|(_, it)| it.origin.role == Role::TenantSubnet);
        subnets.find(|(at, _)| !is_private(subnet) || is_from(at)).map(|(_, it)| self.surplus(it))
    }

    fn surplus(&self, LeftOut { origin, cause, .. }: &LeftOut) -> Surplus {
        Surplus::LeftOut(self.survey.owners().describe(origin), cause.clone())
    }
}

/// Tells whether anyone may use a range without asking: RFC 1918's, RFC 6598's and unique local addresses.
fn is_private(range: IpNet) -> bool {
    match range.network() {
        IpAddr::V4(ip) => ip.is_private() || matches!(ip.octets(), [100, 64..=127, ..]),
        IpAddr::V6(ip) => ip.is_unique_local(),
    }
}
