//! Gets a token, renews it before it expires, and finds the service's address in the catalogue.

use std::time::{Duration, Instant};

use reqwest::header::HeaderValue;
use reqwest::{Client, Url};
use serde::Deserialize;
use serde_json::Value;
use tokio::sync::Mutex;

use super::login::Login;
use super::secrets::Secrets;
use super::{Account, Cause, Error, Result};
use crate::backoff::Backoff;
use crate::config::{AccountOptions, parse_http_url, without_credentials};

/// A token is taken to last this long if Keystone's times cannot be read. A token that has expired is replaced in any case.
const ASSUMED_LIFETIME: Duration = Duration::from_secs(600);
/// The files are read again this often while Keystone refuses their credentials.
const REREAD_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub(super) struct ServiceAccess {
    pub token: Option<HeaderValue>,
    pub endpoint: Url,
    pub secrets: Secrets,
}

pub(super) struct Keystone {
    account: Account,
    state: Mutex<TokenState>,
}

struct TokenState {
    access: Result<ServiceAccess>,
    /// It starts as the account's login, and is replaced from the files after Keystone has refused it.
    login: Option<Login>,
    renew_at: Instant,
    backoff: Backoff,
}

#[derive(Deserialize)]
struct Token {
    issued_at: Option<String>,
    expires_at: Option<String>,
    #[serde(default)]
    catalog: Vec<CatalogService>,
    #[serde(default)]
    roles: Vec<TokenRole>,
}

#[derive(Deserialize)]
struct TokenRole {
    name: String,
}

#[derive(Deserialize)]
struct CatalogService {
    #[serde(rename = "type")]
    kind: String,
    name: Option<String>,
    endpoints: Vec<CatalogEndpoint>,
}

#[derive(Deserialize)]
struct CatalogEndpoint {
    interface: String,
    region_id: Option<String>,
    region: Option<String>,
    url: String,
}

impl Keystone {
    pub fn new(account: Account) -> Self {
        let backoff = Backoff::new(Duration::from_millis(500), Duration::from_secs(30));
        let login = account.login.clone();
        let state = TokenState { access: Err(no_token()), login, renew_at: Instant::now(), backoff };
        Self { account, state: Mutex::new(state) }
    }

    /// Returns a token and the endpoint, and logs in if that is due. `rejected` holds a token that the service has
    /// turned down.
    pub async fn access(&self, http: &Client, rejected: Option<&ServiceAccess>) -> Result<ServiceAccess> {
        let mut state = self.state.lock().await;
        let is_rejected = state.access.as_ref().ok().zip(rejected).is_some_and(|(a, b)| a.token == b.token);
        if is_rejected || state.renew_at <= Instant::now() {
            match self.log_in(http, state.login.as_mut()).await {
                Ok((access, life)) => {
                    state.backoff.reset();
                    (state.access, state.renew_at) = (Ok(access), Instant::now() + life.mul_f32(0.8));
                }
                Err(error) => {
                    let pause = if error.is_unauthorised() { REREAD_INTERVAL } else { state.backoff.delay() };
                    state.renew_at = Instant::now() + pause;
                    // A token that is only due for renewal serves until the service turns it down.
                    if is_rejected || state.access.is_err() {
                        state.access = Err(error);
                    } else {
                        tracing::warn!(%error, "cannot renew the token; the present one serves until it expires");
                    }
                }
            }
        }
        state.access.clone()
    }

    /// Logs in. After a refusal, it takes the credentials that the files hold by now, and does not soon repeat the
    /// old ones.
    async fn log_in(&self, http: &Client, login: Option<&mut Login>) -> Result<(ServiceAccess, Duration)> {
        let Some(login) = login else {
            let endpoint = self.account.options.endpoint_override.clone().ok_or_else(no_token)?;
            let secrets = Secrets::default().with_those_in(&endpoint);
            return Ok((ServiceAccess { token: None, endpoint, secrets }, ASSUMED_LIFETIME));
        };
        let mut refusals = self.account.refusals.lock().await;
        loop {
            if refusals.contains(login)
                && let Some(newer) = self.account.read_login_again().filter(|newer| newer != login)
            {
                let section = self.account.options.login_section;
                tracing::info!(section, "the file has other credentials; using those");
                *login = newer;
            }
            if let Some(error) = refusals.in_force(login, Instant::now()) {
                return Err(error);
            }
            match self.ask_for_token(http, login).await {
                Err(error) if error.is_unauthorised() => refusals.record(login, error, Instant::now()),
                outcome => return outcome.inspect(|_| refusals.forget(login)),
            }
        }
    }

