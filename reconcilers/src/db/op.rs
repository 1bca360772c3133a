//! The operations of an OVSDB transaction, and their notation in RFC 7047.

use derive_more::From;
use serde_json::{Map, Value, json};
use uuid::Uuid;

use super::{Clause, Datum, Row};

type Columns = Vec<(&'static str, Datum)>;

/// One operation of a transaction. An update, a mutation or a deletion succeeds if its row is gone.
#[derive(Clone, Debug, PartialEq)]
pub enum Op {
    Insert(&'static str, RowRef, Columns),
    /// Replaces whole columns.
    Update(&'static str, RowRef, Columns),
    Mutate(&'static str, RowRef, Vec<Mutation>),
    Delete(&'static str, RowRef),
    /// Fails the transaction if any row of the table meets all the clauses.
    WaitAbsent(&'static str, Vec<Clause>),
    /// Fails the transaction unless the row exists and has these values.
    WaitUnchanged(&'static str, Uuid, Columns),
    /// Fails the transaction unless this client holds the lock of that name.
    Assert(&'static str),
    /// Leaves a note in the database's log.
    Comment(String),
}

/// The row that an operation is about.
#[derive(Clone, Debug, From, PartialEq)]
pub enum RowRef {
    #[from]
    Uuid(Uuid),
    /// A row that the same transaction inserts, and whose UUID the server chooses.
    Named(String),
}

#[derive(Clone, Debug, PartialEq)]
pub enum Mutation {
    /// Adds elements to a set, or pairs to a map. A key that the map has keeps its old value.
    Insert(&'static str, Datum),
    /// Removes elements from a set. From a map, removes the given pairs or set of keys.
    Delete(&'static str, Datum),
    /// Adds a reference to a set.
    Link(&'static str, RowRef),
    /// Removes a reference from a set.
    Unlink(&'static str, RowRef),
}

impl RowRef {
    fn to_json(&self) -> Value {
        match self {
            Self::Uuid(uuid) => json!(["uuid", uuid]),
            Self::Named(name) => json!(["named-uuid", name]),
        }
    }
}

impl Mutation {
    /// Returns `None` for a mutation by an empty value, which would change nothing.
    fn to_json(&self) -> Option<Value> {
        Some(match self {
            Self::Insert(_, Datum::Empty) | Self::Delete(_, Datum::Empty) => return None,
            Self::Insert(column, datum) => json!([column, "insert", datum]),
            Self::Delete(column, datum) => json!([column, "delete", datum]),
            Self::Link(column, row) => json!([column, "insert", row.to_json()]),
            Self::Unlink(column, row) => json!([column, "delete", row.to_json()]),
        })
    }
}

impl Op {
    /// Inserts a row under `uuid`, by which other operations of the transaction may refer to it.
    ///
    /// Use a new UUID each time: reusing that of a weakly referenced row can crash ovsdb-server 3.1.
    pub fn insert(table: &'static str, uuid: Uuid, row: &Row) -> Self {
        Self::Insert(table, uuid.into(), row.columns().map(|(name, datum)| (name, datum.clone())).collect())
    }

    pub fn update(table: &'static str, row: impl Into<RowRef>, columns: impl Into<Columns>) -> Self {
        Self::Update(table, row.into(), columns.into())
    }

    pub fn mutate(table: &'static str, row: impl Into<RowRef>, by: impl Into<Vec<Mutation>>) -> Self {
        Self::Mutate(table, row.into(), by.into())
    }

    pub fn delete(table: &'static str, row: impl Into<RowRef>) -> Self {
        Self::Delete(table, row.into())
    }

    /// Fails the transaction if any row has this value.
    pub fn wait_absent(table: &'static str, column: &'static str, value: impl Into<Datum>) -> Self {
        Self::WaitAbsent(table, vec![Clause::equals(column, value)])
    }

    /// Encodes the operation. The notation of an empty column depends on the server's schema, so `empty`
    /// supplies it for a table and a column.
    pub fn to_json(&self, empty: &impl Fn(&str, &str) -> Value) -> Value {
        let only = |row: &RowRef| json!([["_uuid", "==", row.to_json()]]);
        let value = |table: &str, column: &str, datum: &Datum| match datum {
            Datum::Empty => empty(table, column),
            other => json!(other),
        };
        let values = |table: &str, columns: &Columns| -> Map<_, _> {
            columns.iter().map(|(name, datum)| (name.to_string(), value(table, name, datum))).collect()
        };
        let wait = |table: &str, clauses: Value, columns: Vec<&str>, rows: Value| {
            json!({
                "op": "wait", "timeout": 0, "table": table, "where": clauses,
                "columns": columns, "until": "==", "rows": rows,
            })
        };
        match self {
            Self::Insert(table, RowRef::Uuid(uuid), columns) => {
                json!({"op": "insert", "table": table, "uuid": uuid, "row": values(table, columns)})
            }
            Self::Insert(table, RowRef::Named(name), columns) => {
                json!({"op": "insert", "table": table, "uuid-name": name, "row": values(table, columns)})
            }
            Self::Update(table, row, columns) => {
                json!({"op": "update", "table": table, "where": only(row), "row": values(table, columns)})
            }
            Self::Mutate(table, row, mutations) => {
                let mutations: Vec<_> = mutations.iter().filter_map(Mutation::to_json).collect();
                json!({"op": "mutate", "table": table, "where": only(row), "mutations": mutations})
            }
            Self::Delete(table, row) => json!({"op": "delete", "table": table, "where": only(row)}),
            Self::WaitAbsent(table, clauses) => {
                let encode = |it: &Clause| json!([it.column, it.test, value(table, it.column, &it.value)]);
                wait(table, clauses.iter().map(encode).collect(), Vec::new(), json!([]))
            }
            Self::WaitUnchanged(table, uuid, columns) => {
                let names = columns.iter().map(|(name, _)| *name).collect();
                wait(table, only(&RowRef::Uuid(*uuid)), names, json!([values(table, columns)]))
            }
            Self::Assert(lock) => json!({"op": "assert", "lock": lock}),
            Self::Comment(text) => json!({"op": "comment", "comment": text}),
        }
    }
}
