//! Results go to stdout.

use std::io::{ErrorKind, IsTerminal, Write};

use anyhow::{Context, Result};
use reconcilers::plan::Style;
use serde::Serialize;

/// A reader that stops early, as `head` does, is no error.
pub fn print(text: &str) -> Result<()> {
    let mut stdout = std::io::stdout().lock();
    match stdout.write_all(text.as_bytes()).and_then(|()| stdout.flush()) {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
        written => written.context("cannot write to stdout"),
    }
}

pub fn json(document: &impl Serialize) -> Result<String> {
    Ok(serde_json::to_string_pretty(document)? + "\n")
}

/// Colour on a terminal, unless `NO_COLOR` or `TERM` says otherwise.
pub fn style() -> Style {
    let variable = |name| std::env::var_os(name).unwrap_or_default();
    let refused = !variable("NO_COLOR").is_empty() || variable("TERM") == "dumb";
    if std::io::stdout().is_terminal() && !refused { Style::Colour } else { Style::Plain }
}
