//! Writes to a file that happen whole or not at all, even when the disk fills up half way.

use std::fs::{self, File, Permissions};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt, fchown};
use std::path::Path;

/// `file` must be open for appending.
pub fn append(mut file: &File, bytes: &[u8]) -> io::Result<()> {
    let length = file.metadata()?.len();
    file.write_all(bytes).inspect_err(|_| drop(file.set_len(length)))
}

/// Keeps the old file's owner and permissions. What cannot be renamed over, such as a device, a symbolic
/// link or a bind-mounted file, is written in place.
pub fn replace(path: &Path, bytes: &[u8]) -> io::Result<()> {
    replace_with(path, bytes, None)
}

/// As [`replace`], but only the file's owner can read it, whatever the old file allowed.
pub fn replace_privately(path: &Path, bytes: &[u8]) -> io::Result<()> {
    replace_with(path, bytes, Some(0o600))
}

fn write_in_place(path: &Path, bytes: &[u8], mode: Option<u32>) -> io::Result<()> {
    let mut file =
        File::options().write(true).create(true).truncate(false).mode(mode.unwrap_or(0o666)).open(path)?;
    // A device or a pipe has no length, and its permissions are not about these bytes.
    if file.metadata()?.is_file() {
        mode.map(|mode| file.set_permissions(Permissions::from_mode(mode))).transpose()?;
        file.set_len(0)?;
    }
    file.write_all(bytes)
}

fn replace_with(path: &Path, bytes: &[u8], mode: Option<u32>) -> io::Result<()> {
    let old = fs::symlink_metadata(path).ok();
    let draft = path.with_file_name(format!(".ovn-reconciler-{:016x}", fastrand::u64(..)));
    if old.as_ref().is_some_and(|old| !old.is_file()) {
        return write_in_place(path, bytes, mode);
    }
    let created = File::options().write(true).create_new(true).mode(mode.unwrap_or(0o666)).open(&draft);
    let written = created.and_then(|mut file| {
        if let Some(old) = old {
            file.set_permissions(mode.map_or(old.permissions(), Permissions::from_mode))?;
            fchown(&file, Some(old.uid()), Some(old.gid()))?;
        }
        file.write_all(bytes)?;
        file.sync_all()?;
        fs::rename(&draft, path)
    });
    written.or_else(|error| {
        let _ = fs::remove_file(&draft);
        match error.kind() {
            ErrorKind::PermissionDenied
            | ErrorKind::InvalidInput
            | ErrorKind::ReadOnlyFilesystem
            | ErrorKind::ResourceBusy => write_in_place(path, bytes, mode),
            _ => Err(error),
        }
    })
}
