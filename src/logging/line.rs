//! One log event, and the forms in which it is written.

use std::fmt::{self, Write};
use std::time::SystemTime;

use humantime::format_rfc3339_micros;
use reconcilers::text::{printable, printable_json};
use serde_json::Value;
use tracing::field::{Field, Visit};
use tracing::{Event, Level};

/// A longer message or field is cut, so that a line fits in a datagram even when it is escaped.
const MAX_FIELD_BYTES: usize = 4096;
/// Most fields and lines fit in this much, and so are allocated once.
const USUAL_FIELD_BYTES: usize = 120;
const USUAL_LINE_BYTES: usize = 320;
const JSON_FORMAT: u32 = 1;
/// The keys of a JSON line that are not the event's fields.
const JSON_KEYS: [&str; 5] = ["format", "time", "level", "target", "message"];

#[derive(Clone, Debug)]
pub(super) struct LogLine {
    pub time: SystemTime,
    pub level: Level,
    pub target: &'static str,
    pub message: String,
    pub fields: Vec<(&'static str, Value)>,
}

impl LogLine {
    pub fn new(level: Level, message: &str) -> Self {
        let (time, message) = (SystemTime::now(), message.to_owned());
        Self { time, level, target: module_path!(), message, fields: Vec::new() }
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
        self.body_after(format_args!(""))
    }

    pub fn text(&self) -> String {
        self.body_after(format_args!("{} {:<5} ", format_rfc3339_micros(self.time), self.level.as_str()))
    }

    fn body_after(&self, prefix: fmt::Arguments) -> String {
        let mut line = String::with_capacity(USUAL_LINE_BYTES);
        // Writing to a string cannot fail.
        let _ = line.write_fmt(prefix);
        let start = line.len();
        line += self.message.trim_start();
        for (name, value) in &self.fields {
            line.extend([if line.len() > start { " " } else { "" }, name, "="]);
            match value {
                Value::String(text) if has(text, may_need_escape) => {
                    let needs_quotes = text.contains([' ', '"', '=', '\\']);
                    let _ = if needs_quotes { write!(line, "{text:?}") } else { line.write_str(text) };
                }
                Value::String(text) if text.is_empty() || has(text, |byte| matches!(byte, b' ' | b'=')) => {
                    line.extend(["\"", text, "\""]);
                }
                Value::String(text) => line += text,
                value => line += &value.to_string(),
            }
        }
        if has(&line, is_unusual) { printable(&line).into_owned() } else { line }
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
        let (time, level) = (format_rfc3339_micros(self.time), self.level.as_str());
        let mut line = String::with_capacity(USUAL_LINE_BYTES);
        let _ = write!(line, r#"{{"format":{JSON_FORMAT},"time":"{time}","level":"{level}","target":"#);
        push_json(&mut line, self.target);
        line += r#","message":"#;
        push_json(&mut line, &self.message);
        for (name, value) in &self.fields {
            line += ",";
            match JSON_KEYS.contains(name) {
                true => push_json(&mut line, &format!("{name}_")),
                false => push_json(&mut line, name),
            }
            line += ":";
            match value {
                Value::String(text) => push_json(&mut line, text),
                value => line += &value.to_string(),
            }
        }
        line += "}";
        if has(&line, is_unusual) { printable_json(line) } else { line }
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
        let mut lines = String::with_capacity(USUAL_LINE_BYTES);
        for (name, value) in &self.fields {
            lines += "OVN_";
            lines.extend(
                name.chars().map(|c| if c.is_ascii_alphanumeric() { c.to_ascii_uppercase() } else { '_' }),
            );
            lines += "=";
            match value {
                Value::String(text) if has(text, is_unusual) => lines += &printable(text),
                Value::String(text) => lines += text,
                value => lines += &value.to_string(),
            }
            lines += "\n";
        }
        lines
    }

    fn record_text(&mut self, field: &Field, mut text: String) {
        if text.len() > MAX_FIELD_BYTES {
            text.truncate((0..=MAX_FIELD_BYTES).rfind(|end| text.is_char_boundary(*end)).unwrap_or(0));
            text += "...";
        }
        match field.name() {
            "message" => self.message = text,
            name => self.fields.push((name, text.into())),
        }
    }
}

/// Tells whether any byte passes the test. It does not stop at the first, so that many are tested at a time.
fn has(text: &str, test: impl Fn(u8) -> bool) -> bool {
    text.bytes().fold(false, |found, byte| found | test(byte))
}

/// Tells whether the byte is anything but printable ASCII.
fn is_unusual(byte: u8) -> bool {
    !matches!(byte, b' '..=b'~')
}

fn may_need_escape(byte: u8) -> bool {
    is_unusual(byte) | (byte == b'"') | (byte == b'\\')
}

fn push_json(line: &mut String, text: &str) {
    match has(text, may_need_escape) {
        true => *line += &Value::from(text).to_string(),
        false => line.extend(["\"", text, "\""]),
    }
}

impl Visit for LogLine {
    fn record_str(&mut self, field: &Field, text: &str) {
        self.record_text(field, text.to_owned());
    }

    fn record_debug(&mut self, field: &Field, value: &dyn fmt::Debug) {
        let mut text = String::with_capacity(USUAL_FIELD_BYTES);
        let _ = write!(text, "{value:?}");
        self.record_text(field, text);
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
