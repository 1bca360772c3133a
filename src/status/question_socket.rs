//! The socket at which a node's daemon answers the commands that only read. Each message is one line of JSON.
//!
//! Each question gets a thread of its own, so that it delays neither a pass nor the status, and an idle daemon has no
//! thread for it. Beside the socket lies the configuration in force, which a command can read even if the daemon hangs.

use std::convert::Infallible;
use std::io::{self, BufRead, BufReader, BufWriter, ErrorKind, Read, Write};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::net::UnixListener;
use tokio::sync::{Semaphore, watch};
use tracing::{debug, warn};

use crate::atomic_write;
use crate::config::Config;

pub(super) const FILE_NAME: &str = "ask.sock";
const CONFIG_FILE_NAME: &str = "config.json";
/// Further questions wait for one of these to end.
const MAX_AT_ONCE: usize = 8;
/// The other side may take this long to read what it is sent.
const WRITE_TIMEOUT: Duration = Duration::from_secs(30);
const MAX_QUESTION_BYTES: u64 = 32 << 20;
const MAX_ANSWER_BYTES: u64 = 8 << 30;

/// Holds one conversation with a command. It may block.
pub type Answerer = Arc<dyn Fn(Channel) -> Result<()> + Send + Sync>;

/// One end of a connection. Its calls block.
pub struct Channel {
    stream: BufReader<UnixStream>,
    max_message_bytes: u64,
}

impl Channel {
    fn new(stream: tokio::net::UnixStream, max_message_bytes: u64) -> io::Result<Self> {
        let stream = stream.into_std()?;
        stream.set_nonblocking(false)?;
        stream.set_write_timeout(Some(WRITE_TIMEOUT))?;
        Ok(Self { stream: BufReader::new(stream), max_message_bytes })
    }

    /// Connects to the daemon of a state directory. The kernel lets this succeed even if the daemon hangs.
    pub async fn open(dir: &Path) -> io::Result<Self> {
        Self::new(tokio::net::UnixStream::connect(dir.join(FILE_NAME)).await?, MAX_ANSWER_BYTES)
    }

    /// Writes the message as it is encoded, so that a large one is never in memory.
    pub fn send(&mut self, message: &impl Serialize) -> Result<()> {
        let mut writer = BufWriter::new(self.stream.get_ref());
        serde_json::to_writer(&mut writer, message)?;
        writer.write_all(b"\n")?;
        Ok(writer.flush()?)
    }

    /// Fails if the other side is silent for longer than `patience`.
    pub fn receive<T: DeserializeOwned>(&mut self, patience: Duration) -> Result<T> {
        self.stream.get_ref().set_read_timeout(Some(patience))?;
        let mut line = Vec::new();
        match (&mut self.stream).take(self.max_message_bytes).read_until(b'\n', &mut line) {
            Err(error) if error.kind() == ErrorKind::WouldBlock => {
                bail!("it gave no answer within {} s; restart it if it hangs", patience.as_secs())
            }
            read => read?,
        };
        ensure!(line.ends_with(b"\n"), "it closed the connection, or sent too much");
        serde_json::from_slice(&line)
            .context("its answer is not of this version; restart it if it was upgraded")
    }
}

/// Returns the configuration of the daemon that runs with this state directory, if one does.
pub async fn running_config(dir: &Path) -> Option<Config> {
    // The queue of a daemon that hangs fills up.
    if Channel::open(dir).await.is_err_and(|error| error.kind() != ErrorKind::WouldBlock) {
        return None;
    }
    let read = || anyhow::Ok(serde_json::from_slice(&std::fs::read(dir.join(CONFIG_FILE_NAME))?)?);
    read().inspect_err(|error| debug!("cannot read the daemon's configuration: {error:#}")).ok()
}

pub(super) fn save_config(dir: &Path, config: &mut watch::Receiver<Config>) {
    let (path, json) = (dir.join(CONFIG_FILE_NAME), serde_json::to_vec(&*config.borrow_and_update()));
    if let Err(error) =
        json.map_err(io::Error::from).and_then(|json| atomic_write::replace(&path, &json, 0o600))
    {
        warn!(
            "cannot write {}: {error}; while the daemon hangs, commands need --config-file",
            path.display()
        );
        // The configuration from before would mislead them.
        let _ = std::fs::remove_file(path);
    }
}

/// Answers whoever connects, and keeps the saved configuration current.
pub(super) async fn serve(
    listener: UnixListener,
    dir: &Path,
    answerer: &Answerer,
    mut config: watch::Receiver<Config>,
) -> Result<Infallible> {
    let places = Arc::new(Semaphore::new(MAX_AT_ONCE));
    loop {
        let next = async { anyhow::Ok((places.clone().acquire_owned().await?, listener.accept().await?.0)) };
        let (place, stream) = tokio::select! {
            Ok(()) = config.changed() => {
                save_config(dir, &mut config);
                continue;
            }
            next = next => next?,
        };
        let (channel, answerer) = (Channel::new(stream, MAX_QUESTION_BYTES)?, answerer.clone());
        let work = move || {
            if let Err(error) = answerer(channel) {
                debug!("a command's question was left unanswered: {error:#}");
            }
            drop(place);
        };
        if let Err(error) = std::thread::Builder::new().name("question".into()).spawn(work) {
            warn!("cannot start a thread to answer a command: {error}");
        }
    }
}
