//! Reads a database file, standalone or clustered, as ovsdb(5) describes them.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::Path;

use reconcilers::db::{Dump, Layout};
use ring::digest::{SHA1_FOR_LEGACY_USE_ONLY, digest};
use serde::Deserialize;
use serde_json::value::RawValue;

use super::decode::ChangeFormat;
use super::frame::MAX_MESSAGE_BYTES;
use super::schema::Schema;
use super::store::Store;
use super::{Cause, Result};

/// One record is held in memory at a time, and is limited to [`MAX_MESSAGE_BYTES`].
pub const MAX_FILE_BYTES: u64 = 64 << 30;
const MAX_HEADER_BYTES: u64 = 128;

/// Reads the rows as of the file's last committed transaction.
///
/// A last record that is cut short is left out, as a server does after a crash. If that was the only
/// record with rows, as in a truncated backup, the file counts as damaged.
pub fn read_file(path: impl AsRef<Path>, layout: &'static Layout) -> Result<Dump> {
    let path = path.as_ref();
    let open = || {
        let file = File::open(path).map_err(unreadable)?;
        let too_large =
            || Cause::Unreadable(format!("it is larger than {} GiB; compact it", MAX_FILE_BYTES >> 30));
        if file.metadata().map_err(unreadable)?.len() > MAX_FILE_BYTES {
            return Err(too_large());
        }
        // A pipe does not tell its length.
        let mut input = file.take(MAX_FILE_BYTES + 1);
        let dump = read(BufReader::new(&mut input), layout);
        if input.limit() == 0 { Err(too_large()) } else { dump }
    };
    open().map_err(|cause| cause.at(path.display()))
}

fn unreadable(error: io::Error) -> Cause {
    Cause::from_io(&error, Cause::Unreadable)
}

pub(super) fn read(input: impl BufRead, layout: &'static Layout) -> Result<Dump, Cause> {
    let mut log = Log { input, count: 0, clustered: false, is_truncated: false };
    let Some(first) = log.next()? else {
        return Err(if log.is_truncated {
            log.damaged("is cut short")
        } else {
            Cause::NotDatabase("it is empty".into())
        });
    };
    let store = if log.clustered {
        replay_raft(&mut log, first, layout)?
    } else {
        let mut store = Store::default();
        set_schema(&mut store, &first, layout)?;
        while let Some(record) = log.next()? {
            let applied = store.apply(ChangeFormat::File, record, |_, _, _| {});
            applied.map_err(|why| log.damaged(&format!("is not valid: {why}")))?;
        }
        store
    };
    match store.into_dump(layout) {
        Err(_) if log.is_truncated => Err(log.damaged("is cut short")),
        dump => dump,
    }
}

/// Reads records of the form `OVSDB JSON|CLUSTER LENGTH SHA1\nBODY`.
struct Log<I> {
    input: I,
    count: u64,
    clustered: bool,
    is_truncated: bool,
}

impl<I: BufRead> Log<I> {
    fn damaged(&self, how: &str) -> Cause {
        Cause::Damaged(format!("record {} {how:.300}", self.count))
    }

    fn next(&mut self) -> Result<Option<Vec<u8>>, Cause> {
        let mut line = Vec::new();
        if (&mut self.input).take(MAX_HEADER_BYTES).read_until(b'\n', &mut line).map_err(unreadable)? == 0 {
            return Ok(None);
        }
        self.count += 1;
        let Some((clustered, length, checksum)) = header(&line) else {
            if self.count == 1 {
                return Err(Cause::NotDatabase("it does not start with an OVSDB record".into()));
            }
            self.is_truncated =
                !line.ends_with(b"\n") && self.input.fill_buf().map_err(unreadable)?.is_empty();
            return if self.is_truncated { Ok(None) } else { Err(self.damaged("has no header")) };
        };
        if length > MAX_MESSAGE_BYTES as u64 {
            return Err(self.damaged(&format!("claims more than {MAX_MESSAGE_BYTES} bytes")));
        }
        self.clustered = clustered;
        let mut body = Vec::new();
        if ((&mut self.input).take(length).read_to_end(&mut body).map_err(unreadable)? as u64) < length {
            // A body is one line. If that line ends, it is the length that is wrong.
            self.is_truncated = !body.contains(&b'\n');
            return if self.is_truncated { Ok(None) } else { Err(self.damaged("has a wrong length")) };
        }
        let sum = digest(&SHA1_FOR_LEGACY_USE_ONLY, &body);
        let sum: String = sum.as_ref().iter().map(|byte| format!("{byte:02x}")).collect();
        if sum.eq_ignore_ascii_case(checksum) {
            Ok(Some(body))
        } else {
            Err(self.damaged("fails its checksum"))
        }
    }
}

