//! Works out from the options how each database is reached.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use reconcilers::db::Replica;
use reconcilers::snapshot::{Northbound, Ovs, Southbound};

use super::options::Config;
use crate::db_source::DbSources;
use crate::ovsdb::{Member, Options, Remotes, Tls, run_dir};

const LOCAL_NORTHBOUND: &str = "unix:/var/run/ovn/ovnnb_db.sock";

impl Config {
    /// Puts the servers that the command line names in place of the configured ones.
    pub(crate) fn use_servers_of(&mut self, given: &DbSources) {
        self.ovsdb_connection = given.remotes(Ovs::LAYOUT).or(self.ovsdb_connection.take());
        self.ovn_sb_connection = given.remotes(Southbound::LAYOUT).or(self.ovn_sb_connection.take());
        self.ovn_nb_connection = given.remotes(Northbound::LAYOUT).or(self.ovn_nb_connection.take());
    }

    /// Returns how to reach the node's Open vSwitch database. Over TLS, it uses the Southbound key and certificates.
    pub fn ovs(&self) -> Result<Options> {
        let remotes = match &self.ovsdb_connection {
            Some(remotes) => remotes.clone(),
            None => format!("unix:{}", self.ovs_dir()?.join(run_dir::DATABASE_SOCKET).display()).parse()?,
        };
        Ok(self.connection(remotes, self.southbound_tls()))
    }

    /// Finds the directory of the bridges' OpenFlow sockets.
    pub(crate) fn ovs_dir(&self) -> Result<PathBuf> {
        self.find_ovs_dir(run_dir::from_environment(), &run_dir::USUAL.map(Path::new))
    }

    pub(crate) fn find_ovs_dir(&self, from_environment: Option<PathBuf>, usual: &[&Path]) -> Result<PathBuf> {
        let beside_socket =
            self.ovsdb_connection.iter().flat_map(Remotes::members).find_map(|member| match member {
                Member::Unix(socket) if run_dir::is_complete(socket) => socket.parent().map(Path::to_owned),
                _ => None,
            });
        if let Some(dir) = self.ovs_run_dir.clone().or(beside_socket).or(from_environment) {
            return Ok(dir);
        }
        let Some(dir) = run_dir::among(usual) else {
            let places: Vec<_> = usual.iter().map(|dir| dir.display().to_string()).collect();
            let option = if self.ovsdb_connection.is_some() { "ovs_run_dir" } else { "ovsdb_connection" };
            bail!(
                "found no Open vSwitch in {}; start it, or set {option}; in a container, mount /run/openvswitch",
                places.join(", ")
            );
        };
        Ok(dir)
    }

    /// Returns how to reach the Southbound database. `fallback` is Open vSwitch's `external_ids:ovn-remote`.
    pub fn southbound(&self, fallback: Option<&str>) -> Result<Options> {
        let remotes =
            central_remotes(self.ovn_sb_connection.as_ref(), "ovn_sb_connection", fallback, "ovn-remote");
        Ok(self.connection(remotes.context("cannot find the Southbound database")?, self.southbound_tls()))
    }

    /// Returns how to reach the Northbound database. `fallback` is Open vSwitch's `external_ids:ovn-nb-remote`.
    pub fn northbound(&self, fallback: Option<&str>) -> Result<Options> {
        let remotes =
            central_remotes(self.ovn_nb_connection.as_ref(), "ovn_nb_connection", fallback, "ovn-nb-remote");
        Ok(self.connection(remotes.context("cannot find the Northbound database")?, self.northbound_tls()))
    }

    /// Returns how to reach the Northbound database of the node's own OVN, for `exposing_method = ovn`.
    pub(crate) fn local_northbound(&self) -> Result<Options> {
        let remotes = self.local_nb_connection.clone().map_or_else(|| LOCAL_NORTHBOUND.parse(), Ok)?;
        Ok(Options { leader_only: true, ..self.connection(remotes, self.northbound_tls()) })
    }

    /// Lists the hosts of the configured database servers, each as a name or an address.
    pub(crate) fn database_hosts(&self) -> impl Iterator<Item = &str> {
        let remotes = [
            &self.ovn_sb_connection,
            &self.ovn_nb_connection,
            &self.ovsdb_connection,
            &self.local_nb_connection,
        ];
        remotes.into_iter().flatten().flat_map(Remotes::members).filter_map(|member| match member {
            Member::Tcp { host, .. } | Member::Ssl { host, .. } => Some(host.as_str()),
            Member::Unix(_) => None,
        })
    }

    fn connection(&self, remotes: Remotes, tls: Tls) -> Options {
        let (timeout, usual) = (self.ovsdb_connection_timeout, Options::new(remotes));
        // A server that dies while it owes nothing is noticed only by a probe.
        let probe = usual.probe.map(|probe| probe.min(timeout));
        Options { tls: Some(tls), timeout, probe, run_dir: self.ovs_dir().ok(), ..usual }
    }

    fn southbound_tls(&self) -> Tls {
        Tls {
            private_key: self.ovn_sb_private_key.clone(),
            certificate: self.ovn_sb_certificate.clone(),
            ca_cert: self.ovn_sb_ca_cert.clone(),
        }
    }

    fn northbound_tls(&self) -> Tls {
        Tls {
            private_key: self.ovn_nb_private_key.clone(),
            certificate: self.ovn_nb_certificate.clone(),
            ca_cert: self.ovn_nb_ca_cert.clone(),
        }
    }
}

fn central_remotes(
    configured: Option<&Remotes>,
    option: &str,
    fallback: Option<&str>,
    key: &str,
) -> Result<Remotes> {
    match (configured, fallback.filter(|text| !text.trim().is_empty())) {
        (Some(remotes), _) => Ok(remotes.clone()),
        (None, Some(text)) => text.parse().with_context(|| {
            format!("[ovn] {option} is not set, and Open vSwitch's external_ids:{key} is not valid")
        }),
        (None, None) => bail!("set [ovn] {option}, or external_ids:{key} in Open vSwitch"),
    }
}
