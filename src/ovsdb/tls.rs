//! TLS as Open vSwitch does it: both sides show a certificate, and the host name is not checked.
//!
//! `ovs-pki` names a certificate `NAME id:UUID`, which matches no host.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{CertificateError, DigitallySignedStruct, InconsistentKeys, RootCertStore, SignatureScheme};
use tokio_rustls::TlsConnector;

use super::Cause;

const MAX_PEM_BYTES: u64 = 16 << 20;

/// PEM files.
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
    #[allow(deprecated, reason = "ring has no post-quantum key exchange, but builds without CMake")]
    let provider = Arc::new(rustls::crypto::ring::default_provider());

    let mut roots = RootCertStore::empty();
    if roots.add_parsable_certificates(certificates("CA certificate", &files.ca_cert)?).0 == 0 {
        return Err(unusable("CA certificate", &files.ca_cert, "it holds no valid X.509 certificate"));
    }
    let bad_key = |why: &str| unusable("private key", &files.private_key, why);
    let key = PrivateKeyDer::from_pem_slice(&read("private key", &files.private_key)?)
        .map_err(|_| bad_key("it holds no PEM private key without a passphrase"))?;
    let key = (provider.key_provider.load_private_key(key))
        .map_err(|_| bad_key("use RSA of 2048 to 4096 bits, ECDSA (P-256, P-384) or Ed25519"))?;
    let identity = CertifiedKey::new(certificates("certificate", &files.certificate)?, key);
    // Any other complaint about our own certificate, such as its version, is for the server to make.
    if identity.keys_match() == Err(InconsistentKeys::KeyMismatch.into()) {
        return Err(bad_key(&format!("it is not the key of {}", files.certificate.display())));
    }

    let verifier = ChainOnly { roots, algorithms: provider.signature_verification_algorithms };
    let mut config = rustls::ClientConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .map_err(|error| explain(&error))?
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(verifier))
        .with_client_cert_resolver(Arc::new(SingleCertAndKey::from(identity)));
    config.resumption = rustls::client::Resumption::disabled();
    Ok(Arc::new(config).into())
}

fn unusable(what: &str, path: &Path, why: &str) -> Cause {
    Cause::Tls(format!("cannot use {} as the {what}: {why}", path.display()))
}

fn read(what: &str, path: &Path) -> Result<Vec<u8>, Cause> {
    let mut bytes = Vec::new();
    match File::open(path).and_then(|file| file.take(MAX_PEM_BYTES).read_to_end(&mut bytes)) {
        Ok(_) => Ok(bytes),
        Err(error) => Err(unusable(what, path, &error.to_string())),
    }
}

fn certificates(what: &str, path: &Path) -> Result<Vec<CertificateDer<'static>>, Cause> {
    match CertificateDer::pem_slice_iter(&read(what, path)?).collect::<Result<Vec<_>, _>>() {
        Ok(chain) if !chain.is_empty() => Ok(chain),
        _ => Err(unusable(what, path, "it holds no PEM certificate")),
    }
}

/// A failed handshake in an operator's words.
pub(super) fn explain(error: &rustls::Error) -> Cause {
    use CertificateError::*;
    use rustls::AlertDescription::{HandshakeFailure, ProtocolVersion};
    use rustls::Error::{AlertReceived, InvalidCertificate, InvalidMessage, PeerIncompatible};
    Cause::Tls(match error {
        InvalidCertificate(UnknownIssuer | BadSignature) => {
            "the server's certificate is not signed by the configured CA; use the CA that signed it".into()
        }
        InvalidCertificate(Expired | ExpiredContext { .. }) => {
            "the server's certificate has expired; renew it, or correct this host's clock".into()
        }
        InvalidCertificate(NotValidYet | NotValidYetContext { .. }) => {
            "the server's certificate is not valid yet; check the clocks of both hosts".into()
        }
        InvalidCertificate(CertificateError::Other(why)) if why.to_string() == "UnsupportedCertVersion" => {
            "the server's certificate is X.509 version 1; sign its request again as version 3, \
             as a current ovs-pki does"
                .into()
        }
        InvalidCertificate(why) => format!(
            "the server's certificate cannot be accepted ({why}); issue it again as X.509 version 3, \
             not itself a CA, signed with SHA-256 or better and with a key of at least 2048 bits"
        ),
        AlertReceived(HandshakeFailure | ProtocolVersion) | PeerIncompatible(_) => {
            format!("{error}; the server must offer TLS 1.2 or later with ECDHE and AES-GCM or ChaCha20")
        }
        AlertReceived(alert) => format!(
            "the server rejected this client ({alert:?}); use a current certificate from a CA that it trusts"
        ),
        InvalidMessage(_) => "the server does not speak TLS; try tcp: in place of ssl:".into(),
        other => other.to_string(),
    })
}

#[derive(Debug)]
struct ChainOnly {
    roots: RootCertStore,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for ChainOnly {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        _name: &ServerName<'_>,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        let parsed = ParsedCertificate::try_from(certificate)?;
        let verify = rustls::client::verify_server_cert_signed_by_trust_anchor;
        verify(&parsed, &self.roots, intermediates, now, self.algorithms.all)?;
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls13_signature(message, certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
