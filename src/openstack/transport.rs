//! The HTTP client of one service, from keystoneauth's session options.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, anyhow};
use reqwest::Client;

use super::sections::Sections;
use crate::config::ini::{self, Origin, Shape};
use crate::config::{toml_line, toml_seconds};
use crate::tls::{self, Trust};

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(60);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// Python's HTTP library takes the first of these in place of the system's CA certificates.
const CA_VARIABLES: [&str; 2] = ["REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"];

#[derive(Clone, PartialEq)]
pub(super) struct Transport {
    /// With the option or the variable that names it.
    ca_file: Option<(&'static str, PathBuf)>,
    certificate: Option<PathBuf>,
    key: Option<PathBuf>,
    insecure: bool,
    only_tls_1_3: bool,
    timeout: Duration,
}

impl Transport {
    pub fn read(options: &Sections) -> Result<Self> {
        let path = |names: &[&str]| options.get(names, Shape::One, str::parse::<PathBuf>);
        let seconds = |text: &str| {
            let seconds = text.parse().ok().filter(|seconds| *seconds > 0.0);
            seconds
                .and_then(|s| Duration::try_from_secs_f64(s).ok())
                .ok_or("it must be a number of seconds above 0")
        };
        let is_1_3 = |text: &str| match text {
            "1.2" | "1.3" => Ok(text == "1.3"),
            _ => Err("it must be 1.2 or 1.3"),
        };
        Ok(Self {
            ca_file: match path(&["cafile", "ca_certificates_file"])? {
                Some(path) => Some(("cafile", path)),
                None => ca_file_from_environment()?,
            },
            certificate: path(&["certfile"])?,
            key: path(&["keyfile"])?,
            insecure: options.get(&["insecure"], Shape::One, ini::types::boolean)?.unwrap_or(false),
            only_tls_1_3: options.get(&["tls_min_version"], Shape::One, is_1_3)?.unwrap_or(false),
            timeout: options.get(&["timeout"], Shape::One, seconds)?.unwrap_or(DEFAULT_TIMEOUT),
        })
    }

    /// Redirects are not followed: they would carry the token, or the password, to another host.
    ///
    /// Unless an https address is known already, CA certificates that cannot be read are a fault only
    /// when the catalogue gives one.
    pub fn client(&self, knows_https: bool) -> Result<Client> {
        let trust = match &self.ca_file {
            _ if self.insecure => Ok(Trust::Anyone),
            Some((name, path)) => Trust::read(path).map_err(|why| format!("{name}: {why}")),
            None => Trust::of_system(),
        };
        let trust =
            trust.or_else(|why| if knows_https { Err(anyhow!(why)) } else { Ok(Trust::Nobody(why)) })?;
        let identity = self.certificate.as_deref().map(|file| (file, self.key.as_deref().unwrap_or(file)));
        let versions = if self.only_tls_1_3 { &[&rustls::version::TLS13] } else { rustls::DEFAULT_VERSIONS };
        let tls = tls::Client { trust, checks_name: true, identity, versions }.build();
        let builder = Client::builder()
            .user_agent(concat!("ovn-reconciler/", env!("CARGO_PKG_VERSION")))
            .redirect(reqwest::redirect::Policy::none())
            .timeout(self.timeout)
            .connect_timeout(CONNECT_TIMEOUT)
            .tls_backend_preconfigured(tls.map_err(|why| anyhow!("certfile and keyfile: {why}"))?);
        Ok(builder.build()?)
    }

    pub fn to_toml(&self) -> String {
        let path = |path: Option<&PathBuf>| path.map(|path| path.display().to_string().into());
        let options = [
            ("cafile", path(self.ca_file.as_ref().map(|(_, path)| path))),
            ("certfile", path(self.certificate.as_ref())),
            ("keyfile", path(self.key.as_ref())),
            ("insecure", Some(self.insecure.into())),
            ("tls_min_version", Some(if self.only_tls_1_3 { "1.3" } else { "1.2" }.into())),
            ("timeout", Some(toml_seconds(self.timeout))),
        ];
        options.map(|(name, value)| toml_line(name, value)).concat()
    }
}

fn ca_file_from_environment() -> Result<Option<(&'static str, PathBuf)>, ini::Error> {
    let mut set = CA_VARIABLES.into_iter().filter_map(|name| Some((name, std::env::var_os(name)?)));
    let Some((name, path)) = set.find(|(_, path)| !path.is_empty()) else { return Ok(None) };
    ini::screen::contents(&path.to_string_lossy())
        .map_err(|why| Origin::Variable(name.to_owned()).error(why))?;
    Ok(Some((name, path.into())))
}
