//! The untyped rows of a database, which the differences in later updates refer to.

use std::sync::Arc;

use reconcilers::db::{Atom, Datum, Dump, Layout, Row, Uuid, View};

use super::Cause;
use super::decode::{ChangeFormat, Columns, Decoder, Edit, new_row};
use super::last_rows::{LastRows, Tables};
use super::schema::MonitoredSchema;
use super::shelf::Shelf;

#[derive(Default)]
pub(super) struct Store {
    pub monitored: MonitoredSchema,
    decoder: Decoder,
    /// These lack the rows that are on the shelf.
    pub tables: Tables,
    shelf: Option<Shelf>,
}

/// The rows of one table, wherever they are kept.
struct Kept<'a, F> {
    name: &'static str,
    rows: &'a mut im::OrdMap<Uuid, Arc<Row>>,
    shelf: Option<&'a mut Shelf>,
    changed: &'a mut F,
}

impl<'a, F: FnMut(&str, Uuid, Option<&Row>)> Kept<'a, F> {
    fn of(
        name: &'static str,
        tables: &'a mut Tables,
        shelf: &'a mut Option<Shelf>,
        changed: &'a mut F,
    ) -> Self {
        let shelf = shelf.as_mut().filter(|shelf| shelf.table.name == name);
        Self { name, rows: tables.entry(name).or_default(), shelf, changed }
    }

    fn uuids(&self) -> impl Iterator<Item = Uuid> {
        self.rows.keys().copied().chain(self.shelf.iter().flat_map(|shelf| shelf.shelved()))
    }

    fn get(&self, uuid: Uuid) -> Result<Option<Arc<Row>>, String> {
        match (self.rows.get(&uuid), &self.shelf) {
            (None, Some(shelf)) => Ok(shelf.get(uuid)?.map(Arc::new)),
            (row, _) => Ok(row.cloned()),
        }
    }

    /// Replaces a row. `old` is the one that the shelf has been told of.
    fn set(&mut self, uuid: Uuid, old: Option<&Row>, new: Option<Row>) {
        let new = if let Some(shelf) = &mut self.shelf { shelf.sift(uuid, old, new) } else { new };
        if new.as_ref() == self.rows.get(&uuid).map(Arc::as_ref) {
            return;
        }
        (self.changed)(self.name, uuid, new.as_ref());
        match new {
            Some(row) => self.rows.insert(uuid, row.into()),
            None => self.rows.remove(&uuid),
        };
    }

    /// Moves rows to and from the shelf, as the changes to the others call for.
    fn tidy(&mut self) -> Result<(), String> {
        for uuid in self.shelf.as_mut().map(|shelf| shelf.misplaced()).unwrap_or_default() {
            let row = self.get(uuid)?;
            self.set(uuid, None, row.map(Arc::unwrap_or_clone));
        }
        Ok(())
    }
}

impl Store {
    /// Makes the changes in `json`, calls `changed` for each row that differs afterwards, and returns the transaction
    /// that they lead to. After an error, only some are made. It takes `json` by value to free it early.
    pub fn apply(
        &mut self,
        format: ChangeFormat,
        json: impl AsRef<[u8]>,
        mut changed: impl FnMut(&str, Uuid, Option<&Row>),
    ) -> Result<Uuid, String> {
        let Self { monitored, decoder, tables, shelf } = self;
        let changes = decoder.decode(monitored, tables, format, json.as_ref());
        // The text of a whole database is freed before its rows are stored.
        drop(json);
        let changes = changes.map_err(|error| error.to_string())?;
        if changes.is_whole {
            for name in Vec::from_iter(tables.keys().copied()) {
                let mut kept = Kept::of(name, tables, shelf, &mut changed);
                let listed = changes.edits.iter().filter(|(table, ..)| table.name == name);
                let mut listed: Vec<Uuid> = listed.map(|(_, uuid, _)| *uuid).collect();
                listed.sort_unstable();
                for uuid in Vec::from_iter(kept.uuids().filter(|uuid| listed.binary_search(uuid).is_err())) {
                    kept.set(uuid, kept.get(uuid)?.as_deref(), None);
                }
            }
        }
        for (table, uuid, edit) in changes.edits {
            let mut kept = Kept::of(table.name, tables, shelf, &mut changed);
            let old = kept.get(uuid)?;
            let new = match (edit, old.as_deref()) {
                (Edit::Insert(row), _) => Some(row),
                (Edit::Keep, _) => continue,
                (Edit::Write(mut columns), None) => Some(new_row(table, &mut columns)),
                (Edit::Write(columns), Some(old)) => Some(edited(old, columns, changes.is_diff)),
                (Edit::Modify(columns), Some(old)) => Some(edited(old, columns, true)),
                (Edit::Delete, Some(_)) => None,
                (Edit::Modify(_) | Edit::Delete, None) => {
                    return Err(format!("a change to {} row {uuid}, which does not exist", table.name));
                }
            };
            kept.set(uuid, old.as_deref(), new);
        }
        if let Some(name) = shelf.as_ref().map(|shelf| shelf.table.name) {
            Kept::of(name, tables, shelf, &mut changed).tidy()?;
        }
        Ok(changes.transaction)
    }

