//! Names that no option has: the real one that was meant, and how to show them.

use std::fmt::Display;

use super::{Entry, Origin, Raw, label};

const LONGEST_SHOWN: usize = 64;

/// The first of the closest names, unless none is close. Each name comes with what to return for it.
pub fn nearest<T>(written: &str, names: impl IntoIterator<Item = (impl AsRef<str>, T)>) -> Option<T> {
    let written = fold(written);
    let distance = |name: &str| {
        let related = written.len() >= 4 && (name.contains(&written) || written.contains(name));
        let bonus = if related { 0.4 } else { 0.0 };
        1.0 - strsim::normalized_damerau_levenshtein(&written, name) - bonus
    };
    let scored = names.into_iter().map(|(name, found)| (distance(&fold(name.as_ref())), found));
    let best = scored.min_by(|a, b| a.0.total_cmp(&b.0)).filter(|(distance, _)| *distance <= 0.5);
    best.map(|(_, found)| found)
}

/// Whether the two differ by no more than a slip of the fingers.
pub fn is_slip(written: &str, name: &str) -> bool {
    strsim::damerau_levenshtein(&fold(written), &fold(name)) <= if name.len() < 10 { 1 } else { 2 }
}

fn fold(name: &str) -> String {
    name.chars().take(100).collect::<String>().to_lowercase().replace('-', "_")
}

/// The end of a message, which is empty without a guess.
pub fn did_you_mean(guess: Option<impl Display>) -> String {
    guess.map(|name| format!("; did you mean {name}?")).unwrap_or_default()
}

/// Says that the entry names no option. A stray line of a password or a key reads as a name and a value
/// too, so the name is given only if it looks like an option's, or is a slip for the one that was `meant`.
pub fn unknown(entry: &Entry, meant: Option<&str>) -> String {
    let Entry { section, key, raw, .. } = entry;
    let is_padding = matches!(raw, Raw::Template(value) if value.chars().all(|c| c == '='));
    let is_plain = key.len() <= LONGEST_SHOWN
        && key.chars().all(|c| c.is_ascii_lowercase() || c.is_ascii_digit() || "_-.".contains(c))
        && !is_padding;
    if is_plain || meant.is_some_and(|meant| is_slip(key, meant)) {
        format!("unknown option {} is ignored", label(section, &key.escape_debug().to_string()))
    } else {
        "the unknown option on this line is ignored".to_owned()
    }
}

/// The indented lines of an entry, each with its place and the name that it would set or the
/// `[section]` that it would start.
pub fn indented(entry: &Entry) -> Vec<(Origin, &str)> {
    let (Raw::Template(text), Origin::Line(path, first)) = (&entry.raw, &entry.origin) else {
        return Vec::new();
    };
    let named = text.split('\n').zip(*first..).skip(1).filter_map(|(line, number)| {
        let name = line.split_once(['=', ':']).map(|(name, _)| name.trim());
        Some((Origin::Line(path.clone(), number), name.or(line.starts_with('[').then_some(line))?))
    });
    named.collect()
}

/// The warning for one of [`indented`].
pub fn hidden_in(entry: &Entry) -> String {
    let is_plain = entry.key.chars().all(|c| c.is_ascii_alphabetic() || c == '_');
    let name = if is_plain { &entry.key } else { "the option above" };
    format!("this line is indented, so it is part of the value of {name}; remove the indentation")
}
