//! Advice for a socket whose very directory is missing, which in a container is a forgotten mount.

use std::path::Path;

/// Returns a clause to add to a message, or nothing if the socket's directory is there.
pub(crate) fn advice(socket: &Path) -> String {
    let missing = socket.parent().filter(|dir| dir.is_absolute() && matches!(dir.try_exists(), Ok(false)));
    missing.map(|dir| format!("; in a container, mount {}", dir.display())).unwrap_or_default()
}
