//! A server's column types, and the part of a layout that they can supply.

use std::collections::{BTreeSet, HashMap};

use reconcilers::db::{Atom, Column, Datum, Layout, Uuid};
use serde::Deserialize;
use serde_json::Value;

use super::Cause;
use super::frame::for_tree;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum AtomType {
    Integer,
    Boolean,
    Text,
    Uuid,
}

impl AtomType {
    /// Reads an atomic type. Returns `None` for real numbers, which an [`Atom`] cannot hold.
    fn parse(json: &Value) -> Option<Self> {
        match json.get("type").unwrap_or(json).as_str()? {
            "integer" => Some(Self::Integer),
            "boolean" => Some(Self::Boolean),
            "string" => Some(Self::Text),
            "uuid" => Some(Self::Uuid),
            _ => None,
        }
    }

    pub fn of(atom: &Atom) -> Self {
        match atom {
            Atom::Integer(_) => Self::Integer,
            Atom::Boolean(_) => Self::Boolean,
            Atom::Text(_) => Self::Text,
            Atom::Uuid(_) => Self::Uuid,
        }
    }

    fn default(self) -> Atom {
        match self {
            Self::Integer => Atom::Integer(0),
            Self::Boolean => Atom::Boolean(false),
            Self::Text => "".into(),
            Self::Uuid => Atom::Uuid(Uuid::nil()),
        }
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
}

impl ColumnType {
    fn parse(json: &Value) -> Option<Self> {
        let key = AtomType::parse(json.get("key").unwrap_or(json))?;
        let value = match json.get("value") {
            Some(value) => Some(AtomType::parse(value)?),
            None => None,
        };
        let default = match value {
            _ if json["min"] == 0 => Datum::Empty,
            Some(value) => Datum::map([(key.default(), value.default())]),
            None => Datum::One(key.default()),
        };
        Some(Self { key, value, many: json.get("max").is_some_and(|max| max != 1), default })
    }

    pub fn admits(&self, datum: &Datum) -> bool {
        let found = match (datum, datum.atoms(), datum.pairs()) {
            (Datum::Refs(_), ..) => (AtomType::Uuid, None),
            (_, [atom, ..], _) => (AtomType::of(atom), None),
            (.., [(key, value), ..]) => (AtomType::of(key), Some(AtomType::of(value))),
            _ => return true,
        };
        found == (self.key, self.value)
    }
}

#[derive(Debug)]
pub(super) struct Schema(HashMap<String, HashMap<String, ColumnType>>);

impl Schema {
    /// Reads a schema, which must be that of the layout's database.
    pub fn parse(json: &[u8], layout: &Layout, malformed: fn(String) -> Cause) -> Result<Self, Cause> {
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
            .map_err(|error| malformed(format!("bad schema: {:.200}", error.to_string())))?;
        if name != layout.database {
            return Err(Cause::WrongDatabase { wanted: layout.database, found: format!("{name:.80}") });
        }
        if !tables.contains_key(layout.global) {
            return Err(Cause::NoGlobalRow { table: layout.global });
        }
        let id = ColumnType { key: AtomType::Uuid, value: None, many: false, default: Uuid::nil().into() };
        let types = |table: Table| {
            let typed = |(name, column): (String, Value)| Some((name, ColumnType::parse(&column["type"])?));
            let implicit = ["_uuid", "_version"].map(|name| (name.to_owned(), id.clone()));
            table.columns.into_iter().filter_map(typed).chain(implicit).collect()
        };
        Ok(Self(tables.into_iter().map(|(name, table)| (name, types(table))).collect()))
    }

    pub fn column(&self, table: &str, column: &str) -> Option<&ColumnType> {
        self.0.get(table)?.get(column)
    }

    pub fn monitored(&self, layout: &'static Layout) -> MonitoredSchema {
        let mut monitored = MonitoredSchema::default();
        for table in layout.tables {
            if !self.0.contains_key(table.name) {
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
            fields.sort_by_key(|field| field.column.name);
            fields.dedup_by_key(|field| field.column.name);
            monitored.tables.push(MonitoredTable { name: table.name, fields, read: true });
        }
        if monitored.tables.iter().all(|table| table.name != layout.global) {
            monitored.tables.push(MonitoredTable { name: layout.global, fields: Vec::new(), read: false });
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
    pub fn without(mut self, omitted: &[&str]) -> Self {
        self.tables.retain(|table| !omitted.contains(&table.name));
        for MonitoredTable { name, fields, .. } in &mut self.tables {
            fields.retain(|field| !omitted.contains(&&*format!("{name}.{}", field.column.name)));
        }
        self
    }
}

#[derive(Debug, PartialEq)]
pub(super) struct MonitoredTable {
    pub name: &'static str,
    pub fields: Vec<Field>,
    /// This is false for a global table that is watched only to see that it has its row.
    pub read: bool,
}

#[derive(Debug)]
pub(super) struct Field {
    pub column: &'static Column,
    pub kind: ColumnType,
}

impl Field {
    fn new(column: &'static Column, kind: &ColumnType) -> Self {
        let mut kind = kind.clone();
        // The default of a required map has a key too, which is read only if the layout keeps it.
        if kind.default.pairs().iter().any(|(key, _)| key.text().is_some_and(|key| !column.keeps(key))) {
            kind.default = Datum::Empty;
        }
        Self { column, kind }
    }
}

impl PartialEq for Field {
    fn eq(&self, other: &Self) -> bool {
        self.column.name == other.column.name && self.kind == other.kind
    }
}
