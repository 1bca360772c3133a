//! Events around a running daemon that have cost other agents traffic.

use serde_json::json;
use testkit::process::{Process, sh};
use testkit::wait::eventually;

use crate::fabric::{status, status_when};
use crate::node::{ANNOUNCED, Node, on_node, set_up};

fn patch_port(node: &Node) -> String {
    let query = json!({"op": "select", "table": "Port_Binding", "where": [["type", "==", "localnet"]]});
    let found = node.sb.transact(json!(["OVN_Southbound", query]));
    let mut rows = found[0]["rows"].as_array().unwrap().iter();
    let flat = rows.find(|row| row["options"].to_string().contains("physnet1")).unwrap();
    format!("patch-{}-to-br-int", flat["logical_port"].as_str().unwrap())
}

/// Returns the numbers of the ports that our flows match.
fn flow_ports(node: &Node) -> Vec<String> {
    let flows =
        sh(&format!("ovs-ofctl dump-flows unix:{}/br-ex.mgmt cookie=999/-1", node.ovs.dir().display()));
    let ports = flows.split("in_port=").skip(1);
    ports.map(|rest| rest.chars().take_while(char::is_ascii_digit).collect()).collect()
}

#[test]
fn the_first_vm_waits_for_its_patch_port_and_flows_follow_the_port_when_it_is_made_again() {
    on_node(|node| {
        let port = patch_port(&node);
        let peer = node.vsctl(&format!("get Interface {port} options:peer"));
        node.vsctl("list-ports br-ex").lines().for_each(|port| drop(node.vsctl(&format!("del-port {port}"))));
        let _daemon = Process::start(&mut node.command(&["run"]));
        let waiting = status_when(&node, "all wait", |status| status["node"]["addresses"]["waiting"] == 6);
        assert!(waiting["node"]["waiting"][0]["why"].to_string().contains("has not made the patch port"));
        assert_eq!(node.announced(), [""; 0]);

        for number in ["41", "42"] {
            node.vsctl(&format!("--if-exists del-port {port}"));
            node.vsctl(&format!(
                "add-port br-ex {port} -- set Interface {port} type=patch options:peer={peer} ofport_request={number}"
            ));
            eventually("the flows match the port", || flow_ports(&node) == [number; 2]);
            eventually("all is announced", || node.announced() == ANNOUNCED);
        }
    });
}

#[test]
fn heartbeats_in_the_southbound_database_start_no_pass() {
    const BEATS: u64 = 40;
    on_node(|node| {
        let _daemon = node.daemon();
        let counter = |name: &str| status(&node)["node"]["counters"][name].as_u64().unwrap();
        let (watch, before) = (node.watch_kernel(), counter("passes"));
        for beat in 0..BEATS {
            let notes = json!(["map", [["neutron:liveness_check_at", beat.to_string()]]]);
            let update = |table: &str| json!({"op": "update", "table": table, "where": [], "row": {"nb_cfg": beat, "external_ids": notes}});
            node.sb.transact(json!([
                "OVN_Southbound",
                update("SB_Global"),
                update("Chassis"),
                update("Chassis_Private")
            ]));
        }
        // Updates arrive in order, so this one shows that the others have.
        set_up(&node.sb, "203.0.113.11", false);
        status_when(&node, "the VM is gone", |status| status["node"]["addresses"]["announced"] == 5);
        let writes = watch.writes();
        assert!(writes.iter().all(|write| write.contains("203.0.113.11")), "{writes:#?}");
        // The withdrawal takes a few passes of its own.
        assert!(counter("passes") - before < BEATS / 2);
    });
}

#[test]
fn a_row_that_does_not_parse_is_named_and_later_changes_are_still_followed() {
    on_node(|node| {
        let _daemon = node.daemon();
        let bad = "fa:16:3e:00:00:09 203.0.113.300 is_chassis_resident(\"x\")";
        node.sb.transact(json!(["OVN_Southbound", {"op": "mutate", "table": "Port_Binding",
            "where": [["nat_addresses", "!=", ["set", []]]], "mutations": [["nat_addresses", "insert", bad]]}]));
        status_when(&node, "it is named", |status| status.to_string().contains("203.0.113.300"));
        assert_eq!(node.announced(), ANNOUNCED);
        set_up(&node.sb, "203.0.113.11", false);
        eventually("the next change arrives", || node.announced().len() == ANNOUNCED.len() - 1);
    });
}
