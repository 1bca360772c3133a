//! Builds the route maps that give each class its BGP attributes. They follow from the rules alone, and so stay the same
//! as addresses come and go.

use std::collections::BTreeSet;

use itertools::Itertools;

use super::import_map;
use crate::bgp::classes::{self, Line};
use crate::bgp::desired::Desired;
use crate::bgp::node::Node;
use crate::bgp::notice::Notice;
use crate::bgp::vni_names::Device;
use crate::net::{Asn, Family};
use crate::plan::Subject;
use crate::rules::{Attributes, Class, Rule};
use crate::state::{
    Key, MapClause, MapEntry, MapName, RedistributeOptions, Route, RouteSource, Statement, StatementKey,
};
use crate::vpn::Vni;

/// The entries of classes come after this sequence number.
const FIRST_SEQUENCE: u16 = 100;

/// What tells a class's routes from others.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Mark {
    Dummy,
    Metric,
}

impl Mark {
    /// Says what the operator's route map lacks for routes with this mark to reach the map `ours`, if anything.
    pub fn call_to_add(self, ours: MapName, options: &RedistributeOptions) -> Option<String> {
        let own = options.route_map.as_ref().filter(|_| options.named_map().is_none())?;
        // Our map for kernel routes calls the one for attributes.
        let leads_there =
            |it: &MapName| *it == ours || ours == MapName::Attributes && matches!(it, MapName::Kernel(_));
        let (is_reached, call) = (
            options.calls.iter().any(leads_there),
            format!("add \"call {ours}\" to each permit entry of route-map {own}"),
        );
        match self {
            Self::Dummy => (!is_reached).then_some(call),
            Self::Metric if is_reached && options.calls_first => None,
            Self::Metric if options.sets_metric => Some(call + ", and take \"set metric\" out of those"),
            Self::Metric => Some(call),
        }
    }
}

/// Returns the sequence number of the entry for a class's dummy device. The next two are for its metrics.
pub(super) fn sequence(class: Class) -> u16 {
    FIRST_SEQUENCE + 3 * class.number()
}

pub(super) fn class_at(sequence: u16) -> Option<Class> {
    Class::numbered((sequence.checked_sub(FIRST_SEQUENCE)? / 3).into())
}

/// Tells whether a map is needed: a rule `is_asking` for it, or it still has entries for what was announced before.
pub(super) fn is_needed(node: &Node, map: MapName, is_asking: bool) -> bool {
    is_asking || node.host.map_entries(map).any(|entry| entry.sequence != MapEntry::LAST)
}

/// Returns the heading of a class's objects, and gives it its reason.
pub(super) fn subject(class: Class, rules: &[&Rule], desired: &mut Desired) -> Subject {
    let subject = Subject::named("class", class);
    let reason = || format!("{}, for {}", rules[0].set, rules.iter().join(" and "));
    desired.headings.entry(subject.clone()).or_insert_with(reason);
    subject
}

/// Describes the routes that one set of entries is for.
#[derive(Clone, Copy)]
pub(super) struct Entries {
    pub map: MapName,
    pub mark: Mark,
    pub asn: Asn,
    /// The routes have yet to be imported from `bgp_vrf`, so one that is to be prepended to is only tagged.
    pub prepends_later: bool,
}

impl Entries {
    pub fn by_metric(asn: Asn) -> Self {
        Self { map: MapName::Attributes, mark: Mark::Metric, asn, prepends_later: false }
    }

    /// Adds an entry for each class. Returns what a line needs before it names the map, or `None` if it should not.
    pub fn want(self, node: &Node, desired: &mut Desired) -> Option<Vec<Key>> {
        let all = node.settings.rules.classes();
        if !is_needed(node, self.map, !all.is_empty()) {
            return None;
        }
        let last = MapEntry::new(self.map, MapEntry::LAST, []);
        let mut keys = vec![desired.objects.add(Statement::RouteMapEntry(last), &Subject::Node, &[])];
        let import =
            if self.prepends_later { import_map::want_prepending(node, desired) } else { Vec::new() };
        for (class, rules) in all {
            let (subject, set) = (subject(class, &rules, desired), &rules[0].set);
            let needs = [&keys[..1], if set.prepend.is_some() { &import } else { &[] }].concat();
            for entry in self.of_class(class, set) {
                keys.push(desired.objects.add(Statement::RouteMapEntry(entry), &subject, &needs));
            }
        }
        Some(keys)
    }

