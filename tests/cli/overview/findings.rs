//! Each finding that OVN's databases show, and beside it the case that looks alike and is none.

use std::time::SystemTime;

use serde_json::json;
use testkit::cloud::{Cloud, HERE, THERE};

use super::site::{NB, SB, Site, TENANTS};
use crate::stdout;

const SUBNETS: &str = "advertisement_method_tenant_networks = subnet";

/// Returns a cloud with a VM behind a router, whose gateway is on [`HERE`].
fn routed() -> Cloud {
    let mut cloud = Cloud::small();
    cloud.router("red", "public", &["203.0.113.2"], HERE).networks = vec!["private".into()];
    cloud.vm("inside", "private", &["10.0.0.5"], THERE);
    cloud
}

/// Gives a second tenant the same range, with a gateway on this chassis and a VM at this address.
fn two_tenants(network: &str, gateway: &str, chassis: &'static str, host: &str) -> Cloud {
    let mut cloud = routed();
    cloud.network("other", &["10.0.0.1/24"]);
    cloud.router("blue", network, &[gateway], chassis).networks = vec!["other".into()];
    cloud.vm("rival", "other", &[host], HERE);
    cloud
}

#[test]
fn two_tenants_with_one_range_on_two_gateways_are_duplicates() {
    let site = Site::of(&two_tenants("public", "203.0.113.3", THERE, "10.0.0.5"));
    site.assert(&[], "", &[], &[]);
    let owners = ["port inside of router red on node-1", "port rival of router blue on node-2"];
    site.assert(&[TENANTS], "", &["!duplicate 10.0.0.5/32", "duplicate 10.0.0.0/24"], &owners);
    site.report(&[NB, TENANTS, SUBNETS], "")
        .assert(&["!duplicate 10.0.0.0/24"], &["red-private-0", "blue-other-0"]);
    site.report(&["driver = ovn_stretched_l2_bgp_driver"], "").assert(&["!duplicate 10.0.0.0/24"], &[]);

    site.write(
        "rules.toml",
        "[[announce]]\nname = 'no'\nmatch = { prefix = ['10.0.0.0/8'] }\nannounce = false\n",
    );
    site.assert(&[TENANTS], "--config-file rules.toml", &[], &[]);
}

#[test]
fn on_one_gateway_the_loser_of_a_range_is_unannounced_too() {
    let site = Site::of(&two_tenants("public", "203.0.113.3", HERE, "10.0.0.6"));
    let findings = ["!duplicate 10.0.0.0/24 node-1", "!unannounced 10.0.0.5/32 node-1"];
    site.assert(&[TENANTS], "", &findings, &["an overlapping subnet is routed to gateway port blue-gw"]);
}