    /// Replaces the shelf with an empty one, or with none, and puts each row where it then belongs.
    pub fn set_shelf(
        &mut self,
        new: Option<Shelf>,
        mut changed: impl FnMut(&str, Uuid, Option<&Row>),
    ) -> Result<(), String> {
        if self.shelf.as_ref().zip(new.as_ref()).is_some_and(|(old, new)| old.has_clauses_of(new)) {
            return Ok(());
        }
        let old = std::mem::replace(&mut self.shelf, new);
        let Self { tables, shelf, .. } = self;
        let name = shelf.as_ref().map(|shelf| shelf.table.name);
        if let Some(name) = name {
            let mut kept = Kept::of(name, tables, shelf, &mut changed);
            for (uuid, row) in kept.rows.clone() {
                kept.set(uuid, None, Some(Row::clone(&row)));
            }
        }
        if let Some(old) = old {
            let mut kept = Kept::of(old.table.name, tables, shelf, &mut changed);
            for uuid in old.shelved() {
                kept.set(uuid, None, old.get(uuid)?);
            }
        }
        name.map_or(Ok(()), |name| Kept::of(name, tables, shelf, &mut changed).tidy())
    }

    /// Follows a conversion to another schema, which drops some columns and adds others.
    pub fn convert(&mut self, monitored: MonitoredSchema) -> Result<(), String> {
        let mut old = std::mem::take(&mut self.tables);
        for table in &monitored.tables {
            let mut rows = im::OrdMap::new();
            for (uuid, row) in old.remove(table.name).unwrap_or_default() {
                let columns = table.fields.iter().map(|field| (field, row.get(field.column.name).clone()));
                if let Some((field, _)) = columns.clone().find(|(field, datum)| !field.kind.admits(datum)) {
                    let (table, column) = (table.name, field.column.name);
                    return Err(format!("a new schema does not fit the values of {table}.{column}"));
                }
                let row = new_row(table, &mut columns.filter(|(_, datum)| *datum != Datum::Empty).collect());
                rows.insert(uuid, row.into());
            }
            self.tables.insert(table.name, rows);
        }
        self.monitored = monitored;
        Ok(())
    }

    pub fn check_global(&self, layout: &Layout) -> Result<(), Cause> {
        match self.tables.get(layout.global) {
            Some(rows) if !rows.is_empty() => Ok(()),
            _ => Err(Cause::NoGlobalRow { table: layout.global }),
        }
    }

    pub fn into_dump(mut self, layout: &Layout) -> Result<Dump, Cause> {
        self.check_global(layout)?;
        let missing = self.monitored.missing;
        let names = layout.tables.iter().map(|table| table.name).filter(|name| !missing.contains(*name));
        let tables = names.map(|name| (name, self.tables.remove(name).unwrap_or_default()));
        Ok(LastRows::new(tables.collect(), &View::<()> { missing, ..View::default() }).into())
    }
}

fn edited(old: &Row, columns: Columns<'_>, is_diff: bool) -> Row {
    let new = columns.into_iter().map(|(field, datum)| match field.column.name {
        name if is_diff && field.kind.many => (name, with_difference(old.get(name), datum)),
        name => (name, datum),
    });
    old.columns().map(|(name, datum)| (name, datum.clone())).chain(new).collect()
}

/// Applies a difference to a set or a map. Each of its elements is removed if the old value has it, and is added
/// otherwise. A pair with a new value for its key replaces the old pair.
fn with_difference(old: &Datum, difference: Datum) -> Datum {
    match (old, &difference) {
        (_, Datum::Empty) => old.clone(),
        (Datum::Empty, _) => difference,
        (Datum::Map(old), _) => {
            let new = difference.pairs();
            let untouched = old.iter().filter(|(key, _)| new.binary_search_by(|new| new.0.cmp(key)).is_err());
            let added = new.iter().filter(|pair| old.binary_search(pair).is_err());
            Datum::map(untouched.chain(added).cloned())
        }
        (Datum::Refs(_) | Datum::One(Atom::Uuid(_)), _) => {
            let mut uuids = old.uuids();
            for uuid in difference.uuids() {
                if uuids.remove(&uuid).is_none() {
                    uuids.insert(uuid);
                }
            }
            Datum::refs(uuids)
        }
        (Datum::One(_) | Datum::Set(_), _) => {
            let (old, new) = (old.atoms(), difference.atoms());
            let untouched = old.iter().filter(|atom| new.binary_search(atom).is_err());
            Datum::set(untouched.chain(new.iter().filter(|atom| old.binary_search(atom).is_err())).cloned())
        }
    }
}
