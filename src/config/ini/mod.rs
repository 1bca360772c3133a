//! Options as oslo.config reads them: layered files, `OS_*` variables and `$` references.
//!
//! As there, a value is expanded and checked only when it is asked for. It is screened first, so that
//! no secret reaches a message by way of another option.

mod expand;
pub mod files;
pub mod screen;
mod syntax;
#[cfg(test)]
mod tests;
pub mod types;

use std::collections::BTreeMap;
use std::fmt;
use std::path::PathBuf;

use reconcilers::text::printable;

pub use screen::Shape;
pub use syntax::parse;

/// The section of options that have no other.
pub const DEFAULT: &str = "DEFAULT";
const MAX_NAME_BYTES: usize = 1024;
const MAX_NAMES: usize = 10_000;

/// Says where a value, or a mistake, was found.
#[derive(Clone, Debug, derive_more::Display, PartialEq, Eq)]
pub enum Origin {
    #[display("{}", _0.display())]
    File(PathBuf),
    #[display("{}:{_1}", _0.display())]
    Line(PathBuf, usize),
    #[display("environment variable {_0}")]
    Variable(String),
    #[display("command line")]
    CommandLine,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{}: {}", printable(&origin.to_string()), printable(cause))]
pub struct Error {
    pub origin: Origin,
    pub cause: String,
}

impl Origin {
    pub fn error(&self, cause: impl Into<String>) -> Error {
        Error { origin: self.clone(), cause: cause.into() }
    }
}

/// A value as it was written.
#[derive(Clone, PartialEq, Eq)]
pub enum Raw {
    /// The text may hold `$` references.
    Template(String),
    Literal(String),
    List(Vec<String>),
}

#[derive(Clone, PartialEq, Eq)]
pub struct Entry {
    pub section: String,
    pub key: String,
    pub raw: Raw,
    pub origin: Origin,
}

impl Entry {
    /// Makes an error that names this option and its place.
    pub fn error(&self, cause: impl fmt::Display) -> Error {
        self.origin.error(format!("{}: {cause}", label(&self.section, &self.key)))
    }
}

/// Returns an option's name as messages give it.
pub fn label(section: &str, key: &str) -> String {
    if section == DEFAULT { key.to_owned() } else { format!("[{section}] {key}") }
}

/// Returns the environment variable that overrides an option.
pub fn variable(section: &str, key: &str) -> String {
    format!("OS_{section}__{key}").to_uppercase()
}

/// Holds what one file or flag sets.
#[derive(Clone, Default)]
pub struct Layer {
    pub sections: Vec<(String, Origin)>,
    pub entries: Vec<Entry>,
    /// The path and text of a TOML file that has `[[announce]]` or `[communities]`, which are no options.
    pub rules: Option<(PathBuf, String)>,
}

impl Layer {
    pub fn add_section(&mut self, name: String, origin: Origin) -> Result<(), Error> {
        self.check_limits(&name, &origin)?;
        self.sections.push((name, origin));
        Ok(())
    }

    pub fn add_entry(&mut self, entry: Entry) -> Result<(), Error> {
        self.check_limits(&entry.key, &entry.origin)?;
        self.entries.push(entry);
        Ok(())
    }

    /// Limits the names, because each entry has a copy of its section's, and each look-up passes every entry.
    fn check_limits(&self, name: &str, origin: &Origin) -> Result<(), Error> {
        let cause = if name.len() > MAX_NAME_BYTES {
            format!("a name is longer than {MAX_NAME_BYTES} bytes")
        } else if self.sections.len() + self.entries.len() >= MAX_NAMES {
            format!("there are more than {MAX_NAMES} options and sections")
        } else {
            return Ok(());
        };
        Err(origin.error(format!("{cause}; check that this is a configuration file")))
    }
}

/// Holds all files and variables. It has no `Debug`, because it may hold passwords.
#[derive(Clone, Default)]
pub struct Ini {
    pub layers: Vec<Layer>,
    /// The `OS_*` variables.
    pub env: BTreeMap<String, String>,
    /// What a `$` reference to each section and key stands for while the option is not set. If any is declared, a
    /// reference to one that is not is an error, even if it is set.
    pub declared: BTreeMap<(String, String), String>,
    /// The section to which each of these keys has moved from `[DEFAULT]`. It is still read there, but within one
    /// file the new place wins.
    pub moved: BTreeMap<&'static str, &'static str>,
}

impl Ini {
    /// Later layers override earlier ones, and the `OS_<SECTION>__<OPTION>` variables of `env` override all.
    pub fn new(layers: Vec<Layer>, env: &[(String, String)]) -> Self {
        let env = env.iter().filter(|(name, _)| name.starts_with("OS_")).cloned().collect();
        Self { layers, env, ..Self::default() }
    }

    /// Returns the entry that is in force, with its references not yet expanded.
    pub fn entry(&self, section: &str, key: &str) -> Option<Entry> {
        let sections =
            if self.moved.get(key) == Some(&section) { &[section, DEFAULT][..] } else { &[section] };
        let written = self.layers.iter().rev().find_map(|layer| {
            sections
                .iter()
                .find_map(|section| layer.entries.iter().rfind(|e| e.section == *section && e.key == key))
        });
        let from_flag = written.is_some_and(|entry| entry.origin == Origin::CommandLine);
        match self.env.get_key_value(&variable(section, key)).filter(|_| !from_flag) {
            Some((variable, text)) => Some(Entry {
                section: section.to_owned(),
                key: key.to_owned(),
                raw: Raw::Template(text.clone()),
                origin: Origin::Variable(variable.clone()),
            }),
            None => written.cloned(),
        }
    }

    /// Expands an entry's references. It fails if the value has taken in the next line or a secret.
    pub fn text(&self, section: &str, entry: &Entry, shape: Shape) -> Result<String, Error> {
        let text = expand::entry(self, section, entry).map_err(|cause| entry.error(cause))?;
        screen::check_value(&entry.raw, &text, shape).map(str::to_owned).map_err(|cause| entry.error(cause))
    }
}
