//! How to reach one service, from keystoneauth's options in the sections of `octavia.conf`.

use std::path::PathBuf;

use anyhow::{Context, Result, bail};
use reqwest::{Client, Url};

use super::Service;
use super::login::Login;
use super::refusals::SharedRefusals;
use super::secrets::shown;
use super::sections::Sections;
use super::transport::Transport;
use crate::config::ini::{self, Ini, Shape};
use crate::config::toml_line;

const SERVICE_AUTH: &str = "service_auth";
const NEUTRON: &str = "neutron";
const PUBLIC: &str = "public";

/// Every option that is read from `[service_auth]` and `[neutron]`, former names included.
pub const ACCOUNT_OPTIONS: &[&str] = &[
    "auth_type",
    "auth_plugin",
    "auth_section",
    "auth_url",
    "username",
    "user_name",
    "user-name",
    "user_id",
    "user_domain_id",
    "user_domain_name",
    "password",
    "project_id",
    "project_name",
    "tenant_id",
    "tenant-id",
    "tenant_name",
    "tenant-name",
    "project_domain_id",
    "project_domain_name",
    "default_domain_id",
    "default_domain_name",
    "domain_id",
    "domain_name",
    "system_scope",
    "trust_id",
    "application_credential_id",
    "application_credential_name",
    "application_credential_secret",
    "region_name",
    "valid_interfaces",
    "interface",
    "endpoint_type",
    "endpoint_override",
    "endpoint",
    "service_type",
    "service_name",
    "cafile",
    "ca_certificates_file",
    "certfile",
    "keyfile",
    "insecure",
    "tls_min_version",
    "timeout",
];

/// Has no `Debug`, because it holds a password.
#[derive(Clone, PartialEq)]
pub struct Account {
    service: Service,
    /// Where the credentials come from.
    pub(super) section: &'static str,
    /// `None` if the service needs no token.
    pub(super) login: Option<Login>,
    pub(super) service_type: String,
    pub(super) service_name: Option<String>,
    pub(super) region: Option<String>,
    /// In order of preference.
    pub(super) interfaces: Vec<String>,
    pub(super) endpoint: Option<Url>,
    transport: Transport,
    /// What it was read from.
    paths: Vec<PathBuf>,
    pub(super) refusals: SharedRefusals,
}

impl Account {
    /// Octavia's and Neutron's.
    pub fn both(ini: &Ini) -> Result<(Self, Self)> {
        let octavia =
            Self::read(ini, Service::Octavia).context("cannot use [service_auth] to reach Octavia")?;
        let neutron = Self::read(ini, Service::Neutron).context("cannot use [neutron] to reach Neutron")?;
        let refusals = octavia.refusals.clone();
        Ok((octavia, Self { refusals, ..neutron }))
    }

    fn read(ini: &Ini, service: Service) -> Result<Self> {
        let (name, service_type) = match service {
            Service::Octavia => (SERVICE_AUTH, "load-balancer"),
            Service::Neutron => (NEUTRON, "network"),
        };
        let own = Sections::new(ini, &[name]);
        // A [neutron] that does not name Keystone itself takes all that it lacks from [service_auth].
        let stands_alone = own.url(&["auth_url"])?.is_some()
            || own.text(&["auth_type"])?.is_some_and(|method| ["none", "noauth"].contains(&method.as_str()));
        let all = own.then(if stands_alone { name } else { SERVICE_AUTH });

        // Only credentials come from an auth_section: in [keystone_authtoken], the region is Keystone's own.
        let elsewhere =
            all.text(&["auth_section"])?.map(|section| Sections::new(ini, &[&section.to_lowercase()]));
        let credentials = elsewhere.as_ref().unwrap_or(&all);
        let method = credentials.then(SERVICE_AUTH).text(&["auth_type", "auth_plugin"])?;
        let login = Login::read(credentials, method.as_deref())?;
        let endpoint = own.url(&["endpoint_override", "endpoint"])?;
        if login.is_none() && endpoint.is_none() {
            bail!("without Keystone there is no catalogue; set endpoint_override");
        }

        // Octavia never calls itself, so deployment tools give the region and the interface only in [neutron].
        let interfaces = match interfaces(&all)? {
            Some(given) => given,
            None => {
                let mut preferred = interfaces(&Sections::new(ini, &[NEUTRON]))?.unwrap_or_default();
                preferred.extend((!preferred.iter().any(|name| name == PUBLIC)).then(|| PUBLIC.to_owned()));
                preferred
            }
        };
        Ok(Self {
            service,
            section: if stands_alone { name } else { SERVICE_AUTH },
            login,
            service_type: own.text(&["service_type"])?.unwrap_or_else(|| service_type.to_owned()),
            service_name: own.text(&["service_name"])?,
            region: all.then(NEUTRON).text(&["region_name"])?,
            interfaces,
            endpoint,
            transport: Transport::read(&all)?,
            paths: ini.paths().to_vec(),
            refusals: SharedRefusals::default(),
        })
    }

    /// The credentials that the files hold by now, if they can be read and are for the same Keystone.
    pub(super) fn read_login_again(&self) -> Option<Login> {
        // Opening a pipe for the second time would block.
        let are_files = self.paths.iter().all(|path| path.is_file() || path.is_dir());
        let ini = are_files.then(|| Ini::open(&self.paths))?.ok()?;
        let login = Self::read(&ini, self.service).ok()?.login?;
        (login.url == self.login.as_ref()?.url).then_some(login)
    }

    pub(super) fn client(&self) -> Result<Client> {
        let mut known = self.login.iter().map(|login| &login.url).chain(&self.endpoint);
        self.transport.client(known.any(|url| url.scheme() == "https"))
    }

    /// Each option with its effective value. Secrets are left out.
    pub fn to_toml(&self) -> String {
        let login =
            self.login.as_ref().map_or_else(|| toml_line("auth_type", Some("none".into())), Login::to_toml);
        let options = [
            ("region_name", self.region.clone()),
            ("valid_interfaces", Some(self.interfaces.join(","))),
            ("endpoint_override", self.endpoint.as_ref().map(shown)),
            ("service_type", Some(self.service_type.clone())),
            ("service_name", self.service_name.clone()),
        ];
        let options = options.map(|(name, value)| toml_line(name, value.map(Into::into)));
        [login, options.concat(), self.transport.to_toml()].concat()
    }
}

fn interfaces(options: &Sections) -> Result<Option<Vec<String>>> {
    options.get(&["valid_interfaces", "interface", "endpoint_type"], Shape::List, |text| {
        let names: Vec<_> =
            ini::types::list(text).iter().map(|name| name.trim_end_matches("URL").to_owned()).collect();
        let is_known = |name: &String| [PUBLIC, "internal", "admin"].contains(&name.as_str());
        names.iter().any(is_known).then_some(names).ok_or("it must name public, internal or admin")
    })
}
