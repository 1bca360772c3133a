//! Sends authenticated JSON requests to one service, a few at a time, and reads lists to their last page.

use std::cell::{Cell, RefCell};
use std::time::Duration;

use reqwest::{Client, Method, StatusCode, Url};
use serde_json::Value;
use tokio::sync::Semaphore;
use tokio::time::Instant;
use uuid::Uuid;

use super::keystone::{Keystone, ServiceAccess};
use super::response::{self, Pages};
use super::{Account, Cause, Error, Result};
use crate::config::without_credentials;

const CONCURRENT_REQUESTS: usize = 8;
/// Of one list, this many objects may be of use.
const MAX_KEPT: usize = 500_000;
const MAX_PAUSE_SECONDS: u64 = 60;

pub(super) type Query<'a> = &'a [(&'a str, String)];

struct Request<'a> {
    method: Method,
    path: &'a str,
    query: Query<'a>,
    body: Option<&'a Value>,
}

pub(super) struct Rest {
    name: &'static str,
    /// Every path starts with this, after the endpoint.
    root: &'static str,
    section: &'static str,
    http: Client,
    keystone: Keystone,
    slots: Semaphore,
    /// No request is sent before this time, which moves when the service asks for a pause.
    paused_until: Cell<Instant>,
    problem: RefCell<Option<Error>>,
}

/// Appends a versioned path to an endpoint, which operators give both with and without the API's version.
pub(super) fn join(endpoint: &Url, path: &str) -> Url {
    let base = endpoint.path().trim_end_matches('/');
    let base = ["/v2", "/v2.0", "/v3"].iter().find_map(|version| base.strip_suffix(version)).unwrap_or(base);
    let mut url = endpoint.clone();
    url.set_path(&format!("{base}/{path}"));
    url
}

pub(super) fn as_id(value: &Value) -> Option<Uuid> {
    value.as_str()?.parse().ok()
}

impl Rest {
    pub fn new(name: &'static str, root: &'static str, account: &Account) -> anyhow::Result<Self> {
        Ok(Self {
            name,
            root,
            section: account.options.login_section,
            http: account.client()?,
            keystone: Keystone::new(account.clone()),
            slots: Semaphore::new(CONCURRENT_REQUESTS),
            paused_until: Cell::new(Instant::now()),
            problem: RefCell::new(None),
        })
    }

    /// Returns why the latest request failed, unless the service answered it properly.
    pub fn problem(&self) -> Option<String> {
        self.problem.borrow().as_ref().map(Error::to_string)
    }

    pub fn malformed(&self, path: &str, fault: impl std::fmt::Display) -> Error {
        Cause::malformed(fault).at(format_args!("{}, {path}", self.name))
    }

    pub async fn call(&self, method: Method, path: &str, body: Option<&Value>) -> Result<Value> {
        self.request(&Request { method, path, query: &[], body }, None).await
    }

    /// Sends one request, and again with a new token after a 401. The objects of a list go to `pages`.
    async fn request(&self, request: &Request<'_>, mut pages: Option<&mut Pages<'_>>) -> Result<Value> {
        let _slot = self.slots.acquire().await;
        tokio::time::sleep_until(self.paused_until.get()).await;
        let attempts = async {
            let access = self.keystone.access(&self.http, None).await?;
            match self.send(&access, request, pages.as_deref_mut()).await {
                Err(error) if error.is_unauthorised() => {
                    let access = self.keystone.access(&self.http, Some(&access)).await?;
                    self.send(&access, request, pages).await
                }
                other => other,
            }
        };
        let outcome = attempts.await;
        self.problem.replace(outcome.as_ref().err().filter(|error| error.refusal().is_none()).cloned());
        outcome
    }

    async fn send(
        &self,
        access: &ServiceAccess,
        request: &Request<'_>,
        pages: Option<&mut Pages<'_>>,
    ) -> Result<Value> {
        let &Request { ref method, path, query, body } = request;
        let mut url = join(&access.endpoint, &format!("{}/{path}", self.root));
        let place = format!("{}, {method} {}", self.name, without_credentials(&url));
        if !query.is_empty() {
            url.query_pairs_mut().extend_pairs(query);
        }
        let mut request = self.http.request(method.clone(), url).header("accept", "application/json");
        if let Some(token) = &access.token {
            request = request.header("x-auth-token", token);
        }
        if let Some(body) = body {
            request = request.json(body);
        }
        let exchange = async {
            // A server may close an idle connection just as it is used again. Only a POST is not safe to repeat.
            let again = request.try_clone().filter(|_| method != Method::POST);
            let reply = match (request.send().await, again) {
                (Err(error), Some(again)) if !error.is_connect() && !error.is_timeout() => again.send().await,
                (reply, _) => reply,
            };
            let reply = reply.map_err(Cause::transport)?;
            let status = reply.status();
            let pause =
                reply.headers().get("retry-after").and_then(|value| value.to_str().ok()?.parse().ok());
            if status == StatusCode::TOO_MANY_REQUESTS || status.is_server_error() && pause.is_some() {
                self.paused_until
                    .set(Instant::now() + Duration::from_secs(pause.unwrap_or(1).min(MAX_PAUSE_SECONDS)));
            }
            match pages {
                _ if status == StatusCode::NO_CONTENT => Ok(Value::Null),
                _ if !status.is_success() => {
                    Err(Cause::from_reply(status, &response::body(reply).await?, self.section))
                }
                Some(pages) => pages.read(reply).await,
                None => serde_json::from_slice(&response::body(reply).await?).map_err(Cause::malformed),
            }
        };
        exchange.await.map_err(|cause| access.secrets.screen(cause).at(place))
    }

    /// Returns the object that the answer has under `key`.
    pub async fn object(&self, path: &str, key: &str) -> Result<Value> {
        let mut body = self.call(Method::GET, path, None).await?;
        let object = body.get_mut(key).filter(|object| object.is_object());
        object.map(Value::take).ok_or_else(|| self.malformed(path, format_args!("no {key}")))
    }

    /// Returns the object under `key`, or `None` if the service says that there is none.
    pub async fn get(&self, path: &str, key: &str) -> Result<Option<Value>> {
        match self.object(path, key).await {
            Err(error) if error.is_not_found() => Ok(None),
            other => other.map(Some),
        }
    }

    /// Reads a list to its last page, and returns what `keep` makes of its objects. Only that takes memory.
    pub async fn list<T>(
        &self,
        path: &str,
        query: Query<'_>,
        keep: impl Fn(&Value) -> Result<Option<T>, Cause>,
    ) -> Result<Vec<T>> {
        let mut kept = Vec::new();
        let mut take = |object| {
            kept.extend(keep(&object)?);
            match kept.len() {
                ..=MAX_KEPT => Ok(()),
                _ => Err(Cause::Unusable(format!(
                    "the list is over the limit of {MAX_KEPT} objects of this provider"
                ))),
            }
        };
        let mut pages = Pages::new(path.rsplit('/').next().unwrap_or(path), &mut take);
        let mut page_query = query.to_vec();
        loop {
            let request = Request { method: Method::GET, path, query: &page_query, body: None };
            let page = self.request(&request, Some(&mut pages)).await?;
            match pages.end(page) {
                Ok(Some(marker)) => page_query = [query, &[("marker", marker)]].concat(),
                Ok(None) => return Ok(kept),
                Err(cause) => return Err(cause.at(format_args!("{}, {path}", self.name))),
            }
        }
    }

    /// Fails unless the account may read this list.
    pub async fn try_list(&self, path: &str, query: Query<'_>) -> Result<()> {
        self.list(path, query, |_| Ok(None::<()>)).await.map(drop)
    }
}
