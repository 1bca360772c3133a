//! Finds the prefixes that have several owners in one address space.

use std::collections::BTreeMap;

use itertools::Itertools;

use super::finding::Finding;
use super::survey::Survey;
use crate::bgp::select::Role;

pub(super) fn find(survey: &Survey) -> Vec<Finding> {
    // Each claim has its chassis, its origin, and whether it is announced.
    let mut claims = BTreeMap::<_, Vec<_>>::new();
    for (at, share) in survey.shares() {
        let subnets = share.wired.iter().filter(|(_, reason)| reason.origin.role == Role::TenantSubnet);
        let wired = subnets.map(|(prefix, reason)| ((*prefix, reason.vni()), &reason.origin));
        for (key, origin) in wired.chain(share.displaced.iter().map(|(key, origin)| (*key, origin))) {
            claims.entry(key).or_default().push((at, origin, false));
        }
    }
    for (key, announcers) in survey.announcers() {
        if announcers.len() > 1 || claims.contains_key(&key) {
            let announced = announcers.iter().map(|it| (it.chassis, survey.origin(it), true));
            claims.entry(key).or_default().extend(announced);
        }
    }
    let owners = survey.owners();
    let check = |(key @ (prefix, _), claims): (_, Vec<(usize, _, bool)>)| {
        // A range that every tenant uses has thousands of claims, so they are not compared in pairs.
        let (_, first, _) = *claims.first()?;
        claims.iter().find(|(_, other, _)| !owners.are_one(prefix, first, other))?;
        let by_chassis = claims.iter().map(|(at, origin, _)| (*at, *origin)).into_group_map();
        let announced =
            claims.iter().filter(|(.., is_announced)| *is_announced).map(|(_, origin, _)| *origin);
        let differ = |origins: &Vec<_>| origins.iter().any(|it| !owners.are_one(prefix, origins[0], it));
        Some(Finding::Duplicate {
            key,
            collides: by_chassis.values().any(differ) || differ(&announced.collect()),
            holders: claims.iter().map(|(at, it, _)| survey.holder(*at, it)).sorted().dedup().collect(),
        })
    };
    claims.into_iter().filter_map(check).collect()
}
