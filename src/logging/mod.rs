//! Sends `tracing` events to the configured destinations.
//!
//! Under the daemon, each destination has its own thread and a bounded queue. One that is stuck loses lines,
//! which are counted, and never holds up a pass.
//!
//! The usual layers cannot keep what the manual promises. `tracing-journald` sends from the caller's thread, so a
//! stuck journal would stop the daemon. `tracing-appender` does not count failed writes, and prints to stdout
//! when it is shut down with a full queue. The formats of `tracing-subscriber` have other JSON keys, and cannot
//! add the count of repeats to an event.

mod destination;
mod line;
mod repeats;
mod sink;
#[cfg(test)]
mod tests;

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, Once, OnceLock, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context as _, Result};
use tracing::{Event, Level, Subscriber};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::layer::{Context, Layer, SubscriberExt};
use tracing_subscriber::{Registry, reload};

use crate::config::Logging;
use destination::{Datagrams, Destination};
use line::LogLine;
use repeats::Repeats;
use sink::{Backlog, Sink};

const SYSLOG_SOCKET: &str = "/dev/log";
const JOURNAL_SOCKET: &str = "/run/systemd/journal/socket";
const SUMMARY_INTERVAL: Duration = Duration::from_secs(15);
/// The exit waits this long for destinations that are slow but work, and then for its notice of what is left.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(15);
const NOTICE_TIMEOUT: Duration = Duration::from_millis(500);

/// With no sinks, lines go straight to stderr.
static LOGGER: Mutex<Logger> =
    Mutex::new(Logger { sinks: Vec::new(), backlogs: Vec::new(), repeats: Repeats::new() });

struct Logger {
    sinks: Vec<Arc<Sink>>,
    /// These include the backlogs of the sinks that a reload has replaced.
    backlogs: Vec<Backlog>,
    repeats: Repeats,
}

impl Logger {
    fn lock() -> MutexGuard<'static, Self> {
        LOGGER.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Writes the lines that the filter for repeats gives out.
    fn send(lines: impl FnOnce(&mut Repeats) -> Vec<LogLine>) {
        let logger = &mut *Self::lock();
        for record in lines(&mut logger.repeats) {
            if logger.sinks.is_empty() {
                // There is nowhere left to report a closed stderr.
                let _ = io::stderr().write_all(record.brief().as_bytes());
            }
            logger.sinks.iter().for_each(|sink| sink.send(&record));
        }
    }
}

/// Starts the daemon's log. On a reload, it replaces the level and the destinations, or on an error leaves them
/// as they were.
pub fn init(options: &Logging) -> Result<()> {
    static SUMMARIES: Once = Once::new();
    let start = |destination| Sink::start(destination, options.use_json).map(Arc::new);
    let sinks = destinations(options)?.into_iter().map(start).collect::<io::Result<Vec<_>>>();
    let sinks = sinks.context("cannot start a thread for the log")?;
    let mut started = Ok(());
    SUMMARIES.call_once(|| started = thread::Builder::new().name("log".into()).spawn(tidy_up).map(drop));
    started.context("cannot start a thread for the log")?;
    let mut logger = Logger::lock();
    logger.backlogs.retain(|backlog| !backlog.has_ended());
    logger.backlogs.extend(sinks.iter().map(|sink| sink.backlog()));
    logger.sinks = sinks;
    drop(logger);
    set_level(options.debug);
    Ok(())
}

/// Writes what is queued and the counts of repeats, before the program exits. It gives up on a stuck destination.
pub fn flush() {
    Logger::send(Repeats::drain);
    let logger = Logger::lock();
    let (sinks, backlogs) = (logger.sinks.clone(), logger.backlogs.clone());
    drop(logger);
    if let Some(notice) = flush_or_report(&sinks, &backlogs, Instant::now() + FLUSH_TIMEOUT)
        && let Ok(stderr) = Destination::stream(io::stderr()).and_then(|it| Sink::start(it, false))
    {
        deliver_notice(&stderr, &notice);
    }
}

