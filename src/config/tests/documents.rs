//! The model against what is written from it and about it: settings, TOML, snapshots and the manual.

use std::net::Ipv4Addr;
use std::path::Path;
use std::time::Duration;

use reconcilers::net::Asn;
use reconcilers::settings::{
    AnnounceWith, Driver, EvpnSettings, ExposingMethod, LocalOvnSettings, Settings, Steering,
    TenantAdvertisement, TenantNetworks, Tenants,
};

use super::*;
use crate::config::balancers::options::{ACCOUNT, GENERAL};
use crate::config::table::Table;

#[test]
fn no_file_gives_the_defaults() {
    assert_eq!(clean(load_files(&[], &[])), Config::default());
    assert_eq!(Config::default().settings(), Settings::default());
}

#[test]
fn the_sample_sets_every_option() {
    let (config, defaults) = (everything(), Config::default());
    for spec in specs() {
        assert_ne!((spec.get)(&config), (spec.get)(&defaults), "set {} in everything.conf", spec.key);
    }
}

#[test]
fn every_option_reaches_the_settings() {
    let settings = everything().settings();
    let scopes = [1, 2].map(|n| format!("2237917c-7b12-4e9a-8c0c-5a4a5b1f000{n}"));
    let tenants = Tenants {
        expose: TenantNetworks::All,
        advertisement: TenantAdvertisement::Subnet,
        require_snat_disabled: true,
        address_scopes: scopes.into(),
    };
    let evpn = EvpnSettings {
        local_ip: "2001:db8::1".parse().ok(),
        nic: "vtep0".parse().ok(),
        udp_port: 8472,
        delete_vrf_on_disconnect: false,
        expose_unannotated: false,
    };
    let local_ovn = LocalOvnSettings {
        external_nics: ["eth1", "eth2"].map(|nic| nic.parse().unwrap()).into(),
        peer_ips: ["100.64.0.1", "100.64.1.1"].map(|ip| ip.parse().unwrap()).into(),
        pool: ["172.24.4.1/24", "2001:db8:4::/48"].map(|net| net.parse().unwrap()).into(),
        chassis_id: "edge".into(),
        bfd: false,
    };
    assert_eq!(
        (settings.driver, settings.method, settings.asn),
        (Driver::Northbound, ExposingMethod::Ovn, Asn(65546))
    );
    assert_eq!(
        (settings.nic.as_str(), settings.vrf.as_str(), settings.vrf_table),
        ("announce", "cloud", 1000)
    );
    assert_eq!((settings.steering, settings.announce_with), (Steering::Table, AnnounceWith::Route));
    assert_eq!(
        settings.protected_prefixes.iter().map(ToString::to_string).collect::<Vec<_>>(),
        ["10.0.0.0/8", "192.0.2.53/32", "2001:db8:f::/48", "2001:db8::53/128"]
    );
    assert_eq!(settings.router_id, Some(Ipv4Addr::new(192, 0, 2, 1)));
    assert_eq!((settings.tenants, settings.evpn, settings.local_ovn), (tenants, evpn, local_ovn));
    let gua = clean(load_ini("expose_ipv6_gua_tenant_networks = true"));
    assert_eq!(gua.settings().tenants.expose, TenantNetworks::GlobalIpv6);
}

#[test]
fn the_printed_toml_reads_back_the_same() {
    let odd = Config { state_dir: "/a$b \"c\" #\\\n'".into(), ..Config::default() };
    for config in [Config::default(), everything(), odd] {
        assert_eq!(clean(load_toml(&config.to_toml())), config);
    }
}

