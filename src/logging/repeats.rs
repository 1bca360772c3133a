//! Holds back a warning or an error that keeps coming, and counts it.

use std::collections::BTreeMap;
use std::time::{Duration, Instant, SystemTime};

use tracing::Level;

use super::line::LogLine;

const FIRST_QUIET: Duration = Duration::from_secs(60);
/// A message that stays away for this long also counts as new again.
const MAX_QUIET: Duration = Duration::from_secs(3600);
/// Beyond this many different messages, the others pass unfiltered.
const MAX_TRACKED: usize = 2048;
/// A field whose name starts with one of these may differ between attempts, although the fault is the same.
const VARYING: [&str; 4] = ["retry", "attempt", "elapsed", "age"];
/// These fields say what a line is about, the most telling first.
const SUBJECTS: [&str; 4] = ["problem", "object", "id", "database"];

/// Holds the recent warnings and errors by subject and text.
pub(super) struct Repeats(BTreeMap<(String, String), Repeat>);

/// Returns what the line is about. Without a field for that, it returns the module that wrote the line.
fn subject(record: &LogLine) -> String {
    let field = SUBJECTS.iter().find_map(|wanted| record.fields.iter().find(|(name, _)| name == wanted));
    match field {
        // Some lines give a database's schema, and others its role.
        Some(("database", name)) => name.to_string().to_lowercase().replace("ovn_", ""),
        Some((_, value)) => value.to_string(),
        None => record.target.to_owned(),
    }
}

struct Repeat {
    latest: LogLine,
    last_seen: Instant,
    suppressed: u64,
    quiet: Duration,
    quiet_until: Instant,
}

impl Repeat {
    /// Returns the latest occurrence with the number that were not shown, and starts a longer quiet spell.
    fn report(&mut self, at: Instant) -> LogLine {
        self.quiet = (self.quiet * 2).min(MAX_QUIET);
        self.quiet_until = at + self.quiet;
        let record = LogLine { time: SystemTime::now(), ..self.latest.clone() };
        match std::mem::take(&mut self.suppressed) {
            0 => record,
            count => record.with("suppressed", count),
        }
    }
}

impl Repeats {
    pub const fn new() -> Self {
        Self(BTreeMap::new())
    }

    /// Returns the lines to write now for this event.
    pub fn filter(&mut self, record: LogLine, at: Instant) -> Vec<LogLine> {
        let mut lines = self.reset_subject(&record);
        lines.extend(self.admit(record, at));
        lines
    }

    /// Good news about a subject makes its next warning new again, or the log would end on a false
    /// all-clear. Returns the counts that are to be written before the news.
    fn reset_subject(&mut self, news: &LogLine) -> Vec<LogLine> {
        if news.level != Level::INFO || self.0.is_empty() {
            return Vec::new();
        }
        let subject = subject(news);
        let from_here = self.0.range((subject.clone(), String::new())..).map(|(key, _)| key);
        let settled: Vec<_> = from_here.take_while(|(other, _)| *other == subject).cloned().collect();
        unreported(settled.iter().filter_map(|key| self.0.remove(key)))
    }

    /// Returns the line, unless it is held back.
    pub fn admit(&mut self, record: LogLine, at: Instant) -> Option<LogLine> {
        if record.level > Level::WARN {
            return Some(record);
        }
        let steady = record.fields.iter().filter(|(name, _)| !VARYING.iter().any(|v| name.starts_with(v)));
        let text = format!("{} {:?} {:?}", record.level, record.message, steady.collect::<Vec<_>>());
        let key = (subject(&record), text);
        if let Some(repeat) = self.0.get_mut(&key) {
            (repeat.latest, repeat.last_seen) = (record, at);
            if at >= repeat.quiet_until {
                return Some(repeat.report(at));
            }
            repeat.suppressed += 1;
            return None;
        }
        if self.0.len() < MAX_TRACKED {
            let (latest, quiet) = (record.clone(), FIRST_QUIET);
            self.0
                .insert(key, Repeat { latest, last_seen: at, suppressed: 0, quiet, quiet_until: at + quiet });
        }
        Some(record)
    }

    /// Returns the counts whose quiet spell is over, and forgets messages that have stopped.
    pub fn due(&mut self, at: Instant) -> Vec<LogLine> {
        let over = self.0.values_mut().filter(|repeat| repeat.suppressed > 0 && at >= repeat.quiet_until);
        let summaries = over.map(|repeat| summary(repeat.report(at))).collect();
        self.0.retain(|_, repeat| at < repeat.last_seen + MAX_QUIET);
        summaries
    }

    /// Returns every count that has not been reported.
    pub fn drain(&mut self) -> Vec<LogLine> {
        unreported(std::mem::take(&mut self.0).into_values())
    }
}

fn unreported(repeats: impl Iterator<Item = Repeat>) -> Vec<LogLine> {
    let counted = repeats.filter(|repeat| repeat.suppressed > 0);
    counted.map(|mut repeat| summary(repeat.report(repeat.last_seen))).collect()
}

/// Marks the line as a count of earlier occurrences, because the fault itself may be over by now.
fn summary(record: LogLine) -> LogLine {
    LogLine { message: format!("repeated earlier: {}", record.message), ..record }
}
