//! Refuses a value that has taken in something else: the next option, a key, or a URL's credentials.
//!
//! Any message, `config` and a snapshot may quote a value that passes. No error here quotes one.

use super::Raw;
use crate::ovsdb::Remotes;

/// Says what kind of text an option holds.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Shape {
    One,
    /// The items may be spread over several lines.
    List,
    /// A URL may hold a token, so it is never printed as it is.
    Url,
    /// A secret is never printed.
    Secret,
}

const INDENTED: &str = "the next line is indented, so it is part of the value; remove the indentation";
const NO_COMMA: &str =
    "an indented line continues the list, but is not its next item; add a comma, or remove the indentation";
const KEY: &str = "the value is a key or a certificate itself; save that in a file, and give the file's name";
const URL: &str = "the value is a URL with credentials or a query, which this option does not take";
const JOINED: &str = "the value runs into an option that sets a secret; give each option a line of its own";

const SECRET_NAMES: [&str; 5] = ["password", "passphrase", "secret", "secret_key", "token"];
/// A key or a certificate starts with one of these in base64: as DER, or as PEM that was encoded once more.
const BASE64_STARTS: [&str; 7] = ["MII", "MIG", "MHc", "MHQ", "MC4", "MEE", "LS0tLS1"];
/// An Ed25519 key, which is the shortest, is one line of 64 characters.
const MIN_KEY_LENGTH: usize = 60;

/// Checks `text`, which is `raw` with its references expanded, and returns it without leading empty lines.
pub(super) fn check_value<'a>(raw: &Raw, text: &'a str, shape: Shape) -> Result<&'a str, &'static str> {
    if matches!(shape, Shape::One | Shape::List) {
        refuse_secret(text)?;
    }
    if !matches!(raw, Raw::Template(_)) {
        return Ok(text);
    }
    let lines: Vec<_> = text.split('\n').collect();
    for (above, line) in lines.iter().zip(lines.iter().skip(1)) {
        let is_listed = shape == Shape::List && (above.ends_with(',') || line.starts_with(','));
        if is_assignment(line) || !(above.is_empty() || is_listed) {
            return Err(if shape == Shape::List { NO_COMMA } else { INDENTED });
        }
    }
    Ok(text.trim_start_matches('\n'))
}

/// Fails if the text shows signs of holding a secret.
pub fn refuse_secret(text: &str) -> Result<(), &'static str> {
    let is_base64 = |c: char| c.is_ascii_alphanumeric() || c == '+' || c == '/';
    let is_key =
        |run: &str| run.len() >= MIN_KEY_LENGTH && BASE64_STARTS.iter().any(|start| run.starts_with(start));
    if text.contains("-----BEGIN") || text.split(|c| !is_base64(c)).any(is_key) {
        Err(KEY)
    } else if text.split_once("://").is_some_and(|(_, rest)| rest.contains(['@', '?'])) {
        Err(URL)
    } else if text.lines().next().is_some_and(sets_secret) {
        Err(JOINED)
    } else {
        Ok(())
    }
}

/// Tells whether an option of this name holds a secret.
pub fn names_secret(name: &str) -> bool {
    let end = |length| name.get(name.len().checked_sub(length)?..);
    SECRET_NAMES.iter().any(|secret| end(secret.len()).is_some_and(|end| end.eq_ignore_ascii_case(secret)))
}

/// Tells whether the line assigns to a secret's name. A colon counts only in a line with a space, because a host
/// in a remote may have any name.
fn sets_secret(line: &str) -> bool {
    let has_space = line.contains(char::is_whitespace);
    let mut signs = line.match_indices(['=', ':']).filter_map(|(at, _)| line.split_at_checked(at));
    signs.any(|(name, rest)| names_secret(name.trim_end()) && (rest.starts_with('=') || has_space))
}

/// Tells whether the line sets an option. A colon also assigns, but remotes, URLs and IPv6 addresses have one too.
fn is_assignment(line: &str) -> bool {
    let by_colon = line.split_once(':').is_some_and(|(name, rest)| {
        let name = name.trim_end();
        name.chars().all(|c| c.is_ascii_alphabetic() || c == '_' || c == '-')
            && !name.chars().all(|c| c.is_ascii_hexdigit())
            && !Remotes::METHODS.contains(&name)
            && !rest.starts_with("//")
    });
    by_colon || line.contains('=')
}