#[test]
fn a_snapshot_keeps_the_configuration() {
    let read = |json: &str| serde_json::from_str::<Config>(json);
    assert_eq!(read(&serde_json::to_string(&everything()).unwrap()).unwrap(), everything());
    assert_eq!(read("{}").unwrap(), Config::default());
    let one_option = r#"{"DEFAULT": {"bgp_AS": "7"}}"#;
    assert_eq!(read(one_option).unwrap(), Config { bgp_as: Asn(7), ..Config::default() });
    let error = read(r#"{"DEFAULT": {"bgp_as": "7"}}"#).unwrap_err();
    assert!(error.to_string().starts_with("bgp_as: unknown option"), "{error}");
}

#[test]
fn a_snapshot_cannot_carry_a_value_that_a_file_could_not() {
    for options in [r#"{"bgp_vrf": "a;b"}"#, r#"{"bgp_vrf_table_id": 254}"#] {
        let error = serde_json::from_str::<Config>(&format!(r#"{{"DEFAULT": {options}}}"#)).unwrap_err();
        assert!(error.to_string().starts_with("bgp_vrf"), "{error}");
    }
}

#[test]
fn each_database_has_its_own_remote_and_certificates() {
    let config = everything();
    let southbound = config.southbound(Some("tcp:192.0.2.99:6642")).unwrap();
    assert_eq!(southbound.remotes.to_string(), "ssl:192.0.2.10:6642,ssl:[2001:db8::11]:6642");
    assert_eq!(southbound.timeout, Duration::from_secs(20));
    for (options, name) in [(southbound, "sb"), (config.northbound(None).unwrap(), "nb")] {
        let tls = options.tls.unwrap();
        let files = [tls.private_key, tls.certificate, tls.ca_cert].map(|path| path.display().to_string());
        assert_eq!(files, [".key", ".crt", "-ca.crt"].map(|end| format!("/srv/{name}{end}")));
    }
    assert_eq!(config.ovs().unwrap().remotes.to_string(), "unix:/srv/ovs/db.sock");
    assert_eq!(config.local_northbound().unwrap().remotes.to_string(), "unix:/srv/ovn/nb.sock");
}

#[test]
fn an_unset_remote_comes_from_open_vswitch_or_is_asked_for() {
    let config = Config::default();
    assert_eq!(
        config.southbound(Some("tcp:192.0.2.9:6642")).unwrap().remotes.to_string(),
        "tcp:192.0.2.9:6642"
    );
    assert_eq!(
        format!("{:#}", config.northbound(None).err().unwrap()),
        "cannot find the Northbound database: \
         set [ovn] ovn_nb_connection, or external_ids:ovn-nb-remote in Open vSwitch"
    );
    let error = format!("{:#}", config.southbound(Some("192.0.2.9")).err().unwrap());
    assert!(error.contains("external_ids:ovn-remote is not valid"), "{error}");
}

#[test]
fn open_vswitch_is_found_where_it_runs() {
    let root = TempDir::new().unwrap();
    let (old, usual) = (root.path().join("old"), root.path().join("usual"));
    let find = |options: &str, variable: Option<&str>| {
        clean(load_ini(options)).find_ovs_dir(variable.map(Into::into), &[&old, &usual])
    };
    assert!(
        find("", None)
            .unwrap_err()
            .to_string()
            .ends_with("start it, or set ovsdb_connection; in a container, mount /run/openvswitch")
    );
    fs::create_dir(&old).unwrap();
    fs::create_dir(&usual).unwrap();
    assert_eq!(find("", None).unwrap(), old);
    fs::write(usual.join("db.sock"), "").unwrap();
    assert_eq!(find("", None).unwrap(), usual);
    assert_eq!(find("ovsdb_connection = tcp:192.0.2.1:6640", None).unwrap(), usual);
    assert_eq!(find("", Some("/env")).unwrap(), Path::new("/env"));
    assert_eq!(find("ovsdb_connection = unix:/a/db.sock", Some("/env")).unwrap(), Path::new("/a"));
    assert_eq!(find("ovsdb_connection = unix:/a/db.sock\novs_run_dir = /b", None).unwrap(), Path::new("/b"));
}

fn users_in_words(used_by: Option<UsedBy>) -> &'static str {
    let Some(used_by) = used_by else { return "all" };
    match used_by {
        UsedBy::Nobody => "none",
        UsedBy::Bgp => "SB, NB, L2",
        UsedBy::Providers => "SB, NB",
        UsedBy::Northbound => "NB",
        UsedBy::Southbound => "SB, EVPN, L2",
        UsedBy::Vxlan => "VXLAN",
        UsedBy::LocalOvn => "NB with `ovn`",
        UsedBy::Syslog => "syslog, journal",
    }
}

const MANUAL: &str = include_str!("../../../docs/configuration.md");

/// Returns the rows of options in one chapter of the manual, each after the section that its heading names.
fn rows_of(chapter: &str) -> Vec<String> {
    let text = MANUAL.split("\n## ").find(|part| part.starts_with(chapter)).unwrap();
    let mut section = DEFAULT;
    let mut rows = Vec::new();
    for line in text.lines() {
        if let Some(heading) = line.strip_prefix("### ") {
            section = heading.split(['[', ']']).nth(1).unwrap_or(DEFAULT);
        } else if line.starts_with("| `") && !line.starts_with("| `[") {
            rows.push(format!("[{section}] {line}"));
        }
    }
    rows
}

/// Removes the option's row, which must give its default, then `more` columns, and every former name.
fn take_row<T: Table>(rows: &mut Vec<String>, section: &str, spec: &Spec<T>, more: &str) {
    let default = (spec.get)(&T::default()).as_ref().map(toml_file::to_text).filter(|text| !text.is_empty());
    let default = default.map_or("unset".to_owned(), |text| format!("`{text}`"));
    let start = format!("[{section}] | `{}` | {default} |{more}", spec.key);
    let found = rows.iter().position(|row| row.starts_with(&start));
    let row = rows.remove(found.unwrap_or_else(|| panic!("docs/configuration.md lacks the row {start}")));
    assert!(
        spec.keys[1..].iter().all(|key| row.contains(&format!("`{key}`"))),
        "a former name is missing: {row}"
    );
}

#[test]
fn the_manual_lists_every_option_of_load_balancers_with_its_default() {
    let mut rows = rows_of("`octavia.conf`");
    GENERAL.iter().for_each(|spec| take_row(&mut rows, spec.section, spec, ""));
    ACCOUNT.iter().for_each(|spec| take_row(&mut rows, "service_auth", spec, ""));
    assert_eq!(rows, [""; 0], "these rows name no option");
}

#[test]
fn the_manual_lists_every_option_with_its_default_and_users() {
    let mut rows = rows_of("Options");
    for spec in specs() {
        take_row(&mut rows, spec.section, spec, &format!(" {} |", users_in_words(spec.used_by)));
    }
    assert_eq!(rows, [""; 0], "these rows name no option");
    let retired = options::RETIRED_OPTIONS.iter().map(|(_, key)| key);
    for name in options::IGNORED_OPTIONS.iter().chain(options::IGNORED_SECTIONS).chain(retired) {
        assert!(MANUAL.contains(name), "docs/configuration.md does not say that {name} is ignored");
    }
}

#[test]
fn the_packaged_file_chooses_routes_and_tables_and_leaves_the_rest_as_it_is() {
    let example = include_str!("../../../packaging/ovn-reconciler.toml");
    let fast = Config { announce_with: AnnounceWith::Route, steering: Steering::Table, ..Config::default() };
    assert_eq!(clean(load_toml(example)), fast);
    let is_option = |line: &&str| line.starts_with(|c: char| c.is_ascii_lowercase() || c == '[');
    let lines: Vec<_> = example.lines().map(|l| l.strip_prefix('#').filter(is_option).unwrap_or(l)).collect();
    assert_eq!(clean(load_toml(&lines.join("\n"))).driver, Driver::Northbound);
}
