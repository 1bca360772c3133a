//! TLS for OVSDB and for HTTPS alike: PEM files, whom to trust, and failures in an operator's words.
//!
//! Errors are whole sentences. None of them quotes a file's contents.

use std::fs::File;
use std::io::Read;
use std::path::Path;
use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{ClientConfig, verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{
    CryptoProvider, WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature,
};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{
    CertificateError, DigitallySignedStruct, InconsistentKeys, RootCertStore, SignatureScheme,
    SupportedProtocolVersion,
};

const MAX_PEM_BYTES: u64 = 16 << 20;
const CA: &str = "CA certificate";

/// Says which servers a client accepts.
#[derive(Debug)]
pub enum Trust {
    Anyone,
    /// A server must present one of these certificates, or one that they have signed.
    Certificates(RootCertStore, Vec<CertificateDer<'static>>),
    /// Every server is refused, for this reason.
    Nobody(String),
}

impl Trust {
    /// Reads a PEM file, or a directory with the links that `openssl rehash` makes.
    pub fn read(path: &Path) -> Result<Self, String> {
        let certificates = if path.is_dir() { hashed_certificates(path) } else { certificates(CA, path) }?;
        Self::of(certificates).ok_or_else(|| unusable(CA, path, "it holds no valid X.509 certificate"))
    }

    pub fn of_system() -> Result<Self, String> {
        Self::of(rustls_native_certs::load_native_certs().certs)
            .ok_or_else(|| "this system has no CA certificates; install them, or set cafile".to_owned())
    }

    fn of(certificates: Vec<CertificateDer<'static>>) -> Option<Self> {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(certificates.iter().cloned());
        (!roots.is_empty()).then_some(Self::Certificates(roots, certificates))
    }
}

pub struct Client<'a> {
    pub trust: Trust,
    pub checks_name: bool,
    /// The files of the client's certificate and of its key, which may be the same.
    pub identity: Option<(&'a Path, &'a Path)>,
    pub versions: &'a [&'static SupportedProtocolVersion],
}

impl Client<'_> {
    pub fn build(self) -> Result<ClientConfig, String> {
        #[allow(deprecated, reason = "ring has no post-quantum key exchange, but builds without CMake")]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let identity =
            self.identity.map(|(certificate, key)| identity(&provider, certificate, key)).transpose()?;
        let algorithms = provider.signature_verification_algorithms;
        let verifier = Verifier { trust: self.trust, checks_name: self.checks_name, algorithms };
        let builder = ClientConfig::builder_with_provider(provider)
            .with_protocol_versions(self.versions)
            .map_err(|error| error.to_string())?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(verifier));
        Ok(match identity {
            Some(identity) => builder.with_client_cert_resolver(Arc::new(SingleCertAndKey::from(identity))),
            None => builder.with_no_client_auth(),
        })
    }
}

fn identity(provider: &CryptoProvider, certificate: &Path, key: &Path) -> Result<CertifiedKey, String> {
    let bad_key = |why: &str| unusable("private key", key, why);
    let der = PrivateKeyDer::from_pem_slice(&read("private key", key)?)
        .map_err(|_| bad_key("it holds no PEM private key without a passphrase"))?;
    let signer = (provider.key_provider.load_private_key(der))
        .map_err(|_| bad_key("use RSA of 2048 to 4096 bits, ECDSA (P-256, P-384) or Ed25519"))?;
    let identity = CertifiedKey::new(certificates("certificate", certificate)?, signer);
    // Any other complaint about our own certificate, such as its version, is for the server to make.
    if identity.keys_match() == Err(InconsistentKeys::KeyMismatch.into()) {
        return Err(bad_key(&format!("it is not the key of {}", certificate.display())));
    }
    Ok(identity)
}

fn unusable(what: &str, path: &Path, why: &str) -> String {
    format!("cannot use {} as the {what}: {why}", path.display())
}

fn read(what: &str, path: &Path) -> Result<Vec<u8>, String> {
    let mut bytes = Vec::new();
    match File::open(path).and_then(|file| file.take(MAX_PEM_BYTES).read_to_end(&mut bytes)) {
        Ok(_) => Ok(encoding_rs::UTF_8.decode(&bytes).0.into_owned().into_bytes()),
        Err(error) => Err(unusable(what, path, &error.to_string())),
    }
}

fn certificates(what: &str, path: &Path) -> Result<Vec<CertificateDer<'static>>, String> {
    match CertificateDer::pem_slice_iter(&read(what, path)?).collect::<Result<Vec<_>, _>>() {
        Ok(chain) if !chain.is_empty() => Ok(chain),
        _ => Err(unusable(what, path, "it holds no PEM certificate")),
    }
}

