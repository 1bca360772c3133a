//! Warnings about text that is valid, but is unlikely to mean what its writer meant.

use derive_more::Display;
use itertools::Itertools;

use super::ini::{self, Entry, Layer, Origin, Raw, label, screen, variable};

/// Limits the warnings about one file, because each costs a search for the nearest name.
const MAX_WARNINGS: usize = 100;
const MAX_NAME_SHOWN: usize = 64;

#[derive(Clone, Debug, Display, PartialEq, Eq, Hash)]
#[display("{text}")]
pub struct Warning {
    /// One line that is safe to print.
    pub text: String,
    pub kind: WarningKind,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum WarningKind {
    EmptyFile,
    /// A line that would have limited tenant exposure has no effect.
    LostLimit,
    Other,
}

impl Warning {
    pub(super) fn new(text: String) -> Self {
        Self { text, kind: WarningKind::Other }
    }
}

impl From<ini::Error> for Warning {
    fn from(error: ini::Error) -> Self {
        Self::new(error.to_string())
    }
}

/// Joins the errors and the warnings, one on each line. A warning often holds the cause of an error, such as a
/// misspelt name or a line that indentation hid.
pub(crate) fn error_with_warnings(errors: Vec<String>, warnings: &[Warning]) -> anyhow::Error {
    let warnings = warnings.iter().map(|warning| format!("{warning} (a warning)"));
    anyhow::anyhow!(errors.into_iter().chain(warnings).join("\n"))
}

/// Says why an INI value may hold more than was meant. A password may well have quotation marks.
pub(super) fn suspicious_value(entry: &Entry) -> Option<&'static str> {
    let Raw::Template(text) = &entry.raw else { return None };
    let is_secret = screen::names_secret(&entry.key);
    if text.split(char::is_whitespace).skip(is_secret.into()).any(|word| word.starts_with(['#', ';'])) {
        Some("the comment is part of the value; give it a line of its own, with no indentation")
    } else if !is_secret && text.contains(['"', '\'', '“', '”', '‘', '’']) {
        Some("the quotation marks are part of the value; only one plain pair around all of it is removed")
    } else {
        None
    }
}

#[derive(Clone, Copy)]
pub(super) struct OptionName {
    pub section: &'static str,
    pub key: &'static str,
}

/// Lists the names that one role's files may hold, so that any other can be pointed out.
pub(super) struct KnownNames {
    pub options: Vec<OptionName>,
    /// Options whose keys other programs use too, so that they are no mistake in another section.
    pub common_options: Vec<OptionName>,
    /// The one section that is ours in another program's file. Outside it, only a typo of a known name is
    /// pointed out. It is `None` if the whole file is ours.
    pub own_section: Option<&'static str>,
    pub ignored_sections: &'static [&'static str],
    /// Tells whether a section and key, which are no option of ours, pass in silence.
    pub is_ignored: fn(&str, &str) -> bool,
    /// Returns the role's own warning about an entry, which takes the place of any about its name.
    pub remark: fn(&Entry) -> Option<String>,
    /// The keys of the options that can limit tenant exposure.
    pub limits: &'static [&'static str],
    /// The limits whose loss could expose more tenant networks in this configuration.
    pub needed_limits: Vec<&'static str>,
}

impl KnownNames {
    /// Returns the warnings about unknown and misplaced names, and about options that indentation hides.
    pub fn check_file(&self, layer: &Layer) -> Vec<Warning> {
        let of_sections = layer.sections.iter().filter_map(|(name, at)| self.check_section(name, at));
        let of_entries = layer
            .entries
            .iter()
            .flat_map(|entry| self.check_key(entry).into_iter().chain(self.check_indented_lines(entry)));
        let mut all = of_sections.chain(of_entries);
        let mut warnings: Vec<_> =
            all.by_ref().take(MAX_WARNINGS).map(|(error, lost)| self.warning(error, lost)).collect();
        let more = all.next().map(|(next, _)| next.origin.error("from here on, warnings are left out"));
        warnings.extend(more.map(Warning::from));
        warnings
    }

    /// Returns a warning if an environment variable is meant for one of our sections, but names no option.
    pub fn check_variable(&self, name: &str) -> Option<Warning> {
        let upper = name.to_uppercase();
        let (section, key) = (self.sections().filter(|section| self.owns(section))).find_map(|section| {
            Some((section, upper.strip_prefix(&variable(section, ""))?.to_lowercase()))
        })?;
        if self.all().any(|it| variable(it.section, it.key) == name) || (self.is_ignored)(section, &key) {
            return None;
        }
        let meant = nearest(&key, self.options.iter().map(|it| (it.key, *it)));
        let guess = did_you_mean(meant.map(|it| variable(it.section, it.key)));
        let error =
            Origin::Variable(name.to_owned()).error(format!("names no option, and is ignored{guess}"));
        Some(self.warning(error, meant))
    }

    fn warning(&self, error: ini::Error, lost: Option<OptionName>) -> Warning {
        let is_limit = lost.is_some_and(|lost| self.needed_limits.contains(&lost.key));
        Warning { kind: if is_limit { WarningKind::LostLimit } else { WarningKind::Other }, ..error.into() }
    }

    fn all(&self) -> impl Iterator<Item = OptionName> {
        self.options.iter().chain(&self.common_options).copied()
    }

