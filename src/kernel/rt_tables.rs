//! Reads, adds and removes iproute2's names of routing tables.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, OpenOptions};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use nix::errno::Errno;
use nix::fcntl::{AT_FDCWD, AtFlags};
use nix::unistd::{AccessFlags, faccessat};
use reconcilers::net::IfName;
use reconcilers::state::TableName;

use crate::atomic_write;

const FILE: &str = "/etc/iproute2/rt_tables";
/// A file hides those of the same name in later folders.
const FOLDERS: [&str; 3] = ["/etc/iproute2", "/usr/share/iproute2", "/usr/lib/iproute2"];

fn optional<T>(path: &Path, result: io::Result<T>) -> Result<Option<T>> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        result => result.map(Some).with_context(|| format!("cannot read {}", path.display())),
    }
}

fn main_file() -> Result<Vec<u8>> {
    Ok(first_file_in(&FOLDERS)?.unwrap_or_default())
}

fn first_file_in(folders: &[&str]) -> Result<Option<Vec<u8>>> {
    let paths = folders.iter().map(|folder| Path::new(folder).join("rt_tables"));
    paths.filter_map(|path| optional(&path, fs::read(&path)).transpose()).next().transpose()
}

fn drop_ins() -> Result<impl Iterator<Item = PathBuf>> {
    let mut paths = BTreeMap::new();
    for folder in FOLDERS.map(|folder| Path::new(folder).join("rt_tables.d")) {
        for entry in optional(&folder, fs::read_dir(&folder))?.into_iter().flatten().flatten() {
            paths.entry(entry.file_name()).or_insert_with(|| entry.path());
        }
    }
    paths.retain(|name, _| !name.as_encoded_bytes().starts_with(b"."));
    Ok(paths.into_values().filter(|path| path.extension().is_some_and(|end| end == "conf") && path.is_file()))
}

pub fn read() -> Result<Vec<TableName>> {
    let mut text = main_file()?;
    for path in drop_ins()? {
        text.push(b'\n');
        text.extend(optional(&path, fs::read(&path))?.unwrap_or_default());
    }
    Ok(parse(&String::from_utf8_lossy(&text)))
}

pub(super) fn parse(text: &str) -> Vec<TableName> {
    let mut seen = BTreeSet::new();
    let entry = |line: &'_ str| {
        let mut words = line.split_whitespace();
        let (number, name) = (words.next()?, words.next().filter(|name| !name.starts_with('#'))?.to_owned());
        let table =
            number.strip_prefix("0x").map_or_else(|| number.parse(), |hex| u32::from_str_radix(hex, 16));
        let table = table.ok()?;
        Some(TableName { table, name: if seen.insert(name.clone()) { name } else { String::new() } })
    };
    text.lines().filter_map(entry).collect()
}

pub fn append(wanted: &TableName) -> Result<()> {
    let name: IfName = wanted.name.parse()?;
    let present = read()?;
    if present.contains(wanted) {
        return Ok(());
    }
    if let Some(other) = present.iter().find(|other| other.table == wanted.table || other.name == wanted.name)
    {
        bail!("{other} has appeared in its place");
    }
    let old = main_file()?;
    let separator = if old.last().is_none_or(|last| *last == b'\n') { "" } else { "\n" };
    let line = format!("{separator}{} {name}\n", wanted.table);
    write(&old, line.as_bytes()).with_context(|| format!("cannot write {FILE}"))
}

fn write(old: &[u8], line: &[u8]) -> io::Result<()> {
    // The file is changed in place, because a container often has it bind-mounted.
    match OpenOptions::new().append(true).open(FILE) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => {}
        file => return atomic_write::append(&file?, line),
    }
    // A new file appears all at once, because half a copy would hide the distribution's names for good.
    fs::create_dir_all(FOLDERS[0])?;
    atomic_write::replace(Path::new(FILE), &[old, line].concat(), 0o644)
}

fn lines(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    text.split_inclusive(|byte| *byte == b'\n')
}

fn is_line_of(name: &TableName, line: &[u8]) -> bool {
    line == format!("{} {}\n", name.table, name.name).as_bytes()
}

/// Lists the names whose lines are in the file that we write, and in just the form that we write.
pub fn own_table_names() -> Result<Vec<TableName>> {
    let text = first_file_in(&FOLDERS[..1])?.unwrap_or_default();
    let mut names = parse(&String::from_utf8_lossy(&text));
    names.retain(|name| lines(&text).any(|line| is_line_of(name, line)));
    Ok(names)
}

/// Takes a line out that [`append`] has written, and leaves every other byte as it is.
pub fn remove(name: &TableName) -> Result<()> {
    let old = first_file_in(&FOLDERS[..1])?.unwrap_or_default();
    let new = Vec::from_iter(lines(&old).filter(|line| !is_line_of(name, line))).concat();
    // A mere copy of the distribution's file would hide that one's updates. A bind-mounted file cannot be deleted.
    if new == old || first_file_in(&FOLDERS[1..])?.as_ref() == Some(&new) && fs::remove_file(FILE).is_ok() {
        return Ok(());
    }
    // Until the file is cut, empty lines fill the rest, so that it is valid at every moment.
    let padded = [new.as_slice(), &vec![b'\n'; old.len() - new.len()]].concat();
    let shorten =
        |file: fs::File| file.write_all_at(&padded, 0).and_then(|()| file.set_len(new.len() as u64));
    OpenOptions::new()
        .write(true)
        .open(FILE)
        .and_then(shorten)
        .with_context(|| format!("cannot write {FILE}"))
}

/// Returns whether `rt_tables` cannot be written. A process that may not write the network either only plans, and
/// its plan should be the daemon's. So its own lack of permission counts only if it is `privileged`.
pub fn is_read_only(privileged: bool) -> bool {
    let access = |path| faccessat(AT_FDCWD, path, AccessFlags::W_OK, AtFlags::AT_EACCESS);
    match Path::new(FILE).ancestors().map(access).find(|result| *result != Err(Errno::ENOENT)) {
        Some(Err(Errno::EACCES)) => privileged,
        result => result != Some(Ok(())),
    }
}

#[test]
fn comments_are_skipped_and_a_repeated_name_only_keeps_its_number_taken() {
    let text = "# 1 old\n254\tmain\n 200 br-ex # ours\n0x10 hex\n201 br-ex\nnonsense\n7 #\n99999999999 big";
    let names = parse(text);
    let names: Vec<_> = names.iter().map(|entry| (entry.table, entry.name.as_str())).collect();
    assert_eq!(names, [(254, "main"), (200, "br-ex"), (16, "hex"), (201, "")]);
}
