//! Parses route maps and prefix lists: ours whole, and of the operator's what matters where they meet ours.

use std::collections::{BTreeMap, BTreeSet};

use reconcilers::net::IfName;
use reconcilers::state::{MapClause, MapEntry, MapName, MapQuirk, RedistributeOptions, Statement};

/// Parses a line of our prefix lists.
pub(super) fn prefix_list_entry(line: &[&str]) -> Option<Statement> {
    let ["ip" | "ipv6", "prefix-list", name, "seq", sequence, rule @ ..] = line else { return None };
    let MapName::Kernel(family) = MapName::parse(name)? else { return None };
    let denied = match rule {
        ["deny", prefix] => Some(prefix.parse().ok()?),
        ["permit", "0.0.0.0/0", "ge", "32"] | ["permit", "::/0", "ge", "128"] => None,
        _ => return None,
    };
    Some(Statement::PrefixListEntry { family, sequence: sequence.parse().ok()?, denied })
}

fn clause(line: &[&str]) -> Option<MapClause> {
    fn all<T: std::str::FromStr, C: FromIterator<T>>(words: &[&str]) -> Option<C> {
        words.iter().map(|word| word.parse().ok()).collect()
    }
    Some(match line {
        ["match", "interface", device] => MapClause::MatchInterface(IfName::observed(device)?),
        ["match", _, "address", "prefix-list", list] => {
            let MapName::Kernel(family) = MapName::parse(list)? else { return None };
            MapClause::MatchPrefixList(family)
        }
        ["match", "metric", metric] => MapClause::MatchMetric(metric.parse().ok()?),
        ["match", "tag", tag] => MapClause::MatchTag(tag.parse().ok()?),
        ["set", "community", values @ .., "additive"] => MapClause::AddCommunities(all(values)?),
        ["set", "large-community", values @ .., "additive"] => MapClause::AddLargeCommunities(all(values)?),
        ["set", "local-preference", value] => MapClause::SetLocalPreference(value.parse().ok()?),
        ["set", "metric", metric] => MapClause::SetMetric(metric.parse().ok()?),
        ["set", "as-path", "prepend", path @ ..] => MapClause::Prepend(all(path)?),
        ["set", "tag", tag] => MapClause::SetTag(tag.parse().ok()?),
        ["call", map] => MapClause::Call((*map).into()),
        _ => return None,
    })
}

/// Parses the words after `redistribute SOURCE` or `import vrf`.
pub(super) fn options(words: &[&str]) -> RedistributeOptions {
    let value = |name| words.chunks_exact(2).find(|pair| pair[0] == name).map(|pair| pair[1]);
    let is_ours = matches!(words, ["route-map", name] if MapName::parse(name).is_some());
    RedistributeOptions {
        customised: !words.is_empty() && !is_ours,
        route_map: value("route-map").map(Into::into),
        metric: value("metric").and_then(|metric| metric.parse().ok()),
        ..RedistributeOptions::default()
    }
}

#[derive(Default)]
struct Entry<'a> {
    permits: bool,
    lines: Vec<Vec<&'a str>>,
}

impl<'a> Entry<'a> {
    fn has(&self, start: &[&str]) -> bool {
        self.lines.iter().any(|line| line.starts_with(start))
    }

    fn called(&self) -> Option<&'a str> {
        self.lines.iter().find_map(|line| if let ["call", map] = line[..] { Some(map) } else { None })
    }
}

/// The entries of every route map that is defined, by their sequence numbers.
#[derive(Default)]
pub(super) struct RouteMaps<'a>(BTreeMap<&'a str, BTreeMap<u16, Entry<'a>>>);

impl<'a> RouteMaps<'a> {
    /// Takes in one line. `path` holds the words of the line that opens its block, and then its own.
    pub fn note(&mut self, path: &[&[&'a str]]) {
        let [["route-map", name, action, sequence], inner @ ..] = path else { return };
        let Ok(sequence) = sequence.parse() else { return };
        let entry = self.0.entry(name).or_default().entry(sequence).or_default();
        entry.permits = *action == "permit";
        entry.lines.extend(inner.first().map(|line| line.to_vec()));
    }

    pub fn our_entries(&self) -> impl Iterator<Item = Statement> {
        let ours = self.0.iter().filter_map(|(name, entries)| Some((MapName::parse(name)?, entries)));
        ours.flat_map(|(map, entries)| {
            entries.iter().filter(|(_, entry)| entry.permits).map(move |(&sequence, entry)| {
                let clauses = entry.lines.iter().filter_map(|line| clause(line));
                Statement::RouteMapEntry(MapEntry::new(map, sequence, clauses))
            })
        })
    }

    /// Adds to the options of an operator's line what its route map does.
    pub fn describe(&self, options: &mut RedistributeOptions) {
        let Some(name) = options.route_map.clone().filter(|_| options.customised) else { return };
        let Some(entries) = self.0.get(&*name) else {
            options.map_quirk = Some(MapQuirk::Undefined);
            return;
        };
        let (mut queue, mut seen) = (vec![&*name], BTreeSet::new());
        while let Some(name) = queue.pop() {
            if let Some(ours) = MapName::parse(name) {
                options.calls.insert(ours);
                continue;
            }
            for entry in self.0.get(name).filter(|_| seen.insert(name)).into_iter().flat_map(BTreeMap::values)
            {
                queue.extend(entry.called().filter(|_| entry.permits));
                options.matches_interface |= entry.has(&["match", "interface"]);
                options.sets_metric |= entry.has(&["set", "metric"]);
                if ["connected", "kernel"]
                    .iter()
                    .any(|source| entry.has(&["match", "source-protocol", source]))
                {
                    options.map_quirk = Some(MapQuirk::MatchesSource);
                }
            }
        }
        options.calls_first = MapName::parse(&name).is_some() || calls_ours_first(entries.values());
        options.entry_without_call = entry_without_call(entries)
            .filter(|_| !options.calls.is_empty() && MapName::parse(&name).is_none());
    }
}

/// Finds the first entry that lets a route pass which has been through no other map.
fn entry_without_call(entries: &BTreeMap<u16, Entry>) -> Option<u16> {
    let permitting = entries.iter().filter(|(_, entry)| entry.permits);
    let mut reached = permitting.take_while(|(_, entry)| entry.called().is_none() || entry.has(&["match"]));
    let goes_on = |entry: &Entry| entry.has(&["on-match"]) || entry.has(&["continue"]);
    reached.find(|(_, entry)| entry.called().is_none() && !goes_on(entry)).map(|(&sequence, _)| sequence)
}

/// Tells whether each route that these entries permit reaches a map of ours with its own metric. An entry sets before
/// it calls.
fn calls_ours_first<'a>(entries: impl Iterator<Item = &'a Entry<'a>>) -> bool {
    for entry in entries.filter(|entry| entry.permits) {
        if entry.called().and_then(MapName::parse).is_none() || entry.has(&["set", "metric"]) {
            return false;
        }
        if !entry.has(&["match"]) {
            break;
        }
    }
    true
}
