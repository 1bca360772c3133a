//! Reads what a server sends, and database files, from memory.
//!
//! The fuzz targets in `tests/kit/fuzz` call these functions, since the parsers are private to this folder.
#![allow(clippy::unwrap_used, reason = "a panic is a finding")]

use std::collections::BTreeMap;

use reconcilers::db::{Column, Dump, Layout, Row, Table, Uuid};
use ring::digest::{SHA1_FOR_LEGACY_USE_ONLY, digest};
use serde::de::IgnoredAny;
use serde_json::Value;

use super::cluster::{Cluster, ServerReport};
use super::decode::ChangeFormat;
use super::frame::{Framer, MAX_MESSAGE_BYTES, Message};
use super::schema::Schema;
use super::store::Store;
use super::{Cause, Options, file, requests};

/// Returns true if the input is what a server may send to a client that monitors it.
pub fn messages(input: &[u8]) -> bool {
    follow(input).map(check).is_ok()
}

/// Returns true if the input is a valid database file.
pub fn database_file(input: &[u8]) -> bool {
    file::read(input, &LAYOUT).map(check).is_ok()
}

static LAYOUT: Layout = Layout {
    database: "D",
    global: "G",
    tables: &[
        Table { name: "G", columns: &[] },
        Table {
            name: "T",
            columns: &[
                Column::whole("i"),
                Column::whole("b"),
                Column::whole("s"),
                Column::whole("r"),
                Column::keys("m", &["a", "b*"]),
            ],
        },
    ],
};
const SCHEMA: &str = r#"{"name":"D","tables":{"G":{"columns":{}},"T":{"columns":{"i":{"type":"integer"},
    "b":{"type":{"key":"boolean","min":0}},"s":{"type":{"key":{"type":"string"},"min":0,"max":9}},
    "r":{"type":{"key":"uuid","min":0,"max":"unlimited"}},"m":{"type":{"key":"string","value":"string","min":0,"max":9}}}}}}"#;
const ONE: &str = r#""00000000-0000-0000-0000-000000000001""#;
const TWO: &str = r#""00000000-0000-0000-0000-000000000002""#;

