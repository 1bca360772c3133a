//! A fault around the daemon shows in `status`, `check`, `/readyz` and the metrics, with its cause, and then clears.

use serde_json::json;
use testkit::wait::eventually;

use crate::fabric::*;
use crate::node::{ANNOUNCED, Node, on_node};
use crate::stdout;

/// Waits until the node is not ready for this kind of problem alone, and has `status` and `check` name the cause.
#[track_caller]
fn expect(node: &Node, kind: &str, check: &str, cause: &str) {
    status_when(node, cause, |status| {
        kinds(status) == [kind] && status["problems"].to_string().contains(cause)
    });
    assert_eq!(http(METRICS, "GET /readyz").0, 503);
    assert_eq!([metric("ready"), metric(&format!("problems{{kind=\"{kind}\"}}"))], [0.0, 1.0]);
    let said = stdout(node.run(&["check"]), 1);
    let start = format!("PROBLEM  {check} ");
    assert!(said.lines().any(|line| line.starts_with(&start) && line.contains(cause)), "{said}");
}

#[test]
fn missing_flows_bridges_and_mappings_are_named_and_a_quiet_node_makes_no_pass() {
    on_node(|mut node| {
        let _fabric = Fabric::join(&mut node);
        let daemon = node.daemon();
        until_all_is_advertised(&node);
        // This node has no ovn-controller in sight, which is no fault.
        assert!(stdout(node.run(&["check"]), 0).contains("warning  ovn-controller  it is out of sight"));
        let passes = status(&node)["node"]["counters"]["passes"].clone();
        let checked = |status: &serde_json::Value| status["node"]["bgp"]["checked"].as_u64().unwrap();
        let first = checked(&status(&node));
        let later = status_when(&node, "the probes have had two rounds", |it| checked(it) > first + 4);
        assert_eq!(later["node"]["counters"]["passes"], passes);

        node.ofctl("del-flows br-int");
        expect(&node, "integration_bridge", "ovn-flows", "br-int lacks OVN's flows");
        daemon.until_it_says("br-int lacks OVN's flows");
        node.install_flows();
        until_all_is_advertised(&node);

        let set = |key, value| node.vsctl(&format!("set Open_vSwitch . 'external_ids:{key}=\"{value}\"'"));
        set("ovn-bridge-cmp-1", "br-itn");
        expect(&node, "integration_bridge", "ovn-flows", "lacks the integration bridge br-itn");
        set("ovn-bridge-cmp-1", "br-int");
        for (mappings, kind, cause) in [
            ("physnet1:br-ex,physnet2", "bridge_mapping", "which is not PHYSNET:BRIDGE"),
            ("physnet1:br-ex,physnet2:br-none", "provider_bridge", "br-none, which is not in Open vSwitch"),
            ("physent1:br-ex", "bridge_mapping", "lacks physnet1 (it has physent1"),
        ] {
            set("ovn-bridge-mappings", mappings);
            expect(&node, kind, "mappings", cause);
        }
        set("ovn-bridge-mappings", "physnet1:br-ex");
        until_all_is_advertised(&node);
        assert!(metric("withdrawals_total") >= 6.0);
        assert_eq!(metric("announcements_total"), metric("withdrawals_total") + 6.0);
    });
}

#[test]
fn a_missing_chassis_is_named_and_its_addresses_are_counted_as_held() {
    on_node(|mut node| {
        let _fabric = Fabric::join(&mut node);
        let _daemon = node.daemon();
        until_all_is_advertised(&node);
        node.sb.transact(json!(["OVN_Southbound", {"op": "delete", "table": "Chassis", "where": [["name", "==", "cmp-1"]]}]));
        let found = status_when(&node, "the chassis is missed", |status| {
            kinds(status).contains(&"chassis") && status["node"]["addresses"]["held"] == ANNOUNCED.len()
        });
        assert!(found["problems"].to_string().contains("has no chassis cmp-1"));
        assert!(stdout(node.run(&["check"]), 1).contains("PROBLEM  chassis "));

        let (held, listed) = (node.announced(), found["node"]["held_addresses"].as_array().unwrap());
        assert_eq!(held, ANNOUNCED);
        assert_eq!(metric("addresses{state=\"held\"}"), held.len() as f64);
        let text = stdout(node.run(&["status"]), 1);
        let (_, shown) = text.split_once("\nHeld\n").unwrap();
        for address in &held {
            assert!(shown.contains(address) && listed.iter().any(|it| it["subject"] == **address), "{text}");
        }
    });
}

#[test]
fn each_program_that_hangs_is_named_even_across_a_reload() {
    on_node(|mut node| {
        let fabric = Fabric::join(&mut node);
        let daemon = node.daemon();
        until_all_is_advertised(&node);
        let signal = |name| {
            [&node.vswitchd, &node.bgpd, &fabric.zebra].iter().for_each(|program| program.signal(name));
            [&node.sb, &node.ovs].iter().for_each(|server| server.signal(name));
        };
        signal("STOP");
        let causes =
            ["ovs-vswitchd does not", "zebra does not", "restart bgpd", "southbound: ", "openvswitch: "];
        status_when(&node, "all five are missed", |status| {
            causes.iter().all(|cause| status["problems"].to_string().contains(cause))
        });
        signal("CONT");
        until_all_is_advertised(&node);

        // Only the daemon's memory tells a zebra whose socket has gone from one that is out of sight.
        std::fs::remove_file("/run/frr/zebra.vty").unwrap();
        status_when(&node, "zebra is missed", |status| kinds(status) == ["zebra"]);
        let passes = metric("pass_duration_seconds_count");
        node.configure(&format!("metrics_listen = {METRICS}\nmax_stale_age = 900"), "");
        daemon.signal("HUP");
        daemon.until_it_says("reloaded the configuration");
        eventually("there is another pass", || metric("pass_duration_seconds_count") > passes);
        status_when(&node, "zebra is still missed", |status| kinds(status) == ["zebra"]);
    });
}
