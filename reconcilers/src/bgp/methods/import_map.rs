//! Builds the route map that the default instance applies as it imports from `bgp_vrf`. It does what cannot be done
//! as the routes are redistributed.

use std::collections::BTreeSet;

use super::attributes::{Entries, Mark, is_needed};
use crate::bgp::desired::Desired;
use crate::bgp::node::Node;
use crate::bgp::notice::Notice;
use crate::net::Family;
use crate::plan::Subject;
use crate::state::{
    Instance, Key, MapClause, MapEntry, MapName, RedistributeOptions, RouteSource, Statement, StatementKey,
};

const MAP: MapName = MapName::Import;

/// Returns the tag of a route that is to be prepended to so many times.
pub(super) fn prepend_tag(times: u8) -> u32 {
    9_990_000 + u32::from(times)
}

pub(super) fn line_key(family: Family) -> Key {
    Key::Statement(StatementKey::ImportMap(family))
}

/// Adds the lines that name the map once it has these `entries`, and returns their keys.
fn want_lines(node: &Node, entries: &[Key], desired: &mut Desired) -> Vec<Key> {
    let instance = Instance { asn: node.settings.asn, vrf: None };
    let want = |family| {
        let import = Key::Statement(StatementKey::ImportVrf(None, family, node.settings.vrf));
        let line = Statement::ImportMap { instance, family, options: RedistributeOptions::with_our_map(MAP) };
        desired.objects.add(line, &Subject::Node, &[entries, &[import]].concat())
    };
    Family::BOTH.map(want).into()
}

/// Warns if the operator has an import map of their own which keeps ours from applying, and tells whether that is so.
fn is_displaced(node: &Node, family: Family, mark: Mark, what: &str, desired: &mut Desired) -> bool {
    let Some(Statement::ImportMap { options, .. }) = node.host.statement(StatementKey::ImportMap(family))
    else {
        return false;
    };
    let Some(fix) = mark.call_to_add(MAP, options) else { return false };
    let cause = format!("{what} the {family} \"import vrf route-map\", which is yours");
    desired.notices.push(Notice::SetNotServed { cause, fix });
    true
}

/// Adds the entries that prepend by a route's tag. From FRR 10, the default instance refuses to import a route that has
/// its own AS in the path already. Returns the keys of the lines that apply them.
pub(super) fn want_prepending(node: &Node, desired: &mut Desired) -> Vec<Key> {
    let counts: BTreeSet<_> = node.settings.rules.iter().filter_map(|rule| rule.set.prepend).collect();
    if !is_needed(node, MAP, !counts.is_empty()) {
        return Vec::new();
    }
    let mut want =
        |entry, needs: &[Key]| desired.objects.add(Statement::RouteMapEntry(entry), &Subject::Node, needs);
    let mut entries = vec![want(MapEntry::new(MAP, MapEntry::LAST, []), &[])];
    for &times in &counts {
        let path = vec![node.settings.asn; times.into()];
        let clauses = [MapClause::MatchTag(prepend_tag(times)), MapClause::Prepend(path)];
        entries.push(want(MapEntry::new(MAP, times.into(), clauses), &entries[..1]));
    }
    for family in Family::BOTH.into_iter().filter(|_| !counts.is_empty()) {
        is_displaced(node, family, Mark::Dummy, "prepend needs", desired);
    }
    want_lines(node, &entries, desired)
}

/// Sets all attributes here, for routes whose next hops the peers use. The `network` lines that would stand in for them
/// while `redistribute` changes would lack those. Returns the keys of the lines that apply the map.
pub(super) fn want_attributes(node: &Node, desired: &mut Desired) -> Vec<Key> {
    let (vrf, source) = (node.settings.vrf, RouteSource::Kernel);
    for family in Family::BOTH.into_iter().filter(|_| !node.settings.rules.classes().is_empty()) {
        let line = node.host.statement(StatementKey::Redistribute(Some(vrf), family, source));
        let sets_metric = matches!(line, Some(Statement::Redistribute { options, .. }) if options.metric.is_some() || options.sets_metric);
        desired.notices.extend(sets_metric.then(|| Notice::SetNotServed {
            cause: format!(
                "the {family} \"redistribute kernel\" in {vrf} changes the metric, which tells the rule"
            ),
            fix: "take the metric out of that line and its route map, and set med in a rule".to_owned(),
        }));
        if is_displaced(node, family, Mark::Metric, "this driver needs", desired) || sets_metric {
            desired.devices.classes.unserved.insert((None, family, source));
        }
    }
    let entries = Entries { map: MAP, ..Entries::by_metric(node.settings.asn) }.want(node, desired);
    entries.map_or_else(Vec::new, |entries| want_lines(node, &entries, desired))
}
