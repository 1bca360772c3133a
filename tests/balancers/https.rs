//! Which servers are trusted, with certificates that OpenSSL made.

use std::fs;
use std::path::PathBuf;
use std::process::Command;
use std::sync::Arc;

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::WebPkiClientVerifier;
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{RootCertStore, ServerConfig, SupportedProtocolVersion};
use tempfile::TempDir;
use testkit::lb::World;
use testkit::process::run;

use crate::PROGRAM;
use crate::site::Site;

const HOST: &str = "-addext subjectAltName=IP:127.0.0.1";
const SIGNED: &str = "-CA ca.pem -CAkey ca.key -addext basicConstraints=CA:FALSE";

/// Holds `NAME.pem` and `NAME.key` for each certificate.
struct Certificates(TempDir);

impl Certificates {
    fn new(certificates: &[(&str, &str)]) -> Self {
        let all = Self(TempDir::new().unwrap());
        for (name, more) in certificates {
            all.openssl(&format!(
                "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN={name} \
                 -keyout {name}.key -out {name}.pem {more}"
            ));
        }
        all
    }

    fn openssl(&self, args: &str) {
        run(self.0.path(), "openssl", &Vec::from_iter(args.split_whitespace()));
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn certificate(&self, name: &str) -> CertificateDer<'static> {
        CertificateDer::from_pem_file(self.path(&format!("{name}.pem"))).unwrap()
    }

    fn serve(&self, name: &str) -> Site {
        self.serve_with(name, None, rustls::DEFAULT_VERSIONS)
    }

