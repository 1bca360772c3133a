//! Finds out that this process is not in the node's network namespace, as in a container without the host's network.
//!
//! Such a writer reaches FRR and the bridges through their sockets, sees none of the node's devices, and escapes the
//! writer's lock. The kernel lists a listening socket only in the namespace of its owner, which gives it away.

use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Result, bail};
use socket2::{Domain, SockAddr, Socket, Type};

use crate::config::Config;

/// This is `__SO_ACCEPTCON`, as the kernel prints it in the column of flags.
const LISTENING: &str = "00010000";
const WATCH_INTERVAL: Duration = Duration::from_secs(1);

/// Fails if zebra or ovs-vswitchd runs in another network namespace. Returns whether both were found in this one: a
/// daemon that is down proves nothing.
pub(super) fn check(config: &Config) -> Result<bool> {
    let files = config.ovs_dir().into_iter().flat_map(fs::read_dir).flatten().flatten();
    let bridges =
        files.map(|file| file.path()).filter(|path| path.extension().is_some_and(|it| it == "mgmt"));
    let sockets: [(_, Vec<PathBuf>); 2] =
        [("zebra", vec![config.frr_socket_dir.join("zebra.vty")]), ("ovs-vswitchd", bridges.collect())];
    let mut are_both_here = true;
    for (daemon, sockets) in sockets {
        if sockets.iter().any(|it| it.exists() && !is_unlisted(it)) {
            continue;
        }
        are_both_here = false;
        // The second look is for a daemon that has started since the first.
        if let Some(socket) = sockets.iter().find(|it| accepts(it) && is_unlisted(it)) {
            bail!(
                "{daemon} listens at {} in another network namespace, so this process cannot see the node's devices; \
                 run it in the host's (a container: --network host; Kubernetes: hostNetwork)",
                socket.display()
            );
        }
    }
    Ok(are_both_here)
}

/// Goes on checking for a daemon that started before zebra or ovs-vswitchd, as it may at a boot.
pub async fn watch(config: &Config) -> Result<()> {
    while !check(config)? {
        tokio::time::sleep(WATCH_INTERVAL).await;
    }
    Ok(())
}

/// Tells whether no socket of this file name listens in this namespace. A mount may have changed its directory.
fn is_unlisted(socket: &Path) -> bool {
    let (Ok(table), Some(name)) = (fs::read("/proc/net/unix"), socket.file_name()) else { return false };
    let is_listening =
        |line: &[u8]| String::from_utf8_lossy(line).split_whitespace().nth(3) == Some(LISTENING);
    !table.split(|byte| *byte == b'\n').any(|line| line.ends_with(name.as_bytes()) && is_listening(line))
}

fn accepts(socket: &Path) -> bool {
    let connect =
        || Socket::new(Domain::UNIX, Type::STREAM.nonblocking(), None)?.connect(&SockAddr::unix(socket)?);
    connect().is_ok()
}
