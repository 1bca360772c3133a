//! The places that log lines go to, each behind its own queue and thread.

use std::fs::{self, File, OpenOptions};
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::os::unix::net::UnixDatagram;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::mpsc::{self, Receiver, SyncSender, TrySendError};
use std::time::{Duration, Instant};
use std::{process, thread};

use nix::fcntl::{FcntlArg, OFlag, fcntl};
use tracing::Level;

use super::line::LogLine;
use crate::config::Facility;

/// A queue has room for the burst of a cold start on a full node.
pub(super) const QUEUE_LINES: usize = 16384;

pub(super) enum Destination {
    Stream(File),
    File { path: PathBuf, file: File },
    Syslog(Datagrams),
    Journal(Datagrams),
}

/// Sends to syslog or the journal. The socket is not connected, so it outlives a restart of the receiver.
pub(super) struct Datagrams {
    socket: UnixDatagram,
    path: PathBuf,
    facility: Facility,
    program: String,
}

impl Datagrams {
    /// The receiver may be absent, as it may for syslog(3).
    pub fn new(path: &Path, facility: Facility, program: &str) -> io::Result<Self> {
        Ok(Self { socket: UnixDatagram::unbound()?, path: path.into(), facility, program: program.into() })
    }

    fn send(&self, text: &str) -> io::Result<()> {
        self.socket.send_to(text.as_bytes(), &self.path).map(drop)
    }
}

impl Destination {
    /// Writes to a copy of the descriptor: a stuck write must not hold the lock of `std::io::stdout`.
    pub fn stream(stream: impl AsFd) -> io::Result<Self> {
        Ok(Self::Stream(stream.as_fd().try_clone_to_owned()?.into()))
    }

    pub fn file(path: &Path) -> io::Result<Self> {
        Ok(Self::File { file: append_to(path)?, path: path.to_owned() })
    }

    fn write(&mut self, record: &LogLine, json: bool) -> io::Result<()> {
        let line = || if json { record.json() + "\n" } else { record.text() + "\n" };
        let message = || if json { record.json() } else { record.body() };
        match self {
            Self::Stream(stream) => stream.write_all(line().as_bytes()),
            Self::File { path, file } => {
                // If the file was rotated and no new one can be made, the old one is better than none.
                if !is_same_file(path, file)
                    && let Ok(new) = append_to(path)
                {
                    *file = new;
                }
                file.write_all(line().as_bytes())
            }
            Self::Syslog(to) => {
                let priority = to.facility.number() * 8 + record.severity();
                to.send(&format!("<{priority}>{}[{}]: {}", to.program, process::id(), message()))
            }
            Self::Journal(to) => to.send(&format!(
                "MESSAGE={}\nPRIORITY={}\nSYSLOG_FACILITY={}\nSYSLOG_IDENTIFIER={}\n{}",
                message(),
                record.severity(),
                to.facility.number(),
                to.program,
                record.journal_fields(),
            )),
        }
    }
}

/// Opens a log file without waiting for a named pipe to get a reader. Writes do wait, on the sink's own thread.
fn append_to(path: &Path) -> io::Result<File> {
    let file =
        OpenOptions::new().append(true).create(true).custom_flags(OFlag::O_NONBLOCK.bits()).open(path)?;
    fcntl(&file, FcntlArg::F_SETFL(OFlag::O_APPEND))?;
    Ok(file)
}

fn is_same_file(path: &Path, file: &File) -> bool {
    let identity = |metadata: io::Result<fs::Metadata>| metadata.ok().map(|m| (m.dev(), m.ino()));
    identity(fs::metadata(path)) == identity(file.metadata())
}

enum Queued {
    Write(Arc<LogLine>),
    /// The thread drops this when it gets there, which tells its receiver that everything before it is written.
    Mark(#[expect(dead_code, reason = "only its drop matters")] SyncSender<()>),
}

/// Queues lines for one destination's thread, which empties the queue and ends when the last clone is dropped.
#[derive(Clone)]
pub(super) struct Sink {
    queue: SyncSender<Queued>,
    lost: Arc<AtomicU64>,
}

impl Sink {
    pub fn start(destination: Destination, json: bool) -> io::Result<Self> {
        let (queue, queued) = mpsc::sync_channel(QUEUE_LINES);
        let sink = Self { queue, lost: Arc::default() };
        let lost = Arc::clone(&sink.lost);
        thread::Builder::new()
            .name("log".into())
            .spawn(move || write_queue(destination, json, &queued, &lost))?;
        Ok(sink)
    }

    /// Queues the line, or counts it as lost. It never waits.
    pub fn send(&self, record: &Arc<LogLine>) {
        if self.queue.try_send(Queued::Write(Arc::clone(record))).is_err() {
            self.lost.fetch_add(1, Ordering::Relaxed);
        }
    }

    /// Returns a channel that closes once all that was sent so far is written, or `None` if the queue stays full.
    pub fn mark(&self, deadline: Instant) -> Option<Receiver<()>> {
        let (mark, reached) = mpsc::sync_channel(0);
        let mut item = Queued::Mark(mark);
        while let Err(TrySendError::Full(refused)) = self.queue.try_send(item) {
            if Instant::now() >= deadline {
                return None;
            }
            item = refused;
            thread::sleep(Duration::from_millis(5));
        }
        Some(reached)
    }
}

fn write_queue(mut destination: Destination, json: bool, queued: &Receiver<Queued>, lost: &AtomicU64) {
    for item in queued {
        let count = lost.swap(0, Ordering::Relaxed);
        if count > 0 {
            let notice =
                LogLine::new(Level::WARN, "log lines were lost: the destination was slow, full or away");
            if destination.write(&notice.with("lost", count), json).is_err() {
                lost.fetch_add(count, Ordering::Relaxed);
            }
        }
        if let Queued::Write(record) = &item
            && destination.write(record, json).is_err()
        {
            lost.fetch_add(1, Ordering::Relaxed);
        }
    }
}
