//! The types of value that only `octavia.conf` has.

use std::convert::identity;
use std::str::FromStr;
use std::time::Duration;

use reqwest::Url;
use serde::{Deserialize, Serialize};

use crate::config::ini::{Shape, types};
use crate::config::value::{Blank, Value, choice, values};

/// Marks a `Duration` that is given in seconds and may have a fraction.
pub(super) struct Seconds;
/// Marks keystoneauth's `timeout`, which has no upper limit.
pub(super) struct Timeout;
/// Marks a password, which is never written out again.
pub(super) struct Secret;
/// Marks a list of the catalogue's interfaces, in which `internalURL` means `internal`.
pub(super) struct Interfaces;

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum TlsVersion {
    #[serde(rename = "1.2")]
    V1_2,
    #[serde(rename = "1.3")]
    V1_3,
}

values! {
    Duration as Seconds, One, Default, seconds, in_seconds;
    Duration as Timeout, One, Default, timeout, in_seconds;
    String as Secret, Secret, Unset, String::from_str, |_| "";
    Vec<String> as Interfaces, List, Default, interfaces, |names: &[String]| names.join(",");
    TlsVersion, One, Default, choice, identity;
    Url, Url, Unset, parse_http_url, without_credentials;
}

fn seconds(text: &str) -> Result<Duration, &'static str> {
    let seconds = text.trim().replace('_', "").parse().ok().filter(|seconds| (0.01..=1e7).contains(seconds));
    seconds.map(Duration::from_secs_f64).ok_or("it must be a number of seconds from 0.01 to 10000000")
}

fn timeout(text: &str) -> Result<Duration, &'static str> {
    let seconds = text.parse().ok().filter(|seconds| *seconds > 0.0);
    seconds
        .and_then(|it| Duration::try_from_secs_f64(it).ok())
        .ok_or("it must be a number of seconds above 0")
}

fn in_seconds(time: &Duration) -> toml::Value {
    let whole = i64::try_from(time.as_secs()).ok().filter(|_| time.subsec_nanos() == 0);
    whole.map_or_else(|| time.as_secs_f64().into(), Into::into)
}

fn interfaces(text: &str) -> Result<Vec<String>, &'static str> {
    let names: Vec<_> =
        types::list(text).iter().map(|name| name.trim_end_matches("URL").to_owned()).collect();
    let is_usable = names.iter().any(|name| matches!(name.as_str(), "public" | "internal" | "admin"));
    is_usable.then_some(names).ok_or("it must name public, internal or admin")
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
