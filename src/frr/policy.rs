//! The operator's policy in bgpd's configuration, and what it can be told to do with a prefix.
//!
//! bgpd does not say why it holds a route back. Route maps are therefore followed here as far as they go by prefix
//! lists. Any other condition may or may not hold.

use std::collections::{BTreeMap, BTreeSet};

use ipnet::IpNet;
use reconcilers::net::{Family, IfName};
use reconcilers::state::PolicyName;

/// Our own route maps have names that start with this. They deny nothing that we announce.
const OURS: &str = "ovn-reconciler-";
/// bgpd follows no longer chain of calls than this.
const MAX_CALL_DEPTH: usize = 10;

/// What a route map or a prefix list does with a prefix.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum Verdict {
    Permits,
    /// This policy denies the prefix, or does so on conditions that are not followed.
    Denies {
        by: PolicyName,
        is_certain: bool,
    },
    /// The prefix is denied because this policy is named and not defined.
    Undefined(PolicyName),
}

#[derive(Debug, Default)]
struct MapEntry {
    permits: bool,
    lists: Vec<(Family, String)>,
    has_other_matches: bool,
    call: Option<String>,
    /// A route that matches goes on to a later entry.
    goes_on: bool,
}

#[derive(Debug)]
struct ListEntry {
    permits: bool,
    /// It is `None` for `any`.
    range: Option<(IpNet, u8, u8)>,
}

/// A line of an instance's address family, split into words.
#[derive(Clone, Copy)]
pub(super) struct Line<'a>(&'a [String]);

impl<'a> Line<'a> {
    pub fn has(self, word: &str) -> bool {
        self.0.iter().any(|found| found == word)
    }

    /// Returns the word that follows `option`.
    pub fn value(self, option: &str) -> Option<&'a str> {
        self.0.iter().skip_while(|word| *word != option).nth(1).map(String::as_str)
    }

    pub fn text(self) -> String {
        self.0.join(" ")
    }
}

/// The part of an instance that holds a line.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Section {
    Unicast(Family),
    Evpn,
}

#[derive(Debug, Default)]
pub(super) struct Policy {
    /// bgpd prints the entries of a route map in their order.
    maps: BTreeMap<String, Vec<MapEntry>>,
    lists: BTreeMap<(Family, String), BTreeMap<u64, ListEntry>>,
    lines: BTreeMap<(Option<IfName>, Section), Vec<Vec<String>>>,
    /// The VRFs whose instances have `bgp graceful-shutdown`. `None` is the default instance, or all of them.
    pub graceful_shutdowns: BTreeSet<Option<IfName>>,
}

impl Policy {
    /// Parses `show running-config`.
    pub fn parse(text: &str) -> Self {
        let mut policy = Self::default();
        // The blocks that matter here are one and two spaces deep.
        let mut path: Vec<Vec<&str>> = Vec::new();
        for line in text.lines().filter(|line| !line.trim_start().starts_with('!')) {
            path.resize(line.bytes().take_while(|&byte| byte == b' ').count().min(3), Vec::new());
            path.push(line.split_ascii_whitespace().collect());
            policy.note(&Vec::from_iter(path.iter().map(Vec::as_slice)));
        }
        policy
    }

    fn note(&mut self, path: &[&[&str]]) -> Option<()> {
        match path {
            [["route-map", name, action, _]] => {
                let entry = MapEntry { permits: *action == "permit", ..MapEntry::default() };
                self.maps.entry((*name).to_owned()).or_default().push(entry);
            }
            [["route-map", name, ..], clause] => {
                let entry = self.maps.get_mut(*name)?.last_mut()?;
                match clause {
                    ["match", ip @ ("ip" | "ipv6"), "address", "prefix-list", list] => {
                        entry.lists.push((family_of(ip), (*list).to_owned()));
                    }
                    ["match", ..] => entry.has_other_matches = true,
                    ["call", map] => entry.call = Some((*map).to_owned()),
                    ["on-match" | "continue", ..] => entry.goes_on = true,
                    _ => {}
                }
            }
            [[ip @ ("ip" | "ipv6"), "prefix-list", name, rest @ ..]] => {
                let list = self.lists.entry((family_of(ip), (*name).to_owned())).or_default();
                let ["seq", sequence, action, prefix, bounds @ ..] = rest else { return None };
                let range = if *prefix == "any" { None } else { Some(range(prefix.parse().ok()?, bounds)) };
                list.insert(sequence.parse().ok()?, ListEntry { permits: *action == "permit", range });
            }
            [["router", "bgp", _, router @ ..], ["address-family", family @ ..], line] => {
                let section = match family {
                    [family, "unicast"] => Section::Unicast(family.parse().ok()?),
                    ["l2vpn", "evpn"] => Section::Evpn,
                    _ => return None,
                };
                let words = line.iter().map(|word| (*word).to_owned()).collect();
                self.lines.entry((vrf_of(router)?, section)).or_default().push(words);
            }
            [["bgp", "graceful-shutdown"]] => self.graceful_shutdowns.extend([None]),
            [["router", "bgp", _, router @ ..], ["bgp", "graceful-shutdown"]] => {
                self.graceful_shutdowns.extend(vrf_of(router));
            }
            _ => {}
        }
        Some(())
    }