    fn serve_with(
        &self,
        name: &str,
        client_ca: Option<&str>,
        versions: &[&'static SupportedProtocolVersion],
    ) -> Site {
        #[allow(deprecated, reason = "the provider that the program uses")]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let key = PrivateKeyDer::from_pem_file(self.path(&format!("{name}.key"))).unwrap();
        let key = CertifiedKey::new(
            vec![self.certificate(name)],
            provider.key_provider.load_private_key(key).unwrap(),
        );
        let clients = client_ca.map_or_else(WebPkiClientVerifier::no_client_auth, |ca| {
            let mut roots = RootCertStore::empty();
            roots.add(self.certificate(ca)).unwrap();
            WebPkiClientVerifier::builder_with_provider(roots.into(), provider.clone()).build().unwrap()
        });
        let tls = ServerConfig::builder_with_provider(provider).with_protocol_versions(versions).unwrap();
        let tls =
            tls.with_client_cert_verifier(clients).with_cert_resolver(Arc::new(SingleCertAndKey::from(key)));
        Site::with_tls(World::serving().0, Some(Arc::new(tls)))
    }

    /// Plans in the certificates' directory with more lines for `[service_auth]`. Lines in upper case set
    /// variables. The plan must succeed, or with a `refusal` fail in those words before any request.
    #[track_caller]
    fn expect(&self, site: &Site, lines: &str, refusal: Option<&str>) {
        let (variables, options): (Vec<_>, Vec<_>) =
            lines.lines().partition(|line| line.starts_with(char::is_uppercase));
        fs::write(self.path("more.conf"), format!("[service_auth]\n{}", options.join("\n"))).unwrap();
        site.services().requests.clear();
        let mut command = Command::new(PROGRAM);
        command.args(["plan", "--check", "--octavia-config"]).arg(site.path("octavia.conf"));
        command.arg("--octavia-config=more.conf").current_dir(self.0.path()).env_clear();
        // The system's certificates are this one file, which need not exist.
        command
            .env("SSL_CERT_FILE", "system.pem")
            .envs(variables.iter().map(|line| line.split_once('=').unwrap()));
        let output = command.output().unwrap();
        let said = String::from_utf8(output.stderr).unwrap();
        assert_eq!(output.status.code(), Some(if refusal.is_some() { 2 } else { 0 }), "{lines}: {said}");
        assert!(said.contains(refusal.unwrap_or_default()), "{lines}: {said}");
        assert_eq!(site.services().requests.is_empty(), refusal.is_some(), "{lines}");
    }
}

#[test]
fn the_ca_comes_from_a_file_a_hashed_directory_a_variable_or_the_system() {
    let all = Certificates::new(&[("ca", ""), ("wrong", ""), ("server", &format!("{SIGNED} {HOST}"))]);
    let pem = fs::read_to_string(all.path("ca.pem")).unwrap();
    for dir in ["hashed", "plain"] {
        fs::create_dir(all.path(dir)).unwrap();
        fs::write(all.path(dir).join("ca.pem"), &pem).unwrap();
    }
    all.openssl("rehash hashed");
    fs::write(all.path("windows.pem"), format!("\u{feff}{}", pem.replace('\n', "\r\n"))).unwrap();
    let (site, unknown) = (all.serve("server"), Some("is not signed by the configured CA"));
    for (lines, refusal) in [
        ("cafile = ca.pem", None),
        ("cafile = windows.pem", None),
        ("cafile = server.pem", None),
        ("cafile = hashed", None),
        ("cafile = plain", Some("run openssl rehash")),
        ("cafile = wrong.pem", unknown),
        (
            "cafile = ca.key",
            Some("cafile: cannot use ca.key as the CA certificate: it holds no PEM certificate"),
        ),
        ("cafile = absent", Some("cafile: cannot use absent as the CA certificate: No such file")),
        ("cafile = absent\ninsecure = true", None),
        ("REQUESTS_CA_BUNDLE=ca.pem\nCURL_CA_BUNDLE=wrong.pem", None),
        ("REQUESTS_CA_BUNDLE=\nCURL_CA_BUNDLE=hashed", None),
        ("REQUESTS_CA_BUNDLE=absent", Some("REQUESTS_CA_BUNDLE: cannot use absent")),
        ("REQUESTS_CA_BUNDLE=ca.pem\ncafile = wrong.pem", unknown),
        ("SSL_CERT_FILE=ca.pem", None),
        ("SSL_CERT_FILE=ca.pem\nREQUESTS_CA_BUNDLE=wrong.pem", unknown),
        ("", Some("this system has no CA certificates")),
    ] {
        all.expect(&site, lines, refusal);
    }
    let plain = Site::new(World::serving().0);
    all.expect(&plain, "cafile = absent", None);
    let url = site.services().base.clone();
    site.configure(&format!("[service_auth]\nauth_url = {}/identity", plain.services().base));
    plain.services().base = url;
    all.expect(&site, "cafile = absent", Some("cafile: cannot use absent"));
}

#[test]
fn a_self_signed_certificate_is_trusted_as_its_own_ca_if_its_name_and_dates_are_right() {
    let all = Certificates::new(&[
        ("server", HOST),
        ("twin", HOST),
        ("elsewhere", "-addext subjectAltName=DNS:elsewhere.example"),
        ("expired", HOST),
    ]);
    all.openssl("x509 -in expired.pem -key expired.key -days -1 -out expired.pem");
    let site = all.serve("server");
    all.expect(&site, "cafile = server.pem", None);
    all.expect(&site, "cafile = twin.pem", Some("configure this very certificate as the CA"));
    for (name, refusal) in [("elsewhere", "has no subjectAltName for 127.0.0.1"), ("expired", "has expired")]
    {
        let site = all.serve(name);
        all.expect(&site, &format!("cafile = {name}.pem"), Some(refusal));
        all.expect(&site, "insecure = true", None);
    }
}

#[test]
fn a_client_certificate_and_the_least_version_are_used() {
    let all = Certificates::new(&[("ca", ""), ("client", SIGNED), ("server", &format!("{SIGNED} {HOST}"))]);
    let both = ["client.key", "client.pem"].map(|name| fs::read(all.path(name)).unwrap());
    fs::write(all.path("both.pem"), both.concat()).unwrap();
    let site = all.serve_with("server", Some("ca"), &[&rustls::version::TLS12]);
    site.configure("[service_auth]\ncafile = ca.pem");
    for (lines, refusal) in [
        ("certfile = client.pem\nkeyfile = client.key", None),
        ("certfile = both.pem", None),
        ("certfile = client.pem", Some("it holds no PEM private key")),
        ("certfile = client.pem\nkeyfile = ca.key", Some("it is not the key of client.pem")),
        ("certfile = both.pem\ntls_min_version = 1.3", Some("agree on no TLS version")),
    ] {
        all.expect(&site, lines, refusal);
    }
}
