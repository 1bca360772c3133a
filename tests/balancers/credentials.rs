//! `octavia.conf`: logging in, finding the services, and the databases' TLS files.

use serde_json::{Value, json};
use testkit::http::Reply;
use testkit::lb::World;
use testkit::pki::Pki;
use testkit::wait::eventually;

use crate::services::SECRET;
use crate::site::Site;

fn site(config: &str) -> Site {
    let site = Site::new(World::serving().0);
    site.configure(config);
    site
}

fn logins(site: &Site) -> Vec<Value> {
    site.services()
        .requests
        .iter()
        .filter(|r| r.path.ends_with("tokens"))
        .map(|r| r.body["auth"].clone())
        .collect()
}

#[test]
fn neutron_without_credentials_of_its_own_takes_those_of_service_auth() {
    let site = site("[neutron]\nendpoint_type = internalURL");
    site.command(&["plan", "--check"], 0);
    let named = |name| json!({"name": name, "domain": {"id": "default"}});
    let mut user = named("octavia");
    user["password"] = json!(SECRET);
    let auth = json!({"identity": {"methods": ["password"], "password": {"user": user}}, "scope": {"project": named("service")}});
    assert_eq!(logins(&site), [auth.clone(), auth]);
}

#[test]
fn a_password_may_refer_to_another() {
    let site = site("[neutron]\npassword = ${service_auth.password}");
    site.command(&["plan", "--check"], 0);
    assert_eq!(logins(&site)[1]["identity"]["password"]["user"]["password"], SECRET);
}

#[test]
fn an_application_credential_and_an_endpoint_override_serve_neutron_alone() {
    let site = site("");
    let base = site.services().base.clone();
    site.configure(&format!(
        "[neutron]\nauth_type = v3applicationcredential\nauth_url = {base}/identity/v3/\nendpoint_override = {base}/neutron\n\
         application_credential_id = abc\napplication_credential_secret = {SECRET}"
    ));
    site.command(&["plan", "--check"], 0);
    let credential = json!({"id": "abc", "secret": SECRET});
    assert_eq!(
        logins(&site)[1],
        json!({"identity": {"methods": ["application_credential"], "application_credential": credential}})
    );
}

#[test]
fn a_mistake_in_the_configuration_is_named() {
    let site = site("");
    for (lines, error) in [
        ("[service_auth]\nregion_name = west", "no internal endpoint of type load-balancer in west"),
        ("[service_auth]\nregion_name =", "several regions have a load-balancer endpoint; set region_name"),
        ("[service_auth]\npassword = correct horse battery", "HTTP 401: The request requires authentication"),
        ("[service_auth]\npassword =", "cannot use [service_auth] to reach Octavia: password is not set"),
        ("[service_auth]\nauth_type = v3oidc", "set auth_type to password, v3applicationcredential or none"),
        ("[service_auth]\nauth_url = keystone", "[service_auth] auth_url: it must be an http or https URL"),
        ("[service_auth]\ndefault_domain_id =", "neither user_domain_name nor user_domain_id is set"),
        ("[service_auth]\nvalid_interfaces = Internal", "it must name public, internal or admin"),
        ("[neutron]\ntimeout = -1", "[neutron] timeout: it must be a number of seconds above 0"),
        ("[ovn]\novn_nb_connection = ptcp:6641", "is how a server listens"),
        ("[ovn_reconciler]\naudit_interval = 0", "audit_interval: it must be a number of seconds"),
    ] {
        std::fs::write(site.path("more.conf"), lines).unwrap();
        let (_, stderr) =
            site.bare(&["plan", "--octavia-config=octavia.conf", "--octavia-config=more.conf"], 2);
        assert!(stderr.contains(error), "{lines}: {stderr}");
    }
}

#[test]
fn a_revoked_token_is_replaced_once_for_all_requests() {
    let site = site("");
    let daemon = site.leader();
    let polls = site.services().count("GET", "loadbalancers");
    site.services().tokens.clear();
    eventually("more polls", || site.services().count("GET", "loadbalancers") > polls + 12);
    assert_eq!(logins(&site).len(), 3);
    assert!(daemon.state().sources.iter().all(|source| source.problem.is_none()));
}

#[test]
fn a_token_is_renewed_in_time_and_outlasts_a_keystone_that_is_down() {
    let (world, service) = World::serving();
    let site = Site::new(world);
    site.services().token_seconds = 1;
    let _daemon = site.leader();
    site.services().fault =
        Some(Box::new(|request, _| request.path.ends_with("tokens").then(|| Reply::new(503, ""))));
    eventually("renewals", || logins(&site).len() > 3);
    site.change(|world| world.delete(service.lb));
    site.await_status(service.lb, "gone");
}

#[test]
fn a_redirect_does_not_carry_the_password_anywhere() {
    let site = site("");
    let headers = format!("location: {}/moved\r\n", site.services().base);
    site.services().fault =
        Some(Box::new(move |_, _| Some(Reply { headers: headers.clone(), ..Reply::new(307, "") })));
    assert!(site.command(&["plan"], 2).1.contains("HTTP 307"));
    assert_eq!(site.services().count("POST", "moved"), 0);
}

#[test]
fn each_database_has_tls_files_of_its_own() {
    let site = site("[ovn]");
    let authorities = [("nb", Pki::create()), ("sb", Pki::create())];
    for (name, pki) in &authorities {
        let mut services = site.services();
        let server = if *name == "nb" { &mut services.nb } else { &mut services.sb };
        site.configure(&format!("ovn_{name}_connection = {}", server.listen(Some(&pki.issue("server")))));
        let files = pki.issue("client");
        for (option, file) in [
            ("private_key", files.private_key),
            ("certificate", files.certificate),
            ("ca_cert", files.ca_cert),
        ] {
            site.configure(&format!("ovn_{name}_{option} = {}", file.display()));
        }
    }
    site.command(&["plan", "--check"], 0);
}