    fn of_class(self, class: Class, set: &Attributes) -> Vec<MapEntry> {
        let (large, standard): (BTreeSet<_>, BTreeSet<_>) =
            set.communities.iter().partition(|it| it.is_large());
        let prepend = |times: u8| match self.prepends_later {
            true => MapClause::SetTag(import_map::prepend_tag(times)),
            false => MapClause::Prepend(vec![self.asn; times.into()]),
        };
        let entry = |offset, matches, med: Option<u32>| {
            let clauses = [
                Some(matches),
                (!standard.is_empty()).then(|| MapClause::AddCommunities(standard.clone())),
                (!large.is_empty()).then(|| MapClause::AddLargeCommunities(large.clone())),
                set.local_preference.map(MapClause::SetLocalPreference),
                set.med.or(med).map(MapClause::SetMetric),
                set.prepend.map(prepend),
            ];
            MapEntry::new(self.map, sequence(class) + offset, clauses.into_iter().flatten())
        };
        // A route's metric becomes its MED, so it is put back to what it would be without a class.
        let by_metric = |(offset, family): (u16, Family)| {
            let metric = Route::class_metric(class, family) - Route::ANNOUNCING_METRIC;
            entry(offset, MapClause::MatchMetric(metric), Some(Route::usual_metric(family.everything())))
        };
        let vni = if let MapName::AttributesIn(vni) = self.map { Some(vni) } else { None };
        match self.mark {
            Mark::Dummy => vec![entry(0, MapClause::MatchInterface(classes::dummy(vni, class)), None)],
            Mark::Metric => (1..).zip(Family::BOTH).map(by_metric).collect(),
        }
    }

    /// Notes whether the operator's options on a line keep these entries from applying, and if so says what to do.
    pub fn check_line(self, node: &Node, line @ (vni, family, source): Line, desired: &mut Desired) {
        let vrf = vni.map_or(node.settings.vrf, |vni| Device::Vrf.of(vni));
        let found = node.host.statement(StatementKey::Redistribute(Some(vrf), family, source));
        let Some(Statement::Redistribute { options, .. }) = found else { return };
        if node.settings.rules.classes().is_empty() {
            return;
        }
        if let Some(fix) = self.obstacle(options, source) {
            desired.devices.classes.unserved.insert(line);
            let cause = format!("the {family} \"redistribute {source}\" in {vrf} has options of yours");
            desired.notices.push(Notice::SetNotServed { cause, fix });
        } else if let Some((own, sequence)) = options.route_map.as_ref().zip(options.entry_without_call) {
            // The other entries do call, so the classes stay in use.
            let cause = format!(
                "the {family} routes that \"route-map {own} permit {sequence}\" passes get no attributes"
            );
            let fix = format!("add \"call {}\" to that entry", self.map);
            desired.notices.push(Notice::SetNotServed { cause, fix });
        }
    }

    fn obstacle(self, options: &RedistributeOptions, source: RouteSource) -> Option<String> {
        let by_metric = self.mark == Mark::Metric;
        let call = self.mark.call_to_add(self.map, options);
        Some(match &options.route_map {
            _ if !options.customised => return None,
            _ if by_metric && options.metric.is_some() => {
                format!("take \"metric\" out of that \"redistribute {source}\" line, and set med in a rule")
            }
            None => format!("add \"route-map {}\" to that \"redistribute {source}\" line", self.map),
            Some(map) if call.is_none() && !by_metric && options.matches_interface => format!(
                "take \"match interface\" out of route-map {map}, as addresses with attributes are on other devices"
            ),
            Some(_) => call?,
        })
    }
}

/// Returns the key of the line through which a VRF's announcements of a class get their attributes.
pub(super) fn line_key(node: &Node, vni: Option<Vni>, family: Family, source: RouteSource) -> Key {
    let vrf = vni.map_or(node.settings.vrf, |vni| Device::Vrf.of(vni));
    Key::Statement(StatementKey::Redistribute(Some(vrf), family, source))
}