    async fn ask_for_token(&self, http: &Client, login: &Login) -> Result<(ServiceAccess, Duration)> {
        let Login { url, request, secret } = login;
        let options = &self.account.options;
        let section = options.login_section;
        let secrets = Secrets::default().with(secret).with_those_in(url);
        let exchange = async {
            let reply = http.post(url.clone()).json(request).send().await.map_err(Cause::transport)?;
            let (status, token) = (reply.status(), reply.headers().get("x-subject-token").cloned());
            let body = super::response::body(reply).await?;
            if !status.is_success() {
                return Err(match Cause::from_reply(status, &body, section) {
                    // Keystone's "not found" says nothing of the object that the caller is after.
                    Cause::Status { status, message, .. } => Cause::Status { status, message, own: false },
                    other => other,
                });
            }
            let mut token = token.ok_or_else(|| Cause::malformed("no token; check auth_url"))?;
            token.set_sensitive(true);
            let body: Value = serde_json::from_slice(&body).map_err(Cause::malformed)?;
            // The parser's own words would quote the answer, which may repeat the request.
            let body = Token::deserialize(&body["token"])
                .map_err(|_| Cause::malformed("it is not a token of Keystone's version 3; check auth_url"))?;
            // A service does not refuse such a caller: it lists the caller's own project only.
            if !body.roles.iter().any(|role| role.name == "admin") {
                tracing::warn!(
                    section,
                    "these credentials lack the admin role, and may not see other projects"
                );
            }
            let endpoint = body.endpoint(options).map_err(Cause::Unusable)?;
            let secrets = secrets.with(&String::from_utf8_lossy(token.as_bytes())).with_those_in(&endpoint);
            let lifetime = body.lifetime().unwrap_or(ASSUMED_LIFETIME);
            Ok((ServiceAccess { token: Some(token), endpoint, secrets }, lifetime))
        };
        exchange.await.map_err(|cause| {
            secrets.screen_strictly(cause).at(format_args!("Keystone at {}", without_credentials(url)))
        })
    }
}

impl Token {
    /// Returns the service's address: the configured one, or else the catalogue's.
    fn endpoint(&self, options: &AccountOptions) -> Result<Url, String> {
        if let Some(endpoint) = &options.endpoint_override {
            return Ok(endpoint.clone());
        }
        let AccountOptions { service_type, service_name, region_name, valid_interfaces, .. } = options;
        let endpoints: Vec<_> = (self.catalog.iter())
            .filter(|it| it.kind == *service_type && (service_name.is_none() || it.name == *service_name))
            .flat_map(|service| &service.endpoints)
            .filter(|it| region_name.is_none() || it.region_id == *region_name || it.region == *region_name)
            .collect();
        let on = |interface: &String| Vec::from_iter(endpoints.iter().filter(|e| e.interface == *interface));
        let Some(found) = valid_interfaces.iter().map(on).find(|found| !found.is_empty()) else {
            return Err(format!(
                "the catalogue has no {} endpoint of type {service_type} in {}; check region_name and \
                 valid_interfaces, or set endpoint_override",
                valid_interfaces.join(" or "),
                region_name.as_deref().unwrap_or("any region"),
            ));
        };
        // Guessing could pair this OVN with another region's load balancers.
        if found.iter().any(|other| other.region_id != found[0].region_id && other.url != found[0].url) {
            return Err(format!("several regions have a {service_type} endpoint; set region_name"));
        }
        parse_http_url(&found[0].url)
            .map_err(|why| format!("the catalogue's {service_type} endpoint is not usable: {why}"))
    }

    /// Works out how long the token lasts from Keystone's times alone, so that our clock may differ.
    fn lifetime(&self) -> Option<Duration> {
        let time = |text: &Option<String>| humantime::parse_rfc3339_weak(text.as_ref()?).ok();
        time(&self.expires_at)?.duration_since(time(&self.issued_at)?).ok()
    }
}

fn no_token() -> Error {
    Cause::Unusable("no token yet".to_owned()).at("Keystone")
}
