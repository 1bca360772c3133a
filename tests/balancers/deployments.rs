//! `octavia.conf` as deployment tools and people write it.

use std::collections::BTreeSet;
use std::fs;

use ovn_reconciler::lb::{self, Config};
use ovn_reconciler::status::BalancerStatus;
use testkit::lb::World;
use testkit::wait::eventually;
use tokio::sync::watch;

use crate::services::SECRET;
use crate::site::Site;

fn site() -> Site {
    Site::new(World::serving().0)
}

/// Starts a daemon that, unlike that of `Site::daemon`, knows which file its configuration came from.
fn start(config: Config) -> watch::Receiver<BalancerStatus> {
    tokio::runtime::Builder::new_current_thread().build().unwrap().block_on(lb::spawn(config)).unwrap()
}

fn load(site: &Site) -> Config {
    Config::load(&[site.path("octavia.conf")]).unwrap().0
}

/// Replaces the site's `[service_auth]`. `LOGIN` stands for the lines that log in.
fn rewrite(site: &Site, accounts: &str) {
    let before = fs::read_to_string(site.path("octavia.conf")).unwrap();
    let login = format!(
        "auth_type = password\nauth_url = {}/identity/v3\nusername = octavia\npassword = {SECRET}\n\
         project_name = service\nuser_domain_name = Default\nproject_domain_name = Default",
        site.services().base
    );
    let rest = &before[before.find("[ovn]").unwrap()..];
    fs::write(site.path("octavia.conf"), format!("{}\n{rest}", accounts.replace("LOGIN", &login))).unwrap();
}

/// Of the catalogue's endpoints, only the internal ones of the region `north` answer.
#[test]
fn the_region_and_the_interface_hold_for_both_services_wherever_a_tool_writes_them() {
    let site = site();
    for (tool, accounts) in [
        (
            "openstack-ansible",
            "[service_auth]\ninsecure = False\nLOGIN\nregion_name = north\nvalid_interfaces = internal\n\
             [neutron]\nauth_section = service_auth",
        ),
        (
            "kolla-ansible",
            "[service_auth]\nLOGIN\ncafile =\nmemcache_secret_key = key\n\
             [neutron]\nLOGIN\nregion_name = north\nvalid_interfaces = internal\ncafile =",
        ),
        (
            "the charm, with Keystone in another region",
            "[service_auth]\nauth_section = keystone_authtoken\n[keystone_authtoken]\nLOGIN\nregion_name = south\n\
             [neutron]\nregion_name = north\nendpoint_type = internalURL",
        ),
        (
            "octavia-operator",
            "[service_auth]\nLOGIN\nregion_name=north\n[neutron]\nregion_name=north\nendpoint_type=internalURL",
        ),
    ] {
        rewrite(&site, accounts);
        site.services().requests.clear();
        assert_eq!(site.command(&["plan", "--check"], 0).1, "", "{tool}");
        let asked = |request: &testkit::http::Request| request.path.split('/').nth(1).unwrap().to_owned();
        let asked: BTreeSet<_> = site.services().requests.iter().map(asked).collect();
        assert_eq!(Vec::from_iter(asked), ["identity", "neutron", "octavia"], "{tool}");
    }
}

/// Returns the region and the interfaces of Octavia and of Neutron.
fn places(site: &Site, accounts: &str) -> [String; 2] {
    rewrite(site, accounts);
    let printed: toml::Table = site.command(&["config"], 0).0.parse().unwrap();
    ["service_auth", "neutron"].map(|section| {
        let option = |name| printed[section].get(name).map_or("any", |value| value.as_str().unwrap());
        format!("{} {}", option("region_name"), option("valid_interfaces"))
    })
}

#[test]
fn a_section_keeps_what_it_says_itself() {
    let site = site();
    let north = "[service_auth]\nLOGIN\nregion_name = north\nvalid_interfaces = admin\n[neutron]\n";
    assert_eq!(
        places(&site, &format!("{north}region_name = south\nendpoint_type = internalURL")),
        ["north admin", "south internal"]
    );
    assert_eq!(places(&site, &format!("{north}LOGIN")), ["north admin", "any public"]);
    assert_eq!(
        places(&site, "[service_auth]\nLOGIN\n[neutron]\nvalid_interfaces = internal"),
        ["any internal,public", "any internal"]
    );
}

#[test]
fn the_drop_in_directory_is_read_after_its_file_unless_a_directory_is_named() {
    let site = site();
    site.configure("[service_auth]\npassword = stale");
    for dir in ["octavia.conf.d", "other"] {
        fs::create_dir(site.path(dir)).unwrap();
    }
    for (name, password) in [("10.conf", "older"), ("20.conf", SECRET), ("30.conf.rpmsave", "oldest")] {
        fs::write(site.path("octavia.conf.d").join(name), format!("[service_auth]\npassword = {password}"))
            .unwrap();
    }
    site.command(&["plan", "--check"], 0);
    let (_, stderr) = site.bare(&["plan", "--octavia-config=octavia.conf", "--octavia-config=other"], 2);
    assert!(stderr.contains("HTTP 401"), "{stderr}");
}

