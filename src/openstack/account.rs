//! How to reach one service, from keystoneauth's options in a section of `octavia.conf`.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use reqwest::{Certificate, Client, Identity, Url};
use serde_json::{Value, json};

use crate::config::ini::{self, Ini};

const SERVICE_AUTH: &str = "service_auth";
const NEUTRON: &str = "neutron";
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(60);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

/// Has no `Debug`, because it holds a password.
#[derive(Clone, PartialEq)]
pub struct Account {
    /// Where the credentials come from.
    pub(super) section: &'static str,
    /// Keystone's address and the request for a token, unless the service needs none.
    pub(super) login: Option<(Url, Value)>,
    pub(super) service_type: String,
    pub(super) service_name: Option<String>,
    pub(super) region: Option<String>,
    pub(super) interfaces: Vec<String>,
    pub(super) endpoint: Option<Url>,
    ca_file: Option<PathBuf>,
    identity_files: Vec<PathBuf>,
    insecure: bool,
    timeout: Duration,
}

/// Sections to read an option from: the first that has it decides.
struct Sections<'a>(&'a Ini, Vec<String>);

impl Sections<'_> {
    /// `names` are an option's present and former names.
    fn get<T, E: std::fmt::Display>(
        &self,
        names: &[&str],
        parse: impl Fn(&str) -> Result<T, E>,
    ) -> Result<Option<T>> {
        let parse = |text: &str| (!text.is_empty()).then(|| parse(text)).transpose();
        for (section, name) in self.1.iter().flat_map(|section| names.iter().map(move |name| (section, name)))
        {
            if let Some(value) = self.0.get(section, name, parse)?.flatten() {
                return Ok(Some(value));
            }
        }
        Ok(None)
    }

    fn text(&self, names: &[&str]) -> Result<Option<String>> {
        self.get(names, str::parse)
    }

    fn required(&self, name: &str) -> Result<String> {
        self.text(&[name])?.with_context(|| format!("{name} is not set"))
    }

    /// A user or project: by id, or by name within a domain.
    fn named(&self, kind: &str, ids: &[&str], names: &[&str]) -> Result<Option<Value>> {
        if let Some(id) = self.text(ids)? {
            return Ok(Some(json!({"id": id})));
        }
        let Some(name) = self.text(names)? else { return Ok(None) };
        let domain = self.domain(&format!("{kind}_"))?.or(self.domain("default_")?);
        let domain =
            domain.with_context(|| format!("neither {kind}_domain_name nor {kind}_domain_id is set"))?;
        Ok(Some(json!({"name": name, "domain": domain})))
    }

    fn domain(&self, prefix: &str) -> Result<Option<Value>> {
        let id = self.text(&[&format!("{prefix}domain_id")])?.map(|id| json!({"id": id}));
        Ok(id.or(self.text(&[&format!("{prefix}domain_name")])?.map(|name| json!({"name": name}))))
    }

    fn user(&self) -> Result<Value> {
        self.named("user", &["user_id"], &["username", "user_name"])?
            .context("neither username nor user_id is set")
    }

    fn password(&self) -> Result<Value> {
        let mut user = self.user()?;
        user["password"] = self.required("password")?.into();
        let project =
            self.named("project", &["project_id", "tenant_id"], &["project_name", "tenant_name"])?;
        let scope = (project.map(|project| json!({"project": project})))
            .or(self.text(&["system_scope"])?.map(|_| json!({"system": {"all": true}})))
            .or(self.text(&["trust_id"])?.map(|id| json!({"OS-TRUST:trust": {"id": id}})))
            .or(self.domain("")?.map(|domain| json!({"domain": domain})));
        let mut auth = json!({"identity": {"methods": ["password"], "password": {"user": user}}});
        if let Some(scope) = scope {
            auth["scope"] = scope;
        }
        Ok(auth)
    }

    fn application_credential(&self) -> Result<Value> {
        let secret = self.required("application_credential_secret")?;
        let credential = match self.text(&["application_credential_id"])? {
            Some(id) => json!({"id": id, "secret": secret}),
            None => {
                json!({"name": self.required("application_credential_name")?, "user": self.user()?, "secret": secret})
            }
        };
        Ok(json!({"identity": {"methods": ["application_credential"], "application_credential": credential}}))
    }

    fn login(&self, method: Option<&str>) -> Result<Option<(Url, Value)>> {
        let auth = match method {
            Some("password" | "v3password") => self.password()?,
            Some("v3applicationcredential") => self.application_credential()?,
            Some("none" | "noauth") => return Ok(None),
            _ => bail!("set auth_type to password, v3applicationcredential or none"),
        };
        let url = self.get(&["auth_url"], url)?.context("auth_url is not set")?;
        Ok(Some((url, json!({"auth": auth}))))
    }
}

