//! The places that log lines go to, and the form that each takes them in.

use std::fs::{self, File, OpenOptions};
use std::io::{self, ErrorKind, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::os::unix::net::UnixDatagram;
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{process, thread};

use nix::fcntl::{FcntlArg, OFlag, fcntl};

use super::line::LogLine;
use crate::config::Facility;

/// This follows each datagram while it is queued. No line holds it, as control characters are escaped.
const END_OF_DATAGRAM: char = '\0';

pub(super) enum Destination {
    Stream(File),
    File { path: PathBuf, file: File },
    Syslog(Datagrams),
    Journal(Datagrams),
}

/// Returns a line as its destination takes it, with the character that ends it.
pub(super) type Format = Box<dyn Fn(&LogLine) -> String + Send + Sync>;

/// Sends to syslog or the journal. The socket is not connected, so it outlives a restart of the receiver.
pub(super) struct Datagrams {
    socket: UnixDatagram,
    path: PathBuf,
    facility: Facility,
    program: &'static str,
}

impl Datagrams {
    /// The receiver may be absent, as it may for syslog(3).
    pub fn new(path: &Path, facility: Facility, program: &'static str) -> io::Result<Self> {
        Ok(Self { socket: UnixDatagram::unbound()?, path: path.into(), facility, program })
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

    pub fn format(&self, json: bool) -> Format {
        let message = if json { LogLine::json } else { LogLine::body };
        match *self {
            Self::Stream(_) | Self::File { .. } if json => Box::new(|record| record.json() + "\n"),
            Self::Stream(_) | Self::File { .. } => Box::new(|record| record.text() + "\n"),
            Self::Syslog(Datagrams { facility, program, .. }) => {
                let pid = process::id();
                Box::new(move |record| {
                    let priority = facility.number() * 8 + record.severity();
                    format!("<{priority}>{program}[{pid}]: {}{END_OF_DATAGRAM}", message(record))
                })
            }
            Self::Journal(Datagrams { facility, program, .. }) => Box::new(move |record| {
                format!(
                    "MESSAGE={}\nPRIORITY={}\nSYSLOG_FACILITY={}\nSYSLOG_IDENTIFIER={program}\n{}{END_OF_DATAGRAM}",
                    message(record),
                    record.severity(),
                    facility.number(),
                    record.journal_fields(),
                )
            }),
        }
    }

    /// Writes lines that are in this destination's format, and returns how many of them were lost.
    pub fn write(&mut self, lines: &str) -> usize {
        match self {
            Self::Stream(stream) => write_lines(stream, lines.as_bytes()),
            Self::File { path, file } => {
                // If the file was rotated and no new one can be made, the old one is better than none.
                if !is_same_file(path, file)
                    && let Ok(new) = append_to(path)
                {
                    *file = new;
                }
                write_lines(file, lines.as_bytes())
            }
            Self::Syslog(to) | Self::Journal(to) => {
                let send = |datagram: &str| to.socket.send_to(datagram.as_bytes(), &to.path);
                lines.split_terminator(END_OF_DATAGRAM).map(send).filter(Result::is_err).count()
            }
        }
    }
}

/// Returns the number of lines that were not written in full.
fn write_lines(file: &mut File, mut lines: &[u8]) -> usize {
    while !lines.is_empty() {
        match file.write(lines).map_err(|error| error.kind()) {
            Ok(count @ 1..) => lines = &lines[count..],
            // Whoever shares a stream may have made it non-blocking.
            Err(ErrorKind::WouldBlock | ErrorKind::Interrupted) => thread::sleep(Duration::from_millis(5)),
            _ => break,
        }
    }
    lines.iter().filter(|byte| **byte == b'\n').count()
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
