//! Typed copies of a database, and how complete they are.

use std::collections::{BTreeMap, BTreeSet};

use uuid::Uuid;

use super::{Conditions, Row};

/// The part of a database that is read.
#[derive(Debug)]
pub struct Layout {
    /// The schema's name, such as `OVN_Southbound`.
    pub database: &'static str,
    /// The table with exactly one row. Without that row the database is unknown, not empty.
    /// It is watched whether or not it is among `tables`.
    pub global: &'static str,
    pub tables: &'static [Table],
}

#[derive(Debug)]
pub struct Table {
    pub name: &'static str,
    pub columns: &'static [Column],
}

#[derive(Debug, PartialEq)]
pub struct Column {
    pub name: &'static str,
    /// For a map, the keys to keep, where a final `*` matches any ending. `None` keeps all.
    pub keys: Option<&'static [&'static str]>,
    /// For a map, a pair that a row must have for a server to send it.
    pub mark: Option<(&'static str, &'static str)>,
    /// A value that older schemas do not allow in the column.
    pub newer_value: Option<&'static str>,
}

/// Declares a [`Table`] by its name and its columns. A map may be followed by the keys to keep, in brackets.
macro_rules! table {
    (@ $column:literal) => { $crate::db::Column::whole($column) };
    (@ $column:literal $($key:expr),+) => { $crate::db::Column::keys($column, &[$($key),+]) };
    ($name:expr => $($column:literal $([$($key:expr),+])?),*) => {
        $crate::db::Table { name: $name, columns: &[$($crate::db::table!(@ $column $($($key),+)?)),*] }
    };
}

pub(crate) use table;

impl Column {
    pub const fn whole(name: &'static str) -> Self {
        Self { name, keys: None, mark: None, newer_value: None }
    }

    pub const fn keys(name: &'static str, keys: &'static [&'static str]) -> Self {
        Self { keys: Some(keys), ..Self::whole(name) }
    }

    pub const fn marked(name: &'static str, mark: (&'static str, &'static str)) -> Self {
        Self { mark: Some(mark), ..Self::whole(name) }
    }

    pub const fn with_newer_value(name: &'static str, value: &'static str) -> Self {
        Self { newer_value: Some(value), ..Self::whole(name) }
    }

    pub fn keeps(&self, key: &str) -> bool {
        let matches =
            |pattern: &&str| pattern.strip_suffix('*').map_or(key == *pattern, |p| key.starts_with(p));
        self.keys.is_none_or(|keys| keys.iter().any(matches))
    }
}

/// A row with its table and UUID.
pub type Listed<'a> = (&'a str, Uuid, &'a Row);

/// Typed rows and indexes of one database. Cloning must be cheap, and the value must depend only on
/// the rows that it now holds, not on the order in which they came.
pub trait Replica: Clone + Default + Send + Sync + 'static {
    const LAYOUT: &'static Layout;

    /// Inserts, replaces or (with `None`) deletes one row.
    fn set(&mut self, table: &str, uuid: Uuid, row: Option<&Row>);

    /// Builds a replica as if each of `rows` were set in turn. No row may come twice.
    fn load<'a>(rows: impl Iterator<Item = Listed<'a>>) -> Self {
        let mut new = Self::default();
        rows.for_each(|(table, uuid, row)| new.set(table, uuid, Some(row)));
        new
    }
}

/// A replica as of one transaction, with what is known about its completeness.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct View<R> {
    pub rows: R,
    /// The conditions that `rows` answers: those the server has confirmed, not those last asked for.
    pub conditions: Conditions,
    /// Parts of the layout that the server's schema lacks, as `Table`, `Table.column` or `Table.column=value`.
    pub missing: BTreeSet<String>,
    /// Why `rows` may be wrong: not loaded yet, disconnected, a stale cluster member, no global row.
    pub stale: Option<String>,
}

impl<R: Default> View<R> {
    pub fn unknown(why: impl Into<String>) -> Self {
        Self { stale: Some(why.into()), ..Self::default() }
    }
}

impl<R: Default + PartialEq> View<R> {
    /// Tells whether no row has ever arrived.
    pub fn is_unread(&self) -> bool {
        self.stale.is_some() && self.rows == R::default()
    }
}

/// The rows of a layout, untyped: what a database file or a snapshot file holds.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Dump {
    pub tables: BTreeMap<&'static str, BTreeMap<Uuid, Row>>,
    pub missing: BTreeSet<String>,
    /// This and the next are those of a [`View`]. They are set only if the rows are what a daemon had.
    pub conditions: Conditions,
    pub stale: Option<String>,
}

impl Dump {
    pub fn view<R: Replica>(&self) -> View<R> {
        let rows = self.tables.iter().flat_map(|(table, content)| {
            // In the order of their UUIDs, each row of a large table would miss the processor's caches.
            let mut rows: Vec<Listed<'_>> = content.iter().map(|(uuid, row)| (*table, *uuid, row)).collect();
            rows.sort_by_cached_key(|(.., row)| row.place_in_memory());
            rows
        });
        let Self { missing, conditions, stale, .. } = self;
        View {
            rows: R::load(rows),
            missing: missing.clone(),
            conditions: conditions.clone(),
            stale: stale.clone(),
        }
    }
}
