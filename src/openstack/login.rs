//! Builds the request for a token from keystoneauth's options.

use anyhow::{Context, Result, ensure};
use reqwest::Url;
use serde_json::{Value, json};

use crate::config::AccountOptions;

/// Holds a request for a token. It has no `Debug`, because it holds a password.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct Login {
    /// The request is posted to this URL.
    pub url: Url,
    pub request: Value,
    /// The password, or the application credential's secret, that is in the request.
    pub secret: String,
}

impl Login {
    /// Builds the request, or returns `None` if the service needs no token.
    pub fn new(options: &AccountOptions) -> Result<Option<Self>> {
        if options.has_no_login() {
            return Ok(None);
        }
        ensure!(
            options.has_password_login() || options.has_application_credential(),
            "set auth_type to password, v3applicationcredential or none"
        );
        let url = super::rest::join(required("auth_url", &options.auth_url)?, "v3/auth/tokens");
        let (secret, auth) = if options.has_password_login() {
            let secret = required("password", &options.password)?;
            (secret, with_password(options, secret)?)
        } else {
            let secret = required("application_credential_secret", &options.application_credential_secret)?;
            (secret, with_application_credential(options, secret)?)
        };
        Ok(Some(Self { url, request: json!({"auth": auth}), secret: secret.clone() }))
    }
}

fn required<'a, T>(name: &str, value: &'a Option<T>) -> Result<&'a T> {
    value.as_ref().with_context(|| format!("{name} is not set"))
}

/// Refers to a user, a project or a domain by its id, or else by its name.
fn reference(id: &Option<String>, name: &Option<String>) -> Option<Value> {
    id.as_ref().map(|id| json!({"id": id})).or(name.as_ref().map(|name| json!({"name": name})))
}

/// Adds the domain to a reference by name, because a user's or a project's name is unique only there.
fn in_domain(options: &AccountOptions, kind: &str, mut named: Value, domain: Option<Value>) -> Result<Value> {
    if named.get("name").is_some() {
        let domain = domain.or(reference(&options.default_domain_id, &options.default_domain_name));
        named["domain"] =
            domain.with_context(|| format!("neither {kind}_domain_name nor {kind}_domain_id is set"))?;
    }
    Ok(named)
}

fn user(options: &AccountOptions) -> Result<Value> {
    let user =
        reference(&options.user_id, &options.username).context("neither username nor user_id is set")?;
    in_domain(options, "user", user, reference(&options.user_domain_id, &options.user_domain_name))
}

fn scope(options: &AccountOptions) -> Result<Option<Value>> {
    if let Some(project) = reference(&options.project_id, &options.project_name) {
        let domain = reference(&options.project_domain_id, &options.project_domain_name);
        return Ok(Some(json!({"project": in_domain(options, "project", project, domain)?})));
    }
    let system = options.system_scope.as_ref().map(|_| json!({"system": {"all": true}}));
    let trust = options.trust_id.as_ref().map(|id| json!({"OS-TRUST:trust": {"id": id}}));
    let domain = reference(&options.domain_id, &options.domain_name).map(|domain| json!({"domain": domain}));
    Ok(system.or(trust).or(domain))
}

fn with_password(options: &AccountOptions, password: &str) -> Result<Value> {
    let mut user = user(options)?;
    user["password"] = password.into();
    let mut auth = json!({"identity": {"methods": ["password"], "password": {"user": user}}});
    if let Some(scope) = scope(options)? {
        auth["scope"] = scope;
    }
    Ok(auth)
}

fn with_application_credential(options: &AccountOptions, secret: &str) -> Result<Value> {
    let credential = match &options.application_credential_id {
        Some(id) => json!({"id": id, "secret": secret}),
        None => {
            let name = required("application_credential_name", &options.application_credential_name)?;
            json!({"name": name, "user": user(options)?, "secret": secret})
        }
    };
    Ok(json!({"identity": {"methods": ["application_credential"], "application_credential": credential}}))
}
