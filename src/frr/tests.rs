//! The parser on what FRR prints.

use reconcilers::state::MapQuirk;
use reconcilers::state::{MgmtdLock, Statement};
use serde_json::json;

use super::fuzz::{CONFIGURATION, COPIES};
use super::mgmtd::parse_lock;
use super::running::{RunningConfig, router_id, statements, vrfs};
use super::yang;

#[test]
fn only_lines_in_their_own_blocks_are_statements() {
    let found = statements(CONFIGURATION);
    assert_eq!(
        found.iter().map(Statement::to_string).collect::<Vec<_>>(),
        [
            "frr router bgp 65546",
            "frr router bgp 7 vrf bgp-vrf",
            "frr router bgp 65546 > bgp router-id 192.0.2.1",
            "frr router bgp 65546 > address-family ipv4 unicast > redistribute kernel",
            "frr router bgp 7 vrf bgp-vrf > address-family ipv6 unicast > redistribute connected",
            "frr router bgp 65546 > address-family ipv4 unicast > import vrf bgp-vrf",
            "frr router bgp 65546 > address-family ipv4 unicast > import vrf route-map only",
            "frr router bgp 7 vrf bgp-vrf > address-family l2vpn evpn > vni 5",
            "frr (other lines)",
        ]
    );
    assert!(matches!(&found[3], Statement::Redistribute { options, .. } if options.customised));
    assert!(matches!(&found[4], Statement::Redistribute { options, .. } if !options.customised));
}

#[test]
fn the_router_id_is_that_of_the_default_instance_and_never_zero() {
    let with = |id| {
        let (vrf, default) =
            (json!({"type": "VRF", "routerId": "10.0.0.1"}), json!({"type": "DFLT", "routerId": id}));
        router_id(&json!({"vrfs": {"a": vrf, "renamed": default}}))
    };
    assert_eq!(with("192.0.2.1"), Some([192, 0, 2, 1].into()));
    assert_eq!(with("0.0.0.0"), None);
    for odd in [json!([]), json!({"vrfs": 1}), json!({"vrfs": {"default": []}})] {
        assert_eq!(router_id(&odd), None);
    }
}

#[test]
fn a_line_of_the_operators_marks_its_block_and_frrs_own_lines_do_not() {
    let others =
        |text: &str| statements(text).iter().filter(|found| matches!(found, Statement::Other { .. })).count();
    let router = "router bgp 1 vrf vrf-7\n no bgp enforce-first-as\n address-family l2vpn evpn\n  rd 1:2\n exit-address-family\n";
    assert_eq!(others(&format!("{router}exit\nvrf vrf-7\n vni 7\nexit-vrf\n")), 0);
    assert_eq!(
        others(&format!("{router} neighbor 192.0.2.1 remote-as 2\n neighbor 192.0.2.1 bfd\nexit\n")),
        1
    );
    assert_eq!(
        others("vrf vrf-7\n ip nht resolve-via-default\nexit-vrf\ninterface eth0\n description x\nexit\n"),
        2
    );
}

#[test]
fn a_vrf_is_known_only_while_zebra_has_the_device_that_the_kernel_has() {
    let shown = "vrf red inactive (configured)\nvrf vrf-7 id 12 table 7 (configured)\n";
    let running = RunningConfig { vrfs: vrfs(shown), ..RunningConfig::default() };
    let known = |index| running.with_known_vrfs(|_| index).map(|found| found.to_string()).collect::<Vec<_>>();
    assert_eq!(known(Some(12)), ["frr (zebra has seen vrf-7)"]);
    assert_eq!([known(Some(13)), known(None)].concat(), [""; 0]);
}

#[test]
fn the_defaults_that_newer_daemons_print_are_not_the_operators_but_their_variants_are() {
    let marks = |blocks: &str, line: &str| {
        let text = format!("{blocks}{}{line}\n", " ".repeat(blocks.lines().count()));
        statements(&text).iter().any(|found| matches!(found, Statement::Other { .. }))
    };
    let router = "router bgp 1 vrf vrf-7\n";
    let family = "router bgp 1 vrf vrf-7\n address-family l2vpn evpn\n";
    for (blocks, default, variant) in [
        (family, "advertise-pip", "advertise-pip ip 192.0.2.1"),
        (family, "advertise-pip", "no advertise-pip"),
        (router, "bgp ebgp-requires-policy", "bgp shutdown"),
        (router, "bgp default show-nexthop-hostname", "bgp default local-preference 5"),
        (router, "bgp deterministic-med", "bgp always-compare-med"),
        (router, "timers bgp 3 9", "timers bgp 1 3"),
    ] {
        assert_eq!((marks(blocks, default), marks(blocks, variant)), (false, true), "{default}, {variant}");
    }
}

/// The texts are FRR 10.3's.
#[test]
fn zebras_and_staticds_copies_give_the_statements_of_mgmtds_configuration() {
    let mgmtd = "interface empty\nexit\n!\ninterface inside\n no ipv6 nd suppress-ra\n ipv6 nd managed-config-flag\n \
        ipv6 nd other-config-flag\n ipv6 nd prefix 2001:db8::/64 no-autoconfig\n ipv6 nd prefix 2001:db8:1::/64\n \
        ipv6 nd rdnss 2001:db8::53\nexit\n!\ninterface named\n description x\nexit\n\
        vrf vrf-7\n ip route 1.0.0.0/8 blackhole\nexit-vrf\n!\nvrf vrf-7\n vni 7\nexit-vrf\n!\nvrf vrf-8\nexit-vrf\n";
    let documents = COPIES.map(|text| serde_json::from_str(text).unwrap());
    assert_eq!(yang::statements(&documents), statements(mgmtd));
    assert_eq!(statements(mgmtd).len(), 14);
}

#[test]
fn mgmtd_is_locked_by_a_session_or_by_its_own_transaction() {
    let transactions = |session, kind| {
        format!("  Txn-Id: \t\t\t749\n    Session-Id: \t\t{session}\n    Type: \t\t\t{kind}\n  Total: 1\n")
    };
    let sessions = |locks| format!("        Session-Id: \t\t\t2\n        DS-Locks:\n          {locks}\n");
    assert_eq!(parse_lock(&transactions(0, "CONFIG"), &sessions("None")), Some(MgmtdLock::Itself));
    assert_eq!(parse_lock(&transactions(2, "CONFIG"), &sessions("running")), Some(MgmtdLock::Session));
    assert_eq!(parse_lock("  Total: 0\n", &sessions("candidate")), Some(MgmtdLock::Session));
    assert_eq!(parse_lock(&transactions(0, "SHOW"), &sessions("None")), None);
}

#[test]
fn a_route_map_that_is_undefined_or_matches_on_the_source_is_told_from_others() {
    let quirk = |name: &str| {
        let text = format!(
            "router bgp 1 vrf v\n address-family ipv4 unicast\n  redistribute connected metric 7 route-map {name}\n\
             route-map plain permit 1\n call plain\nroute-map outer permit 1\n call inner\n\
             route-map inner deny 1\n match source-protocol connected\n"
        );
        let Statement::Redistribute { options, .. } = &statements(&text)[1] else { unreachable!() };
        assert_eq!((options.route_map.as_deref(), options.metric), (Some(name), Some(7)));
        options.map_quirk
    };
    assert_eq!(
        ["plain", "outer", "absent"].map(quirk),
        [None, Some(MapQuirk::MatchesSource), Some(MapQuirk::Undefined)]
    );
}
