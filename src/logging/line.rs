//! One log event, and the forms in which it is written.

use std::fmt;
use std::time::SystemTime;

use reconcilers::text::{printable, printable_json};
use serde_json::Value;
use tracing::field::{Field, Visit};
use tracing::{Event, Level};

/// A longer message or field is cut, so that a line fits in a datagram even when it is escaped.
const MAX_FIELD_BYTES: usize = 4096;
const JSON_FORMAT: u32 = 1;
/// The keys of a JSON line that are not the event's fields.
const JSON_KEYS: [&str; 5] = ["format", "time", "level", "target", "message"];

#[derive(Clone, Debug)]
pub(super) struct LogLine {
    pub time: String,
    pub level: Level,
    pub target: &'static str,
    pub message: String,
    pub fields: Vec<(&'static str, Value)>,
}

pub(super) fn now() -> String {
    humantime::format_rfc3339_micros(SystemTime::now()).to_string()
}

impl LogLine {
    pub fn new(level: Level, message: &str) -> Self {
        Self { time: now(), level, target: module_path!(), message: message.to_owned(), fields: Vec::new() }
    }

    pub fn of(event: &Event) -> Self {
        let mut record =
            Self { target: event.metadata().target(), ..Self::new(*event.metadata().level(), "") };
        event.record(&mut record);
        record
    }

    pub fn with(mut self, name: &'static str, value: impl Into<Value>) -> Self {
        self.fields.push((name, value.into()));
        self
    }

    /// Returns the message and its fields on one line.
    pub fn body(&self) -> String {
        let mut line = self.message.clone();
        for (name, value) in &self.fields {
            let needs_quotes = |text: &str| text.is_empty() || text.contains([' ', '"', '=', '\\']);
            line += &match value {
                Value::String(text) if needs_quotes(text) => format!(" {name}={text:?}"),
                value => format!(" {name}={}", unquoted(value)),
            };
        }
        printable(line.trim_start()).into_owned()
    }

    pub fn text(&self) -> String {
        format!("{} {:<5} {}", self.time, self.level, self.body())
    }

    /// Returns the line for a person at a terminal, with its newline.
    pub fn brief(&self) -> String {
        let prefix = match self.level {
            Level::ERROR => "error: ",
            Level::WARN => "warning: ",
            Level::INFO => "",
            _ => "debug: ",
        };
        format!("{prefix}{}\n", self.body())
    }

    pub fn json(&self) -> String {
        let fixed: [Value; 5] = [
            JSON_FORMAT.into(),
            self.time.as_str().into(),
            self.level.as_str().into(),
            self.target.into(),
            self.message.as_str().into(),
        ];
        let fixed = JSON_KEYS.iter().zip(&fixed).map(|(key, value)| format!("\"{key}\":{value}"));
        let fields = self.fields.iter().map(|(name, value)| {
            let key = if JSON_KEYS.contains(name) { format!("{name}_") } else { (*name).to_owned() };
            format!("{}:{value}", Value::from(key))
        });
        printable_json(format!("{{{}}}", fixed.chain(fields).collect::<Vec<_>>().join(",")))
    }

    /// Returns syslog's number for the level.
    pub fn severity(&self) -> u8 {
        match self.level {
            Level::ERROR => 3,
            Level::WARN => 4,
            Level::INFO => 6,
            _ => 7,
        }
    }

    /// Returns the fields as lines of the journal's native protocol. The prefix keeps them apart from its own.
    pub fn journal_fields(&self) -> String {
        let line = |(name, value): &(&str, Value)| {
            let name = name.to_ascii_uppercase().replace(|c: char| !c.is_ascii_alphanumeric(), "_");
            format!("OVN_{name}={}\n", printable(&unquoted(value)))
        };
        self.fields.iter().map(line).collect()
    }
}

fn unquoted(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), str::to_owned)
}

impl Visit for LogLine {
    fn record_str(&mut self, field: &Field, text: &str) {
        let text = match (0..=text.len().min(MAX_FIELD_BYTES)).rev().find_map(|end| text.get(..end)) {
            Some(start) if start.len() < text.len() => format!("{start}..."),
            _ => text.to_owned(),
        };
        match field.name() {
            "message" => self.message = text,
            name => self.fields.push((name, text.into())),
        }
    }

    fn record_debug(&mut self, field: &Field, value: &dyn fmt::Debug) {
        self.record_str(field, &format!("{value:?}"));
    }

    fn record_bool(&mut self, field: &Field, value: bool) {
        self.fields.push((field.name(), value.into()));
    }

    fn record_i64(&mut self, field: &Field, value: i64) {
        self.fields.push((field.name(), value.into()));
    }

    fn record_u64(&mut self, field: &Field, value: u64) {
        self.fields.push((field.name(), value.into()));
    }

    fn record_f64(&mut self, field: &Field, value: f64) {
        self.fields.push((field.name(), value.into()));
    }
}
