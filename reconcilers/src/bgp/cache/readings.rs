//! Keeps what the reader found for each of the node's rows, and the keys of the database that it read for that.

use std::collections::{BTreeMap, BTreeSet};
use std::mem::take;
use std::sync::Arc;

use uuid::Uuid;

use super::prefixes::Prefixes;
use crate::bgp::node::Node;
use crate::bgp::select::{Assignments, Claim, Providers, Reader, Selection};
use crate::db::trace::{Changes, ReadKey, traced};
use crate::db::{Clause, Clauses};
use crate::persistent::{Counts, differences, set_member};
use crate::settings::Settings;
use crate::snapshot::Ovn;

#[derive(Default)]
pub(super) struct Readings {
    cache_key: Option<CacheKey>,
    by_row: BTreeMap<Uuid, Reading>,
    rows_by_key: BTreeSet<(ReadKey, Uuid)>,
    /// These two count the rows that yield each value.
    problems: Counts<String>,
    clause_counts: Counts<Clause>,
    clauses: Clauses,
}

/// Holds all that the readings were made from.
struct CacheKey {
    settings: Settings,
    /// The chassis name and the host name.
    names: [Arc<str>; 2],
    /// What the reader had found before it read any row, but for the provider networks.
    start: Selection,
    providers: Providers,
    assignments: Assignments,
    ovn: Ovn,
}

/// What the reader found for one row. Each list is sorted.
#[derive(Default)]
struct Reading {
    keys: Vec<ReadKey>,
    claims: Vec<Claim>,
    problems: Vec<String>,
    clauses: Vec<Clause>,
}

impl Reading {
    fn of(row: Uuid, reader: &mut dyn Reader) -> Option<Self> {
        let (is_here, keys) = traced(|| reader.read(row));
        let found = reader.found();
        is_here.then(|| Self {
            keys: sorted(keys),
            claims: sorted(found.take_claims().collect()),
            problems: Vec::from_iter(take(&mut found.problems)),
            clauses: Vec::from_iter(take(&mut found.clauses)),
        })
    }
}

impl Readings {
    /// Returns what has changed for the reader since the last update, or `None` if nothing can be reused.
    pub fn changes(&self, node: &Node, reader: &mut dyn Reader) -> Option<Changes> {
        let CacheKey { settings, names: [name, host], start, providers, assignments, ovn } =
            self.cache_key.as_ref()?;
        let is_same_chassis = *name == node.chassis.name && *host == node.chassis.host;
        let found = reader.found();
        let is_same_start = (&start.problems, &start.clauses) == (&found.problems, &found.clauses);
        if !is_same_chassis || !is_same_start || settings != node.settings {
            return None;
        }
        let mut changes = node.snapshot.ovn.changes_since(ovn)?;
        found.providers.changes_since(providers, &mut changes);
        let new = reader.assignments();
        if *assignments != new {
            changes.rows.extend(differences(&assignments.0, &new.0).map(|(it, _)| it.link[0]));
        }
        Some(changes)
    }

    /// Returns the keys of those of these rows that have only moved, or gone up or down, since the last update.
    pub fn moves(&self, node: &Node, rows: &[Uuid]) -> BTreeSet<ReadKey> {
        self.cache_key.as_ref().map(|last| node.snapshot.ovn.moves_since(&last.ovn, rows)).unwrap_or_default()
    }

    /// Reads these rows again, and those that have read these keys. Tells `prefixes` of the addresses, and
    /// returns the rest of the selection.
    pub fn update(
        &mut self,
        node: &Node,
        reader: &mut dyn Reader,
        rows: Vec<Uuid>,
        keys: &BTreeSet<ReadKey>,
        prefixes: &mut Prefixes,
    ) -> Selection {
        let found = reader.found();
        let (problems, clauses) = (take(&mut found.problems), take(&mut found.clauses));
        let mut rest = Selection { problems, clauses, ..Selection::default() };

        let readers = |key| self.rows_by_key.range((key, Uuid::nil())..=(key, Uuid::max()));
        let affected = keys.iter().copied().flat_map(readers).map(|(_, row)| *row);
        for row in sorted(affected.chain(rows).collect()) {
            self.replace(row, Reading::of(row, reader), prefixes);
        }
        let providers = take(&mut reader.found().providers);
        self.cache_key = Some(CacheKey {
            settings: node.settings.clone(),
            names: [node.chassis.name.clone(), node.chassis.host.clone()],
            start: rest.clone(),
            providers: providers.clone(),
            assignments: reader.assignments(),
            ovn: node.snapshot.ovn.clone(),
        });

        rest.problems.extend(self.problems.iter().cloned());
        rest.clauses = self.clauses.clone().union(rest.clauses);
        Selection { providers, ..rest }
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
        differences(&old.claims, &new.claims).for_each(|(it, is_new)| prefixes.claim(it, is_new));
        differences(&old.problems, &new.problems)
            .for_each(|(it, is_new)| self.problems.count(it.clone(), is_new));
        for (clause, is_new) in differences(&old.clauses, &new.clauses) {
            self.clause_counts.count(clause.clone(), is_new);
            set_member(&mut self.clauses, clause, self.clause_counts.contains(clause));
        }
        self.by_row.extend(reading.map(|reading| (row, reading)));
    }
}

pub(super) fn sorted<T: Ord>(mut values: Vec<T>) -> Vec<T> {
    values.sort();
    values.dedup();
    values.shrink_to_fit();
    values
}
