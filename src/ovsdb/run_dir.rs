//! Open vSwitch's run directory, in which a relative `unix:` path lies.

use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};

/// The run directory is usually one of these. The first is the default of Open vSwitch's Python library, and the
/// others are where distributions put it.
pub(crate) const USUAL: [&str; 3] =
    ["/usr/local/var/run/openvswitch", "/run/openvswitch", "/var/run/openvswitch"];
pub(crate) const DATABASE_SOCKET: &str = "db.sock";

pub(crate) fn from_environment() -> Option<PathBuf> {
    std::env::var_os("OVS_RUNDIR").filter(|dir| !dir.is_empty()).map(PathBuf::from)
}

/// Returns the first candidate that has the database's socket, or else the first that exists: Open vSwitch may be
/// stopped, or its directory closed to this user.
pub(crate) fn among(candidates: &[&Path]) -> Option<PathBuf> {
    let running = candidates.iter().find(|dir| dir.join(DATABASE_SOCKET).exists());
    running.or_else(|| candidates.iter().find(|dir| dir.is_dir())).map(|dir| dir.to_path_buf())
}

/// Returns whether the path leads to the socket without the run directory, as one that a shell completed does.
pub(crate) fn is_complete(socket: &Path) -> bool {
    socket.is_absolute() || socket.metadata().is_ok_and(|file| file.file_type().is_socket())
}

pub(super) fn locate(socket: &Path, configured: Option<&Path>) -> PathBuf {
    if is_complete(socket) {
        return socket.to_owned();
    }
    let dir =
        configured.map(Path::to_owned).or_else(from_environment).or_else(|| among(&USUAL.map(Path::new)));
    dir.unwrap_or_default().join(socket)
}
