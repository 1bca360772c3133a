//! The options of load balancers, from `octavia.conf` to their effective values.

use std::path::Path;
use std::time::Duration;

use super::*;

const LOGIN: &str = "[service_auth]\nauth_type = password\nauth_url = http://192.0.2.1/v3\nusername = octavia\n\
    password = hunter2\nproject_name = service\ndefault_domain_id = default\n";

fn load_octavia(files: &[(&str, &str)]) -> Result<(BalancerOptions, Vec<String>), String> {
    let dir = TempDir::new().unwrap();
    files.iter().for_each(|(name, text)| fs::write(dir.path().join(name), text).unwrap());
    let paths: Vec<_> = files.iter().map(|(name, _)| dir.path().join(name)).collect();
    let shorten = |text: String| text.replace(&format!("{}/", dir.path().display()), "");
    let (options, warnings) = BalancerOptions::load(&paths).map_err(|error| shorten(error.to_string()))?;
    Ok((options, warnings.into_iter().map(|warning| shorten(warning.text)).collect()))
}

fn with_login(lines: &str) -> Result<(BalancerOptions, Vec<String>), String> {
    load_octavia(&[("login.conf", LOGIN), ("a.conf", lines)])
}

#[test]
fn every_bad_value_is_reported_once_with_its_place() {
    let error =
        with_login("[service_auth]\ninsecure = maybe\n[ovn_reconciler]\npoll_interval = 0").err().unwrap();
    assert_eq!(
        error.lines().collect::<Vec<_>>(),
        [
            "a.conf:4: [ovn_reconciler] poll_interval: it must be a number of seconds from 0.01 to 10000000",
            "a.conf:2: [service_auth] insecure: \"maybe\" is not a boolean; write true or false",
        ]
    );
}

#[test]
fn a_bad_value_is_only_a_warning_if_this_kind_of_login_does_not_use_it() {
    let (_, warnings) = with_login("[service_auth]\napplication_credential_secret = a$b").unwrap();
    assert_eq!(warnings.len(), 1);
    assert!(warnings[0].ends_with("(ignored, as this configuration does not use it)"), "{warnings:?}");
    assert!(with_login("[service_auth]\npassword = a$b").is_err());
    let domains = "[service_auth]\nuser_domain_name = $none\nproject_domain_name = $none";
    assert!(with_login(domains).is_err());
    assert_eq!(with_login(&format!("{domains}\nuser_id = a\nproject_id = b")).unwrap().1.len(), 2);
}

#[test]
fn a_value_of_only_spaces_is_unset_unless_it_is_a_password() {
    let (options, _) =
        with_login("[ovn_reconciler]\npoll_interval = ' '\n[service_auth]\npassword = ' '").unwrap();
    assert_eq!((options.poll_interval, options.octavia.password), (Duration::from_secs(2), Some(" ".into())));
}

#[test]
fn the_databases_share_tls_files_and_their_timers_have_limits() {
    let (options, _) = with_login(
        "[ovn]\novn_nb_private_key = key\novn_sb_certificate = cert\novn_nb_ca_cert = nb\novn_sb_ca_cert = sb\n\
         ovsdb_probe_interval = 5\novsdb_retry_max_interval = 180",
    )
    .unwrap();
    for (database, port, ca) in [(options.northbound(), 6641, "nb"), (options.southbound(), 6642, "sb")] {
        let tls = database.tls.unwrap();
        assert_eq!([tls.private_key, tls.certificate, tls.ca_cert], ["key", "cert", ca].map(Path::new));
        assert_eq!(database.remotes.to_string(), format!("tcp:127.0.0.1:{port}"));
        assert_eq!(
            (database.probe, database.max_backoff),
            (Some(Duration::from_secs(1)), Duration::from_secs(8))
        );
    }
    assert_eq!(with_login("[ovn]\novsdb_probe_interval = 0").unwrap().0.northbound().probe, None);
}

#[test]
fn the_printed_toml_reads_back_the_same_once_the_passwords_are_added() {
    let lines =
        "[neutron]\ntenant-name = other\nendpoint_type = internalURL\ntimeout = 2.5\ntls_min_version = 1.3";
    let printed = with_login(lines).unwrap().0.to_toml();
    assert!(!printed.contains("hunter2") && printed.contains("project_name = \"other\""), "{printed}");
    let passwords = "service_auth.password = 'a'\nneutron.password = 'b'";
    let (again, warnings) = load_octavia(&[("a.toml", &printed), ("b.toml", passwords)]).unwrap();
    assert_eq!((again.to_toml(), warnings), (printed, Vec::new()));
}
