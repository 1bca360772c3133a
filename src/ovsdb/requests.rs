//! Encodes what a client sends: transactions and monitor requests.

use reconcilers::db::{Clause, Conditions, Datum, Op, Test, Uuid};
use serde_json::{Value, json};

use super::Cause;
use super::frame::for_tree;
use super::schema::{MonitoredSchema, Schema};

const MONITOR: &str = "rows";

fn value(schema: &Schema, table: &str, column: &str, datum: &Datum) -> Value {
    let is_map = || schema.column(table, column).is_some_and(|kind| kind.value.is_some());
    if *datum == Datum::Empty && is_map() { json!(["map", []]) } else { json!(datum) }
}

/// Encodes the parameters of a `transact` request.
pub fn transaction(schema: &Schema, ops: &[Op]) -> Result<Value, Cause> {
    let empty = |table: &str, column: &str| {
        value(schema, table, column, schema.column(table, column).map_or(&Datum::Empty, |kind| &kind.default))
    };
    let ops: Vec<Value> = ops.iter().map(|op| op.to_json(&empty)).collect();
    // A server answers a NUL by closing the connection, which would hold up every other object.
    if let Some(op) = ops.iter().position(has_nul) {
        let details = "OVSDB cannot store a NUL character; remove it from the name or value".into();
        return Err(Cause::Aborted { op, error: "invalid text".into(), details });
    }
    Ok(std::iter::once(schema.layout.database.into()).chain(ops).collect())
}

fn has_nul(json: &Value) -> bool {
    match json {
        Value::String(text) => text.contains('\0'),
        Value::Array(items) => items.iter().any(has_nul),
        Value::Object(members) => members.values().any(has_nul),
        Value::Null | Value::Bool(_) | Value::Number(_) => false,
    }
}

/// Parses the results of a transaction, and fails if one of them says that it failed.
pub fn outcome(json: &[u8]) -> Result<Vec<Value>, Cause> {
    let results: Vec<Value> = serde_json::from_slice(for_tree(json)?).map_err(Cause::protocol)?;
    let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
    match results.iter().enumerate().find(|(_, result)| !result["error"].is_null()) {
        Some((op, fault)) => {
            Err(Cause::Aborted { op, error: text(&fault["error"]), details: text(&fault["details"]) })
        }
        None => Ok(results),
    }
}

/// Encodes the parameters of `monitor_cond_since`, which asks for the rows, or for the changes after a transaction.
pub fn monitor(schema: &Schema, monitored: &MonitoredSchema, conditions: &Conditions, since: Uuid) -> Value {
    let requests = monitored.tables.iter().map(|table| {
        let columns: Vec<_> = table.fields.iter().map(|field| field.column.name).collect();
        (table.name, json!([{ "columns": columns, "where": clauses(schema, table.name, conditions) }]))
    });
    json!([schema.layout.database, MONITOR, Value::from_iter(requests), since])
}

/// Encodes the parameters of `monitor_cond_change`, with only the tables whose clauses differ.
pub fn change(schema: &Schema, monitored: &MonitoredSchema, old: &Conditions, new: &Conditions) -> Value {
    let names = monitored.tables.iter().map(|table| table.name);
    let changed = names.filter(|name| *name != schema.layout.global && old.0.get(name) != new.0.get(name));
    let requests = changed.map(|name| (name, json!([{ "where": clauses(schema, name, new) }])));
    json!([MONITOR, MONITOR, Value::from_iter(requests)])
}

fn clauses(schema: &Schema, table: &str, conditions: &Conditions) -> Value {
    let is_global = table == schema.layout.global;
    let Some(clauses) = conditions.0.get(table).filter(|_| !is_global) else {
        let mut columns = schema.layout.tables.iter().filter(|it| it.name == table).flat_map(|it| it.columns);
        let marked = columns.find_map(|it| Some(json!([it.name, "includes", ["map", [it.mark?]]])));
        return json!([marked.unwrap_or(json!(true))]);
    };
    let mut encoded = Vec::new();
    for clause @ Clause { column, test, value: datum } in clauses {
        // A server rejects a clause on a column that it lacks, or that compares a required column with
        // nothing. Such a clause has the same outcome for every row.
        let constant = match schema.column(table, column) {
            None => &Datum::Empty,
            Some(kind) if *datum == Datum::Empty && kind.default != Datum::Empty => &kind.default,
            Some(_) => {
                let test = if *test == Test::Mentions { Test::Differs } else { *test };
                encoded.push(json!([column, test, value(schema, table, column, datum)]));
                continue;
            }
        };
        if clause.holds(constant) {
            return json!([true]);
        }
    }
    // To a server, no clauses would mean every row.
    if encoded.is_empty() { json!([false]) } else { encoded.into() }
}
