//! The untyped rows of a database, which the differences in later updates refer to.

use std::sync::Arc;

use reconcilers::db::{Atom, Datum, Dump, Layout, Row, Uuid, View};

use super::Cause;
use super::decode::{ChangeFormat, Columns, Decoder, Edit, new_row};
use super::last_rows::{LastRows, Tables};
use super::schema::MonitoredSchema;

#[derive(Default)]
pub(super) struct Store {
    pub monitored: MonitoredSchema,
    decoder: Decoder,
    pub tables: Tables,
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
        let changes = self.decoder.decode(&self.monitored, format, json.as_ref());
        // The text of a whole database is freed before its rows are stored.
        drop(json);
        let changes = changes.map_err(|error| error.to_string())?;
        if changes.is_whole {
            for (name, rows) in &mut self.tables {
                let listed = changes.edits.iter().filter(|(table, ..)| table.name == *name);
                let mut listed: Vec<Uuid> = listed.map(|(_, uuid, _)| *uuid).collect();
                listed.sort_unstable();
                let gone: Vec<_> =
                    rows.keys().copied().filter(|uuid| listed.binary_search(uuid).is_err()).collect();
                for uuid in gone {
                    rows.remove(&uuid);
                    changed(name, uuid, None);
                }
            }
        }
        for (table, uuid, edit) in changes.edits {
            let rows = self.tables.entry(table.name).or_default();
            let old = rows.get(&uuid).map(Arc::as_ref);
            let new = match (edit, old) {
                (Edit::Insert(row), _) => Some(row),
                (Edit::Write(mut columns), None) => Some(new_row(table, &mut columns)),
                (Edit::Write(columns), Some(old)) => Some(edited(old, columns, changes.is_diff)),
                (Edit::Modify(columns), Some(old)) => Some(edited(old, columns, true)),
                (Edit::Delete, Some(_)) => None,
                (Edit::Modify(_) | Edit::Delete, None) => {
                    return Err(format!("a change to {} row {uuid}, which does not exist", table.name));
                }
            };
            if new.as_ref() == old {
                continue;
            }
            changed(table.name, uuid, new.as_ref());
            match new {
                Some(row) => rows.insert(uuid, row.into()),
                None => rows.remove(&uuid),
            };
        }
        Ok(changes.transaction)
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
