//! TLS as Open vSwitch does it: both sides show a certificate, and the host name is not checked.
//!
//! `ovs-pki` names a certificate `NAME id:UUID`, which matches no host.

use std::path::PathBuf;
use std::sync::Arc;

use tokio_rustls::TlsConnector;

use super::Cause;
use crate::tls::{self, Trust};

/// The PEM files that an `ssl:` connection needs.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Tls {
    pub private_key: PathBuf,
    pub certificate: PathBuf,
    pub ca_cert: PathBuf,
}

pub(super) fn connector(files: Option<&Tls>) -> Result<TlsConnector, Cause> {
    let Some(files) = files else {
        return Err(Cause::Tls("configure a private key, a certificate and a CA certificate".into()));
    };
    let client = tls::Client {
        trust: Trust::read(&files.ca_cert).map_err(Cause::Tls)?,
        checks_name: false,
        identity: Some((&files.certificate, &files.private_key)),
        versions: rustls::DEFAULT_VERSIONS,
    };
    let mut config = client.build().map_err(Cause::Tls)?;
    config.resumption = rustls::client::Resumption::disabled();
    Ok(Arc::new(config).into())
}

pub(super) fn explain(error: &rustls::Error) -> Cause {
    Cause::Tls(tls::explain(error, "try tcp: in place of ssl:"))
}
