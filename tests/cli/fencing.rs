//! A gateway whose tunnels are all down, and who may tell it that it is active all the same.

use std::process::Command;

use itertools::Itertools;
use serde_json::json;
use testkit::process::Process;
use testkit::wait::eventually;

use crate::node::{Node, on_node, set_up};
use crate::wrong_databases::chassis_id;

/// Makes every gateway active here, with a tunnel to their standby whose BFD nobody answers.
fn isolate_as_gateway(node: &Node) {
    let (anchors, row) =
        (json!([["type", "==", "chassisredirect"]]), json!({"chassis": chassis_id(&node.sb, "cmp-1")}));
    node.sb.transact(
        json!(["OVN_Southbound", {"op": "update", "table": "Port_Binding", "where": anchors, "row": row}]),
    );
    node.vsctl(
        "add-port br-int to-standby external_ids:ovn-chassis-id=gw-2@192.0.2.9 \
         -- set Interface to-standby type=geneve options:remote_ip=192.0.2.9 bfd:enable=true",
    );
}

fn end_bfd_sessions(node: &Node) {
    let sessions = node.vsctl("--bare --columns=name find Interface bfd:enable=true");
    sessions.split_whitespace().for_each(|it| drop(node.vsctl(&format!("clear Interface {it} bfd"))));
}

/// Asks the daemon first, which has then followed every change.
fn with_gateways(node: &Node) -> bool {
    let desired: serde_json::Value =
        serde_json::from_slice(&node.run(&["desired", "--format=json"]).stdout).unwrap();
    let announced = node.announced();
    let mut gateways = desired["addresses"].as_array().unwrap().iter().filter(|it| it["role"] == "gateway");
    gateways.any(|it| announced.iter().any(|prefix| it["prefix"] == **prefix))
}

#[test]
fn a_server_that_answers_overrides_the_tunnels_until_it_is_gone() {
    on_node(|mut node| {
        isolate_as_gateway(&node);
        let daemon = node.daemon();
        let before = node.announced();
        assert!(with_gateways(&node));
        // This is far longer than the daemon waits for an answer.
        std::thread::sleep(std::time::Duration::from_secs(2));
        for up in [false, true] {
            set_up(&node.sb, "203.0.113.11", up);
            eventually("the address follows", || (node.announced() == before) == up);
        }
        assert!(!daemon.output().contains("fenced"));

        node.sb.kill();
        daemon.until_it_says("its gateway is fenced");
        assert!(node.announced().contains(&"203.0.113.11/32".to_owned()) && node.announced() != before);
        node.sb.start();
        eventually("the gateways are back", || node.announced() == before);
    });
}

#[test]
fn a_relay_that_answers_overrides_nothing() {
    on_node(|node| {
        isolate_as_gateway(&node);
        let source = format!("relay:OVN_Southbound:{}", node.sb.remote());
        let options = ["--remote=punix:/run/test/relay", "--unixctl=/run/test/relay.ctl"];
        let _relay = Process::start(Command::new("ovsdb-server").args(options).arg(source));
        node.configure("", "ovn_sb_connection = unix:/run/test/relay");
        let daemon = Process::start(&mut node.command(&["run"]));
        daemon.until_it_says("its gateway is fenced");
        eventually("only the VMs are announced", || !node.announced().is_empty() && !with_gateways(&node));
        assert!(!daemon.output().contains("action=remove"), "it has announced on the relay's word");
        end_bfd_sessions(&node);
        eventually("the gateways are back", || with_gateways(&node));
    });
}

#[test]
fn a_silent_server_delays_no_fence_and_a_stop_of_ovn_controller_ends_none() {
    on_node(|mut node| {
        isolate_as_gateway(&node);
        end_bfd_sessions(&node);
        let daemon = node.daemon();
        let before = node.announced();

        node.sb.signal("STOP");
        node.vsctl("set Interface to-standby bfd:enable=true");
        daemon.until_it_says("its gateway is fenced");
        let log = daemon.output();
        assert!(
            !log[..log.find("is fenced").unwrap()].contains("no answer"),
            "it has waited for the heartbeat"
        );
        eventually("the gateways are withdrawn", || !with_gateways(&node));

        let tunnels = node.vsctl("--bare --columns=name find Port external_ids:ovn-chassis-id!=none");
        node.vsctl(&tunnels.split_whitespace().map(|it| format!("-- del-port {it} ")).join(""));
        assert!(!with_gateways(&node));

        node.sb.signal("CONT");
        eventually("the gateways are back", || node.announced() == before);
        // OVN has said that the gateways are here without the tunnels, so an outage now fences nothing.
        assert!(with_gateways(&node));
        node.sb.kill();
        assert!(with_gateways(&node));
    });
}
