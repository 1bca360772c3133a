//! Logs: where `tracing` events go.
//!
//! Under the daemon, each destination has its own thread and a bounded queue, so one that is stuck costs
//! lines (which are counted) and never time.

mod record;
mod repeats;
mod sink;
#[cfg(test)]
mod tests;

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, Once, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context as _, Result};
use tracing::level_filters::LevelFilter;
use tracing::{Event, Level, Metadata, Subscriber};
use tracing_subscriber::layer::{Context, Layer, SubscriberExt};

use crate::config::Logging;
use record::Record;
use repeats::Repeats;
use sink::{Destination, Sink};

const SYSLOG_SOCKET: &str = "/dev/log";
const JOURNAL_SOCKET: &str = "/run/systemd/journal/socket";
const SUMMARY_INTERVAL: Duration = Duration::from_secs(15);
const FLUSH_LIMIT: Duration = Duration::from_secs(2);

static DEBUG: AtomicBool = AtomicBool::new(false);
/// With no sinks, lines go straight to stderr.
static OUTPUT: Mutex<Output> = Mutex::new(Output { sinks: Vec::new(), repeats: Repeats::new() });

struct Output {
    sinks: Vec<Sink>,
    repeats: Repeats,
}

impl Output {
    fn lock() -> MutexGuard<'static, Self> {
        OUTPUT.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn send(&self, record: Record) {
        if self.sinks.is_empty() {
            // There is nowhere left to report a closed stderr.
            let _ = io::stderr().write_all(record.brief().as_bytes());
        }
        let record = Arc::new(record);
        self.sinks.iter().for_each(|sink| sink.send(&record));
    }
}

/// For the daemon. Call it again on reload: the level and the destinations are replaced, or on an error
/// stay as they were.
pub fn init(options: &Logging) -> Result<()> {
    static SUMMARIES: Once = Once::new();
    let start = |destination| Sink::start(destination, options.use_json);
    let sinks = destinations(options)?.into_iter().map(start).collect::<io::Result<_>>();
    let sinks = sinks.context("cannot start a thread for the log")?;
    let mut started = Ok(());
    SUMMARIES.call_once(|| started = thread::Builder::new().name("log".into()).spawn(summarise).map(drop));
    started.context("cannot start a thread for the log")?;
    Output::lock().sinks = sinks;
    install(options.debug);
    Ok(())
}

/// For commands that run once: short lines on stderr.
pub fn init_stderr(verbose: bool) {
    install(verbose);
}

/// Call before exiting: writes what is queued, and the counts of repeats. Gives up on a stuck destination.
pub fn flush() {
    let sinks = {
        let mut output = Output::lock();
        for summary in output.repeats.drain() {
            output.send(summary);
        }
        output.sinks.clone()
    };
    let deadline = Instant::now() + FLUSH_LIMIT;
    let pending: Vec<_> = sinks.iter().filter_map(|sink| sink.mark(deadline)).collect();
    for written in pending {
        let _ = written.recv_timeout(deadline.saturating_duration_since(Instant::now()));
    }
}

fn install(debug: bool) {
    DEBUG.store(debug, Ordering::Relaxed);
    // Fails only if it is installed already, as on a reload.
    let _ = tracing::subscriber::set_global_default(tracing_subscriber::registry().with(Forward));
    tracing::callsite::rebuild_interest_cache();
}

fn summarise() {
    loop {
        thread::sleep(SUMMARY_INTERVAL);
        let mut output = Output::lock();
        for summary in output.repeats.due(Instant::now()) {
            output.send(summary);
        }
    }
}

fn destinations(options: &Logging) -> Result<Vec<Destination>> {
    let facility = options.syslog_log_facility;
    let program = program_name();
    let mut all = Vec::new();
    if let Some(path) = log_path(options, &program) {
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
        let journal = Destination::journal(Path::new(JOURNAL_SOCKET), facility, &program);
        all.push(journal.context("cannot use the journal")?);
    }
    if options.use_syslog {
        all.push(
            Destination::syslog(Path::new(SYSLOG_SOCKET), facility, &program).context("cannot use syslog")?,
        );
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

/// Under the old agent's name, its log file and its syslog tag stay the same.
fn program_name() -> String {
    let started_as = std::env::args_os().next().map(PathBuf::from).unwrap_or_default();
    if started_as.ends_with("ovn-bgp-agent") { "ovn-bgp-agent" } else { "ovn-reconciler" }.to_owned()
}

fn most_detail() -> Level {
    if DEBUG.load(Ordering::Relaxed) { Level::DEBUG } else { Level::INFO }
}

struct Forward;

impl<S: Subscriber> Layer<S> for Forward {
    /// Libraries are heard only when they warn: their detail may hold tokens.
    fn enabled(&self, metadata: &Metadata, _: Context<S>) -> bool {
        let ours = metadata.target().starts_with(env!("CARGO_CRATE_NAME"));
        metadata.is_event() && *metadata.level() <= if ours { most_detail() } else { Level::WARN }
    }

    fn max_level_hint(&self) -> Option<LevelFilter> {
        Some(most_detail().into())
    }

    fn on_event(&self, event: &Event, _: Context<S>) {
        let record = Record::of(event);
        let mut output = Output::lock();
        for record in output.repeats.filter(record, Instant::now()) {
            output.send(record);
        }
    }
}
