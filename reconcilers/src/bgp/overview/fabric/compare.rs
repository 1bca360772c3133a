//! Finds what the fabric lacks, and what it has of the cloud's that it should not.
//!
//! The tables of one address space count as one view of the fabric: a prefix is there if any of them has it.

use std::collections::{BTreeMap, BTreeSet};
use std::iter::successors;

use ipnet::IpNet;
use itertools::Itertools;

use super::origins::{Directory, Route, Traced};
use super::ranges::Ranges;
use super::table::{Reach, Table};
use crate::bgp::overview::finding::{Cover, Finding, Holder, Surplus};
use crate::bgp::overview::survey::{Announcer, Survey};
use crate::bgp::profile::Prerequisite;
use crate::net::{Family, is_host};
use crate::rules::Community;
use crate::text::some_of;
use crate::vpn::Vni;

/// The communities that limit how far a route spreads, each with the direct peers of a node that still get it.
const LIMITS: [(Community, &[Reach]); 4] = [
    (Community::NO_EXPORT, &[Reach::Internal]),
    (Community::LOCAL_AS, &[Reach::Internal]),
    (Community::NO_ADVERTISE, &[]),
    // This is no-peer, which is meant for the routers beyond the fabric.
    (Community::Standard(u16::MAX, 0xff04), &[Reach::Internal, Reach::External]),
];

/// Says why a table cannot be compared with anything.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum UnknownSpace {
    #[error(
        "no chassis announces a prefix in this mode, so there is nothing to compare; leave out --compare"
    )]
    NoPrefixes,
    #[error("each VNI has a table of its own; write --compare VNI=FILE, with one of {0}")]
    Unnamed(String),
    #[error("no chassis announces a prefix in VNI {0}; {1}")]
    NoSuchVni(Vni, String),
}

/// Returns the findings, and notes on what could not be judged.
pub(in crate::bgp::overview) fn compare(
    survey: &Survey,
    tables: &[(Option<Vni>, Table)],
) -> Result<(Vec<Finding>, Vec<String>), UnknownSpace> {
    let (directory, ranges) = (Directory::new(&survey.roster), Ranges::new(survey));
    // Where the routers are the next hops, it does not matter which node has announced a route.
    let nodes = Some(&directory).filter(|_| survey.profile.carries_packets());
    let vnis: BTreeSet<_> = survey.announcers().filter_map(|((_, vni), _)| vni).collect();
    let mut by_space = BTreeMap::<_, Vec<_>>::new();
    for (named, table) in tables {
        let vni = space_of(survey, &vnis, *named)?;
        let is_announced = |prefix| !survey.announcers_of((prefix, vni)).is_empty();
        by_space.entry(vni).or_default().push(Traced::new(table, nodes, is_announced));
    }
    let (mut findings, mut notes) = (Vec::new(), Vec::new());
    let spaces = survey.announcers().map(|((_, vni), _)| vni).filter(|vni| !by_space.contains_key(vni));
    let skipped = spaces.collect::<BTreeSet<_>>().into_iter().map(name_of);
    notes.extend((skipped.len() > 0).then(|| format!("no table was given for {}", some_of(skipped))));
    for (vni, tables) in by_space {
        if nodes.is_some() && !tables.iter().any(Traced::shows_a_chassis) {
            let space = name_of(vni);
            notes.push(format!(
                "no path of {space} shows its chassis, so a route from the wrong node may be overlooked"
            ));
        }
        let space = Space { survey, vni, tables };
        space.check_announced(&mut findings, &mut notes);
        findings.extend(space.check_others(&ranges, &directory));
    }
    Ok((findings, notes))
}

fn name_of(space: Option<Vni>) -> String {
    space.map_or("the underlay".to_owned(), |vni| format!("VNI {vni}"))
}