pub(super) fn url(text: &str) -> Result<Url, &'static str> {
    let url = Url::parse(text).ok().filter(|url| ["http", "https"].contains(&url.scheme()));
    url.filter(|url| url.password().is_none()).ok_or("it must be an http or https URL with no password in it")
}

impl Account {
    pub fn octavia(ini: &Ini) -> Result<Self> {
        Self::read(ini, &[SERVICE_AUTH], "load-balancer")
            .context("cannot use [service_auth] to reach Octavia")
    }

    /// A `[neutron]` section without credentials takes all that it lacks from `[service_auth]`.
    pub fn neutron(ini: &Ini) -> Result<Self> {
        let own = Sections(ini, vec![NEUTRON.to_owned()]);
        let is_whole = own.text(&["auth_url", "auth_section"])?.is_some()
            || own.text(&["auth_type"])?.is_some_and(|method| method.starts_with("no"));
        let sections: &[_] = if is_whole { &[NEUTRON] } else { &[NEUTRON, SERVICE_AUTH] };
        Self::read(ini, sections, "network").context("cannot use [neutron] to reach Neutron")
    }

    fn read(ini: &Ini, sections: &[&'static str], service_type: &str) -> Result<Self> {
        let all = Sections(ini, sections.iter().map(ToString::to_string).collect());
        let own = Sections(ini, all.1.iter().take(1).cloned().collect());
        let elsewhere = all.text(&["auth_section"])?.map(|section| vec![section.to_lowercase()]);
        let auth = Sections(ini, elsewhere.unwrap_or_else(|| all.1.clone()));
        let method = Sections(ini, [auth.1.clone(), vec![SERVICE_AUTH.to_owned()]].concat());
        let login = auth.login(method.text(&["auth_type", "auth_plugin"])?.as_deref())?;
        let endpoint = own.get(&["endpoint_override", "endpoint"], url)?;
        if login.is_none() && endpoint.is_none() {
            bail!("without Keystone there is no catalogue; set endpoint_override");
        }
        let interfaces = all.text(&["valid_interfaces", "interface", "endpoint_type"])?;
        let interfaces = ini::types::list(interfaces.as_deref().unwrap_or("public"));
        let seconds = |text: &str| {
            let seconds = text.parse().ok().filter(|seconds| *seconds > 0.0);
            seconds
                .and_then(|s| Duration::try_from_secs_f32(s).ok())
                .ok_or("it must be a number of seconds above 0")
        };
        let identity_files = [all.get(&["certfile"], str::parse)?, all.get(&["keyfile"], str::parse)?];
        Ok(Self {
            section: sections.last().copied().unwrap_or(SERVICE_AUTH),
            login,
            service_type: own.text(&["service_type"])?.unwrap_or_else(|| service_type.to_owned()),
            service_name: own.text(&["service_name"])?,
            region: all.text(&["region_name"])?,
            interfaces: interfaces.iter().map(|name| name.trim_end_matches("URL").to_owned()).collect(),
            endpoint,
            ca_file: all.get(&["cafile", "ca_certificates_file"], str::parse)?,
            identity_files: identity_files.into_iter().flatten().collect(),
            insecure: all.get(&["insecure"], ini::types::boolean)?.unwrap_or(false),
            timeout: all.get(&["timeout"], seconds)?.unwrap_or(DEFAULT_TIMEOUT),
        })
    }

    /// Redirects are not followed: they would carry the token, or the password, to another host.
    pub(super) fn client(&self) -> Result<Client> {
        #[allow(deprecated, reason = "ring has no post-quantum key exchange, but builds without CMake")]
        let provider = rustls::crypto::ring::default_provider();
        // Fails only if it is installed already.
        let _ = provider.install_default();
        let mut builder = Client::builder()
            .user_agent(concat!("ovn-reconciler/", env!("CARGO_PKG_VERSION")))
            .redirect(reqwest::redirect::Policy::none())
            .timeout(self.timeout)
            .connect_timeout(CONNECT_TIMEOUT)
            .tls_danger_accept_invalid_certs(self.insecure);
        let read =
            |path: &PathBuf| std::fs::read(path).with_context(|| format!("cannot read {}", path.display()));
        if let Some(path) = &self.ca_file {
            let roots = Certificate::from_pem_bundle(&read(path)?).ok().filter(|roots| !roots.is_empty());
            builder = builder.tls_certs_only(
                roots.with_context(|| format!("{} holds no PEM certificate", path.display()))?,
            );
        }
        if !self.identity_files.is_empty() {
            let pem = self.identity_files.iter().map(read).collect::<Result<Vec<_>>>()?.join(&b'\n');
            let identity = Identity::from_pem(&pem)
                .context("certfile and keyfile must hold a PEM certificate and its key")?;
            builder = builder.identity(identity);
        }
        builder.build().context("cannot set up TLS; install the system's CA certificates, or set cafile")
    }
}
