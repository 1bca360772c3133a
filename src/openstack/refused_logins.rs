//! The logins that Keystone has refused. It can lock an account after a few failures in a row, and the
//! account is Octavia's own, so the same credentials are sent again only after a long wait.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::Mutex;

use super::login::Login;
use super::{Cause, Error};

const FIRST_WAIT: Duration = Duration::from_secs(5 * 60);
const MAX_WAIT: Duration = Duration::from_secs(60 * 60);

/// All the clients of one configuration share this, because they often log in as one user.
/// The lock is held during a login, so that the next one knows the outcome.
#[derive(Clone, Default, derive_more::Deref)]
pub(super) struct SharedRefusedLogins(Arc<Mutex<RefusedLogins>>);

/// This is not an option, so it makes no two configurations differ.
impl PartialEq for SharedRefusedLogins {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

#[derive(Default)]
pub(super) struct RefusedLogins(HashMap<Login, Refusal>);

struct Refusal {
    error: Error,
    at: Instant,
    wait: Duration,
}

impl RefusedLogins {
    pub fn contains(&self, login: &Login) -> bool {
        self.0.contains_key(login)
    }

    /// Returns Keystone's last answer, if it is too early to ask again.
    pub fn in_force(&self, login: &Login, now: Instant) -> Option<Error> {
        self.0.get(login).filter(|last| now < last.at + last.wait).map(|last| last.error.clone())
    }

    pub fn record(&mut self, login: &Login, mut error: Error, at: Instant) {
        let wait = self.0.get(login).map_or(FIRST_WAIT, |last| (last.wait * 2).min(MAX_WAIT));
        if let Cause::Denied { message, .. } = &mut error.cause {
            *message += &format!(
                " (so as not to lock the account, a daemon waits {} minutes or until the file has other credentials)",
                wait.as_secs() / 60
            );
        }
        self.0.insert(login.clone(), Refusal { error, at, wait });
    }

    pub fn forget(&mut self, login: &Login) {
        self.0.remove(login);
    }
}

#[test]
fn a_stale_password_is_tried_after_minutes_and_at_last_hourly() {
    let url = "http://192.0.2.1".parse().unwrap();
    let login = Login { url, request: serde_json::Value::Null, secret: "old".into() };
    let error = Cause::Denied { status: 401, message: String::new(), section: "" }.at("Keystone");
    let (mut refusals, start) = (RefusedLogins::default(), Instant::now());
    let mut tried = Vec::new();
    for minute in 0..200 {
        let now = start + Duration::from_secs(60 * minute);
        if refusals.in_force(&login, now).is_none() {
            refusals.record(&login, error.clone(), now);
            tried.push(minute);
        }
    }
    assert_eq!(tried, [0, 5, 15, 35, 75, 135, 195]);
    assert!(refusals.in_force(&Login { secret: "new".into(), ..login }, start).is_none());
}
