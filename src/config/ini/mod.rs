//! Options as oslo.config reads them: layered files, `OS_*` variables and `$` references.
//!
//! As there, a value is expanded and checked only when it is asked for. It is screened first, so that
//! no secret reaches a message by way of another option.

mod expand;
pub mod files;
pub mod names;
pub mod screen;
mod syntax;
#[cfg(test)]
mod tests;
pub mod types;

use std::collections::BTreeMap;
use std::fmt;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use reconcilers::text::printable;

pub use screen::Shape;
pub use syntax::parse;

/// The section of options that have no other.
pub const DEFAULT: &str = "DEFAULT";
/// For one file. Each costs a search for the nearest name.
pub const MOST_WARNINGS: usize = 100;
const LONGEST_NAME: usize = 1024;
const MOST_NAMES: usize = 10_000;

/// Where a value, or a mistake, was found.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Origin {
    File(PathBuf),
    Line(PathBuf, usize),
    Variable(String),
    CommandLine,
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::File(path) => write!(f, "{}", path.display()),
            Self::Line(path, line) => write!(f, "{}:{line}", path.display()),
            Self::Variable(name) => write!(f, "environment variable {name}"),
            Self::CommandLine => f.write_str("command line"),
        }
    }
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
    /// May hold `$` references.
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
    /// An error about this option, which names it.
    pub fn error(&self, cause: impl fmt::Display) -> Error {
        self.origin.error(format!("{}: {cause}", label(&self.section, &self.key)))
    }

    /// Why the value may hold more than was meant. A password may well have quotation marks.
    pub fn doubt(&self) -> Option<&'static str> {
        let Raw::Template(text) = &self.raw else { return None };
        let is_secret = screen::names_secret(&self.key);
        if text.split(char::is_whitespace).skip(is_secret.into()).any(|word| word.starts_with(['#', ';'])) {
            Some("the comment is part of the value; give it a line of its own, with no indentation")
        } else if !is_secret && text.contains(['"', '\'', '“', '”', '‘', '’']) {
            Some("the quotation marks are part of the value; only one plain pair around all of it is removed")
        } else {
            None
        }
    }
}

/// How messages name an option.
pub fn label(section: &str, key: &str) -> String {
    if section == DEFAULT { key.to_owned() } else { format!("[{section}] {key}") }
}

/// The environment variable that overrides an option.
pub fn variable(section: &str, key: &str) -> String {
    format!("OS_{section}__{key}").to_uppercase()
}

/// One file. Later layers override earlier ones.
#[derive(Clone, Default)]
pub struct Layer {
    pub sections: Vec<(String, Origin)>,
    pub entries: Vec<Entry>,
}

impl Layer {
    pub fn add_section(&mut self, name: String, origin: Origin) -> Result<(), Error> {
        self.admit(&name, &origin)?;
        self.sections.push((name, origin));
        Ok(())
    }

    pub fn add_entry(&mut self, entry: Entry) -> Result<(), Error> {
        self.admit(&entry.key, &entry.origin)?;
        self.entries.push(entry);
        Ok(())
    }

    /// Each entry has a copy of its section's name, and each look-up passes every entry.
    fn admit(&self, name: &str, origin: &Origin) -> Result<(), Error> {
        let cause = if name.len() > LONGEST_NAME {
            format!("a name is longer than {LONGEST_NAME} bytes")
        } else if self.sections.len() + self.entries.len() >= MOST_NAMES {
            format!("there are more than {MOST_NAMES} options and sections")
        } else {
            return Ok(());
        };
        Err(origin.error(format!("{cause}; check that this is a configuration file")))
    }
}

type Name = (String, String);

fn name(section: &str, key: &str) -> Name {
    (section.to_owned(), key.to_owned())
}

/// Has no `Debug`, because it may hold passwords.
#[derive(Clone, Default)]
pub struct Ini {
    layers: Vec<Layer>,
    paths: Vec<PathBuf>,
    env: BTreeMap<String, String>,
    declared: BTreeMap<Name, String>,
    old_names: Vec<(Name, Name)>,
    only_declared: bool,
}

impl Ini {
    /// No files yet. Of `env`, the `OS_<SECTION>__<OPTION>` variables will override them.
    pub fn new(env: impl IntoIterator<Item = (String, String)>) -> Self {
        Self { env: env.into_iter().filter(|(name, _)| name.starts_with("OS_")).collect(), ..Self::default() }
    }