#[test]
fn a_refused_password_is_sent_once_and_the_file_is_read_until_it_has_another() {
    let (world, service) = World::serving();
    let site = Site::new(world);
    site.configure("[service_auth]\npassword = stale");
    let logins = || site.services().count("POST", "tokens");
    let (report, _) = site.command(&["check"], 1);
    assert_eq!((report.matches("a daemon waits 5 minutes").count(), logins()), (2, 1), "{report}");

    let daemon = start(load(&site));
    // Only a reload may move the daemon to another Keystone.
    let base = site.services().base.clone();
    site.configure(&format!("auth_url = {base}/another"));
    eventually("three audits", || daemon.borrow().audits >= 3);
    assert_eq!(logins(), 2);

    site.configure(&format!("auth_url = {base}/identity\npassword = {SECRET}"));
    site.change(|world| world.delete(service.lb));
    site.await_status(service.lb, "gone");
    let is_stale = |request: &&testkit::http::Request| request.body.to_string().contains("stale");
    assert_eq!(site.services().requests.iter().filter(is_stale).count(), 2);
}

#[test]
fn a_password_that_was_changed_in_the_file_is_taken_when_keystone_refuses_the_old_one() {
    let (world, service) = World::serving();
    let site = Site::new(world);
    site.configure("[service_auth]\npassword = stale");
    let stale = load(&site);
    site.configure(&format!("password = {SECRET}"));
    let _daemon = start(stale);
    site.change(|world| world.delete(service.lb));
    site.await_status(service.lb, "gone");
    // One with the old password, and one for each service with the new.
    assert_eq!(site.services().count("POST", "tokens"), 3);
}

#[test]
fn a_typing_error_is_pointed_out() {
    let site = site();
    let warnings = |lines: &str| {
        fs::write(site.path("more.conf"), lines).unwrap();
        site.command(&["config", "--octavia-config=more.conf"], 0).1
    };
    for (lines, warning) in [
        (
            "[ovn_reconciler]\naudit_intervall = 9",
            "2: unknown option [ovn_reconciler] audit_intervall is ignored; did you mean audit_interval?",
        ),
        (
            "[ovn]\novn_sb_connection =",
            "2: [ovn] ovn_sb_connection: it is empty, so the server is looked for on this host",
        ),
        (
            "[neutron]\npassword = a # new",
            "2: [neutron] password: the comment is part of the value; give it a line of its own, with no indentation",
        ),
        ("[ovn_reconciler]\ncolour = red", "2: unknown option [ovn_reconciler] colour is ignored"),
        (
            "[ovn-reconciler]",
            "1: unknown section [ovn-reconciler] is ignored; did you mean [ovn_reconciler]?",
        ),
        ("[ovn]\npoll_interval = 9", "2: poll_interval is ignored in [ovn]; move it to [ovn_reconciler]"),
        (
            "[DEFAULT]\novn_sb_connection = tcp:a",
            "2: ovn_sb_connection is ignored in [DEFAULT]; move it to [ovn]",
        ),
        ("[neutron]\nca_file = /a", "2: unknown option [neutron] ca_file is ignored; did you mean cafile?"),
        (
            "[neutron]\nversion = 2\n  region_name = a",
            "3: this line is indented, so it is part of the value of version; remove the indentation",
        ),
        (
            "[DEFAULT]\nconfig_source = vault",
            "2: config_source is not followed; put the options that it supplies in a file",
        ),
    ] {
        assert_eq!(warnings(lines), format!("warning: more.conf:{warning}\n"));
    }
    let octavias_own = "[ovs]\n[nova]\nregion_name = a\n[driver_agent]\nstats_socket_path = /a\nget_socket_path = /b\n\
        [service_auth]\nauth_uri = a\npassword = #it's\nmemcached_servers = b\n[ovn]\novsdb_connection_timeout =\n[neutron]\nservice_name =";
    assert_eq!(warnings(octavias_own), "");

    site.configure("pol_interval = 9");
    let (report, _) = site.command(&["check"], 0);
    assert!(report.contains("warning  configuration") && report.contains("poll_interval?"), "{report}");
    site.configure("[service_auth]\npassword =\npasword = a");
    assert!(site.command(&["plan"], 2).1.contains("did you mean password?"));
}

#[test]
fn config_prints_the_options_of_load_balancers() {
    let site = site();
    site.configure("audit_interval = 60\n[neutron]\ntimeout = 2.5");
    let printed: toml::Table = site.command(&["config", "--sb=tcp:2001:db8::9:6642"], 0).0.parse().unwrap();
    let expected: toml::Table =
        "poll_interval = 0.1\naudit_interval = 60\nreport_timeout = 30".parse().unwrap();
    assert_eq!(printed["ovn_reconciler"], expected.into());
    assert_eq!(printed["ovn"]["ovn_nb_connection"], site.services().nb.remote().into());
    assert_eq!(printed["ovn"]["ovn_sb_connection"], "tcp:[2001:db8::9]:6642".into());
    assert_eq!(
        (&printed["neutron"]["username"], &printed["neutron"]["timeout"]),
        (&"octavia".into(), &2.5.into())
    );
    assert_eq!(printed["state_dir"], "/run/ovn-reconciler-octavia".into());
    assert!(!printed.contains_key("driver"));

    fs::write(site.path("node.toml"), "bgp_AS = 7").unwrap();
    let (both, _) = site.command(&["config", "--config-file=node.toml"], 0);
    assert!(both.contains("\n# audit_interval = 60\n"), "{both}");
    fs::write(site.path("both.toml"), both).unwrap();
    let node = site.bare(&["config", "--config-file=node.toml"], 0);
    assert_eq!(site.bare(&["config", "--config-file=both.toml"], 0), node);
}
