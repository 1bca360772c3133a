//! Writes to a file that happen whole or not at all, even when the disk fills up half way.

use std::fs::{self, File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::Path;

/// Appends to a file that is open for appending, and takes back a partial write.
pub fn append(mut file: &File, bytes: &[u8]) -> io::Result<()> {
    let length = file.metadata()?.len();
    file.write_all(bytes).inspect_err(|_| drop(file.set_len(length)))
}

/// Puts a new file with these permissions in the place of `path`. A symbolic link, a device or a pipe, such as
/// `/dev/stdout`, must not be replaced, so it is written through.
pub fn replace(path: &Path, bytes: &[u8], mode: u32) -> io::Result<()> {
    if fs::symlink_metadata(path).is_ok_and(|old| !old.is_file()) {
        let mut file = File::options().write(true).create(true).truncate(false).mode(mode).open(path)?;
        // The mode comes first, so that a file whose mode cannot be set keeps its contents.
        set_mode(&file, mode)?;
        if file.metadata()?.is_file() {
            file.set_len(0)?;
        }
        return file.write_all(bytes);
    }
    let mut draft = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(path))?;
    draft.as_file_mut().write_all(bytes)?;
    set_mode(draft.as_file(), mode)?;
    draft.as_file().sync_all()?;
    Ok(draft.persist(path).map(drop)?)
}

/// Sets the permissions of a regular file. Those of a device or a pipe are not about what is written to it.
pub fn set_mode(file: &File, mode: u32) -> io::Result<()> {
    if file.metadata()?.is_file() { file.set_permissions(Permissions::from_mode(mode)) } else { Ok(()) }
}
