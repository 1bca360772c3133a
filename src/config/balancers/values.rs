//! The types of value that only `octavia.conf` has.

use std::time::Duration;

use reqwest::Url;
use serde::{Deserialize, Serialize};

use crate::config::ini::{Shape, types};
use crate::config::value::{Choice, Value};

/// Reads a `Duration` from a number of seconds that may have a fraction.
pub(super) struct Seconds;

impl Value<Seconds> for Duration {
    fn parse(text: &str) -> Result<Self, String> {
        let seconds = text.trim().replace('_', "").parse().ok().filter(|it| (0.01..=1e7).contains(it));
        Ok(Self::from_secs_f64(seconds.ok_or("it must be a number of seconds from 0.01 to 10000000")?))
    }

    fn to_toml(&self) -> Option<toml::Value> {
        let whole = i64::try_from(self.as_secs()).ok().filter(|_| self.subsec_nanos() == 0);
        Some(whole.map_or_else(|| self.as_secs_f64().into(), Into::into))
    }
}

/// Reads a `Duration` as keystoneauth reads `timeout`, which has no upper limit.
pub(super) struct Timeout;

impl Value<Timeout> for Duration {
    fn parse(text: &str) -> Result<Self, String> {
        let seconds = text.parse().ok().filter(|seconds| *seconds > 0.0);
        let time = seconds.and_then(|seconds| Self::try_from_secs_f64(seconds).ok());
        Ok(time.ok_or("it must be a number of seconds above 0")?)
    }

    fn to_toml(&self) -> Option<toml::Value> {
        Value::<Seconds>::to_toml(self)
    }
}

/// Reads a password, and never gives it out again.
pub(super) struct Secret;

impl Value<Secret> for String {
    const SHAPE: Shape = Shape::Secret;

    fn parse(text: &str) -> Result<Self, String> {
        Ok(text.to_owned())
    }

    fn to_toml(&self) -> Option<toml::Value> {
        Some("".into())
    }
}

/// Reads a list of the catalogue's interfaces, in which `internalURL` means `internal`.
pub(super) struct Interfaces;

impl Value<Interfaces> for Vec<String> {
    const SHAPE: Shape = Shape::List;

    fn parse(text: &str) -> Result<Self, String> {
        Value::<Interfaces>::parse_list(&types::list(text))
    }

    fn parse_list(items: &[String]) -> Result<Self, String> {
        let names: Self = items.iter().map(|name| name.trim_end_matches("URL").to_owned()).collect();
        let is_usable = names.iter().any(|name| matches!(name.as_str(), "public" | "internal" | "admin"));
        Ok(is_usable.then_some(names).ok_or("it must name public, internal or admin")?)
    }

    fn to_toml(&self) -> Option<toml::Value> {
        Some(self.join(",").into())
    }
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum TlsVersion {
    #[serde(rename = "1.2")]
    V1_2,
    #[serde(rename = "1.3")]
    V1_3,
}

impl Choice for TlsVersion {}

impl Value for Url {
    const SHAPE: Shape = Shape::Url;

    fn parse(text: &str) -> Result<Self, String> {
        Ok(parse_http_url(text)?)
    }

    fn to_toml(&self) -> Option<toml::Value> {
        Some(without_credentials(self).into())
    }
}

/// Parses the URL of a service. The error never quotes it.
pub fn parse_http_url(text: &str) -> Result<Url, &'static str> {
    // An unescaped slash in a password moves the rest of it into the path.
    let is_usable = |url: &Url| {
        ["http", "https"].contains(&url.scheme()) && url.password().is_none() && !url.path().contains('@')
    };
    let url = Url::parse(text).ok().filter(is_usable);
    let url = url.ok_or("it must be an http or https URL with no password in it")?;
    if text.contains(char::is_whitespace) || url.path().contains('=') {
        return Err("something follows the URL; give each option and comment a line of its own");
    }
    Ok(url)
}

/// Returns the URL without its user, query and fragment, so that it is safe to show.
pub fn without_credentials(url: &Url) -> String {
    format!("{}{}", url.origin().ascii_serialization(), url.path())
}
