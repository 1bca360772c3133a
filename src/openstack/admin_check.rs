//! Checks that credentials see every project. A list cannot show that: it silently leaves out what they cannot see.

use super::{Account, Neutron, Octavia};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Service {
    Octavia,
    Neutron,
}

impl Service {
    /// Makes a request that the service answers with 403 to credentials that are bound to one project.
    pub async fn reach_every_project(self, account: &Account) -> anyhow::Result<()> {
        match self {
            Self::Octavia => Octavia::new(account)?.ask_as_administrator().await?,
            Self::Neutron => Neutron::new(account)?.ask_as_administrator().await?,
        }
        Ok(())
    }
}
