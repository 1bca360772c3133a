//! Parses route maps and prefix lists: ours line by line, and of the operator's what matters to a map that calls them.

use std::collections::{BTreeMap, BTreeSet};

use reconcilers::net::{Family, IfName};
use reconcilers::state::{MapClause, MapQuirk, RedistributeOptions, Statement, policy_name};

/// Parses a line of our own policy. `path` holds the words of the line that opens its block, and then its own.
pub(super) fn statement(path: &[&[&str]]) -> Option<Statement> {
    let family_of = |name| Family::BOTH.into_iter().find(|family| policy_name(*family) == name);
    match path {
        [["ip" | "ipv6", "prefix-list", name, "seq", sequence, rule @ ..]] => {
            let denied = match rule {
                ["deny", prefix] => Some(prefix.parse().ok()?),
                ["permit", "0.0.0.0/0", "ge", "32"] | ["permit", "::/0", "ge", "128"] => None,
                _ => return None,
            };
            Some(Statement::PrefixListEntry {
                family: family_of(*name)?,
                sequence: sequence.parse().ok()?,
                denied,
            })
        }
        [["route-map", name, "permit", sequence], inner @ ..] => {
            let (family, sequence) = (family_of(*name)?, sequence.parse().ok()?);
            let clause = match inner {
                [] => return Some(Statement::RouteMapEntry { family, sequence }),
                [["match", "interface", device]] => MapClause::MatchInterface(IfName::observed(device)?),
                [["match", _, "address", "prefix-list", list]] if list == name => MapClause::MatchPrefixList,
                [["set", "metric", metric]] => MapClause::SetMetric(metric.parse().ok()?),
                [["call", map]] => MapClause::Call((*map).into()),
                _ => return None,
            };
            Some(Statement::RouteMapClause { family, sequence, clause })
        }
        _ => None,
    }
}

/// Parses the words after `redistribute SOURCE`.
pub(super) fn options(family: Family, source: &str, words: &[&str]) -> RedistributeOptions {
    let value = |name| words.chunks_exact(2).find(|pair| pair[0] == name).map(|pair| pair[1]);
    RedistributeOptions {
        customised: !words.is_empty() && (source, words) != ("kernel", &["route-map", policy_name(family)]),
        route_map: value("route-map").map(Into::into),
        metric: value("metric").and_then(|metric| metric.parse().ok()),
        map_quirk: None,
    }
}

/// The route maps that are defined, each with the maps that it calls and whether it matches on a route's source.
#[derive(Default)]
pub(super) struct RouteMaps<'a>(BTreeMap<&'a str, (Vec<&'a str>, bool)>);

impl<'a> RouteMaps<'a> {
    pub fn note(&mut self, path: &[&[&'a str]]) {
        let [["route-map", name, ..], inner @ ..] = path else { return };
        let (called, matches_source) = self.0.entry(name).or_default();
        match inner {
            [["call", other]] => called.push(other),
            [["match", "source-protocol", "connected" | "kernel"]] => *matches_source = true,
            _ => {}
        }
    }

    pub fn quirk_of(&self, name: &str) -> Option<MapQuirk> {
        if !self.0.contains_key(name) {
            return Some(MapQuirk::Undefined);
        }
        let (mut queue, mut seen) = (vec![name], BTreeSet::new());
        while let Some(name) = queue.pop() {
            match self.0.get(name).filter(|_| seen.insert(name)) {
                Some((_, true)) => return Some(MapQuirk::MatchesSource),
                Some((called, false)) => queue.extend(called),
                None => {}
            }
        }
        None
    }
}
