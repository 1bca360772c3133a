//! What the load balancer role is started with.

use std::path::PathBuf;

use anyhow::Result;

use crate::config::{BalancerOptions, Warning, error_with_warnings};
use crate::openstack::Account;

/// Holds the options of `octavia.conf` and the two accounts that they describe. It has no `Debug`, because it
/// holds passwords.
#[derive(Clone, PartialEq)]
pub struct Config {
    pub options: BalancerOptions,
    pub octavia: Account,
    pub neutron: Account,
}

impl Config {
    /// Reads the files and directories in order, and returns the warnings about them too.
    pub fn load(paths: &[PathBuf]) -> Result<(Self, Vec<Warning>)> {
        let (options, warnings) = BalancerOptions::load(paths)?;
        let (octavia, neutron) = Account::both(&options)
            .map_err(|error| error_with_warnings(vec![format!("{error:#}")], &warnings))?;
        Ok((Self { options, octavia, neutron }, warnings))
    }
}