    /// Lists the lines of a section that start with these words. `vrf` is `None` for the default instance.
    pub fn lines<'a>(
        &'a self,
        vrf: Option<IfName>,
        section: Section,
        start: &[&str],
    ) -> impl Iterator<Item = Line<'a>> {
        let lines = self.lines.get(&(vrf, section)).into_iter().flatten();
        lines
            .filter(move |words| words.get(..start.len()).is_some_and(|it| it == start))
            .map(|words| Line(words))
    }

    /// Lists the aggregates of an instance that contain the prefix, or are it, each with its line.
    pub fn aggregates_over(
        &self,
        vrf: Option<IfName>,
        prefix: IpNet,
    ) -> impl Iterator<Item = (IpNet, Line<'_>)> {
        let lines = self.lines(vrf, Section::Unicast(Family::of(prefix.addr())), &["aggregate-address"]);
        let parsed = lines.filter_map(|line| Some((line.0.get(1)?.parse::<IpNet>().ok()?, line)));
        parsed.filter(move |(aggregate, _)| aggregate.contains(&prefix))
    }

    /// Lists the aggregates of an instance that may keep the prefix from being sent.
    pub fn suppressors(&self, vrf: Option<IfName>, prefix: IpNet) -> impl Iterator<Item = IpNet> {
        let may_pick = move |map| {
            let verdict = self.route_map(map, Some(prefix));
            matches!(verdict, Verdict::Permits | Verdict::Denies { is_certain: false, .. })
        };
        self.aggregates_over(vrf, prefix).filter_map(move |(aggregate, line)| {
            let suppresses = line.has("summary-only") || line.value("suppress-map").is_some_and(may_pick);
            (suppresses && aggregate != prefix).then_some(aggregate)
        })
    }

    pub fn prefix_list(&self, name: &str, prefix: IpNet) -> Verdict {
        let by = PolicyName::PrefixList(name.to_owned());
        let Some(list) = self.lists.get(&(Family::of(prefix.addr()), name.to_owned())) else {
            return Verdict::Undefined(by);
        };
        let applies = |entry: &&ListEntry| {
            entry.range.is_none_or(|(range, shortest, longest)| {
                range.contains(&prefix) && (shortest..=longest).contains(&prefix.prefix_len())
            })
        };
        match list.values().find(applies).map_or(list.is_empty(), |entry| entry.permits) {
            true => Verdict::Permits,
            false => Verdict::Denies { by, is_certain: true },
        }
    }

    /// `prefix` is `None` for a route that prefix lists may not treat as a plain prefix, such as one of EVPN.
    pub fn route_map(&self, name: &str, prefix: Option<IpNet>) -> Verdict {
        self.follow(name, prefix, 0)
            .unwrap_or_else(|| Verdict::Undefined(PolicyName::RouteMap(name.to_owned())))
    }

    /// Returns `None` if the map is not defined.
    fn follow(&self, name: &str, prefix: Option<IpNet>, depth: usize) -> Option<Verdict> {
        let denial = |is_certain| Verdict::Denies { by: PolicyName::RouteMap(name.to_owned()), is_certain };
        let entries = self.maps.get(name)?;
        if depth > MAX_CALL_DEPTH {
            return Some(denial(false));
        }
        let (is_ours, mut is_certain, mut undefined) = (name.starts_with(OURS), true, None);
        for entry in entries {
            let is_match = match self.matches(entry, prefix) {
                Some(Verdict::Permits) => true,
                None => false,
                Some(Verdict::Denies { .. }) => continue,
                Some(Verdict::Undefined(list)) => {
                    undefined = undefined.or(entry.permits.then_some(list));
                    continue;
                }
            };
            is_certain &= is_match;
            if !entry.permits && !is_ours {
                return Some(undefined.map_or_else(|| denial(is_certain), Verdict::Undefined));
            }
            // bgpd passes over a call of a map that is not defined.
            match entry.call.as_ref().and_then(|called| self.follow(called, prefix, depth + 1)) {
                Some(Verdict::Denies { by, is_certain: is_sure }) => {
                    return Some(Verdict::Denies { by, is_certain: is_certain && is_sure });
                }
                Some(verdict @ Verdict::Undefined(_)) => return Some(verdict),
                Some(Verdict::Permits) | None if entry.goes_on => is_certain = false,
                Some(Verdict::Permits) | None if is_match => return Some(Verdict::Permits),
                Some(Verdict::Permits) | None => {}
            }
        }
        Some(match undefined {
            _ if is_ours => Verdict::Permits,
            Some(list) => Verdict::Undefined(list),
            None => denial(is_certain),
        })
    }

    /// Says whether an entry's conditions let the prefix in. Returns `None` if that is not known.
    fn matches(&self, entry: &MapEntry, prefix: Option<IpNet>) -> Option<Verdict> {
        let mut is_known = !entry.has_other_matches;
        for (family, list) in &entry.lists {
            let prefix = prefix.filter(|prefix| Family::of(prefix.addr()) == *family);
            match prefix.map(|prefix| self.prefix_list(list, prefix)) {
                Some(Verdict::Permits) => {}
                Some(verdict) => return Some(verdict),
                None => is_known = false,
            }
        }
        is_known.then_some(Verdict::Permits)
    }
}

