//! Runs tools to their end, and daemons in the background.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Write};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::process::{Child, Command, Stdio};

use tempfile::NamedTempFile;

use crate::wait::eventually;

/// Prepares a command that is also looked for in the `sbin` folders, which an ordinary user's path lacks.
pub fn command(program: impl AsRef<OsStr>) -> Command {
    let mut command = Command::new(program);
    command.env("PATH", format!("{}:/usr/sbin:/sbin", std::env::var("PATH").unwrap_or_default()));
    command
}

fn cannot_run(command: &Command, error: io::Error) -> ! {
    panic!("cannot run {command:?}: {error}: `tests/run cargo` installs what the tests need")
}

/// Runs a command, which must succeed, and returns its stdout.
#[track_caller]
pub fn output_of(command: &mut Command) -> String {
    let output = command.output().unwrap_or_else(|error| cannot_run(command, error));
    assert!(output.status.success(), "{command:?}: {output:?}");
    String::from_utf8(output.stdout).unwrap()
}

/// Runs a program in `dir`, where it must succeed, and returns its stdout.
#[track_caller]
pub fn run(dir: &Path, program: &str, args: &[&str]) -> String {
    output_of(command(program).args(args).current_dir(dir))
}

/// Runs a shell script, of which each command must succeed. Returns its stdout with each line trimmed.
#[track_caller]
pub fn sh(script: &str) -> String {
    let mut shell = command("sh").arg("-e").stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    shell.stdin.take().unwrap().write_all(script.as_bytes()).unwrap();
    let output = shell.wait_with_output().unwrap();
    assert!(output.status.success(), "{script}");
    let lines: Vec<_> = std::str::from_utf8(&output.stdout).unwrap().lines().map(str::trim).collect();
    lines.join("\n")
}

/// A child process, which is killed when this is dropped. Its stdout and stderr go to one file, which is
/// printed if the test fails.
pub struct Process {
    child: Child,
    log: NamedTempFile,
}

impl Process {
    pub fn start(command: &mut Command) -> Self {
        let log = NamedTempFile::new().unwrap();
        let sink = || File::options().append(true).open(log.path()).unwrap();
        let child = command.stdin(Stdio::null()).stdout(sink()).stderr(sink()).spawn();
        Self { child: child.unwrap_or_else(|error| cannot_run(command, error)), log }
    }

    /// Starts a daemon, and waits until it accepts connections on a unix socket.
    pub fn start_listening(command: &mut Command, socket: &Path) -> Self {
        let mut daemon = Self::start(command);
        eventually(&format!("{} listens", socket.display()), || {
            assert_eq!(daemon.child.try_wait().unwrap(), None, "{command:?} has ended");
            UnixStream::connect(socket).is_ok()
        });
        daemon
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    /// Returns all that the process has printed so far.
    pub fn output(&self) -> String {
        String::from_utf8_lossy(&std::fs::read(self.log.path()).unwrap()).into_owned()
    }

    /// Sends a signal, such as `HUP`.
    pub fn signal(&self, name: &str) {
        sh(&format!("kill -{name} {}", self.child.id()));
    }

    /// Waits for the process to end. Returns `None` if a signal ended it.
    pub fn exit_code(&mut self) -> Option<i32> {
        eventually("the process ends", || self.child.try_wait().unwrap().is_some());
        self.child.wait().unwrap().code()
    }

    /// Waits until the process has printed `text`.
    #[track_caller]
    pub fn until_it_says(&self, text: &str) {
        eventually(text, || self.output().contains(text));
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let exit = self.child.wait();
        if std::thread::panicking() {
            println!("process {} ({exit:?}) printed:\n{}", self.id(), self.output());
        }
    }
}
