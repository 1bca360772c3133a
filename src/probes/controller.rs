//! Looks for ovn-controller, which writes no heartbeat anywhere.
//!
//! | Evidence | Shows | Needs |
//! |---|---|---|
//! | Its control socket | a hang, and a lost Southbound database | its run directory, and write access |
//! | The lock on its pid file | that it runs, and whether it is suspended | its run directory |
//! | The kernel's list of Unix sockets | that it runs, and is connected to the bridge | its network namespace |

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use nix::fcntl::{FcntlArg, fcntl};
use nix::libc;
use reconcilers::net::IfName;
use reconcilers::state::{ControllerState, Vitals};
use serde_json::Value;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::UnixStream;

use super::sign::Sign;
use super::{Probe, Switch, Targets};
use crate::backend_task::with_timeout;

/// A daemon reports a lost connection only after this long. An election, or a move to another server, takes less.
const RECONNECT_TIME: Duration = Duration::from_secs(8);
/// ovn-controller keeps at least this many connections to its bridge: for flows, for packets and for features.
const BRIDGE_CONNECTIONS: usize = 3;
const MAX_ANSWER_BYTES: u64 = 4096;

#[derive(Default)]
pub(super) struct ControllerProbe {
    patience: Duration,
    was_seen: bool,
    was_attached: bool,
    lost_since: Option<Instant>,
}

impl ControllerProbe {
    /// Returns a probe that gives ovn-controller time to connect again.
    pub fn patient() -> Self {
        Self { patience: RECONNECT_TIME, ..Self::default() }
    }

    fn judge(&mut self, seen: &Evidence, now: Instant) -> Option<ControllerState> {
        let said = |sign| seen.answers.contains(&sign);
        let answers = said(Sign::Answer(true)) || said(Sign::Answer(false));
        let is_attached = seen.sockets.bridge_connections >= BRIDGE_CONNECTIONS;
        let runs = answers || is_attached || seen.sockets.has_control || seen.pid_file == PidFile::Held;
        // A socket that this process may not use can be alive, in another network namespace.
        let is_missed = seen.pid_file == PidFile::Abandoned
            || said(Sign::Refused)
            || seen.is_run_dir_real && !said(Sign::Unclear);
        let lost = match () {
            () if said(Sign::Answer(false)) => Some(ControllerState::Disconnected),
            () if runs && self.was_attached && !is_attached => Some(ControllerState::Detached),
            () => None,
        };
        self.lost_since = lost.and(self.lost_since.or(Some(now)));
        self.was_attached |= is_attached;
        self.was_seen |= runs;
        if said(Sign::Timeout) || seen.pid_file == PidFile::Suspended {
            Some(ControllerState::Hung)
        } else if !runs {
            (self.was_seen || is_missed).then_some(ControllerState::Stopped)
        } else if self.lost_since.is_some_and(|since| now >= since + self.patience) {
            lost
        } else {
            Some(if answers { ControllerState::Answers } else { ControllerState::Runs })
        }
    }
}

impl Probe for ControllerProbe {
    type Finding = Option<ControllerState>;

    async fn look(&mut self, targets: &Targets) -> Self::Finding {
        let switch = targets.switch.as_ref()?;
        let evidence = Evidence::gather(switch).await;
        self.was_attached &= switch.is_managed_locally;
        self.judge(&evidence, Instant::now())
    }

    fn note(&self, finding: Self::Finding, vitals: &mut Vitals) {
        vitals.controller = finding;
    }
}

#[derive(Default)]
struct Evidence {
    /// For each control socket in the run directory, whether its owner is connected to the Southbound database.
    answers: Vec<Sign<bool>>,
    pid_file: PidFile,
    sockets: Sockets,
    /// The run directory is the one that ovn-controller would use, and not an empty one of a container's image.
    is_run_dir_real: bool,
}

impl Evidence {
    async fn gather(switch: &Switch) -> Self {
        let named = std::env::var_os("OVN_RUNDIR").filter(|dir| !dir.is_empty()).map(PathBuf::from);
        let dir = named.clone().unwrap_or_else(|| switch.dir.with_file_name("ovn"));
        let device = |dir: &Path| dir.metadata().ok().map(|it| it.dev());
        let entries = fs::read_dir(&dir).ok();
        let is_run_dir_real = entries.is_some() && (named.is_some() || device(&dir) == device(&switch.dir));
        let paths = entries.into_iter().flatten().flatten().map(|entry| entry.path());
        let controls = paths.filter(|path| path.to_str().is_some_and(is_control_socket));
        let answers =
            join_all(controls.map(async |path| Sign::of(async || is_connected(&path).await).await)).await;
        let listed = fs::read("/proc/net/unix").unwrap_or_default();
        Self {
            answers,
            pid_file: PidFile::read(&dir.join("ovn-controller.pid")),
            sockets: Sockets::parse(&String::from_utf8_lossy(&listed), switch.integration),
            is_run_dir_real,
        }
    }
}