/// Parses the words after `router bgp AS`. The inner `None` is the default instance, and the outer one a view.
fn vrf_of(words: &[&str]) -> Option<Option<IfName>> {
    match words {
        ["view", ..] => None,
        ["vrf", name, ..] if *name != "default" => IfName::observed(name).map(Some),
        _ => Some(None),
    }
}

fn family_of(keyword: &str) -> Family {
    if keyword == "ip" { Family::Ipv4 } else { Family::Ipv6 }
}

/// Returns the prefix of a prefix list's entry, with the shortest and the longest length that it takes.
fn range(prefix: IpNet, bounds: &[&str]) -> (IpNet, u8, u8) {
    let bound = |name| bounds.chunks_exact(2).find(|pair| pair[0] == name)?[1].parse().ok();
    let (shortest, own) = (bound("ge"), prefix.prefix_len());
    let longest = bound("le").unwrap_or(if shortest.is_some() { prefix.max_prefix_len() } else { own });
    (prefix, shortest.unwrap_or(own), longest)
}

#[cfg(test)]
mod tests {
    use super::*;

    const LISTS: &str = "ip prefix-list hosts seq 5 permit 192.0.2.0/24 ge 32\n";

    fn verdict(maps: &str, prefix: &str) -> Verdict {
        Policy::parse(&format!("{LISTS}{maps}")).route_map("top", prefix.parse().ok())
    }

    fn denies(map: &str, is_certain: bool) -> Verdict {
        Verdict::Denies { by: PolicyName::RouteMap(map.to_owned()), is_certain }
    }

    #[test]
    fn a_map_that_lets_the_prefix_through_is_never_taken_for_its_filter() {
        let map = "route-map top permit 1\n match ip address prefix-list hosts\nexit\n";
        assert_eq!(verdict(map, "192.0.2.1/32"), Verdict::Permits);
        assert_eq!(verdict(map, "192.0.2.0/25"), denies("top", true));
        assert_eq!(verdict(map, "2001:db8::1/128"), denies("top", false));
        let marking = "route-map top permit 1\n match tag 1\n set metric 1\nexit\nroute-map top permit 2\n";
        assert_eq!(verdict(marking, "192.0.2.1/32"), Verdict::Permits);
    }

    #[test]
    fn our_own_maps_deny_only_by_calling_the_operators() {
        let ours = "route-map top permit 1\n call ovn-reconciler-x\nroute-map ovn-reconciler-x permit 1\n \
                    match interface a\n call theirs\n";
        assert_eq!(verdict(ours, "192.0.2.1/32"), Verdict::Permits);
        assert_eq!(
            verdict(&format!("{ours}route-map theirs deny 1\n"), "192.0.2.1/32"),
            denies("theirs", false)
        );
    }

    #[test]
    fn a_map_that_calls_itself_comes_to_an_end() {
        assert_eq!(verdict("route-map top permit 1\n call top\n", "192.0.2.1/32"), denies("top", false));
    }
}
