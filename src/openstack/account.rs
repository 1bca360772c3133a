//! How to reach one service: its options from `octavia.conf`, and the login and HTTP client that they describe.

use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use reqwest::Client;

use super::login::Login;
use super::refused_logins::SharedRefusedLogins;
use crate::config::{AccountOptions, BalancerOptions, TlsVersion};
use crate::tls::{self, Trust};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

/// Holds what a client needs to reach one service. It has no `Debug`, because it holds a password.
#[derive(Clone, PartialEq)]
pub struct Account {
    pub(super) options: AccountOptions,
    /// It is `None` if the service needs no token.
    pub(super) login: Option<Login>,
    pub(super) refusals: SharedRefusedLogins,
}

impl Account {
    /// Returns the accounts for Octavia and for Neutron, or says what either one lacks.
    pub fn both(options: &BalancerOptions) -> Result<(Self, Self)> {
        let refusals = SharedRefusedLogins::default();
        let account = |options: &AccountOptions, service| {
            Self::new(options, &refusals)
                .with_context(|| format!("cannot use [{}] to reach {service}", options.section))
        };
        Ok((account(&options.octavia, "Octavia")?, account(&options.neutron, "Neutron")?))
    }

    fn new(options: &AccountOptions, refusals: &SharedRefusedLogins) -> Result<Self> {
        let login = Login::new(options)?;
        ensure!(
            login.is_some() || options.endpoint_override.is_some(),
            "without Keystone there is no catalogue; set endpoint_override"
        );
        Ok(Self { options: options.clone(), login, refusals: refusals.clone() })
    }

    /// Returns the credentials that the files hold by now, if they can be read and are for the same Keystone.
    pub(super) fn read_login_again(&self) -> Option<Login> {
        let login = Login::new(&self.options.read_again()?).ok()??;
        (login.url == self.login.as_ref()?.url).then_some(login)
    }

    /// Builds a client that follows no redirects, because they would carry the token, or the password, to
    /// another host.
    pub(super) fn client(&self) -> Result<Client> {
        let Self { options, login, .. } = self;
        let ca_option = options.ca_variable.unwrap_or("cafile");
        let trust = match &options.cafile {
            _ if options.insecure => Ok(Trust::Anyone),
            Some(path) => Trust::read(path).map_err(|why| format!("{ca_option}: {why}")),
            None => Trust::of_system(),
        };
        // Without a configured https address, unreadable CA certificates matter only if the catalogue gives one.
        let mut configured = login.iter().map(|login| &login.url).chain(&options.endpoint_override);
        let needs_ca = configured.any(|url| url.scheme() == "https");
        let trust = trust.or_else(|why| if needs_ca { Err(anyhow!(why)) } else { Ok(Trust::Nobody(why)) })?;
        let identity =
            options.certfile.as_deref().map(|file| (file, options.keyfile.as_deref().unwrap_or(file)));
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
}
