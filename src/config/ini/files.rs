//! Lists configuration files, and reads them however an editor saved them.

use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::{Error, Origin};

pub(super) const MAX_FILE_BYTES: usize = 4 << 20;

pub fn read(path: &Path) -> Result<String, Error> {
    let origin = Origin::File(path.to_owned());
    let mut bytes = Vec::new();
    let read = File::open(path).and_then(|file| file.take(MAX_FILE_BYTES as u64 + 1).read_to_end(&mut bytes));
    read.map_err(|error| match error.kind() {
        io::ErrorKind::IsADirectory => origin.error("this is a directory, not a configuration file"),
        _ => origin.error(format!("cannot read the configuration file: {error}")),
    })?;
    if bytes.len() > MAX_FILE_BYTES {
        let limit = MAX_FILE_BYTES >> 20;
        return Err(origin.error(format!("this is too large to be a configuration file: over {limit} MiB")));
    }
    let text = decode(&bytes);
    if text.contains('\0') {
        return Err(origin.error("this is not a text file; save it as UTF-8"));
    }
    Ok(text)
}

/// Returns text whose lines end in `\n`. What cannot be decoded becomes U+FFFD, which only a comment may hold.
pub fn decode(bytes: &[u8]) -> String {
    let (text, ..) = encoding_rs::UTF_8.decode(bytes);
    // Files that were joined with cat have a byte-order mark at the start of each part.
    text.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n").replace("\n\u{feff}", "\n")
}

/// Lists the directory's files with one of the extensions, in byte order and without hidden ones.
pub fn list(dir: &Path, extensions: &[&str]) -> Result<Vec<PathBuf>, Error> {
    let names = fs::read_dir(dir).and_then(|entries| entries.map(|entry| Ok(entry?.file_name())).collect());
    let mut names: Vec<_> = names.map_err(|error: io::Error| {
        Origin::File(dir.to_owned()).error(format!("cannot read the configuration directory: {error}"))
    })?;
    names.sort();
    let shown = names.iter().filter(|name| !name.as_bytes().starts_with(b"."));
    let wanted =
        |path: &PathBuf| path.extension().is_some_and(|found| extensions.iter().any(|e| found == *e));
    Ok(shown.map(|name| dir.join(name)).filter(wanted).collect())
}
