//! Keeps what the reader found for each of the node's rows, and the keys of the database that it read for that.

use std::collections::{BTreeMap, BTreeSet};
use std::mem::take;
use std::sync::Arc;

use uuid::Uuid;

use super::prefixes::Prefixes;
use crate::bgp::node::Node;
use crate::bgp::select::{Candidate, LeftOut, Reader, Selection};
use crate::db::Clause;
use crate::db::trace::{Changes, ReadKey, traced};
use crate::persistent::differences;
use crate::settings::Settings;
use crate::snapshot::Ovn;

#[derive(Default)]
pub(super) struct Readings {
    cache_key: Option<CacheKey>,
    by_row: BTreeMap<Uuid, Reading>,
    rows_by_key: BTreeSet<(ReadKey, Uuid)>,
    /// These two count the rows that yield each value.
    problems: BTreeMap<String, usize>,
    clauses: BTreeMap<Clause, usize>,
}

/// Holds all that the readings were made from.
struct CacheKey {
    settings: Settings,
    /// The chassis name and the host name.
    names: [Arc<str>; 2],
    /// What the reader had found before it read any row.
    start: Selection,
    ovn: Ovn,
}

/// What the reader found for one row. Each list is sorted.
#[derive(Default)]
struct Reading {
    keys: Vec<ReadKey>,
    candidates: Vec<Candidate>,
    left_out: Vec<LeftOut>,
    problems: Vec<String>,
    clauses: Vec<Clause>,
}

impl Reading {
    fn of(row: Uuid, reader: &mut dyn Reader) -> Option<Self> {
        let (is_here, keys) = traced(|| reader.read(row));
        let found = reader.found();
        is_here.then(|| Self {
            keys: sorted(keys),
            candidates: sorted(take(&mut found.candidates)),
            left_out: sorted(take(&mut found.left_out)),
            problems: Vec::from_iter(take(&mut found.problems)),
            clauses: Vec::from_iter(take(&mut found.clauses)),
        })
    }
}

impl Readings {
    /// Returns what has changed in the database since the last update, or `None` if nothing can be reused.
    pub fn changes(&self, node: &Node, reader: &mut dyn Reader) -> Option<Changes> {
        let CacheKey { settings, names: [name, host], start, ovn } = self.cache_key.as_ref()?;
        let is_same_chassis = *name == node.chassis.name && *host == node.chassis.host;
        let is_same_reader = is_same_chassis && settings == node.settings && start == reader.found();
        if is_same_reader { node.snapshot.ovn.changes_since(ovn) } else { None }
    }

    /// Reads again what has changed, tells `prefixes` of the addresses, and returns the rest of the selection.
    pub fn update(
        &mut self,
        node: &Node,
        reader: &mut dyn Reader,
        changes: Changes,
        prefixes: &mut Prefixes,
    ) -> Selection {
        let found = reader.found();
        let mut rest = Selection { providers: found.providers.clone(), ..Selection::default() };
        (rest.problems, rest.clauses) = (take(&mut found.problems), take(&mut found.clauses));

        let readers = |key| self.rows_by_key.range((key, Uuid::nil())..=(key, Uuid::max()));
        let affected = sorted(changes.places).into_iter().flat_map(readers).map(|(_, row)| *row);
        for row in sorted(affected.chain(changes.rows).collect()) {
            self.replace(row, Reading::of(row, reader), prefixes);
        }
        self.cache_key = Some(CacheKey {
            settings: node.settings.clone(),
            names: [node.chassis.name.clone(), node.chassis.host.clone()],
            start: rest.clone(),
            ovn: node.snapshot.ovn.clone(),
        });

        rest.problems.extend(self.problems.keys().cloned());
        rest.clauses.extend(self.clauses.keys().cloned());
        rest
    }

    fn replace(&mut self, row: Uuid, reading: Option<Reading>, prefixes: &mut Prefixes) {
        let (old, none) = (self.by_row.remove(&row).unwrap_or_default(), Reading::default());
        let new = reading.as_ref().unwrap_or(&none);
        for (&key, is_new) in differences(&old.keys, &new.keys) {
            if is_new {
                self.rows_by_key.insert((key, row));
            } else {
                self.rows_by_key.remove(&(key, row));
            }
        }
        differences(&old.candidates, &new.candidates).for_each(|(it, is_new)| prefixes.claim(it, is_new));
        differences(&old.left_out, &new.left_out).for_each(|(it, is_new)| prefixes.exclude(it, is_new));
        recount(&mut self.problems, &old.problems, &new.problems);
        recount(&mut self.clauses, &old.clauses, &new.clauses);
        self.by_row.extend(reading.map(|reading| (row, reading)));
    }
}

/// Brings the counts up to date for a row that has yielded `old`, and now yields `new`.
fn recount<T: Clone + Ord>(counts: &mut BTreeMap<T, usize>, old: &[T], new: &[T]) {
    for (value, is_new) in differences(old, new) {
        let before = counts.remove(value).unwrap_or(0);
        let after = if is_new { before + 1 } else { before.saturating_sub(1) };
        counts.extend((after > 0).then(|| (value.clone(), after)));
    }
}

fn sorted<T: Ord>(mut values: Vec<T>) -> Vec<T> {
    values.sort();
    values.dedup();
    values.shrink_to_fit();
    values
}
