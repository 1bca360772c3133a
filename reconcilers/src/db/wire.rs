//! Values, rows and dumps in the JSON notation of RFC 7047.

use std::collections::{BTreeMap, BTreeSet};

use itertools::Itertools;
use serde::{Deserialize, Serialize, Serializer};
use serde_json::{Value, json};
use uuid::Uuid;

use super::{Atom, AtomType, Clause, Conditions, Datum, Dump, Layout, Row, Table, Test};

impl Serialize for Atom {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::Integer(value) => value.serialize(serializer),
            Self::Boolean(value) => value.serialize(serializer),
            Self::Text(text) => text.serialize(serializer),
            Self::Uuid(uuid) => ("uuid", uuid).serialize(serializer),
        }
    }
}

/// [`Datum::Empty`] is written as the empty set, which a server does not accept for a map.
impl Serialize for Datum {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::One(atom) => atom.serialize(serializer),
            Self::Empty | Self::Set(_) => ("set", self.atoms()).serialize(serializer),
            Self::Refs(uuids) => {
                ("set", uuids.iter().copied().map(Atom::Uuid).collect::<Vec<_>>()).serialize(serializer)
            }
            Self::Map(pairs) => ("map", pairs).serialize(serializer),
        }
    }
}

impl Serialize for Row {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.columns())
    }
}

fn tagged<'a>(json: &'a Value, tag: &str) -> Option<&'a Value> {
    match json.as_array()?.as_slice() {
        [name, content] if name == tag => Some(content),
        _ => None,
    }
}

fn atom(json: &Value) -> Option<Atom> {
    match json {
        Value::Bool(value) => Some(Atom::Boolean(*value)),
        Value::Number(number) => number.as_i64().map(Atom::Integer),
        Value::String(text) => Some(text.as_str().into()),
        _ => tagged(json, "uuid")?.as_str()?.parse().ok().map(Atom::Uuid),
    }
}

fn datum(json: &Value) -> Option<Datum> {
    if let Some(members) = tagged(json, "set") {
        let atoms: Vec<Atom> = members.as_array()?.iter().map(atom).collect::<Option<_>>()?;
        atoms.iter().map(AtomType::from).all_equal().then(|| Datum::set(atoms))
    } else if let Some(pairs) = tagged(json, "map") {
        let pair = |pair: &Value| match pair.as_array()?.as_slice() {
            [key, value] => atom(key).zip(atom(value)),
            _ => None,
        };
        pairs.as_array()?.iter().map(pair).collect::<Option<Vec<_>>>().map(Datum::map)
    } else {
        atom(json).map(Datum::One)
    }
}

impl Datum {
    pub fn from_json(json: &Value) -> Result<Self, String> {
        datum(json).ok_or_else(|| format!("{:.80} is not an OVSDB value", json.to_string()))
    }
}

impl Row {
    /// Parses a row, and keeps the columns and map keys that `table` names.
    pub fn from_json(table: &Table, json: &Value) -> Result<Self, String> {
        let columns = json.as_object().ok_or("a row must be an object")?;
        let mut row = Self::default();
        for column in table.columns {
            let Some(value) = columns.get(column.name) else { continue };
            let kept = |(key, _): &&(Atom, Atom)| key.text().is_none_or(|key| column.keeps(key));
            match Datum::from_json(value) {
                Ok(Datum::Map(pairs)) => row.set(column.name, Datum::map(pairs.iter().filter(kept).cloned())),
                Ok(datum) => row.set(column.name, datum),
                Err(error) => return Err(format!("column {}: {error}", column.name)),
            }
        }
        Ok(row)
    }
}

impl Conditions {
    /// Reads the serialized form, and keeps the clauses on the columns that `layout` names.
    fn from_json(layout: &Layout, json: &Value) -> Result<Self, String> {
        #[derive(Deserialize)]
        struct Saved {
            column: String,
            test: Test,
            value: Value,
        }
        let saved =
            Option::<BTreeMap<String, Vec<Saved>>>::deserialize(json).map_err(|error| error.to_string())?;
        let mut conditions = Self::default();
        for table in layout.tables {
            let Some(clauses) = saved.as_ref().and_then(|saved| saved.get(table.name)) else { continue };
            let kept = conditions.0.entry(table.name).or_default();
            for Saved { column, test, value } in clauses {
                let mut names = table.columns.iter().map(|known| known.name).chain(["_uuid"]);
                let Some(column) = names.find(|name| name == column) else { continue };
                kept.insert(Clause { column, test: *test, value: Datum::from_json(value)? });
            }
        }
        Ok(conditions)
    }
}

impl Dump {
    /// Encodes the dump as `{"tables": {TABLE: {UUID: ROW}}, "missing": [NAME]}`, with `conditions` and `stale` if it
    /// has them.
    pub fn to_json(&self) -> Value {
        let mut json = json!({ "tables": self.tables, "missing": self.missing });
        if !self.conditions.0.is_empty() {
            json["conditions"] = json!(self.conditions);
        }
        if let Some(why) = &self.stale {
            json["stale"] = json!(why);
        }
        json
    }

    /// Reads what [`Dump::to_json`] wrote, and keeps the part that `layout` names.
    pub fn from_json(layout: &Layout, json: &Value) -> Result<Self, String> {
        let fault = |text: String| format!("{}: {text}", layout.database);
        let found = json["tables"].as_object().ok_or_else(|| fault("no \"tables\" object".into()))?;
        let missing = Option::<BTreeSet<String>>::deserialize(&json["missing"])
            .map_err(|error| fault(format!("\"missing\": {error}")))?;
        let mut tables = BTreeMap::new();
        for table in layout.tables {
            let Some(rows) = found.get(table.name) else { continue };
            let rows = rows.as_object().ok_or_else(|| fault(format!("{} is not an object", table.name)))?;
            let entry = |(key, row): (&String, &Value)| {
                let uuid = key.parse::<Uuid>().map_err(|_| "that is not a UUID".to_owned());
                uuid.and_then(|uuid| Ok((uuid, Row::from_json(table, row)?)))
                    .map_err(|error| fault(format!("{} row {key:.40}: {error}", table.name)))
            };
            tables.insert(table.name, rows.iter().map(entry).collect::<Result<_, _>>()?);
        }
        let conditions = Conditions::from_json(layout, &json["conditions"])
            .map_err(|error| fault(format!("\"conditions\": {error:.200}")))?;
        let stale = json["stale"].as_str().map(str::to_owned);
        Ok(Self { tables, missing: missing.unwrap_or_default(), conditions, stale })
    }
}
