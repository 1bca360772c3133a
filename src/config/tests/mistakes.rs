//! What an operator is told about a mistake.

use reconcilers::settings::ExposingMethod;

use super::*;

#[track_caller]
fn warning(options: &str) -> String {
    load_ini(options).unwrap().warnings.join("\n")
}

#[test]
fn an_unknown_name_gets_the_nearest_real_one() {
    for (options, expected) in [
        ("bgp_as = 1", "unknown option bgp_as is ignored; did you mean bgp_AS?"),
        ("bgp-nic = a", "unknown option bgp-nic is ignored; did you mean bgp_nic?"),
        ("dirver = a", "unknown option dirver is ignored; did you mean driver?"),
        ("router_id = a", "unknown option router_id is ignored; did you mean bgp_router_id?"),
        (
            "bgp_vrf_tabel_id = 1",
            "unknown option bgp_vrf_tabel_id is ignored; did you mean bgp_vrf_table_id?",
        ),
        ("peer_ip = a", "unknown option peer_ip is ignored; did you mean [local_ovn_cluster] peer_ips?"),
        ("peer_ips = a", "peer_ips is ignored in [DEFAULT]; move it to [local_ovn_cluster]"),
        ("password = secret", "unknown option password is ignored"),
        ("[default]\nbgp_AS = 1", "unknown section [default] is ignored; did you mean [DEFAULT]?"),
        ("[local_ovn]", "unknown section [local_ovn] is ignored; did you mean [local_ovn_cluster]?"),
    ] {
        let loaded = load_ini(options).unwrap();
        assert_eq!(loaded.warnings, [format!("a.conf:2: {expected}")]);
        assert_eq!(loaded.config, Config::default());
    }
    assert_eq!(
        load_toml("[ovn]\n\nbgp_AS = 1").unwrap().warnings,
        ["a.toml:3: bgp_AS is ignored in [ovn]; move it to [DEFAULT]"]
    );
    assert_eq!(
        load_files(&[], &[("OS_DEFAULT__BGP_as", "1")]).unwrap().warnings,
        ["environment variable OS_DEFAULT__BGP_as: names no option, and is ignored; \
          did you mean OS_DEFAULT__BGP_AS?"]
    );
}

#[test]
fn options_of_the_old_libraries_pass_in_silence() {
    let options =
        "logging_exception_prefix = %(x)s $y\ninstance_format = x\nlog_color = 1\n[privsep]\nuser = x";
    assert_eq!(clean(load_ini(options)), Config::default());
}

#[test]
fn options_that_deployment_tools_still_write_pass_in_silence() {
    let options = "[AGENT]\nroot_helper_daemon = sudo a b\nuse_helper_for_ns_read = true\n\
        [local_ovn_cluster]\novn_sb_connection = unix:/run/ovn/local.sock";
    assert_eq!(clean(load_ini(options)), Config::default());
    let variables = [("OS_AGENT__ROOT_HELPER_DAEMON", "a"), ("OS_OVN__OVSDB_PROBE_INTERVAL", "0")];
    assert_eq!(clean(load_files(&[], &variables)), Config::default());
}

#[test]
fn a_line_that_would_limit_tenant_exposure_is_told_from_other_mistakes() {
    for (options, is_lost) in [
        ("address_scope = a", true),
        ("protected-prefixes = a", true),
        ("protected_networks = a", true),
        ("require_snat_disabled = true", true),
        ("[ovn]\naddress_scopes = a", true),
        ("[default]\nrequire_snat_disabled_for_tenant_networks = true", true),
        ("[bgp]\nprotected_prefix = a", true),
        ("log_color = false\n  address_scopes = a", true),
        ("expose_tenant_networks = true\nexpose_tenant_network = false", true),
        ("expose_tenant_network = true", false),
        ("bgp_as = 1", false),
        ("[bgp]\nbgp_AS = 1", false),
    ] {
        let loaded = load_ini(options).unwrap();
        assert_eq!(loaded.lost_limits.len(), usize::from(is_lost), "{options}");
        assert!(
            !loaded.warnings.is_empty()
                && loaded.lost_limits.iter().all(|lost| loaded.warnings.contains(lost))
        );
    }
    assert_eq!(load_toml("[ovn]\nprotected_prefixes = []").unwrap().lost_limits.len(), 1);
    assert_eq!(load_files(&[], &[("OS_DEFAULT__ADDRESS_SCOPE", "a")]).unwrap().lost_limits.len(), 1);
}

#[test]
fn every_bad_value_is_reported_with_its_place() {
    let error = load_ini("driver = bgp\nbgp_AS = 0\ndebug = y\nreconcile_interval = 0").unwrap_err();
    assert_eq!(
        error.lines().collect::<Vec<_>>(),
        [
            "a.conf:2: driver: unknown value `bgp`, expected one of `ovn_bgp_driver`, `nb_ovn_bgp_driver`, \
             `ovn_evpn_driver`, `ovn_stretched_l2_bgp_driver`",
            "a.conf:5: reconcile_interval: \"0\" is not a whole number of seconds (1 to 4294967295)",
            "a.conf:3: bgp_AS: \"0\" is not an AS number (1 to 4294967295)",
            "a.conf:4: debug: \"y\" is not a boolean; write true or false",
        ]
    );
    assert_eq!(load_toml("\nbgp_nic = ['a']").unwrap_err(), "a.toml:2: bgp_nic: takes one value, not a list");
    assert!(load_toml("\n\nbgp_nic = a").unwrap_err().starts_with("a.toml:3: not valid TOML: "));
    let error = load_files(&[], &[("OS_DEFAULT__DEBUG", "")]).unwrap_err();
    assert!(error.starts_with("environment variable OS_DEFAULT__DEBUG: debug: "), "{error}");
}

