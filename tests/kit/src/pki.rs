//! Makes certificates with `ovs-pki`, as an operator of OVN would.

use std::path::{Path, PathBuf};

use tempfile::TempDir;

use crate::process::run;

/// The PEM files of one end of a TLS connection.
#[derive(Clone, Debug)]
pub struct Identity {
    pub private_key: PathBuf,
    pub certificate: PathBuf,
    pub ca_cert: PathBuf,
}

/// A certificate authority in a temporary directory.
pub struct Pki(TempDir);

impl Pki {
    pub fn create() -> Self {
        let pki = Self(TempDir::new().unwrap());
        pki.run(&["init"]);
        pki
    }

    pub fn dir(&self) -> &Path {
        self.0.path()
    }

    fn run(&self, args: &[&str]) {
        let dir = format!("--dir={}/pki", self.dir().display());
        run(self.dir(), "ovs-pki", &[&[&dir, "--log=log", "--batch"], args].concat());
    }

    /// Makes a key, and signs a certificate for it.
    pub fn issue(&self, name: &str) -> Identity {
        self.run(&["req+sign", name, "switch"]);
        Identity {
            private_key: self.dir().join(format!("{name}-privkey.pem")),
            certificate: self.dir().join(format!("{name}-cert.pem")),
            ca_cert: self.dir().join("pki/switchca/cacert.pem"),
        }
    }
}
