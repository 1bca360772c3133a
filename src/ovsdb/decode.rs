//! Parses the row changes of a monitor or a file record, keeping only the monitored columns and keys.
//!
//! No JSON tree is built, and a string that is not kept is not copied.

use std::fmt;
use std::hash::{DefaultHasher, Hasher};
use std::sync::Arc;

use reconcilers::db::{Atom, AtomType, Datum, Row, Uuid};
use serde::Deserializer;
use serde::de::{DeserializeSeed, Error, IgnoredAny, MapAccess, SeqAccess, Visitor};

use super::last_rows::Tables as KnownRows;
use super::schema::{Field, MonitoredSchema, MonitoredTable};

pub(super) type Columns<'s> = Vec<(&'s Field, Datum)>;

#[derive(Debug)]
pub(super) enum Edit<'s> {
    Insert(Row),
    /// The row is sent whole, and is the same as the one that is known.
    Keep,
    /// The columns are differences from the row's present values.
    Modify(Columns<'s>),
    /// The columns come from a file, which does not say whether the row is new.
    Write(Columns<'s>),
    Delete,
}

#[derive(Debug, Default)]
pub(super) struct Changes<'s> {
    pub edits: Vec<(&'s MonitoredTable, Uuid, Edit<'s>)>,
    /// This is set if a file record gives differences for the rows that exist.
    pub is_diff: bool,
    /// The edits list every row there is, as a monitor's first reply does unless it resumes after a transaction.
    pub is_whole: bool,
    /// The monitor has reached this transaction. It is nil if the server keeps no history.
    pub transaction: Uuid,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum ChangeFormat {
    /// `[found, transaction, tables]`
    MonitorReply,
    /// `[monitor, transaction, tables]`
    Update,
    /// `tables`
    File,
}

/// Shares the strings that many rows repeat: map keys, and values such as a network's name.
/// Each string has one slot and displaces what was there, which bounds the memory.
pub(super) struct Decoder(Vec<Option<Arc<str>>>);

impl Default for Decoder {
    fn default() -> Self {
        Self(vec![None; 4096])
    }
}

impl Decoder {
    /// A row that is `known` already is dropped as it is parsed, so that a reload needs no second copy of the rows.
    pub fn decode<'s>(
        &mut self,
        monitored: &'s MonitoredSchema,
        known: &KnownRows,
        format: ChangeFormat,
        json: &[u8],
    ) -> serde_json::Result<Changes<'s>> {
        let mut changes = Changes::default();
        let mut parser = serde_json::Deserializer::from_slice(json);
        let tables = Tables { decoder: self, monitored, known, format, changes: &mut changes };
        match format {
            ChangeFormat::File => parser.deserialize_map(tables)?,
            ChangeFormat::MonitorReply | ChangeFormat::Update => parser.deserialize_seq(Envelope(tables))?,
        }
        parser.end()?;
        Ok(changes)
    }

    fn share(&mut self, text: &str) -> Arc<str> {
        if text.len() > 64 {
            return text.into();
        }
        let mut hasher = DefaultHasher::new();
        hasher.write(text.as_bytes());
        let at = hasher.finish() as usize % self.0.len();
        match &mut self.0[at] {
            Some(known) if **known == *text => known.clone(),
            slot => slot.insert(text.into()).clone(),
        }
    }
}

/// Builds a row from the given columns, with defaults for the others.
pub(super) fn new_row<'s>(table: &'s MonitoredTable, columns: &mut Columns<'s>) -> Row {
    let required = table.fields.iter().filter(|field| field.kind.default != Datum::Empty);
    for field in required {
        if !columns.iter().any(|(given, _)| std::ptr::eq(*given, field)) {
            columns.push((field, field.kind.default.clone()));
        }
    }
    columns.retain(|(_, datum)| *datum != Datum::Empty);
    columns.drain(..).map(|(field, datum)| (field.column.name, datum)).collect()
}

/// Gives the next value, whatever its JSON type, to a visitor.
struct Any<V>(V);

impl<'de, V: Visitor<'de>> DeserializeSeed<'de> for Any<V> {
    type Value = V::Value;

    fn deserialize<D: Deserializer<'de>>(self, parser: D) -> Result<V::Value, D::Error> {
        parser.deserialize_any(self.0)
    }
}

