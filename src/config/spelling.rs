//! Finds the name that a misspelt one was meant to be.

use std::fmt::Display;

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
pub(super) fn is_typo_of(written: &str, name: &str) -> bool {
    strsim::damerau_levenshtein(&fold(written), &fold(name)) <= if name.len() < 10 { 1 } else { 2 }
}

fn fold(name: &str) -> String {
    name.chars().take(100).collect::<String>().to_lowercase().replace('-', "_")
}

/// Returns the end of a message that suggests `guess`, or nothing if there is no guess.
pub(super) fn did_you_mean(guess: Option<impl Display>) -> String {
    guess.map(|name| format!("; did you mean {name}?")).unwrap_or_default()
}