/// Returns the address space of a table. One without a VNI is the underlay's, or else that of the only VNI.
fn space_of(survey: &Survey, vnis: &BTreeSet<Vni>, named: Option<Vni>) -> Result<Option<Vni>, UnknownSpace> {
    let has_underlay = !survey.profile.needs(Prerequisite::Evpn { even_without_tunnels: true });
    match named {
        Some(vni) if vnis.contains(&vni) => Ok(named),
        Some(vni) if vnis.is_empty() => Err(UnknownSpace::NoSuchVni(vni, "give the file alone".to_owned())),
        Some(vni) => Err(UnknownSpace::NoSuchVni(vni, format!("name one of {}", some_of(vnis)))),
        None if has_underlay => Ok(None),
        None if vnis.is_empty() => Err(UnknownSpace::NoPrefixes),
        None if vnis.len() == 1 => Ok(vnis.first().copied()),
        None => Err(UnknownSpace::Unnamed(some_of(vnis))),
    }
}

/// The tables of one address space.
struct Space<'a> {
    survey: &'a Survey,
    vni: Option<Vni>,
    tables: Vec<Traced<'a>>,
}

/// Tells whether a route comes from another chassis than those which should announce its prefix.
fn is_astray(route: &Route, announcers: &[Announcer]) -> bool {
    route.chassis.is_some_and(|from| announcers.iter().all(|it| !from.contains(&it.chassis)))
}