macro_rules! expecting {
    ($what:literal) => {
        fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            f.write_str($what)
        }
    };
}

fn needed<T, E: Error>(element: Option<T>) -> Result<T, E> {
    element.ok_or_else(|| E::custom("an array is too short"))
}

struct Tables<'a, 's> {
    decoder: &'a mut Decoder,
    monitored: &'s MonitoredSchema,
    known: &'a KnownRows,
    format: ChangeFormat,
    changes: &'a mut Changes<'s>,
}

struct Envelope<'a, 's>(Tables<'a, 's>);

impl<'de> Visitor<'de> for Envelope<'_, '_> {
    type Value = ();
    expecting!("a monitor's update");

    fn visit_seq<A: SeqAccess<'de>>(self, mut seq: A) -> Result<(), A::Error> {
        if self.0.format == ChangeFormat::MonitorReply {
            self.0.changes.is_whole = !needed(seq.next_element::<bool>()?)?;
        } else {
            seq.next_element::<IgnoredAny>()?;
        }
        self.0.changes.transaction = needed(seq.next_element()?)?;
        needed(seq.next_element_seed(Any(self.0))?)
    }
}

impl<'de> Visitor<'de> for Tables<'_, '_> {
    type Value = ();
    expecting!("an object of tables");

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<(), A::Error> {
        while let Some(name) = map.next_key::<&str>()? {
            match self.monitored.tables.iter().find(|table| table.name == name) {
                Some(table) => map.next_value_seed(Any(Rows { tables: &mut self, table }))?,
                None if name == "_is_diff" => self.changes.is_diff = map.next_value()?,
                None => drop(map.next_value::<IgnoredAny>()?),
            }
        }
        Ok(())
    }
}

struct Rows<'b, 'a, 's> {
    tables: &'b mut Tables<'a, 's>,
    table: &'s MonitoredTable,
}

impl<'de> Visitor<'de> for Rows<'_, '_, '_> {
    type Value = ();
    expecting!("an object of rows");

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<(), A::Error> {
        let Self { tables, table } = self;
        let (mut columns, known) = (Vec::new(), tables.known.get(table.name));
        while let Some(uuid) = map.next_key()? {
            let row = RowBody { decoder: tables.decoder, table, columns: &mut columns };
            let edit = match tables.format {
                ChangeFormat::MonitorReply | ChangeFormat::Update => {
                    map.next_value_seed(Any(RowUpdate(row)))?
                }
                ChangeFormat::File if map.next_value_seed(Any(row))? => {
                    Edit::Write(std::mem::take(&mut columns))
                }
                ChangeFormat::File => Edit::Delete,
            };
            let is_known =
                |row: &Row| known.and_then(|rows| rows.get(&uuid)).is_some_and(|old| **old == *row);
            let edit = if matches!(&edit, Edit::Insert(row) if is_known(row)) { Edit::Keep } else { edit };
            tables.changes.edits.push((table, uuid, edit));
        }
        Ok(())
    }
}

/// `{"initial" | "insert" | "modify" | "delete": row}`
struct RowUpdate<'a, 's>(RowBody<'a, 's>);

impl<'de, 's> Visitor<'de> for RowUpdate<'_, 's> {
    type Value = Edit<'s>;
    expecting!("a row's update");

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Edit<'s>, A::Error> {
        let RowBody { decoder, table, columns } = self.0;
        let verb: &str = map.next_key()?.ok_or_else(|| A::Error::custom("an empty update"))?;
        match (verb, map.next_value_seed(Any(RowBody { decoder, table, columns }))?) {
            ("initial" | "insert", true) => Ok(Edit::Insert(new_row(table, columns))),
            ("modify", true) => Ok(Edit::Modify(std::mem::take(columns))),
            ("delete", _) => Ok(Edit::Delete),
            _ => Err(A::Error::custom("an unknown kind of update")),
        }
    }
}

/// Fills `columns`. Yields false for `null`.
struct RowBody<'a, 's> {
    decoder: &'a mut Decoder,
    table: &'s MonitoredTable,
    columns: &'a mut Columns<'s>,
}

impl<'de> Visitor<'de> for RowBody<'_, '_> {
    type Value = bool;
    expecting!("a row");

