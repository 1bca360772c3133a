//! Works out which nodes the paths of a table come from.
//!
//! OVN knows a chassis's names and tunnel endpoints, and not its BGP sessions. A path that shows none of those can
//! still be told from another by its last AS, or by its peer.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use ipnet::IpNet;

use super::table::{Path, Reach, Source, Table};
use crate::bgp::overview::roster::Roster;

/// Finds chassis by what a path can show of them. Each is given by its position in the roster.
#[derive(Default)]
pub(super) struct Directory {
    by_endpoint: BTreeMap<IpAddr, BTreeSet<usize>>,
    /// The names are in lower case.
    by_name: BTreeMap<String, BTreeSet<usize>>,
    /// The same host names, without their domains.
    by_label: BTreeMap<String, BTreeSet<usize>>,
}

impl Directory {
    pub fn new(roster: &Roster) -> Self {
        let mut new = Self::default();
        for (at, member) in roster.members.iter().enumerate() {
            member.endpoints.iter().for_each(|ip| _ = new.by_endpoint.entry(*ip).or_default().insert(at));
            let [name, host] = [&member.chassis.name, &member.chassis.host].map(|it| it.to_lowercase());
            new.by_label.entry(host.split('.').next().unwrap_or_default().to_owned()).or_default().insert(at);
            [name, host].into_iter().for_each(|it| _ = new.by_name.entry(it).or_default().insert(at));
        }
        new
    }

    pub fn is_endpoint(&self, ip: IpAddr) -> bool {
        self.by_endpoint.contains_key(&ip)
    }

    /// Returns the chassis that a source can be. A host name is the peer's, so it says nothing of a route that the peer
    /// has only passed on.
    fn identify(&self, source: &Source) -> Option<&BTreeSet<usize>> {
        let by_name = || {
            let name = source.hostname.as_ref().filter(|_| source.reach != Reach::Relayed)?.to_lowercase();
            let without_domain = || self.by_name.get(name.split_once('.')?.0);
            self.by_name.get(&name).or_else(|| self.by_label.get(&name)).or_else(without_domain)
        };
        source.next_hop.and_then(|ip| self.by_endpoint.get(&ip)).or_else(by_name)
    }
}

/// A table, with what is known of each of its sources.
pub(super) struct Traced<'a> {
    pub table: &'a Table,
    chassis: Vec<Option<&'a BTreeSet<usize>>>,
    /// Sources have the same number if they bring the same prefixes of the cloud, as two links of one node do.
    cargo: Vec<usize>,
}

/// One path of a table.
#[derive(Clone, Copy)]
pub(super) struct Route<'a> {
    pub source: &'a Source,
    /// The chassis that it comes from. There are several if they share the name that it shows.
    pub chassis: Option<&'a BTreeSet<usize>>,
    pub is_stale: bool,
    cargo: usize,
}

impl<'a> Traced<'a> {
    /// Without a directory, no source is taken for a chassis.
    pub fn new(
        table: &'a Table,
        directory: Option<&'a Directory>,
        is_clouds: impl Fn(IpNet) -> bool,
    ) -> Self {
        let mut brought = vec![BTreeSet::new(); table.sources.len()];
        for (prefix, paths) in table.routes.iter().filter(|(prefix, _)| is_clouds(**prefix)) {
            paths.iter().for_each(|path| _ = brought[path.source].insert(*prefix));
        }
        let mut firsts = BTreeMap::new();
        let cargo = brought.into_iter().enumerate().map(|(at, it)| *firsts.entry(it).or_insert(at)).collect();
        Self { table, chassis: table.sources.iter().map(|it| directory?.identify(it)).collect(), cargo }
    }

    pub fn shows_a_chassis(&self) -> bool {
        self.chassis.iter().any(Option::is_some)
    }

    /// Tells whether a chassis is the router's direct peer in one of these ways.
    pub fn has_chassis_as(&self, peers: &[Reach]) -> bool {
        let mut sources = self.table.sources.iter().zip(&self.chassis);
        sources.any(|(source, chassis)| chassis.is_some() && peers.contains(&source.reach))
    }

    pub fn routes_to(&self, prefix: IpNet) -> impl Iterator<Item = Route<'a>> {
        self.table.routes.get(&prefix).into_iter().flatten().map(|&Path { source, is_stale }| Route {
            source: &self.table.sources[source],
            chassis: self.chassis[source],
            is_stale,
            cargo: self.cargo[source],
        })
    }

    /// Returns how many nodes at least announce a prefix: one for each last AS, or each of that AS's nodes that peers
    /// with the router.
    pub fn count_origins(&self, prefix: IpNet) -> usize {
        let mut by_system = BTreeMap::<_, Vec<_>>::new();
        for route in self.routes_to(prefix).filter(Route::is_learnt) {
            by_system.entry(&route.source.origin_as).or_default().push(route);
        }
        let count = |routes: &Vec<Route>| {
            let known: BTreeSet<_> = routes.iter().filter_map(|it| it.chassis).collect();
            let cargo = |test: fn(&&Route) -> bool| {
                BTreeSet::from_iter(routes.iter().filter(test).map(|it| it.cargo))
            };
            let (of_peers, of_known) =
                (cargo(|it| it.source.reach == Reach::External), cargo(|it| it.chassis.is_some()));
            (known.len() + of_peers.difference(&of_known).count()).max(1)
        };
        by_system.values().map(count).sum()
    }
}

impl Route<'_> {
    /// Tells whether a peer stands behind the route now.
    pub fn is_learnt(&self) -> bool {
        !self.is_stale && self.source.reach != Reach::Local
    }

    /// Names where the route comes from, if the table says.
    pub fn describe(&self, roster: &Roster) -> Option<String> {
        let Source { next_hop, hostname, origin_as, .. } = self.source;
        if let Some(chassis) = self.chassis {
            return Some(itertools::join(chassis.iter().map(|at| &roster.members[*at].chassis.name), " or "));
        }
        let name = hostname.as_ref().map(|name| format!(" named {name:?}")).unwrap_or_default();
        let system = origin_as.as_ref().map(|it| format!(" with origin AS {it}")).unwrap_or_default();
        Some(format!("next hop {}{name}{system}", (*next_hop)?))
    }
}
