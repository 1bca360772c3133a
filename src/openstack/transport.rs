//! Builds the HTTP client of one service from keystoneauth's session options.

use std::time::Duration;

use anyhow::{Result, anyhow};
use reqwest::Client;

use super::Account;
use crate::config::TlsVersion;
use crate::tls::{self, Trust};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

/// Builds a client that follows no redirects, because they would carry the token, or the password, to another host.
pub(super) fn client(Account { options, login, .. }: &Account) -> Result<Client> {
    let trust = match &options.cafile {
        _ if options.insecure => Ok(Trust::Anyone),
        Some(path) => {
            Trust::read(path).map_err(|why| format!("{}: {why}", options.ca_variable.unwrap_or("cafile")))
        }
        None => Trust::of_system(),
    };
    // Without a configured https address, unreadable CA certificates matter only if the catalogue gives one.
    let mut configured = login.iter().map(|login| &login.url).chain(&options.endpoint_override);
    let needs_ca = configured.any(|url| url.scheme() == "https");
    let trust = trust.or_else(|why| if needs_ca { Err(anyhow!(why)) } else { Ok(Trust::Nobody(why)) })?;
    let identity = options.certfile.as_deref().map(|file| (file, options.keyfile.as_deref().unwrap_or(file)));
    let versions: &[_] = match options.tls_min_version {
        TlsVersion::V1_2 => rustls::DEFAULT_VERSIONS,
        TlsVersion::V1_3 => &[&rustls::version::TLS13],
    };
    let tls = tls::Client { trust, checks_name: true, identity, versions }.build();
    let builder = Client::builder()
        .user_agent(concat!("ovn-reconciler/", env!("CARGO_PKG_VERSION")))
        .redirect(reqwest::redirect::Policy::none())
        .timeout(options.timeout)
        .connect_timeout(CONNECT_TIMEOUT)
        .tls_backend_preconfigured(tls.map_err(|why| anyhow!("certfile and keyfile: {why}"))?);
    Ok(builder.build()?)
}
