//! The socket on which the Octavia plug-in says that a request is about to be committed.
//!
//! A wake-up carries no data and only makes the next poll come sooner, so losing one costs nothing else.

use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::{FileTypeExt, PermissionsExt};
use std::path::{Path, PathBuf};

use tokio::net::UnixDatagram;

pub(super) struct WakeupSocket {
    path: PathBuf,
    socket: Option<UnixDatagram>,
}

impl WakeupSocket {
    pub fn beside(status_socket: &Path) -> Self {
        Self { path: status_socket.with_file_name("ovn-reconciler.sock"), socket: None }
    }

    /// Takes the path over from an earlier leader, or makes it again if its directory was cleared.
    pub fn ensure(&mut self) {
        if self.socket.is_none() || !self.path.exists() {
            let bound = self.bind().inspect_err(|error| {
                tracing::debug!(path = %self.path.display(), %error, "cannot listen for nudges; polling only");
            });
            self.socket = bound.ok();
        }
    }

    fn bind(&self) -> io::Result<UnixDatagram> {
        if fs::symlink_metadata(&self.path).is_ok_and(|found| found.file_type().is_socket()) {
            fs::remove_file(&self.path)?;
        }
        let socket = UnixDatagram::bind(&self.path)?;
        // The API may run as another user. The directory decides who can reach the socket.
        fs::set_permissions(&self.path, Permissions::from_mode(0o666))?;
        Ok(socket)
    }

    /// Waits for a wake-up, and takes those that came with it.
    pub async fn next(&self) {
        match &self.socket {
            Some(socket) if socket.recv(&mut [0]).await.is_ok() => {
                std::iter::from_fn(|| socket.try_recv(&mut [0]).ok()).take(1024).for_each(drop);
            }
            _ => std::future::pending().await,
        }
    }
}
