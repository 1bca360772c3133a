//! The request for a token, from keystoneauth's options.

use anyhow::{Context, Result, bail};
use reqwest::Url;
use serde_json::{Value, json};

use super::sections::Sections;
use crate::config::ini::Shape;

/// Has no `Debug`, because it holds a password.
#[derive(Clone, PartialEq)]
pub(super) struct Login {
    /// Where the request is posted.
    pub url: Url,
    pub request: Value,
    /// The password or the application credential's secret that is in the request.
    pub secret: String,
}

/// The options that are not secret, each with its place in the request's `auth`.
const SHOWN: [(&str, &str); 18] = [
    ("user_id", "/identity/password/user/id"),
    ("username", "/identity/password/user/name"),
    ("user_domain_id", "/identity/password/user/domain/id"),
    ("user_domain_name", "/identity/password/user/domain/name"),
    ("application_credential_id", "/identity/application_credential/id"),
    ("application_credential_name", "/identity/application_credential/name"),
    ("user_id", "/identity/application_credential/user/id"),
    ("username", "/identity/application_credential/user/name"),
    ("user_domain_id", "/identity/application_credential/user/domain/id"),
    ("user_domain_name", "/identity/application_credential/user/domain/name"),
    ("project_id", "/scope/project/id"),
    ("project_name", "/scope/project/name"),
    ("project_domain_id", "/scope/project/domain/id"),
    ("project_domain_name", "/scope/project/domain/name"),
    ("domain_id", "/scope/domain/id"),
    ("domain_name", "/scope/domain/name"),
    ("trust_id", "/scope/OS-TRUST:trust/id"),
    ("system_scope", "/scope/system/all"),
];

impl Login {
    /// `None` if the service needs no token.
    pub fn read(options: &Sections, method: Option<&str>) -> Result<Option<Self>> {
        let (secret, auth): (_, fn(&Sections, &str) -> Result<Value>) = match method {
            Some("password" | "v3password") => ("password", password),
            Some("v3applicationcredential") => ("application_credential_secret", application_credential),
            Some("none" | "noauth") => return Ok(None),
            _ => bail!("set auth_type to password, v3applicationcredential or none"),
        };
        let base = options.url(&["auth_url"])?.context("auth_url is not set")?;
        let secret = options.required(secret, Shape::Confidential)?;
        let request = json!({"auth": auth(options, &secret)?});
        Ok(Some(Self { url: super::rest::join(&base, "v3/auth/tokens"), request, secret }))
    }

    /// The options that it was made from, as TOML without the secret.
    pub fn to_toml(&self) -> String {
        let auth = &self.request["auth"];
        let (method, secret) = match auth["identity"].get("password") {
            Some(_) => ("password", "password"),
            None => ("v3applicationcredential", "application_credential_secret"),
        };
        let url = super::secrets::shown(&self.url);
        let given = SHOWN.into_iter().filter_map(|(name, place)| {
            Some((name, auth.pointer(place).map(|value| value.as_str().unwrap_or("all"))?))
        });
        let options = [("auth_type", method), ("auth_url", url.trim_end_matches("/auth/tokens"))];
        let lines = options.into_iter().chain(given);
        let lines = lines.map(|(name, value)| crate::config::toml_line(name, Some(value.into())));
        lines.chain([format!("# {secret} is set, and is not shown\n")]).collect()
    }
}

/// A user or project: by id, or by name within a domain.
fn named(options: &Sections, kind: &str, ids: &[&str], names: &[&str]) -> Result<Option<Value>> {
    if let Some(id) = options.text(ids)? {
        return Ok(Some(json!({"id": id})));
    }
    let Some(name) = options.text(names)? else { return Ok(None) };
    let domain = domain(options, &format!("{kind}_"))?.or(domain(options, "default_")?);
    let domain = domain.with_context(|| format!("neither {kind}_domain_name nor {kind}_domain_id is set"))?;
    Ok(Some(json!({"name": name, "domain": domain})))
}

fn domain(options: &Sections, prefix: &str) -> Result<Option<Value>> {
    let id = options.text(&[&format!("{prefix}domain_id")])?.map(|id| json!({"id": id}));
    Ok(id.or(options.text(&[&format!("{prefix}domain_name")])?.map(|name| json!({"name": name}))))
}

fn user(options: &Sections) -> Result<Value> {
    named(options, "user", &["user_id"], &["username", "user_name", "user-name"])?
        .context("neither username nor user_id is set")
}

fn password(options: &Sections, password: &str) -> Result<Value> {
    let mut user = user(options)?;
    user["password"] = password.into();
    let (ids, names) =
        (["project_id", "tenant_id", "tenant-id"], ["project_name", "tenant_name", "tenant-name"]);
    let scope = (named(options, "project", &ids, &names)?.map(|project| json!({"project": project})))
        .or(options.text(&["system_scope"])?.map(|_| json!({"system": {"all": true}})))
        .or(options.text(&["trust_id"])?.map(|id| json!({"OS-TRUST:trust": {"id": id}})))
        .or(domain(options, "")?.map(|domain| json!({"domain": domain})));
    let mut auth = json!({"identity": {"methods": ["password"], "password": {"user": user}}});
    if let Some(scope) = scope {
        auth["scope"] = scope;
    }
    Ok(auth)
}

fn application_credential(options: &Sections, secret: &str) -> Result<Value> {
    let credential = match options.text(&["application_credential_id"])? {
        Some(id) => json!({"id": id, "secret": secret}),
        None => {
            let name = options.required("application_credential_name", Shape::One)?;
            json!({"name": name, "user": user(options)?, "secret": secret})
        }
    };
    Ok(json!({"identity": {"methods": ["application_credential"], "application_credential": credential}}))
}
