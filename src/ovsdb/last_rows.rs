//! The untyped rows behind a client's view, from which a snapshot can be made while the server is out of reach.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use reconcilers::db::{Conditions, Dump, Row, Uuid, View};
use serde::Serialize;

/// The rows of each table. They are persistent, so a copy costs nothing and shares its memory with the original.
pub(super) type Tables = BTreeMap<&'static str, im::OrdMap<Uuid, Arc<Row>>>;

/// It is written as a [`Dump`] is, row by row and with no copy of the whole.
#[derive(Clone, Debug, Serialize)]
pub struct LastRows {
    tables: Tables,
    missing: BTreeSet<String>,
    conditions: Conditions,
    stale: Option<String>,
}

impl LastRows {
    pub(super) fn new<R>(tables: Tables, view: &View<R>) -> Self {
        let View { missing, conditions, stale, .. } = view;
        Self { tables, missing: missing.clone(), conditions: conditions.clone(), stale: stale.clone() }
    }
}

impl From<LastRows> for Dump {
    fn from(LastRows { tables, missing, conditions, stale }: LastRows) -> Self {
        let own = |(uuid, row)| (uuid, Arc::unwrap_or_clone(row));
        let tables = tables.into_iter().map(|(name, rows)| (name, rows.into_iter().map(own).collect()));
        Self { tables: tables.collect(), missing, conditions, stale }
    }
}

impl From<Dump> for LastRows {
    fn from(Dump { tables, missing, conditions, stale }: Dump) -> Self {
        let shared = |(uuid, row)| (uuid, Arc::<Row>::new(row));
        let tables = tables.into_iter().map(|(name, rows)| (name, rows.into_iter().map(shared).collect()));
        Self { tables: tables.collect(), missing, conditions, stale }
    }
}
