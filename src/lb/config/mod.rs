//! The options that load balancers take from `octavia.conf`.

mod advice;
mod print;

use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;

use crate::config::ini::{self, Ini, Shape};
use crate::openstack::Account;
use crate::ovsdb::{Options, Tls};

/// The section of our own options. Octavia ignores it.
const OWN: &str = "ovn_reconciler";

/// Has no `Debug`, because it holds passwords.
#[derive(Clone, PartialEq)]
pub struct Config {
    pub nb: Options,
    pub sb: Options,
    pub octavia: Account,
    pub neutron: Account,
    pub status_socket: PathBuf,
    pub poll_interval: Duration,
    pub audit_interval: Duration,
    pub report_timeout: Duration,
}

impl Config {
    /// Reads the paths as [`Ini::open`] does, and gives the warnings too.
    pub fn load(paths: &[PathBuf]) -> Result<(Self, Vec<String>)> {
        let ini = Ini::open(paths)?;
        let warnings = advice::warnings(&ini);
        match Self::from_ini(&ini) {
            Ok(config) => Ok((config, warnings)),
            Err(error) => Err(crate::config::refusal([format!("{error:#}")], &warnings)),
        }
    }

    pub fn from_ini(ini: &Ini) -> Result<Self> {
        let socket = ini.parsed("driver_agent", "status_socket_path", Shape::One)?;
        let (nb, sb) = (database(ini, "nb", 6641)?, database(ini, "sb", 6642)?);
        let (octavia, neutron) = Account::both(ini)?;
        Ok(Self {
            nb,
            sb,
            octavia,
            neutron,
            status_socket: socket.unwrap_or_else(|| "/var/run/octavia/status.sock".into()),
            poll_interval: seconds(ini, OWN, "poll_interval", 2)?,
            audit_interval: seconds(ini, OWN, "audit_interval", 300)?,
            report_timeout: seconds(ini, OWN, "report_timeout", 30)?,
        })
    }
}

fn seconds(ini: &Ini, section: &str, key: &str, default: u64) -> Result<Duration, ini::Error> {
    // To oslo.config, an empty number is one that is not set.
    let convert = |text: &str| {
        let number = text.trim().replace('_', "");
        let seconds = number.parse().ok().filter(|seconds| (0.01..=1e7).contains(seconds));
        let time = seconds
            .map(Duration::from_secs_f64)
            .ok_or("it must be a number of seconds from 0.01 to 10000000");
        (!number.is_empty()).then_some(time).transpose()
    };
    Ok(ini.get(section, key, Shape::One, convert)?.flatten().unwrap_or(Duration::from_secs(default)))
}

fn database(ini: &Ini, name: &str, port: u16) -> Result<Options> {
    let remotes = ini.parsed("ovn", &format!("ovn_{name}_connection"), Shape::List)?;
    let mut options = Options::new(remotes.map_or_else(|| format!("tcp:127.0.0.1:{port}").parse(), Ok)?);

    // ovn-octavia-provider has one TLS setting for both, so files given for one database serve the other.
    let file = |option: &str| -> Result<Option<PathBuf>, ini::Error> {
        let mut given = [name, "nb", "sb"]
            .into_iter()
            .map(|db| ini.parsed("ovn", &format!("ovn_{db}_{option}"), Shape::One));
        given.find_map(Result::transpose).transpose()
    };
    if let (Some(private_key), Some(certificate), Some(ca_cert)) =
        (file("private_key")?, file("certificate")?, file("ca_cert")?)
    {
        options.tls = Some(Tls { private_key, certificate, ca_cert });
    }
    options.timeout = seconds(ini, "ovn", "ovsdb_connection_timeout", 180)?;
    if let Some(longest @ 1..) = ini.integer("ovn", "ovsdb_retry_max_interval")? {
        options.max_backoff = options.max_backoff.min(Duration::from_secs(longest));
    }
    if let Some(milliseconds) = ini.integer::<u32>("ovn", "ovsdb_probe_interval")? {
        options.probe = (milliseconds > 0).then(|| Duration::from_millis(milliseconds.max(1000).into()));
    }
    Ok(options)
}
