//! How to reach one service: its options from `octavia.conf`, and the login that they describe.

use anyhow::{Context, Result, ensure};

use super::login::Login;
use super::refused_logins::SharedRefusedLogins;
use crate::config::{AccountOptions, BalancerOptions};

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
}
