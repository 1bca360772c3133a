//! One row, cut down to the columns and map keys that are read.

use std::sync::Arc;

use uuid::Uuid;

use super::{Atom, Datum};

/// A column that is empty, or that the server lacks, is not stored and reads as [`Datum::Empty`].
/// In a row from a server or a database file, a required column holds at least `""`, `0` or `false`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Row(Vec<(&'static str, Datum)>);

/// Takes no more memory than the columns need, which counts in a table of 100,000 rows.
impl FromIterator<(&'static str, Datum)> for Row {
    fn from_iter<I: IntoIterator<Item = (&'static str, Datum)>>(columns: I) -> Self {
        let columns = columns.into_iter();
        let mut row = Self(Vec::with_capacity(columns.size_hint().0));
        columns.for_each(|(column, datum)| row.set(column, datum));
        row.0.shrink_to_fit();
        row
    }
}

impl Row {
    pub fn get(&self, column: &str) -> &Datum {
        static EMPTY: Datum = Datum::Empty;
        self.0.iter().find(|(name, _)| *name == column).map_or(&EMPTY, |(_, datum)| datum)
    }

    pub fn set(&mut self, column: &'static str, datum: Datum) {
        match (self.0.binary_search_by_key(&column, |(name, _)| name), datum) {
            (Ok(at), Datum::Empty) => drop(self.0.remove(at)),
            (Ok(at), datum) => self.0[at].1 = datum,
            (Err(_), Datum::Empty) => {}
            (Err(at), datum) => self.0.insert(at, (column, datum)),
        }
    }

    pub fn with(mut self, column: &'static str, datum: impl Into<Datum>) -> Self {
        self.set(column, datum.into());
        self
    }

    pub fn columns(&self) -> impl Iterator<Item = (&'static str, &Datum)> {
        self.0.iter().map(|(name, datum)| (*name, datum))
    }

    /// Lists the [`Datum::words`] of every column.
    pub fn words(&self) -> impl Iterator<Item = &str> {
        self.0.iter().flat_map(|(_, datum)| datum.words())
    }

    pub(super) fn place_in_memory(&self) -> usize {
        self.0.as_ptr().addr()
    }

    /// Returns the column's string, unless it is empty.
    pub fn text(&self, column: &str) -> Option<&Arc<str>> {
        self.texts(column).find(|text| !text.is_empty())
    }

    pub fn texts(&self, column: &str) -> impl Iterator<Item = &Arc<str>> + use<'_> {
        self.get(column).atoms().iter().filter_map(Atom::text)
    }

    pub fn integer(&self, column: &str) -> Option<i64> {
        if let Datum::One(Atom::Integer(value)) = self.get(column) { Some(*value) } else { None }
    }

    pub fn boolean(&self, column: &str) -> Option<bool> {
        if let Datum::One(Atom::Boolean(value)) = self.get(column) { Some(*value) } else { None }
    }

    pub fn uuid(&self, column: &str) -> Option<Uuid> {
        self.get(column).atoms().first().and_then(Atom::uuid)
    }

    pub fn uuids(&self, column: &str) -> im::OrdSet<Uuid> {
        self.get(column).uuids()
    }

    /// Returns the pairs of a map of strings.
    pub fn entries(&self, column: &str) -> impl Iterator<Item = (&Arc<str>, &Arc<str>)> + use<'_> {
        self.get(column).pairs().iter().filter_map(|(key, value)| key.text().zip(value.text()))
    }

    /// Returns one value of a map of strings. Neutron writes `""` for "none", so that counts as absent.
    pub fn entry(&self, column: &str, key: &str) -> Option<&Arc<str>> {
        self.entries(column)
            .find(|(name, value)| &***name == key && !value.is_empty())
            .map(|(_, value)| value)
    }

    pub fn external_id(&self, key: &str) -> Option<&Arc<str>> {
        self.entry("external_ids", key)
    }
}
