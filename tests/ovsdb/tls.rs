//! Certificates that must be accepted, and the messages for those that cannot be.

use std::sync::Arc;

use ovn_reconciler::ovsdb::{Cause, Client, Error, Options, fetch};
use reconcilers::db::Conditions;
use testkit::ovsdb::Server;
use testkit::pki::{Identity, Pki};
use testkit::process::run;

use crate::zoo::*;

fn serve(identity: &Identity) -> (Server, String) {
    let mut server = standalone();
    let remote = server.listen(Some(identity));
    (server, remote)
}

fn with(remote: &str, tls: &Identity) -> Options {
    Options { tls: Some(crate::zoo::tls(tls)), ..options(remote) }
}

#[track_caller]
fn assert_says(error: Error, expected: &str) {
    assert!(error.to_string().contains(expected), "{error}");
}

/// Signs the request of `identity` again, with other options for `openssl ca`.
fn reissue(pki: &Pki, identity: &Identity, name: &str, args: &[&str]) -> Identity {
    let ca = pki.dir().join("pki/switchca");
    let certificate = pki.dir().join(name);
    let (key, out) = (identity.private_key.to_str().unwrap(), certificate.to_str().unwrap());
    run(
        &ca,
        "openssl",
        &["req", "-new", "-key", key, "-subj", &format!("/O=Open vSwitch/CN={name}"), "-out", "request"],
    );
    run(
        &ca,
        "openssl",
        &[&["ca", "-config", "ca.cnf", "-batch", "-in", "request", "-out", out], args].concat(),
    );
    Identity { certificate, ..identity.clone() }
}

#[tokio::test]
async fn a_server_is_trusted_by_its_chain_alone_and_each_refusal_names_its_cause() {
    let (pki, other) = (Pki::create(), Pki::create());
    let (identity, client, stranger) = (pki.issue("server"), pki.issue("client"), other.issue("client"));
    let (mut server, remote) = serve(&identity);
    assert_eq!(names(&fetch(&with(&remote, &client), ZOO).await.unwrap().view()), "ant");
    let refusal = async |remote: &str, tls: &Identity| fetch(&with(remote, tls), ZOO).await.unwrap_err();

    let error = refusal(&remote, &Identity { ca_cert: stranger.ca_cert.clone(), ..client.clone() }).await;
    assert!(matches!(error.cause, Cause::Tls(_)), "{error}");
    assert_says(error, "not signed by the configured CA");
    // The server's alert may be overtaken by its closing the connection.
    assert_says(
        refusal(&remote, &Identity { ca_cert: client.ca_cert.clone(), ..stranger }).await,
        "this client",
    );
    assert_says(refusal(&remote.replace("ssl:", "tcp:"), &client).await, "ssl:");
    assert_says(refusal(&server.listen(None).replace("tcp:", "ssl:"), &client).await, "tcp:");

    // Without extensions, OpenSSL before 3.2 issues version 1, which a client may still present.
    fetch(&with(&remote, &reissue(&pki, &client, "plain", &[])), ZOO).await.unwrap();

    let cases = [
        ("expired", &["-startdate", "20000101000000Z", "-enddate", "20010101000000Z"][..], "has expired"),
        ("early", &["-startdate", "21000101000000Z", "-enddate", "21010101000000Z"], "not valid yet"),
        ("authority", &[], "not itself a CA"),
    ];
    for (name, args, expected) in cases {
        let extensions = ["-extensions", if args.is_empty() { "ca_cert" } else { "usr_cert" }];
        let (_server, remote) = serve(&reissue(&pki, &identity, name, &[args, &extensions].concat()));
        assert_says(refusal(&remote, &client).await, expected);
    }
}

#[tokio::test]
async fn one_self_signed_certificate_can_serve_both_sides() {
    let dir = tempfile::tempdir().unwrap();
    let args =
        "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=ovn -keyout key -out pem";
    run(dir.path(), "openssl", &Vec::from_iter(args.split(' ')));
    let [private_key, certificate, ca_cert] = ["key", "pem", "pem"].map(|name| dir.path().join(name));
    let both = Identity { private_key, certificate, ca_cert };
    let (_server, remote) = serve(&both);
    assert_eq!(names(&fetch(&with(&remote, &both), ZOO).await.unwrap().view()), "ant");
}

#[tokio::test]
async fn unusable_files_fail_at_once_and_renewed_ones_are_read_at_the_next_connection() {
    let pki = Pki::create();
    let (identity, client) = (pki.issue("server"), pki.issue("client"));
    let (mut server, remote) = serve(&identity);
    let spawn = |options| Client::<Zoo>::spawn(options, Conditions::default(), Arc::default()).map(drop);
    assert_says(spawn(options(&remote)).unwrap_err(), "configure a private key");
    let absent = Identity { ca_cert: pki.dir().join("absent"), ..client.clone() };
    let cases = [
        (absent.clone(), "absent as the CA certificate: No such file"),
        (Identity { certificate: client.private_key.clone(), ..client.clone() }, "no PEM certificate"),
        (Identity { private_key: client.certificate.clone(), ..client.clone() }, "no PEM private key"),
        (Identity { private_key: identity.private_key.clone(), ..client.clone() }, "is not the key of"),
    ];
    for (tls, expected) in cases {
        assert_says(spawn(with(&remote, &tls)).unwrap_err(), expected);
    }
    spawn(with(&server.remote(), &absent)).unwrap();

    let trusted = Identity { ca_cert: pki.dir().join("trusted"), ..client.clone() };
    std::fs::copy(pki.dir().join("pki/controllerca/cacert.pem"), &trusted.ca_cert).unwrap();
    server.kill();
    server.add_args(["--ssl-protocols=TLSv1.2".into()]);
    server.start();
    let watched = Watched::new(with(&remote, &trusted), Conditions::default());
    watched.fails(|cause| matches!(cause, Cause::Tls(_))).await;
    std::fs::copy(&client.ca_cert, &trusted.ca_cert).unwrap();
    watched.shows("ant").await;
}
