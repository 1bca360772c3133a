//! Keeps credentials out of messages: those in a URL, and those that a server's error repeats.

use std::borrow::Cow;
use std::sync::Arc;

use reqwest::Url;

use super::Cause;

/// So many characters in a row give a secret away, however the rest of it was escaped or cut.
const TELLING_LENGTH: usize = 8;
/// A secret that is shorter than this also occurs inside harmless words.
const MIN_DISTINCT_LENGTH: usize = 4;
const WITHHELD: &str = "the server's message is not shown, as it may repeat a credential";

/// Holds what has been sent to a server in confidence. It has no `Debug`.
#[derive(Clone, Default)]
pub(super) struct Secrets(Arc<[String]>);

impl Secrets {
    pub fn with(&self, secret: &str) -> Self {
        Self(self.0.iter().cloned().chain([secret.to_owned()]).collect())
    }

    pub fn with_those_in(&self, url: &Url) -> Self {
        // A token may be a parameter's value, or stand alone. A server may repeat it decoded or as it was sent.
        let decoded = url.query_pairs().map(|(name, value)| if value.is_empty() { name } else { value });
        let sent = [url.query().unwrap_or_default(), url.username()].map(Cow::from);
        let parts = decoded.chain(sent).filter(|part| part.len() >= MIN_DISTINCT_LENGTH);
        parts.fold(self.clone(), |secrets, part| secrets.with(&part))
    }

    /// Removes the server's words from the cause if a secret is among them.
    pub fn screen(&self, cause: Cause) -> Cause {
        withhold(cause, |message| self.0.iter().any(|secret| reveals(message, secret)))
    }

    /// Screens the answer to a login. A password can be escaped beyond recognition, so only prose is shown.
    pub fn screen_strictly(&self, cause: Cause) -> Cause {
        withhold(self.screen(cause), |message| message.contains(['{', '}', '\\', '%', '&', '"', '=']))
    }
}

fn withhold(mut cause: Cause, is_unsafe: impl Fn(&str) -> bool) -> Cause {
    if let Cause::Denied { message, .. } | Cause::Status { message, .. } = &mut cause
        && is_unsafe(message)
    {
        WITHHELD.clone_into(message);
    }
    cause
}

fn reveals(message: &str, secret: &str) -> bool {
    let characters: Vec<char> = secret.chars().collect();
    if characters.len() < MIN_DISTINCT_LENGTH {
        return message
            .split(|c: char| !c.is_alphanumeric() && !secret.contains(c))
            .any(|word| word == secret);
    }
    characters
        .windows(TELLING_LENGTH.min(characters.len()))
        .any(|run| message.contains(&String::from_iter(run)))
}
