//! The parser on what FRR prints, and on damaged copies of it.

use reconcilers::state::Statement;
use serde_json::json;

use super::running::{router_id, statements};

const CONFIGURATION: &str = "\
frr version 10.3
hostname router bgp 2
!
router bgp 1.10 as-notation dot
 bgp router-id 192.0.2.1
 neighbor up description redistribute kernel
 !
 address-family ipv4 unicast
  redistribute kernel metric 4
  redistribute static
  import vrf route-map only
!
  import vrf bgp-vrf
 exit-address-family
 address-family ipv4 multicast
  redistribute connected
 exit-address-family
 vrf-policy other
  redistribute connected
 exit-vrf-policy
exit
router bgp 0.7 vrf bgp-vrf as-notation dot+
 address-family ipv6 unicast
  redistribute connected
 exit-address-family
 address-family l2vpn evpn
  vni 5
   redistribute kernel
  exit-vni
 exit-address-family
exit
router bgp 3 view glass
 bgp router-id 10.0.0.3
exit
router bgp 4 vrf longer-than-any-device-name
 bgp router-id 10.0.0.4
exit
route-map only permit 1
 description router bgp 5
 router bgp 6
exit
";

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
fn whatever_is_found_in_damaged_text_reads_back_from_its_own_commands() {
    let mut random = fastrand::Rng::with_seed(1);
    let mut intact = 0;
    for _ in 0..1000 {
        let text = crate::mirror::damaged(CONFIGURATION.as_bytes(), &mut random);
        for statement in statements(&String::from_utf8_lossy(&text))
            .into_iter()
            .filter(|found| !matches!(found, Statement::Other { .. }))
        {
            let lines = statement.blocks().into_iter().map(|(opener, _)| opener).chain([statement.line()]);
            let own: Vec<_> = lines.enumerate().map(|(depth, line)| " ".repeat(depth) + &line).collect();
            let again = statements(&own.join("\n"));
            assert!(again.iter().any(|found| found.to_string() == statement.to_string()), "{own:?}");
            intact += 1;
        }
    }
    assert!((1000..6000).contains(&intact), "the damage is too heavy or too light: {intact}");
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