impl<'a> Space<'a> {
    fn routes_to(&self, prefix: IpNet) -> impl Iterator<Item = Route<'a>> {
        self.tables.iter().flat_map(move |table| table.routes_to(prefix))
    }

    /// Tells whether the tables are for this family. An empty one stands for any that the others lack.
    fn has_family(&self, family: Family) -> bool {
        self.tables.iter().any(|it| it.table.families.is_empty() || it.table.families.contains(&family))
    }

    fn holders(&self, announcers: &[Announcer]) -> Vec<Holder> {
        announcers.iter().map(|it| self.survey.holder(it.chassis, self.survey.origin(it))).collect()
    }

    fn unexpected(&self, prefix: IpNet, routes: &[Route], surplus: Surplus) -> Finding {
        let roster = &self.survey.roster;
        let chassis = routes.iter().map(|it| it.chassis?.iter().exactly_one().ok()).all_equal_value();
        Finding::Unexpected {
            key: (prefix, self.vni),
            chassis: chassis.ok().flatten().map(|at| roster.members[*at].chassis.name.clone()),
            sources: routes.iter().filter_map(|it| it.describe(roster)).sorted().dedup().collect(),
            surplus,
        }
    }

    /// Checks that each prefix which should be announced is there, and comes from nowhere else.
    fn check_announced(&self, findings: &mut Vec<Finding>, notes: &mut Vec<String>) {
        let (mut unjudged, mut stale, mut confined) = (BTreeSet::new(), Vec::new(), Vec::new());
        let (mut aggregates, barriers) = (BTreeMap::<_, usize>::new(), self.barriers());
        for (key @ (prefix, _), announcers) in self.survey.announcers().filter(|(key, _)| key.1 == self.vni) {
            let family = Family::of(prefix.addr());
            if !self.has_family(family) {
                unjudged.insert(family);
                continue;
            }
            let (astray, right): (Vec<_>, Vec<_>) =
                self.routes_to(prefix).partition(|it| is_astray(it, announcers));
            findings.extend(self.check_origins(prefix, announcers, &astray));
            if !right.is_empty() {
                stale.extend(right.iter().all(|it| it.is_stale).then_some(prefix));
                continue;
            }
            // A route to the wrong node is more specific than any aggregate.
            let aggregate = self.aggregate_over(prefix).filter(|_| astray.is_empty());
            let cover = aggregate.and_then(|it| self.fault_of(it, announcers));
            let is_misled = !astray.is_empty() || matches!(cover, Some(Cover::Astray(..)));
            match (aggregate, &cover) {
                (Some(aggregate), None) => *aggregates.entry(aggregate).or_default() += 1,
                _ if !is_misled && self.all_have(announcers, &barriers) => confined.push(prefix),
                _ => findings.push(Finding::Missing { key, holders: self.holders(announcers), cover }),
            }
        }
        let space = name_of(self.vni);
        for family in unjudged {
            let family = if family == Family::Ipv4 { "IPv4" } else { "IPv6" };
            notes.push(format!(
                "{family} was not compared, as no table of {space} has a route of that family"
            ));
        }
        if !stale.is_empty() {
            notes.push(format!("only stale paths, kept by graceful restart, lead to {}", some_of(stale)));
        }
        if !confined.is_empty() {
            notes.push(format!(
                "the tables lack {}, which a rule's community may keep from them",
                some_of(confined)
            ));
        }
        if !aggregates.is_empty() {
            let count: usize = aggregates.values().sum();
            let list = some_of(aggregates.keys());
            notes.push(format!("only an aggregate leads to {count} of the prefixes of {space}: {list}"));
        }
    }

    /// Tells whether each announcer gives its route one of these communities.
    fn all_have(&self, announcers: &[Announcer], communities: &[Community]) -> bool {
        announcers.iter().all(|announcer| {
            self.survey.reason(announcer).attributes().communities.iter().any(|it| communities.contains(it))
        })
    }

    /// Returns the communities that may keep a route from these tables. One cannot if it has let another of the cloud's
    /// prefixes through, or if it would let a route through a session that a router has with a chassis.
    fn barriers(&self) -> Vec<Community> {
        let has_passed = |community| {
            self.survey.announcers().any(|((prefix, vni), announcers)| {
                vni == self.vni
                    && self.all_have(announcers, &[community])
                    && self.routes_to(prefix).next().is_some()
            })
        };
        let would_pass = |peers| self.tables.iter().any(|it| it.has_chassis_as(peers));
        LIMITS
            .into_iter()
            .filter(|(it, peers)| !would_pass(peers) && !has_passed(*it))
            .map(|(it, _)| it)
            .collect()
    }

    /// Finds a node that announces a prefix beside, or in the place of, those that should.
    fn check_origins(&self, prefix: IpNet, announcers: &[Announcer], astray: &[Route]) -> Option<Finding> {
        let astray = astray.iter().copied().filter(Route::is_learnt).collect_vec();
        if !astray.is_empty() {
            return Some(self.unexpected(prefix, &astray, Surplus::Misplaced(self.holders(announcers))));
        }
        let mut tables = self.tables.iter().filter(|_| self.survey.profile.carries_packets());
        let crowded = tables.find(|table| table.count_origins(prefix) > announcers.len())?;
        let routes = crowded.routes_to(prefix).filter(Route::is_learnt).collect_vec();
        Some(self.unexpected(prefix, &routes, Surplus::TooManyOrigins(self.holders(announcers))))
    }

    /// Returns the most specific route that covers a prefix, unless that is a default route.
    fn aggregate_over(&self, prefix: IpNet) -> Option<IpNet> {
        let mut wider = successors(prefix.supernet(), IpNet::supernet).filter(|it| it.prefix_len() > 0);
        wider.find(|it| self.routes_to(*it).next().is_some())
    }

    /// Says why an aggregate cannot stand in for a prefix of these announcers. It can if it is known to come from one of
    /// their chassis, and from no other.
    fn fault_of(&self, aggregate: IpNet, announcers: &[Announcer]) -> Option<Cover> {
        let known = self.routes_to(aggregate).filter(|it| it.chassis.is_some());
        let (astray, right): (Vec<_>, Vec<_>) = known.partition(|it| is_astray(it, announcers));
        let astray = astray.iter().filter(|it| right.is_empty() || it.is_learnt());
        let others = astray.filter_map(|it| it.describe(&self.survey.roster)).sorted().dedup().collect_vec();
        if !others.is_empty() {
            return Some(Cover::Astray(aggregate, others));
        }
        right.is_empty().then_some(Cover::Unknown(aggregate))
    }

    /// Checks the routes to the prefixes that no chassis should announce.
    fn check_others(&self, ranges: &Ranges, directory: &Directory) -> impl Iterator<Item = Finding> {
        let prefixes = self.tables.iter().map(|it| it.table.routes.keys().copied()).kmerge().dedup();
        let others = prefixes.filter(|it| self.survey.announcers_of((*it, self.vni)).is_empty());
        others.filter(|it| !(is_host(*it) && directory.is_endpoint(it.addr()))).filter_map(|prefix| {
            let routes = self.routes_to(prefix).filter(Route::is_learnt).collect_vec();
            let surplus = (!routes.is_empty()).then(|| ranges.judge((prefix, self.vni), &routes))??;
            Some(self.unexpected(prefix, &routes, surplus))
        })
    }
}
