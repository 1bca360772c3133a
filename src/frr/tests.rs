//! The parser on what FRR prints.

use reconcilers::state::Statement;
use serde_json::json;

use super::fuzz::CONFIGURATION;
use super::running::{Running, router_id, statements, vrfs};
use super::vty::outcome;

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
            "frr router bgp 7 vrf bgp-vrf > address-family l2vpn evpn > vni 5",
            "frr (other lines)",
        ]
    );
    assert!(matches!(found[3], Statement::Redistribute { customised: true, .. }));
    assert!(matches!(found[4], Statement::Redistribute { customised: false, .. }));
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
    let running = Running { vrfs: vrfs(shown), ..Running::default() };
    let known = |index| running.beside(|_| index).map(|found| found.to_string()).collect::<Vec<_>>();
    assert_eq!(known(Some(12)), ["frr (zebra has seen vrf-7)"]);
    assert_eq!([known(Some(13)), known(None)].concat(), [""; 0]);
}

#[test]
fn only_a_lock_that_mgmtd_itself_may_hold_calls_for_a_restart() {
    let refusal = |store: &str| {
        let answer = format!("% command failed, could not lock {store} DS\n\0\0\0\x0d");
        outcome("vni 7", answer.as_bytes()).unwrap().unwrap_err()
    };
    assert!(refusal("running").ends_with("running DS; if this lasts, mgmtd is stuck: restart FRR"));
    assert_eq!(refusal("candidate"), "FRR refused \"vni 7\": command failed, could not lock candidate DS");
}
