//! FRR's mgmtd: who may have a session with it, and whether it is locked.
//!
//! Before FRR 10.4, the end of any session discards the shared candidate configuration, even in the middle of
//! another session's commit. zebra is then sent freed memory, and mgmtd can keep its own lock for good. So of
//! all the processes of this program on a node, only the one that has the [`SessionPermit`] opens a session.

use std::io::{self, ErrorKind};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener};
use std::path::Path;
use std::time::Duration;

use reconcilers::state::MgmtdLock;
use tokio::time::{Instant, sleep};

use super::version::is_before_10;
use super::vty::{Vty, describe_error};
use crate::backend_task::with_timeout;

const PERMIT: &str = "ovn-reconciler.mgmtd";
const POLL_PERMIT: Duration = Duration::from_millis(20);
/// Every commit locks mgmtd for a moment. A lock that is held for this long is a problem.
const LOCK_GRACE_PERIOD: Duration = Duration::from_secs(3);
const POLL_LOCKED: Duration = Duration::from_millis(250);
const POLL_UNLOCKED: Duration = Duration::from_secs(2);

/// An abstract socket, which the kernel frees however its holder ends. It must outlive the session.
pub struct SessionPermit {
    _socket: UnixListener,
}

impl SessionPermit {
    /// Takes the permit, or returns `None` while another process holds it.
    fn try_take() -> io::Result<Option<Self>> {
        match UnixListener::bind_addr(&SocketAddr::from_abstract_name(PERMIT)?) {
            Err(error) if error.kind() == ErrorKind::AddrInUse => Ok(None),
            bound => Ok(Some(Self { _socket: bound? })),
        }
    }

    /// Takes the permit. It may have to wait for a `check`, or for the last commit of the configuration that a
    /// reload has replaced.
    pub async fn take() -> io::Result<Self> {
        let attempts = async {
            loop {
                match Self::try_take()? {
                    Some(permit) => return Ok(permit),
                    None => sleep(POLL_PERMIT).await,
                }
            }
        };
        with_timeout(attempts).await.map_err(|error| match error.kind() {
            ErrorKind::TimedOut => io::Error::other(format!(
                "another ovn-reconciler has a session with mgmtd: end the process that \"ss -xlp src @{PERMIT}\" shows"
            )),
            _ => error,
        })
    }
}

/// Reads `show mgmt transaction all` and `show mgmt frontend-adapter all`, which have no JSON form.
pub(super) fn parse_lock(transactions: &str, sessions: &str) -> Option<MgmtdLock> {
    let words: Vec<_> = transactions.split_ascii_whitespace().collect();
    if words.windows(4).any(|words| words == ["Session-Id:", "0", "Type:", "CONFIG"]) {
        return Some(MgmtdLock::Itself);
    }
    sessions.lines().any(|line| matches!(line.trim(), "running" | "candidate")).then_some(MgmtdLock::Session)
}

/// Tells a lasting lock from that of a commit. It only looks: to try the lock would make another's commit fail.
#[derive(Default)]
pub struct LockWatch {
    locked_since: Option<Instant>,
}

impl LockWatch {
    pub async fn poll(&mut self, mgmtd: &mut Vty) -> io::Result<Option<MgmtdLock>> {
        let transactions = mgmtd.run("show mgmt transaction all").await?.unwrap_or_default();
        let sessions = mgmtd.run("show mgmt frontend-adapter all").await?.unwrap_or_default();
        let lock = parse_lock(&transactions, &sessions);
        self.locked_since = lock.map(|_| self.locked_since.unwrap_or_else(Instant::now));
        Ok(lock.filter(|_| self.locked_since.is_some_and(|since| since.elapsed() >= LOCK_GRACE_PERIOD)))
    }

    /// Returns how long to wait before the next look.
    pub fn pause(&self) -> Duration {
        match self.locked_since {
            Some(since) if since.elapsed() < LOCK_GRACE_PERIOD => POLL_LOCKED,
            _ => POLL_UNLOCKED,
        }
    }
}

/// What a command that does not write can find out about mgmtd.
pub enum Inspection {
    /// zebra does without it, or does not answer.
    NotUsed,
    /// A writer has the session, and only it can tell.
    InUse,
    Unlocked,
    Locked(MgmtdLock),
}

/// Finds out whether mgmtd is locked. `dir` holds the vty sockets.
pub async fn inspect(dir: &Path) -> Result<Inspection, String> {
    let is_old = async { is_before_10(&mut Vty::connect(&dir.join("zebra.vty")).await?).await };
    if is_old.await.unwrap_or(true) {
        return Ok(Inspection::NotUsed);
    }
    let socket = dir.join("mgmtd.vty");
    let inspection = async {
        let Some(_permit) = SessionPermit::try_take()? else { return Ok(Inspection::InUse) };
        let (mut mgmtd, mut watch) = (Vty::connect(&socket).await?, LockWatch::default());
        loop {
            match watch.poll(&mut mgmtd).await? {
                Some(lock) => return Ok(Inspection::Locked(lock)),
                None if watch.locked_since.is_none() => return Ok(Inspection::Unlocked),
                None => sleep(POLL_LOCKED).await,
            }
        }
    };
    inspection.await.map_err(|error| describe_error(&socket, &error))
}