    fn visit_unit<E>(self) -> Result<bool, E> {
        Ok(false)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<bool, A::Error> {
        self.columns.clear();
        while let Some(name) = map.next_key::<&str>()? {
            let Some(field) = self.table.fields.iter().find(|field| field.column.name == name) else {
                map.next_value::<IgnoredAny>()?;
                continue;
            };
            let value = Value { decoder: self.decoder, field, position: Position::Column };
            self.columns.push((field, map.next_value_seed(Any(value))?));
        }
        Ok(true)
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Position {
    Column,
    Member,
    MapKey,
    MapValue,
}

/// A column's value, or one atom of it. A map key that is not kept yields [`Datum::Empty`].
struct Value<'a> {
    decoder: &'a mut Decoder,
    field: &'a Field,
    position: Position,
}

impl Value<'_> {
    fn at(&mut self, position: Position) -> Any<Value<'_>> {
        Any(Value { decoder: self.decoder, field: self.field, position })
    }

    fn mistyped<E: Error>(&self) -> E {
        E::custom(format_args!("column {} does not have the schema's type", self.field.column.name))
    }

    fn atom<E: Error>(&self, atom: Atom) -> Result<Datum, E> {
        let kind = &self.field.kind;
        let expected = match self.position {
            Position::Column if kind.value.is_some() => None,
            Position::Column | Position::Member | Position::MapKey => Some(kind.key),
            Position::MapValue => kind.value,
        };
        if expected == Some(AtomType::from(&atom)) { Ok(Datum::One(atom)) } else { Err(self.mistyped()) }
    }
}

impl<'de> Visitor<'de> for Value<'_> {
    type Value = Datum;
    expecting!("an OVSDB value");

    fn visit_bool<E: Error>(self, value: bool) -> Result<Datum, E> {
        self.atom(Atom::Boolean(value))
    }

    fn visit_i64<E: Error>(self, value: i64) -> Result<Datum, E> {
        self.atom(Atom::Integer(value))
    }

    fn visit_u64<E: Error>(self, value: u64) -> Result<Datum, E> {
        self.atom(Atom::Integer(value.try_into().map_err(E::custom)?))
    }

    fn visit_str<E: Error>(self, text: &str) -> Result<Datum, E> {
        if self.position == Position::MapKey && !self.field.keeps(text) {
            return Ok(Datum::Empty);
        }
        let text = self.decoder.share(text);
        self.atom(Atom::Text(text))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut seq: A) -> Result<Datum, A::Error> {
        match (needed(seq.next_element::<&str>()?)?, self.position, self.field.kind.value) {
            ("uuid", ..) => self.atom(Atom::Uuid(needed(seq.next_element()?)?)),
            ("set", Position::Column, None) | ("map", Position::Column, Some(_)) => {
                needed(seq.next_element_seed(Any(Elements(self)))?)
            }
            _ => Err(self.mistyped()),
        }
    }
}

/// The array inside a set or a map.
struct Elements<'a>(Value<'a>);

impl<'de> Visitor<'de> for Elements<'_> {
    type Value = Datum;
    expecting!("the elements of a set or map");

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut seq: A) -> Result<Datum, A::Error> {
        if self.0.field.kind.value.is_some() {
            let mut pairs = Vec::new();
            while let Some(pair) = seq.next_element_seed(Any(Pair(&mut self.0)))? {
                pairs.extend(pair);
            }
            return Ok(Datum::map(pairs));
        }
        let mut atoms = Vec::new();
        while let Some(Datum::One(atom)) = seq.next_element_seed(self.0.at(Position::Member))? {
            atoms.push(atom);
        }
        Ok(Datum::set(atoms))
    }
}

struct Pair<'b, 'a>(&'b mut Value<'a>);

impl<'de> Visitor<'de> for Pair<'_, '_> {
    type Value = Option<(Atom, Atom)>;
    expecting!("a key and its value");

    fn visit_seq<A: SeqAccess<'de>>(self, mut seq: A) -> Result<Self::Value, A::Error> {
        let Datum::One(key) = needed(seq.next_element_seed(self.0.at(Position::MapKey))?)? else {
            return needed(seq.next_element::<IgnoredAny>()?).map(|_| None);
        };
        match seq.next_element_seed(self.0.at(Position::MapValue))? {
            Some(Datum::One(value)) => Ok(Some((key, value))),
            _ => Err(self.0.mistyped()),
        }
    }
}
