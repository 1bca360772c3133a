//! A server's column types, and the part of a layout that they can supply.

use std::collections::{BTreeSet, HashMap};

use reconcilers::db::{Atom, AtomType, Column, Datum, Layout, Uuid};
use serde::Deserialize;
use serde_json::Value;

use super::Cause;
use super::frame::for_tree;

fn default_atom(kind: AtomType) -> Atom {
    match kind {
        AtomType::Integer => Atom::Integer(0),
        AtomType::Boolean => Atom::Boolean(false),
        AtomType::Text => "".into(),
        AtomType::Uuid => Atom::Uuid(Uuid::nil()),
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct ColumnType {
    pub key: AtomType,
    /// Only a map has a value type.
    pub value: Option<AtomType>,
    /// This is set if the column can hold more than one element. Changes to such a column come as differences.
    pub many: bool,
    /// The column holds this when a new row leaves it out. It is empty unless an element is required.
    pub default: Datum,
    /// The only texts that the column can hold. It is empty if there is no such limit.
    choices: Vec<String>,
}

impl ColumnType {
    /// Reads a column's type. A column of real numbers does not parse, and counts as missing.
    fn parse(json: &Value) -> Option<Self> {
        let atom_type = |json: &Value| json.get("type").unwrap_or(json).as_str()?.parse().ok();
        let key = atom_type(json.get("key").unwrap_or(json))?;
        let value = match json.get("value") {
            Some(value) => Some(atom_type(value)?),
            None => None,
        };
        let default = match value {
            _ if json["min"] == 0 => Datum::Empty,
            Some(value) => Datum::map([(default_atom(key), default_atom(value))]),
            None => Datum::One(default_atom(key)),
        };
        let choices = Vec::deserialize(&json["key"]["enum"][1]).unwrap_or_default();
        Some(Self { key, value, many: json.get("max").is_some_and(|max| max != 1), default, choices })
    }

    pub fn admits(&self, datum: &Datum) -> bool {
        let found = match (datum, datum.atoms(), datum.pairs()) {
            (Datum::Refs(_), ..) => (AtomType::Uuid, None),
            (_, [atom, ..], _) => (AtomType::from(atom), None),
            (.., [(key, value), ..]) => (AtomType::from(key), Some(AtomType::from(value))),
            _ => return true,
        };
        found == (self.key, self.value)
    }
}

pub(super) struct Schema {
    pub layout: &'static Layout,
    tables: HashMap<String, HashMap<String, ColumnType>>,
}

impl Schema {
    /// Reads a schema, which must be that of the layout's database.
    pub fn parse(json: &[u8], layout: &'static Layout, fault: fn(String) -> Cause) -> Result<Self, Cause> {
        #[derive(Deserialize)]
        struct Database {
            name: String,
            tables: HashMap<String, Table>,
        }
        #[derive(Deserialize)]
        struct Table {
            columns: HashMap<String, Value>,
        }
        let Database { name, tables } = serde_json::from_slice(for_tree(json)?)
            .map_err(|error| fault(format!("bad schema: {:.200}", error.to_string())))?;
        if name != layout.database {
            return Err(Cause::WrongDatabase { wanted: layout.database, found: format!("{name:.80}") });
        }
        if !tables.contains_key(layout.global) {
            return Err(Cause::NoGlobalRow { table: layout.global });
        }
        let (default, choices) = (Uuid::nil().into(), Vec::new());
        let id = ColumnType { key: AtomType::Uuid, value: None, many: false, default, choices };
        let types = |table: Table| {
            let typed = |(name, column): (String, Value)| Some((name, ColumnType::parse(&column["type"])?));
            let implicit = ["_uuid", "_version"].map(|name| (name.to_owned(), id.clone()));
            table.columns.into_iter().filter_map(typed).chain(implicit).collect()
        };
        Ok(Self { layout, tables: tables.into_iter().map(|(name, table)| (name, types(table))).collect() })
    }

    pub fn column(&self, table: &str, column: &str) -> Option<&ColumnType> {
        self.tables.get(table)?.get(column)
    }

    pub fn monitored(&self) -> MonitoredSchema {
        let mut monitored = MonitoredSchema::default();
        for table in self.layout.tables {
            if !self.tables.contains_key(table.name) {
                monitored.missing.insert(table.name.into());
                continue;
            }
            let mut fields = Vec::new();
            for column in table.columns {
                match self.column(table.name, column.name) {
                    Some(kind) => fields.push(Field::new(column, kind)),
                    None => drop(monitored.missing.insert(format!("{}.{}", table.name, column.name))),
                }
            }
            for Field { column, kind, .. } in &fields {
                let is_lacking =
                    |value: &&str| !kind.choices.is_empty() && kind.choices.iter().all(|it| it != value);
                let lacking = column.newer_value.filter(is_lacking);
                monitored
                    .missing
                    .extend(lacking.map(|value| format!("{}.{}={value}", table.name, column.name)));
            }
            fields.sort_by_key(|field| field.column.name);
            fields.dedup_by_key(|field| field.column.name);
            monitored.tables.push(MonitoredTable { name: table.name, fields });
        }
        // A global table that is not read is watched only to see that it has its row.
        if monitored.tables.iter().all(|table| table.name != self.layout.global) {
            monitored.tables.push(MonitoredTable { name: self.layout.global, fields: Vec::new() });
        }
        monitored
    }
}

/// The part of a layout that a server's schema has.
#[derive(Debug, Default, PartialEq)]
pub(super) struct MonitoredSchema {
    pub tables: Vec<MonitoredTable>,
    pub missing: BTreeSet<String>,
}

impl MonitoredSchema {
    pub fn without(mut self, omitted: &[&'static str]) -> Self {
        self.tables.retain(|table| !omitted.contains(&table.name));
        for MonitoredTable { name, fields, .. } in &mut self.tables {
            fields.retain(|field| !omitted.contains(&&*format!("{name}.{}", field.column.name)));
            for field in fields {
                let start = format!("{name}.{}:", field.column.name);
                field.omitted_keys = omitted.iter().filter_map(|part| part.strip_prefix(&start)).collect();
            }
        }
        self
    }
}

#[derive(Debug, PartialEq)]
pub(super) struct MonitoredTable {
    pub name: &'static str,
    pub fields: Vec<Field>,
}

#[derive(Debug, PartialEq)]
pub(super) struct Field {
    pub column: &'static Column,
    pub kind: ColumnType,
    omitted_keys: Vec<&'static str>,
}

impl Field {
    pub fn keeps(&self, key: &str) -> bool {
        self.column.keeps(key) && !self.omitted_keys.contains(&key)
    }

    fn new(column: &'static Column, kind: &ColumnType) -> Self {
        let mut kind = kind.clone();
        // The default of a required map has a key too, which is read only if the layout keeps it.
        if kind.default.pairs().iter().any(|(key, _)| key.text().is_some_and(|key| !column.keeps(key))) {
            kind.default = Datum::Empty;
        }
        Self { column, kind, omitted_keys: Vec::new() }
    }
}
