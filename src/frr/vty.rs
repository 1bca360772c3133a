//! A connection to the vty socket of one FRR daemon.
//!
//! A request is a command and a NUL. Its answer is text, three NULs and a status byte.

use std::io;
use std::path::Path;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::UnixStream;

use crate::backend_task::{self, with_timeout};

/// This is the size of the daemon's input buffer.
const MAX_COMMAND_BYTES: usize = 4096;
const MAX_ANSWER_BYTES: usize = 256 << 20;

pub struct Vty(UnixStream);

impl Vty {
    pub async fn connect(socket: &Path) -> io::Result<Self> {
        let mut vty = Self(with_timeout(UnixStream::connect(socket)).await?);
        vty.require("enable").await?;
        Ok(vty)
    }

    /// Sends one command and waits for its answer: FRR 10 can lose commands that are sent together. The
    /// inner error is a refusal, after which the connection is still good.
    pub async fn run(&mut self, command: &str) -> io::Result<Result<String, String>> {
        if command.len() >= MAX_COMMAND_BYTES || command.contains(char::is_control) {
            return Ok(Err(format!("{command:?} is not one line of less than {MAX_COMMAND_BYTES} bytes")));
        }
        with_timeout(self.0.write_all(&[command.as_bytes(), b"\0"].concat())).await?;
        let mut answer = Vec::new();
        loop {
            answer.try_reserve(4096)?;
            if with_timeout(self.0.read_buf(&mut answer)).await? == 0 {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
            if let Some(outcome) = outcome(command, &answer) {
                return Ok(outcome);
            }
            if answer.len() > MAX_ANSWER_BYTES {
                return Err(io::Error::other(format!(
                    "the answer to {command:?} is longer than {} MiB: check that this is a vty socket of FRR",
                    MAX_ANSWER_BYTES >> 20
                )));
            }
        }
    }

    /// Runs a command whose refusal makes the connection useless.
    pub async fn require(&mut self, command: &str) -> io::Result<String> {
        self.run(command).await?.map_err(io::Error::other)
    }

    /// Waits for the end of an idle connection, which is how a restart shows. This is safe to cancel.
    pub async fn closed(&mut self) -> io::Error {
        match self.0.read(&mut [0]).await {
            Ok(0) => io::ErrorKind::UnexpectedEof.into(),
            Ok(_) => io::Error::other("it spoke unasked: check that this is a vty socket of FRR"),
            Err(error) => error,
        }
    }
}

/// Returns once the daemon's main thread has answered an empty line, which `log commands` does not log.
pub async fn ping(socket: &Path) -> io::Result<()> {
    Vty(with_timeout(UnixStream::connect(socket)).await?).run("").await.map(drop)
}

/// Describes a failure of the daemon that the socket is named after.
pub fn describe_error(socket: &Path, error: &io::Error) -> String {
    let daemon = socket.file_stem().unwrap_or_default().to_string_lossy();
    let setting = if daemon == "bgpd" { ", with bgpd=yes in /etc/frr/daemons" } else { "" };
    backend_task::describe_error(&daemon, socket, error, &format!("check that FRR runs{setting}"))
}

/// Parses an answer. Returns `None` until all of it is there.
pub fn outcome(command: &str, answer: &[u8]) -> Option<Result<String, String>> {
    let [text @ .., 0, 0, 0, status] = answer else { return None };
    let text = String::from_utf8_lossy(text).into_owned();
    if *status == 0 {
        return Some(Ok(text));
    }
    let words: Vec<_> = text.split_whitespace().filter(|word| *word != "%").take(60).collect();
    let reason = if words.is_empty() { format!("status {status}") } else { words.join(" ") };
    Some(Err(format!("FRR refused {command:?}: {reason}")))
}

pub fn json(command: &str, answer: &str) -> Result<serde_json::Value, String> {
    serde_json::from_str(answer).map_err(|error| format!("FRR's answer to {command:?} is not JSON: {error}"))
}
