//! Tells the operator on stderr what a drain does, and what it waits for.

use std::fmt::Display;
use std::io::Write;
use std::time::{Duration, Instant};

use reconcilers::text::printable;

/// A wait is not mentioned until it has lasted this long, and then no more often.
const REPORT_INTERVAL: Duration = Duration::from_secs(1);

pub(super) struct Progress {
    last_line: String,
    last_time: Instant,
}

impl Progress {
    pub fn new() -> Self {
        Self { last_line: String::new(), last_time: Instant::now() }
    }

    fn say(&mut self, line: String) {
        if line != self.last_line {
            // Progress is a courtesy: the work goes on if nobody reads it.
            let _ = writeln!(std::io::stderr(), "{}", printable(&line));
            *self = Self { last_line: line, last_time: Instant::now() };
        }
    }

    /// Reports a step that is done, such as "OVN has moved", 2, "port".
    pub fn done(&mut self, what: &str, count: usize, noun: &str) {
        self.say(format!("{what} {count} {noun}{}", if count == 1 { "" } else { "s" }));
    }

    /// Names the first of the things that are awaited, and counts the others.
    pub fn waiting<T: Display>(&mut self, awaited: impl IntoIterator<Item = T>) {
        let mut awaited = awaited.into_iter();
        if let Some(first) = awaited.next().filter(|_| self.last_time.elapsed() >= REPORT_INTERVAL) {
            match awaited.count() {
                0 => self.say(format!("Waiting: {first}")),
                more => self.say(format!("Waiting: {first} (and {more} more)")),
            }
        }
    }
}
