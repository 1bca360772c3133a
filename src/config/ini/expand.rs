//! Expands `$name`, `${name}` and `${section.name}` in values.

use super::files::MAX_FILE_BYTES;
use super::screen::names_secret;
use super::{DEFAULT, Entry, Ini, Raw};

/// Bounds both the depth and the breadth of references, so that a loop ends.
const MAX_REFERENCES: usize = 100;

// What follows the '$' is not quoted: it may be the rest of a password.
const UNKNOWN: &str = "a '$' in the value refers to no known option; write '$$' for a dollar sign";
const ENDLESS: &str = "the '$' references in the value form a loop, or are too many";
const SECRET: &str = "a '$' in the value refers to a secret, and this option is not kept secret";
const TOO_LONG: &str = "the '$' references make the value longer than a configuration file may be";

pub(super) fn entry(ini: &Ini, section: &str, entry: &Entry) -> Result<String, &'static str> {
    Expansion { ini, references: 0, is_secret: names_secret(&entry.key) }.raw(section, &entry.raw)
}

struct Expansion<'a> {
    ini: &'a Ini,
    references: usize,
    is_secret: bool,
}

impl Expansion<'_> {
    fn raw(&mut self, section: &str, raw: &Raw) -> Result<String, &'static str> {
        match raw {
            Raw::Template(text) => self.template(section, &text.replace("\\$", "$$")),
            Raw::Literal(text) => Ok(text.clone()),
            Raw::List(items) => Ok(items.join(",")),
        }
    }

    fn template(&mut self, section: &str, mut text: &str) -> Result<String, &'static str> {
        let mut expanded = String::new();
        while let Some((before, after)) = text.split_once('$') {
            expanded.push_str(before);
            if let Some((reference, rest)) = reference(after) {
                expanded.push_str(&self.resolve(section, reference)?);
                if expanded.len() > MAX_FILE_BYTES {
                    return Err(TOO_LONG);
                }
                text = rest;
            } else {
                expanded.push('$');
                text = after.strip_prefix('$').unwrap_or(after);
            }
        }
        Ok(expanded + text)
    }

    fn resolve(&mut self, section: &str, reference: &str) -> Result<String, &'static str> {
        self.references += 1;
        if self.references > MAX_REFERENCES {
            return Err(ENDLESS);
        }
        if names_secret(reference) && !self.is_secret {
            return Err(SECRET);
        }
        let nearest = reference.split_once('.').unwrap_or((section, reference));
        for (section, key) in [nearest, (DEFAULT, reference)] {
            // A former name has the option's default, but only the value that was written under it.
            let home = self.ini.moved.get(key).filter(|_| section == DEFAULT).map_or(section, |home| home);
            let default = self.ini.declared.get(&(home.to_owned(), key.to_owned()));
            let entry =
                self.ini.entry(section, key).filter(|_| default.is_some() || self.ini.declared.is_empty());
            match (entry, default) {
                (Some(entry), _) => return self.raw(section, &entry.raw),
                (None, Some(default)) => return Ok(default.clone()),
                (None, None) => {}
            }
        }
        Err(UNKNOWN)
    }
}

/// Splits the text after a `$` into the name that it starts with, and the rest.
fn reference(text: &str) -> Option<(&str, &str)> {
    let braced = text.strip_prefix('{');
    let text = braced.unwrap_or(text);
    if !text.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_') {
        return None;
    }
    let end = text.find(|c: char| !c.is_ascii_alphanumeric() && c != '_' && c != '.');
    let (name, rest) = text.split_at_checked(end.unwrap_or(text.len()))?;
    Some((name, if braced.is_some() { rest.strip_prefix('}')? } else { rest }))
}