/// Reads a directory as OpenSSL does: only the files that are named after a hash, and no dangling link.
fn hashed_certificates(dir: &Path) -> Result<Vec<CertificateDer<'static>>, String> {
    let is_hash = |name: &str| {
        name.split_once('.').is_some_and(|(hash, serial)| {
            hash.len() == 8 && u32::from_str_radix(hash, 16).is_ok() && serial.parse::<u32>().is_ok()
        })
    };
    let entries = dir.read_dir().map_err(|error| unusable(CA, dir, &error.to_string()))?.flatten();
    let links = entries.filter(|entry| entry.file_name().to_str().is_some_and(is_hash));
    let found: Vec<_> = links.flat_map(|link| certificates(CA, &link.path()).unwrap_or_default()).collect();
    if found.is_empty() {
        return Err(unusable(
            CA,
            dir,
            "no certificate in it is named after its hash; run openssl rehash on it",
        ));
    }
    Ok(found)
}

fn detail(error: &CertificateError) -> Option<&webpki::Error> {
    let CertificateError::Other(other) = error else { return None };
    other.0.downcast_ref()
}

/// Says why a handshake failed. `plain` is the advice for a server that does not speak TLS.
pub fn explain(error: &rustls::Error, plain: &str) -> String {
    use rustls::AlertDescription::{HandshakeFailure, ProtocolVersion};
    use rustls::Error::{AlertReceived, General, InvalidCertificate, InvalidMessage, PeerIncompatible};
    match error {
        InvalidCertificate(why) => format!("the server's certificate {}", fault_of_certificate(why)),
        AlertReceived(HandshakeFailure | ProtocolVersion) | PeerIncompatible(_) => {
            "the server and this client agree on no TLS version and cipher, or it wants a client certificate; \
             it must offer TLS 1.2 or later with ECDHE and AES-GCM or ChaCha20"
                .to_owned()
        }
        AlertReceived(alert) => format!(
            "the server rejected this client (TLS alert {}); use a current certificate from a CA that it trusts",
            u8::from(*alert)
        ),
        InvalidMessage(_) => format!("the server does not speak TLS; {plain}"),
        General(why) => why.clone(),
        other => other.to_string(),
    }
}

fn fault_of_certificate(error: &CertificateError) -> String {
    use CertificateError::*;
    match (error, detail(error)) {
        (UnknownIssuer | BadSignature, _) => "is not signed by the configured CA; use the CA that signed it",
        (Expired | ExpiredContext { .. }, _) => "has expired; renew it, or correct this host's clock",
        (NotValidYet | NotValidYetContext { .. }, _) => "is not valid yet; check the clocks of both hosts",
        (NotValidForNameContext { expected, .. }, _) => {
            return format!(
                "has no subjectAltName for {}; add one, or reach the server by a name that it has",
                expected.to_str()
            );
        }
        (InvalidPurpose | InvalidPurposeContext { .. }, _) => {
            "is not meant for a server; issue it again with the extended key usage serverAuth"
        }
        (_, Some(webpki::Error::UnsupportedCertVersion)) => {
            "is X.509 version 1; sign its request again as version 3, as a current ovs-pki does"
        }
        (_, Some(webpki::Error::CaUsedAsEndEntity)) => {
            "is marked as a CA's and is not among the configured ones; configure this very certificate \
             as the CA, or issue one that is not itself a CA"
        }
        _ => {
            "cannot be accepted; issue it and its CA's again as X.509 version 3, signed with SHA-256 or \
             better, with a key that is RSA of at least 2048 bits, P-256, P-384 or Ed25519"
        }
    }
    .to_owned()
}

#[derive(Debug)]
struct Verifier {
    trust: Trust,
    checks_name: bool,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        let (roots, trusted) = match &self.trust {
            Trust::Anyone => return Ok(ServerCertVerified::assertion()),
            Trust::Nobody(why) => return Err(rustls::Error::General(why.clone())),
            Trust::Certificates(roots, trusted) => (roots, trusted),
        };
        let parsed = ParsedCertificate::try_from(certificate)?;
        match verify_server_cert_signed_by_trust_anchor(
            &parsed,
            roots,
            intermediates,
            now,
            self.algorithms.all,
        ) {
            // A certificate that is itself trusted needs no issuer, and OpenSSL marks a self-signed one as
            // a CA's. Both faults are found only after the dates have passed their check.
            Err(rustls::Error::InvalidCertificate(why))
                if trusted.contains(certificate)
                    && (why == CertificateError::UnknownIssuer
                        || matches!(detail(&why), Some(webpki::Error::CaUsedAsEndEntity))) => {}
            outcome => outcome?,
        }
        if self.checks_name {
            verify_server_name(&parsed, name)?;
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        match self.trust {
            Trust::Anyone => Ok(HandshakeSignatureValid::assertion()),
            _ => verify_tls12_signature(message, certificate, signature, &self.algorithms),
        }
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        match self.trust {
            Trust::Anyone => Ok(HandshakeSignatureValid::assertion()),
            _ => verify_tls13_signature(message, certificate, signature, &self.algorithms),
        }
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