fn header(line: &[u8]) -> Option<(bool, u64, &str)> {
    match str::from_utf8(line).ok()?.strip_suffix('\n')?.split(' ').collect::<Vec<_>>()[..] {
        ["OVSDB", kind @ ("JSON" | "CLUSTER"), length, sum] => {
            Some((kind == "CLUSTER", length.parse().ok()?, sum))
        }
        _ => None,
    }
}

fn set_schema(store: &mut Store, json: &[u8], layout: &'static Layout) -> Result<(), Cause> {
    store.convert(Schema::parse(json, layout, Cause::Damaged)?.monitored()).map_err(Cause::Damaged)
}

/// A Raft entry holds a new schema, rows, or both.
type RaftData = (Option<Box<RawValue>>, Option<Box<RawValue>>);

fn commit_raft(store: &mut Store, (schema, rows): RaftData, layout: &'static Layout) -> Result<(), Cause> {
    if let Some(schema) = schema {
        // With rows, a schema starts the database again. Without, it converts what is there.
        if rows.is_some() {
            *store = Store::default();
        }
        set_schema(store, schema.get().as_bytes(), layout)?;
    }
    let Some(rows) = rows else { return Ok(()) };
    // With any schema, at least the global table is monitored.
    if store.monitored.tables.is_empty() {
        return Err(Cause::Damaged("rows come before the schema".into()));
    }
    store.apply(ChangeFormat::File, rows.get(), |_, _, _| {}).map(drop).map_err(Cause::Damaged)
}

/// Replays a Raft log: first its snapshot, and then each entry once a `commit_index` covers it.
fn replay_raft(log: &mut Log<impl BufRead>, first: Vec<u8>, layout: &'static Layout) -> Result<Store, Cause> {
    #[derive(Deserialize)]
    struct RaftRecord {
        prev_data: Option<RaftData>,
        index: Option<u64>,
        data: Option<RaftData>,
        commit_index: Option<u64>,
    }
    let parse = |json: Vec<u8>, log: &Log<_>| {
        serde_json::from_slice::<RaftRecord>(&json)
            .map_err(|error| log.damaged(&format!("is not valid: {error}")))
    };
    let mut store = Store::default();
    if let Some(snapshot) = parse(first, log)?.prev_data {
        commit_raft(&mut store, snapshot, layout)?;
    }
    let mut uncommitted: Vec<(u64, RaftData)> = Vec::new();
    while let Some(record) = log.next()? {
        let record = parse(record, log)?;
        if let Some(index) = record.index {
            // A new leader may overwrite what an old one did not commit.
            uncommitted.truncate(uncommitted.partition_point(|(earlier, _)| *earlier < index));
            uncommitted.extend(record.data.map(|data| (index, data)));
        }
        let committed = uncommitted.partition_point(|(index, _)| Some(*index) <= record.commit_index);
        uncommitted.drain(..committed).try_for_each(|(_, data)| commit_raft(&mut store, data, layout))?;
    }
    if store.monitored.tables.is_empty() {
        return Err(Cause::NotDatabase("it is of a member that has not joined its cluster".into()));
    }
    Ok(store)
}