    /// Each path is a file or a directory of `*.conf` files, and later ones override earlier ones. Like
    /// oslo.config, it also reads the directory `FILE.d` after each file, unless a directory is named.
    pub fn open(paths: &[PathBuf]) -> Result<Self, Error> {
        let mut ini = Self { paths: paths.to_vec(), ..Self::new(super::environment()) };
        let names_directory = paths.iter().any(|path| path.is_dir());
        for path in paths {
            if path.is_dir() { ini.add_dir(path) } else { ini.add_file(path) }?;
            let mut drop_ins = path.clone().into_os_string();
            drop_ins.push(".d");
            if !names_directory && Path::new(&drop_ins).is_dir() {
                ini.add_dir(drop_ins.as_ref())?;
            }
        }
        Ok(ini)
    }

    /// What [`Ini::open`] was given.
    pub fn paths(&self) -> &[PathBuf] {
        &self.paths
    }

    /// The names of the `OS_*` variables.
    pub fn variables(&self) -> impl Iterator<Item = &str> {
        self.env.keys().map(String::as_str)
    }

    pub fn add(&mut self, layer: Layer) {
        self.layers.push(layer);
    }

    /// Adds `text` as if it had been read from `path`.
    pub fn add_text(&mut self, path: &Path, text: &str) -> Result<(), Error> {
        self.add(parse(path, text)?);
        Ok(())
    }

    pub fn add_file(&mut self, path: &Path) -> Result<(), Error> {
        self.add_text(path, &files::read(path)?)
    }

    /// Adds the directory's `*.conf` files.
    pub fn add_dir(&mut self, dir: &Path) -> Result<(), Error> {
        files::list(dir, &["conf"])?.iter().try_for_each(|path| self.add_file(path))
    }

    /// Says what a `$` reference to this option stands for while it is not set. Options that are set
    /// need no declaration.
    pub fn declare(&mut self, section: &str, key: &str, default: &str) {
        self.declared.insert(name(section, key), default.to_owned());
    }

    /// For a program that declares all of its options: a reference to any other name is an error.
    pub fn refer_only_to_declared(&mut self) {
        self.only_declared = true;
    }

    /// Reads `(section, key)` under a former name too. Within one file, the current name wins.
    pub fn alias(&mut self, current: (&str, &str), old: (&str, &str)) {
        self.old_names.push((name(current.0, current.1), name(old.0, old.1)));
    }

    pub fn layers(&self) -> &[Layer] {
        &self.layers
    }

    /// The setting that is in force, not yet expanded.
    pub fn entry(&self, section: &str, key: &str) -> Option<Entry> {
        let current = name(section, key);
        let old = self.old_names.iter().filter(|(new, _)| *new == current).map(|(_, old)| old);
        let names: Vec<&Name> = [&current].into_iter().chain(old).collect();
        let written = self.layers.iter().rev().find_map(|layer| {
            names
                .iter()
                .find_map(|name| layer.entries.iter().rfind(|e| e.section == name.0 && e.key == name.1))
        });
        let from_flag = written.is_some_and(|entry| entry.origin == Origin::CommandLine);
        match self.env.get_key_value(&variable(section, key)).filter(|_| !from_flag) {
            Some((variable, text)) => Some(Entry {
                section: current.0,
                key: current.1,
                raw: Raw::Template(text.clone()),
                origin: Origin::Variable(variable.clone()),
            }),
            None => written.cloned(),
        }
    }

    /// An entry's value with its references expanded, unless it has taken in something else.
    pub fn text(&self, section: &str, entry: &Entry, shape: Shape) -> Result<String, Error> {
        let text = expand::entry(self, section, entry).map_err(|cause| entry.error(cause))?;
        screen::value(&entry.raw, &text, shape).map(str::to_owned).map_err(|cause| entry.error(cause))
    }

    /// Reads an option with `convert`, whose error is the cause.
    pub fn get<T, E: fmt::Display>(
        &self,
        section: &str,
        key: &str,
        shape: Shape,
        convert: impl FnOnce(&str) -> Result<T, E>,
    ) -> Result<Option<T>, Error> {
        let Some(entry) = self.entry(section, key) else { return Ok(None) };
        convert(&self.text(section, &entry, shape)?).map(Some).map_err(|cause| entry.error(cause))
    }

    /// An option that is set to nothing is `None`.
    pub fn integer<T: TryFrom<i64>>(&self, section: &str, key: &str) -> Result<Option<T>, Error> {
        let convert = |text: &str| (!text.trim().is_empty()).then(|| types::integer(text)).transpose();
        Ok(self.get(section, key, Shape::One, convert)?.flatten())
    }

    /// Any type with a text form. An option that is set to nothing is `None`.
    pub fn parsed<T: FromStr<Err: fmt::Display>>(
        &self,
        section: &str,
        key: &str,
        shape: Shape,
    ) -> Result<Option<T>, Error> {
        Ok(self
            .get(section, key, shape, |text| (!text.is_empty()).then(|| text.parse()).transpose())?
            .flatten())
    }
}