#[test]
fn one_range_in_two_vnis_is_no_duplicate() {
    let mut cloud = two_tenants("vlan", "198.51.100.3", THERE, "10.0.0.5");
    let options = [NB, TENANTS, SUBNETS, "exposing_method = vrf"];
    cloud.annotate("public", "type=l3 vni=1001");
    cloud.annotate("vlan", "type=l3 vni=1002");
    let site = Site::of(&cloud);
    let report = site.report(&options, "");
    report.assert(&[], &[]);
    assert_eq!(report.0["chassis"][1]["vnis"], json!({"1002": ["10.0.0.0/24", "198.51.100.3/32"]}));

    let annotate =
        |vni| format!(r#"set Logical_Switch neutron-vlan external_ids:"neutron_bgpvpn:vni"={vni}"#);
    site.central.nbctl(&annotate("1001"));
    site.report(&options, "").assert(&["!duplicate 10.0.0.0/24 1001"], &["in VNI 1001"]);
    site.central.nbctl(&annotate("many"));
    let lost = ["!unannounced 10.0.0.0/24 node-2", "!unannounced 198.51.100.3/32 node-2"];
    site.report(&options, "").assert(&lost, &["many"]);
}

#[test]
fn of_two_routers_that_cannot_share_their_vni_on_one_chassis_one_is_unannounced() {
    let mut cloud = two_tenants("public", "203.0.113.3", HERE, "10.0.0.6");
    (cloud.routers[0].vpn, cloud.routers[1].vpn) = ("vni=1001 as=64999".into(), "vni=1001 as=65010".into());
    let report = Site::of(&cloud).report(&["driver = ovn_evpn_driver"], "");
    report.assert(&["!unannounced 10.0.0.5/32 node-1"], &["beside another of the same VNI"]);
}

#[test]
fn one_owner_on_two_chassis_is_no_duplicate() {
    let mut cloud = routed();
    cloud.second_gateway("red", "vlan", &["198.51.100.2"], THERE);
    cloud.vm("mover", "public", &["203.0.113.11"], HERE).migrating_to = Some(THERE);
    let site = Site::of(&cloud);
    site.assert(&[TENANTS], "", &[], &[]);
    for chassis in site.report(&[NB, TENANTS], "").0["chassis"].as_array().unwrap() {
        let prefixes = chassis["prefixes"].as_array().unwrap();
        assert!(prefixes.contains(&json!("10.0.0.5/32")) && prefixes.contains(&json!("203.0.113.11/32")));
    }
}

#[test]
fn a_chassis_without_the_mapping_leaves_addresses_unannounced_and_is_no_standby() {
    let mut cloud = routed();
    cloud.floating_ip("203.0.113.101", "red", "inside", true);
    cloud.vm("outside", "vlan", &["198.51.100.11"], THERE);
    (cloud.vm("off", "public", &["203.0.113.12"], THERE).chassis, cloud.ports[2].up) = (None, false);
    let site = Site::of(&cloud);
    site.assert(&[], "", &[], &[]);

    site.map(THERE, "physnet9:br-ex");
    let findings = [
        "!unannounced 198.51.100.11/32 node-2",
        "!unannounced 203.0.113.101/32 node-2",
        "no_standby 203.0.113.2/32 node-1",
    ];
    let words = ["node-2 has no bridge mapping for physnet1", "node-2 has no bridge for physnet1"];
    site.assert(&[], "", &findings, &words);
    site.write("rules.toml", "[[announce]]\nname = 'no'\nmatch = { role = ['vm'] }\nannounce = false\n");
    site.assert(&[], "--config-file rules.toml", &findings[1..], &words);
}

#[test]
fn a_gateway_that_is_active_nowhere_is_unannounced() {
    let mut cloud = routed();
    cloud.floating_ip("203.0.113.101", "red", "inside", false);
    cloud.routers[0].gateway.chassis = None;
    cloud.router("off", "public", &["203.0.113.3"], HERE).disabled = true;
    let site = Site::of(&cloud);
    let findings =
        ["!unannounced 10.0.0.5/32", "!unannounced 203.0.113.2/32", "!unannounced 203.0.113.101/32"];
    site.assert(&[TENANTS], "", &findings, &["active on no chassis"]);
    site.assert(&[], "", &findings[1..], &[]);

    // Neutron has found no chassis for it at all.
    site.central.nbctl("clear Logical_Router_Port lrp-red-gw gateway_chassis");
    for driver in [SB, NB] {
        let findings = site.report(&[driver], "").findings();
        assert_eq!(
            [findings.first(), findings.last()].map(Option::unwrap),
            ["!unannounced 203.0.113.2/32", "no_standby 203.0.113.2/32"]
        );
    }
}

#[test]
fn a_host_name_that_no_chassis_has_leaves_its_vms_unannounced_with_the_northbound_driver() {
    let mut cloud = Cloud::small();
    cloud.vm("outside", "public", &["203.0.113.11"], THERE);
    let site = Site::of(&cloud);
    site.update("Chassis", THERE, json!({"hostname": "renamed"}));
    site.report(&[NB], "").assert(&["!unannounced 203.0.113.11/32"], &["on host node-2.example.org"]);
    site.report(&[SB], "").assert(&[], &[]);
}

#[test]
fn a_tenant_range_over_a_provider_network_is_unannounced_unless_the_operator_has_protected_it() {
    let mut cloud = routed();
    cloud.networks[2].subnets.push("203.0.113.129/25".parse().unwrap());
    let site = Site::of(&cloud);
    site.assert(&[TENANTS], "", &["!unannounced 203.0.113.128/25 node-1"], &["overlaps 203.0.113.0/24"]);
    site.assert(&[TENANTS, "protected_prefixes = 203.0.113.0/24"], "", &[], &[]);
}

#[test]
fn a_chassis_that_stops_answering_or_is_deleted_is_stale_and_no_standby() {
    let site = Site::of(&routed());
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap().as_millis() as u64;
    let confirm = |chassis, number: u64, time: u64| {
        site.update("Chassis_Private", chassis, json!({"nb_cfg": number, "nb_cfg_timestamp": time}));
    };
    const HOUR: u64 = 3_600_000;
    // The number has only just been raised. A time ahead keeps that true however slowly the test runs.
    confirm(HERE, 3, now + HOUR);
    confirm(THERE, 2, now - 2 * HOUR);
    site.assert(&[], "", &[], &[]);

    // It has been raised twice in a row on a quiet cloud.
    confirm(THERE, 1, now - 2 * HOUR);
    site.assert(&[], "", &[], &[]);

    // It is raised all the time, so the newest confirmation is always young.
    let findings = ["no_standby 203.0.113.2/32 node-1", "stale_chassis node-2"];
    site.central.nbctl("set NB_Global . nb_cfg=100");
    site.central.nbctl("sync");
    confirm(HERE, 11, now + HOUR);
    site.assert(&[], "", &findings, &["node-2 does not answer", "10 behind"]);
    confirm(THERE, 1, now + HOUR);
    site.assert(&[], "", &[], &[]);

    confirm(THERE, 3, now - HOUR);
    confirm(HERE, 2, now - 2 * HOUR);
    site.assert(&[TENANTS], "", &["stale_chassis node-1"], &["it carries 2 prefixes and 1 active gateway"]);
    let text = stdout(site.run(&[], "overview"), 0);
    assert!(text.starts_with("1 finding, which is not known to lose traffic.\n"), "{text}");

    confirm(THERE, 2, now - 2 * HOUR);
    confirm(HERE, 3, now - HOUR);
    site.assert(&[], "", &findings, &["1 behind"]);
    assert_eq!(site.report(&[SB], "").0["chassis"][1]["live"], false);

    site.southbound(json!({"op": "delete", "table": "Chassis", "where": [["name", "==", THERE]]}));
    site.central.nbctl("sync");
    site.assert(&[], "", &findings, &["node-2 is not registered", "1 gateway and a row of Chassis_Private"]);
}

#[test]
fn a_drain_shows_until_it_is_undone() {
    let mut cloud = routed();
    cloud.routers[0].gateway.chassis = Some(THERE);
    let site = Site::of(&cloud);
    site.central.nbctl("lrp-set-gateway-chassis lrp-red-gw node-2 3");
    site.central.nbctl("lrp-set-gateway-chassis lrp-red-gw node-1 2");
    // No ovn-controller runs, so the standby confirms beforehand, and the gateway never moves.
    for chassis in [HERE, THERE] {
        site.update("Chassis_Private", chassis, json!({"nb_cfg": 1000}));
    }
    stdout(site.run(&[], "drain node-2 --timeout 2"), 1);
    site.assert(&[], "", &["drained node-2"], &["ovn-reconciler undrain node-2"]);
    let chassis = site.report(&[SB], "").0["chassis"].take();
    let row = |at: usize| ["active_gateways", "standby_gateways", "drained"].map(|key| &chassis[at][key]);
    assert_eq!(json!([row(0), row(1)]), json!([[0, 1, false], [1, 0, true]]));

    stdout(site.run(&[], "undrain node-2"), 0);
    site.assert(&[], "", &[], &[]);
}