/// Waits for the backlogs, and tells each sink how many lines are given up. Returns that notice if none takes it.
fn flush_or_report(sinks: &[Arc<Sink>], backlogs: &[Backlog], deadline: Instant) -> Option<LogLine> {
    let lost: usize = backlogs.iter().filter(|it| !it.flush(deadline)).map(Backlog::abandon).sum();
    let notice = LogLine::new(Level::WARN, "log lines were lost at the exit: a destination was too slow")
        .with("lost", lost);
    (lost > 0 && sinks.iter().filter(|sink| deliver_notice(sink, &notice)).count() == 0).then_some(notice)
}

fn deliver_notice(sink: &Sink, notice: &LogLine) -> bool {
    sink.send(notice);
    sink.backlog().flush(Instant::now() + NOTICE_TIMEOUT)
}

/// Installs the subscriber on the first call, and sets how much detail it takes. A command that runs once
/// calls only this, and so writes short lines to stderr.
pub fn set_level(debug: bool) {
    static FILTER: OnceLock<reload::Handle<Targets, Registry>> = OnceLock::new();
    let ours = if debug { Level::DEBUG } else { Level::INFO };
    // Libraries are heard only when they warn, because their detail may hold tokens.
    let targets = Targets::new().with_default(Level::WARN).with_target(env!("CARGO_CRATE_NAME"), ours);
    let filter = FILTER.get_or_init(|| {
        let (layer, handle) = reload::Layer::new(Targets::new());
        let _ = tracing::subscriber::set_global_default(Registry::default().with(layer).with(ToSinks));
        handle
    });
    // Both calls fail only if the process has another subscriber, which then has the last word.
    let _ = filter.reload(targets);
}

/// Writes the counts of repeats, and shortens the queues of stuck destinations.
fn tidy_up() {
    loop {
        thread::sleep(SUMMARY_INTERVAL);
        Logger::send(|repeats| repeats.due(Instant::now()));
        Logger::lock().sinks.iter().for_each(|sink| sink.shed(Instant::now()));
    }
}

fn destinations(options: &Logging) -> Result<Vec<Destination>> {
    let program = program_name();
    let to_socket = |path| Datagrams::new(Path::new(path), options.syslog_log_facility, program);
    let mut all = Vec::new();
    if let Some(path) = log_path(options, program) {
        all.push(Destination::file(&path).with_context(|| {
            format!("cannot write the log file {}; correct log_file or log_dir", path.display())
        })?);
    }
    if options.use_stderr {
        all.push(Destination::stream(io::stderr()).context("cannot log to stderr")?);
    }
    // In a container there is often no journal; the lines must still go somewhere.
    let stdout = all.is_empty() && !(options.use_journal && Path::new(JOURNAL_SOCKET).exists());
    if stdout {
        all.push(Destination::stream(io::stdout()).context("cannot log to stdout")?);
    }
    if options.use_journal {
        all.push(Destination::Journal(to_socket(JOURNAL_SOCKET).context("cannot use the journal")?));
    }
    if options.use_syslog {
        all.push(Destination::Syslog(to_socket(SYSLOG_SOCKET).context("cannot use syslog")?));
    }
    Ok(all)
}

fn log_path(options: &Logging, program: &str) -> Option<PathBuf> {
    match (&options.log_dir, &options.log_file) {
        (Some(dir), Some(file)) => Some(dir.join(file)),
        (Some(dir), None) => Some(dir.join(format!("{program}.log"))),
        (None, file) => file.clone(),
    }
}

/// Returns the name for the log file and the syslog tag. They keep ovn-bgp-agent's if the program is started so.
fn program_name() -> &'static str {
    let started_as = std::env::args_os().next().map(PathBuf::from).unwrap_or_default();
    if started_as.ends_with("ovn-bgp-agent") { "ovn-bgp-agent" } else { "ovn-reconciler" }
}

struct ToSinks;

impl<S: Subscriber> Layer<S> for ToSinks {
    fn on_event(&self, event: &Event, _: Context<S>) {
        let record = LogLine::of(event);
        Logger::send(|repeats| repeats.filter(record, Instant::now()));
    }
}