    fn sections(&self) -> impl Iterator<Item = &'static str> {
        self.all().map(|it| it.section)
    }

    fn owns(&self, section: &str) -> bool {
        self.own_section.is_none_or(|own| own == section)
    }

    /// Finds the option that has this key in `section`, or else in another.
    fn find(&self, section: &str, key: &str) -> Option<OptionName> {
        let here = self.all().filter(|it| it.section == section);
        here.chain(self.options.iter().copied()).find(|it| it.key == key)
    }

    fn limit_like(&self, key: &str) -> Option<OptionName> {
        self.all().find(|it| self.limits.contains(&it.key) && is_typo_of(key, it.key))
    }

    fn check_section(&self, name: &str, origin: &Origin) -> Option<Mistake> {
        if self.sections().any(|known| known == name) || self.ignored_sections.contains(&name) {
            return None;
        }
        let meant = match self.own_section {
            None => nearest(name, self.sections().map(|known| (known, known))),
            Some(_) => Some(self.sections().find(|known| is_typo_of(name.trim(), known))?),
        };
        let guess = did_you_mean(meant.map(|meant| format!("[{meant}]")));
        Some((origin.error(format!("unknown section [{name}] is ignored{guess}")), None))
    }

    fn check_key(&self, entry: &Entry) -> Option<Mistake> {
        let Entry { section, key, origin, .. } = entry;
        if let Some(remark) = (self.remark)(entry) {
            return Some((origin.error(remark), None));
        }
        if (self.is_ignored)(section, key) {
            return None;
        }
        // The warning about an unknown section speaks for its options, but one that limits tenants gets its own.
        let is_stranded = self.owns(section) && !self.sections().any(|known| known == section);
        if let Some(it) = if is_stranded { Some(self.limit_like(key)?) } else { self.find(section, key) } {
            let cause = format!("{} is ignored in [{section}]; move it to [{}]", it.key, it.section);
            return (it.section != section).then(|| (origin.error(cause), Some(it)));
        }
        let mut here = self.all().filter(|it| it.section == section);
        let meant = match self.owns(section) {
            true => nearest(key, here.chain(self.options.iter().copied()).map(|it| (it.key, it))),
            false => Some(here.find(|it| is_typo_of(key, it.key))?),
        };
        let guess = did_you_mean(meant.map(|it| match it.section == section {
            true => it.key.to_owned(),
            false => format!("[{}] {}", it.section, it.key),
        }));
        Some((origin.error(unknown_option(entry, meant) + &guess), meant))
    }

    /// Points out each option and section that was taken for the rest of the entry's value.
    fn check_indented_lines(&self, entry: &Entry) -> Vec<Mistake> {
        let (Raw::Template(text), Origin::Line(path, first)) = (&entry.raw, &entry.origin) else {
            return Vec::new();
        };
        let is_plain = entry.key.chars().all(|c| c.is_ascii_alphabetic() || c == '_');
        let above = if is_plain { &entry.key } else { "the option above" };
        let hidden = text.split('\n').zip(*first..).skip(1).filter_map(|(line, number)| {
            let key = line.split_once(['=', ':']).map(|(key, _)| key.trim());
            let lost = key.and_then(|key| self.find(&entry.section, key).or_else(|| self.limit_like(key)));
            let is_section = || self.sections().any(|known| line.eq_ignore_ascii_case(&format!("[{known}]")));
            let cause = format!(
                "this line is indented, so it is part of the value of {above}; remove the indentation"
            );
            (lost.is_some() || line.starts_with('[') && is_section())
                .then(|| (Origin::Line(path.clone(), number).error(cause), lost))
        });
        hidden.take(MAX_WARNINGS + 1).collect()
    }
}

/// Holds what is wrong with a line, and the option that the line was meant to set.
type Mistake = (ini::Error, Option<OptionName>);

/// Says that the entry names no option. A stray line of a password or a key reads as a name and a value too, so
/// the name is quoted only if it looks like an option's, or is a typo of the one that was `meant`.
fn unknown_option(Entry { section, key, raw, .. }: &Entry, meant: Option<OptionName>) -> String {
    let is_base64_padding = matches!(raw, Raw::Template(value) if value.chars().all(|c| c == '='));
    let is_plain = key.len() <= MAX_NAME_SHOWN
        && key.chars().all(|c| c.is_ascii_lowercase() || c.is_ascii_digit() || "_-.".contains(c))
        && !is_base64_padding;
    if is_plain || meant.is_some_and(|meant| is_typo_of(key, meant.key)) {
        format!("unknown option {} is ignored", label(section, &key.escape_debug().to_string()))
    } else {
        "the unknown option on this line is ignored".to_owned()
    }
}

/// Returns the first of the candidates whose name is closest to `written`, unless none is close.
pub(super) fn nearest<'a, T>(written: &str, candidates: impl Iterator<Item = (&'a str, T)>) -> Option<T> {
    let written = fold(written);
    let distance = |name: &str| {
        let related = written.len() >= 4 && (name.contains(&written) || written.contains(name));
        let bonus = if related { 0.4 } else { 0.0 };
        1.0 - strsim::normalized_damerau_levenshtein(&written, name) - bonus
    };
    let scored = candidates.map(|(name, candidate)| (distance(&fold(name)), candidate));
    let best = scored.min_by(|a, b| a.0.total_cmp(&b.0)).filter(|(distance, _)| *distance <= 0.5);
    best.map(|(_, candidate)| candidate)
}

/// Tells whether the two differ by at most one character, or by two in a long name.
fn is_typo_of(written: &str, name: &str) -> bool {
    strsim::damerau_levenshtein(&fold(written), &fold(name)) <= if name.len() < 10 { 1 } else { 2 }
}

fn fold(name: &str) -> String {
    name.chars().take(100).collect::<String>().to_lowercase().replace('-', "_")
}

/// Returns the end of a message that suggests `guess`, or nothing if there is no guess.
pub(super) fn did_you_mean(guess: Option<impl std::fmt::Display>) -> String {
    guess.map(|name| format!("; did you mean {name}?")).unwrap_or_default()
}
