//! What can go wrong in a call, and the way out.

use std::fmt;

use reconcilers::text::printable;
use serde_json::Value;

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{place}: {cause}")]
pub struct Error {
    /// Names the service and the request.
    pub place: String,
    pub cause: Cause,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Cause {
    #[error("{0}; check that the service is running, and its address and CA file")]
    Unreachable(String),
    #[error("HTTP {status}: {message}; check the credentials in [{section}], which need the admin role")]
    Denied { status: u16, message: String, section: &'static str },
    /// `own` is true if the service itself wrote the body, and not a proxy or a web server.
    #[error("HTTP {status}: {message}")]
    Status { status: u16, message: String, own: bool },
    #[error("unexpected answer: {0}")]
    Malformed(String),
    #[error("{0}")]
    Unusable(String),
    #[error("no answer in time; the report may still be applied")]
    Unanswered,
}

impl Cause {
    pub(super) fn at(self, place: impl fmt::Display) -> Error {
        Error { place: place.to_string(), cause: self }
    }

    pub(super) fn malformed(fault: impl fmt::Display) -> Self {
        Self::Malformed(brief(&fault.to_string()))
    }

    pub(super) fn transport(error: reqwest::Error) -> Self {
        let error = anyhow::Error::new(error.without_url());
        Self::Unreachable(match error.chain().find_map(handshake_failure) {
            Some(failure) => crate::tls::explain(failure, "try http: in place of https:"),
            None => brief(&error.root_cause().to_string()),
        })
    }

    pub(super) fn from_reply(status: reqwest::StatusCode, body: &[u8], section: &'static str) -> Self {
        let body: Value = serde_json::from_slice(body).unwrap_or_default();
        let said = ["/faultstring", "/NeutronError/message", "/error/message"];
        let said = said.into_iter().find_map(|place| body.pointer(place)?.as_str());
        let message = brief(said.or(status.canonical_reason()).unwrap_or("unknown status"));
        // Neutron answers a path that it does not have in the same form, with this type. The third form
        // is Keystone's and that of many proxies, so it says nothing about the object that was asked for.
        let is_neutrons =
            body["NeutronError"]["message"].is_string() && body["NeutronError"]["type"] != "HTTPNotFound";
        let own = is_neutrons || body["faultstring"].is_string();
        match status.as_u16() {
            status @ (401 | 403) => Self::Denied { status, message, section },
            status => Self::Status { status, message, own },
        }
    }
}

impl Error {
    pub fn is_not_found(&self) -> bool {
        matches!(self.cause, Cause::Status { status: 404, own: true, .. })
    }

    pub(super) fn is_unauthorised(&self) -> bool {
        matches!(self.cause, Cause::Denied { status: 401, .. })
    }

    /// Returns the service's reason, if it understood the request and will not do it.
    pub fn refusal(&self) -> Option<&str> {
        match &self.cause {
            Cause::Status { status: 400 | 404 | 409, own: true, message } => Some(message),
            _ => None,
        }
    }

    /// Tells whether other requests are bound to fail as well.
    pub(crate) fn is_outage(&self) -> bool {
        self.is_unauthorised()
            || matches!(self.cause, Cause::Unreachable(_) | Cause::Status { status: 429 | 502..=504, .. })
    }
}

/// Finds the TLS error in `error`. An I/O error does not give the error that it wraps as its source.
fn handshake_failure<'a>(error: &'a (dyn std::error::Error + 'static)) -> Option<&'a rustls::Error> {
    error.downcast_ref().or_else(|| handshake_failure(error.downcast_ref::<std::io::Error>()?.get_ref()?))
}

/// Cuts and escapes a server's text for use inside a message.
pub(super) fn brief(text: &str) -> String {
    printable(&format!("{:.300}", text.trim().trim_end_matches('.'))).into_owned()
}