/// A row, and a difference from it.
fn rows() -> (String, String) {
    (
        format!(
            r#"{{"i":-1,"b":true,"s":["set",["a\"\u00e9","b"]],"r":["set",[["uuid",{ONE}],["uuid",{TWO}]]],"m":["map",[["a","1"],["bb","2"],["c","3"]]],"x":0.5}}"#
        ),
        format!(r#"{{"i":2,"s":"b","r":["uuid",{ONE}],"m":["map",[["a","1"],["bb","4"]]]}}"#),
    )
}

/// Returns the messages of a server to a client that monitors it.
pub fn conversation() -> String {
    let (row, difference) = rows();
    let report = format!(
        r#"{{"Database":{{"1":{{"new":{{"name":"D","model":"clustered","connected":true,"leader":true,"cid":["uuid",{ONE}],"index":7}}}}}}}}"#
    );
    format!(
        r#"{{"id":1,"result":{report},"error":null}}{{"id":2,"result":{SCHEMA}}}
        {{"id":3,"result":[false,{ONE},{{"G":{{{ONE}:{{"initial":{{}}}}}},"T":{{{ONE}:{{"initial":{row}}}}}}}]}}
        {{"method":"update","params":["server",{report}]}}{{"method":"echo","id":"echo","params":[]}}
        {{"method":"update3","params":["rows",{TWO},{{"T":{{{ONE}:{{"modify":{difference}}},{TWO}:{{"insert":{{}}}}}}}}]}}
        {{"method":"update3","params":["rows",{TWO},{{"T":{{{TWO}:{{"delete":null}}}}}}]}}
        {{"id":4,"result":[{{"count":1}},{{"error":"timed out","details":"a"}}]}}"#
    )
}

/// Returns the records of a standalone file and of a clustered one, a line each.
pub fn logs() -> [String; 2] {
    let (schema, (row, difference)) = (SCHEMA.replace("\n    ", ""), rows());
    let first = format!(r#"{{"G":{{{ONE}:{{}}}},"T":{{{ONE}:{row},{TWO}:{{}}}}}}"#);
    let second = format!(r#"{{"_is_diff":true,"T":{{{ONE}:{difference},{TWO}:null}}}}"#);
    let entries = [
        format!(r#"{{"prev_data":[{schema},{first}]}}"#),
        format!(r#"{{"index":2,"data":[null,{first}]}}"#),
        format!(r#"{{"index":2,"data":[null,{second}]}}"#),
        format!(r#"{{"index":3,"data":[{},null]}}"#, schema.replace(r#""b":"#, r#""c":"#)),
        r#"{"commit_index":3}"#.to_owned(),
    ];
    [[schema, first, second].join("\n"), entries.join("\n")]
}

/// Makes a database file of lines, by giving each a header with its true length and checksum.
pub fn signed(lines: &[u8]) -> Vec<u8> {
    let kind = if lines.starts_with(br#"{"prev"#) { "CLUSTER" } else { "JSON" };
    let record = |body: &[u8]| {
        let sum = digest(&SHA1_FOR_LEGACY_USE_ONLY, body);
        let sum: String = sum.as_ref().iter().map(|byte| format!("{byte:02x}")).collect();
        [format!("OVSDB {kind} {} {sum}\n", body.len()).as_bytes(), body].concat()
    };
    lines.split_inclusive(|byte| *byte == b'\n').flat_map(record).collect()
}

/// The messages up to the first fault.
fn frame(input: &[u8], chunk: usize) -> Vec<Message> {
    let (mut framer, mut messages) = (Framer::default(), Vec::new());
    for chunk in input.chunks(chunk) {
        framer.space().extend(chunk);
        while let Some(message) = framer.next(MAX_MESSAGE_BYTES).transpose() {
            let Ok(message) = message else { return messages };
            messages.push(message);
        }
    }
    messages
}

/// Takes the messages as a client does.
fn follow(input: &[u8]) -> Result<Dump, Cause> {
    let (messages, trickled) = (frame(input, usize::MAX), frame(input, 1 + input.len() % 13));
    let members =
        |message: &Message| ["id", "method", "params", "result", "error"].map(|it| message.raw(it).to_vec());
    assert!(messages.iter().map(members).eq(trickled.iter().map(members)), "it matters how the bytes arrive");

    let mut cluster = Cluster::new(LAYOUT.database, &Options::new("unix:none".parse().unwrap()));
    let [greeting, schema, rest @ ..] = &messages[..] else { return Err(Cause::Unanswered) };
    cluster.admit(&greeting.get("result")?)?;
    cluster.pin();
    let (mut store, mut told) = (Store::default(), BTreeMap::new());
    store.monitored = Schema::parse(schema.result()?, &LAYOUT, Cause::Protocol)?.monitored();
    for message in rest {
        let (source, json) = match message.method() {
            "update3" => (ChangeFormat::Update, message.raw("params")),
            "" if message.answers(3) => (ChangeFormat::MonitorReply, message.result()?),
            method => {
                match method {
                    "update" => cluster.review(&message.get::<(IgnoredAny, ServerReport)>("params")?.1)?,
                    "" => drop(requests::outcome(message.result()?)),
                    _ => drop(message.get::<Value>("params")?),
                }
                continue;
            }
        };
        let tell = |table: &str, uuid: Uuid, row: Option<&Row>| {
            drop(told.insert((table.to_owned(), uuid), row.cloned()))
        };
        store.apply(source, json, tell).map_err(Cause::protocol)?;
    }
    let dump = store.into_dump(&LAYOUT)?;
    let held =
        dump.tables.iter().flat_map(|(table, rows)| rows.iter().map(move |(uuid, row)| (*table, *uuid, row)));
    let told = told.iter().filter_map(|((table, uuid), row)| Some((table.as_str(), *uuid, row.as_ref()?)));
    assert!(held.eq(told), "a replica is not told of every change");
    Ok(dump)
}

/// A snapshot file gives back the rows that were read.
fn check(dump: Dump) {
    assert_eq!(Dump::from_json(&LAYOUT, &dump.to_json()), Ok(dump));
}

#[test]
fn no_row_holds_what_its_layout_or_its_schema_rules_out() {
    let [standalone, clustered] = logs();
    let read = |log: String| file::read(&signed(log.as_bytes())[..], &LAYOUT);

    let required_map = standalone.replace(r#""value":"string","min":0"#, r#""value":"string""#);
    let dump = read(required_map.rsplit_once('\n').unwrap().0.to_owned()).unwrap();
    assert_eq!(Vec::from_iter(dump.tables["T"].values().map(|row| row.entries("m").count())), [2, 0]);

    let (before, conversion) = clustered.split_once(r#""index":3"#).unwrap();
    let retyped =
        format!(r#"{before}"index":3{}"#, conversion.replace(r#""key":"uuid""#, r#""key":"string""#));
    assert_eq!(read(retyped), Err(Cause::Damaged("a new schema does not fit the values of T.r".into())));
}