fn is_control_socket(path: &str) -> bool {
    let name = path.rsplit('/').next().unwrap_or_default();
    name.starts_with("ovn-controller.") && name.ends_with(".ctl")
}

/// Asks ovn-controller's main loop whether it is connected to the Southbound database.
async fn is_connected(socket: &Path) -> io::Result<bool> {
    with_timeout(async {
        let mut stream = UnixStream::connect(socket).await?;
        stream.write_all(br#"{"method":"connection-status","params":[],"id":0}"#).await?;
        let (mut stream, mut answer) = (stream.take(MAX_ANSWER_BYTES), Vec::new());
        while stream.read_buf(&mut answer).await? > 0 {
            if let Ok(reply) = serde_json::from_slice::<Value>(&answer) {
                return Ok(reply["result"].as_str().map(str::trim) != Some("not connected"));
            }
        }
        Err(io::ErrorKind::UnexpectedEof.into())
    })
    .await
}

/// ovn-controller locks its pid file for as long as it lives. Any user can see that, from any container.
#[derive(Clone, Copy, Default, PartialEq)]
enum PidFile {
    #[default]
    Unknown,
    Abandoned,
    Held,
    /// The holder is stopped by a signal.
    Suspended,
}

impl PidFile {
    fn read(path: &Path) -> Self {
        let (l_type, l_whence) = (libc::F_WRLCK as _, libc::SEEK_SET as _);
        let mut lock = libc::flock { l_type, l_whence, l_start: 0, l_len: 0, l_pid: 0 };
        if !File::open(path).is_ok_and(|file| fcntl(&file, FcntlArg::F_GETLK(&mut lock)).is_ok()) {
            return Self::Unknown;
        }
        if i32::from(lock.l_type) == libc::F_UNLCK {
            return Self::Abandoned;
        }
        // The id is 0 if the holder is in a container that this process cannot see into.
        let stat = fs::read_to_string(format!("/proc/{}/stat", lock.l_pid)).unwrap_or_default();
        if stat.contains(" (ovn-controller) T ") { Self::Suspended } else { Self::Held }
    }
}

/// What the Unix sockets of this network namespace show. The list has their paths whoever may use them.
#[derive(Debug, Default, PartialEq)]
struct Sockets {
    has_control: bool,
    bridge_connections: usize,
}

impl Sockets {
    fn parse(list: &str, bridge: Option<IfName>) -> Self {
        const CONNECTED: &str = "03";
        let (mut sockets, management) = (Self::default(), bridge.map(|name| format!("/{name}.mgmt")));
        for line in list.lines() {
            let mut fields = line.split_whitespace().skip(5);
            let (Some(state), Some(path)) = (fields.next(), fields.skip(1).last()) else { continue };
            sockets.has_control |= is_control_socket(path);
            let is_to_bridge = management.as_ref().is_some_and(|name| path.ends_with(name));
            sockets.bridge_connections += usize::from(is_to_bridge && state == CONNECTED);
        }
        sockets
    }
}

#[cfg(test)]
mod tests {
    use ControllerState::{Answers, Detached, Disconnected, Runs, Stopped};

    use super::*;

    fn listed(bridge_connections: usize) -> Evidence {
        Evidence { sockets: Sockets { has_control: true, bridge_connections }, ..Evidence::default() }
    }

    fn saying(sign: Sign<bool>) -> Evidence {
        Evidence { answers: vec![sign], is_run_dir_real: true, ..Evidence::default() }
    }

    /// Judges each piece of evidence 5 seconds after the one before.
    fn states<const N: usize>(rounds: [Evidence; N]) -> [Option<ControllerState>; N] {
        let (mut probe, mut now) = (ControllerProbe::patient(), Instant::now());
        rounds.map(|evidence| {
            now += Duration::from_secs(5);
            probe.judge(&evidence, now)
        })
    }

    #[test]
    fn what_was_never_in_sight_is_not_missed() {
        let rounds = [Evidence::default(), saying(Sign::Unclear), listed(4), Evidence::default()];
        assert_eq!(states(rounds), [None, None, Some(Runs), Some(Stopped)]);
    }

    #[test]
    fn a_lost_connection_counts_only_once_it_lasts() {
        let said = [false, false, true, false, false, false].map(|it| saying(Sign::Answer(it)));
        assert_eq!(states(said), [Answers, Answers, Answers, Answers, Answers, Disconnected].map(Some));
        let attached = [0, 0, 0, 3, 1, 1, 1].map(listed);
        assert_eq!(states(attached), [Runs, Runs, Runs, Runs, Runs, Runs, Detached].map(Some));
    }
}