#[test]
fn a_bad_value_is_fatal_only_for_a_driver_that_uses_it() {
    for (option, using, other) in [
        ("evpn_udp_dstport = 65536", "ovn_evpn_driver", "nb_ovn_bgp_driver"),
        ("evpn_local_ip =", "nb_ovn_bgp_driver\nexposing_method = vrf", "ovn_bgp_driver"),
        ("bgp_vrf_table_id = 254", "ovn_stretched_l2_bgp_driver", "ovn_evpn_driver"),
        ("[ovn]\novn_nb_connection = 192.0.2.1", "nb_ovn_bgp_driver", "ovn_bgp_driver"),
        ("[ovn]\novn_sb_connection =", "ovn_evpn_driver", "nb_ovn_bgp_driver"),
        ("syslog_log_facility = x", "ovn_bgp_driver\nuse_syslog = true", "ovn_bgp_driver"),
    ] {
        assert!(load_ini(&format!("driver = {using}\n{option}")).is_err(), "{option}");
        let loaded = load_ini(&format!("driver = {other}\n{option}")).unwrap();
        assert!(loaded.warnings[0].ends_with("(ignored, as this configuration does not use it)"), "{option}");
        assert_eq!(loaded.config, clean(load_ini(&format!("driver = {other}"))));
    }
}

#[test]
fn only_the_northbound_driver_has_other_methods_and_two_drivers_ignore_them() {
    for method in ["vrf", "ovn", "l2vni", "dynamic"] {
        let with = |driver: &str| {
            load_ini(&format!(
                "exposing_method = {method}\ndriver = {driver}\n[local_ovn_cluster]\npeer_ips = 192.0.2.1"
            ))
        };
        assert_eq!(
            with("ovn_bgp_driver").unwrap_err(),
            "a.conf:2: exposing_method: driver ovn_bgp_driver works only with underlay; \
             vrf, ovn, l2vni and dynamic need driver = nb_ovn_bgp_driver"
        );
        assert_ne!(clean(with("nb_ovn_bgp_driver")).settings().method, ExposingMethod::Underlay);
        for driver in ["ovn_evpn_driver", "ovn_stretched_l2_bgp_driver"] {
            assert_eq!(clean(with(driver)).settings().method, ExposingMethod::Underlay);
        }
    }
}

#[test]
fn values_that_would_hurt_the_host_are_refused() {
    for (options, expected) in [
        ("bgp_vrf_table_id = 0", "table 0 is reserved"),
        ("bgp_vrf_table_id = 254", "a.conf:2: bgp_vrf_table_id: table 254 is reserved"),
        ("bgp_vrf_table_id = 255", "table 255 is reserved"),
        ("bgp_vrf_table_id = -1", "out of range"),
        ("bgp_vrf = bgp-nic", "bgp_nic: bgp_vrf is bgp-nic too"),
        ("bgp_nic = lo", "the name lo belongs to"),
        ("bgp_vrf = default", "the name default belongs to"),
        ("bgp_vrf = v\n  exit", "the next line is indented"),
        ("bgp_router_id = 0.0.0.0", "not a router id"),
        ("max_stale_age = 0", "not a whole number of seconds"),
        ("metrics_listen = 9476", "not an address and a port"),
        ("driver = ovn_evpn_driver\nevpn_local_ip = 127.0.0.1", "other nodes cannot reach"),
        (
            "driver = nb_ovn_bgp_driver\nexposing_method = ovn",
            "[local_ovn_cluster] peer_ips: exposing_method = ovn needs",
        ),
    ] {
        let error = load_ini(options).unwrap_err();
        assert!(error.contains(expected), "{error}");
    }
}

#[test]
fn a_comment_inside_a_value_is_pointed_out() {
    let advice = "the comment is part of the value; give it a line of its own, with no indentation";
    assert_eq!(warning("state_dir = /a # why"), format!("a.conf:2: state_dir: {advice}"));
    assert!(load_ini("state_dir = /a\n  ; why").unwrap_err().ends_with(&format!("({advice})")));
    assert!(warning("ovsdb_connection = unix:/a\t# why").ends_with(advice));
    assert!(load_ini("bgp_AS = 1 # why").unwrap_err().ends_with(&format!("({advice})")));
    assert_eq!(warning("state_dir = /a#b"), "");
}

#[test]
fn an_option_hidden_by_indentation_is_pointed_out() {
    assert_eq!(
        warning("log_color = false\n  expose_tenant_networks = true"),
        "a.conf:3: this line is indented, so it is part of the value of log_color; remove the indentation"
    );
    assert!(load_ini("bgp_AS = 1\n  bgp_nic = a").unwrap_err().contains("line is indented"));
    assert!(load_ini("\n  bgp_AS = 1").unwrap_err().starts_with("a.conf:3: an indented line"));
}

#[test]
fn a_scope_that_can_match_nothing_is_pointed_out() {
    let id = "2237917c-7b12-4e9a-8c0c-5a4a5b1f0001";
    for scopes in [format!("[{id}]"), format!("{id} {id}"), id.to_uppercase(), format!("\"{id}\", \"{id}\"")]
    {
        assert!(warning(&format!("address_scopes = {scopes}")).contains("is not a Neutron id"), "{scopes}");
    }
}
