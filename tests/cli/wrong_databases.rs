//! Databases that answer, but are empty, old, half built or another cloud's.

use std::process::Command;

use serde_json::{Value, json};
use testkit::fixtures::alpha;
use testkit::ovsdb::Server;
use testkit::process::{Process, sh};
use testkit::wait::eventually;

use crate::fabric::{kinds, status_when};
use crate::node::{ANNOUNCED, Node, on_node, set_up};
use crate::stdout;

/// The ports of 203.0.113.11 and 203.0.113.13, of which the second has an IPv6 address too.
const VMS: [&str; 2] = ["c69e2286-574e-49e4-bde0-39773288553f", "14e5484f-4d81-423c-a205-4b9578ccb019"];
const FLAT_NETWORK: &str = "provnet-c2a81708-cbfb-496d-bd9c-1e7fa06f52a3";
const VLAN_NETWORK: &str = "provnet-35fd8bb0-544e-4297-bdf9-8a9a8fa55b40";

/// A copy of the bundled cloud's database, for the driver that reads it.
struct Ovn {
    server: Server,
    is_northbound: bool,
}

impl Ovn {
    /// Makes the node follow a new copy, without the VLAN network.
    fn copy_for(node: &Node, is_northbound: bool) -> Self {
        let server = Server::copy_of(alpha(if is_northbound { "nb.db" } else { "sb.db" }));
        let ovn = Self { server, is_northbound };
        ovn.update(json!([["tag", "==", 101]]), json!({"type": "localport"}));
        let (driver, option) = if is_northbound { ("nb_", "nb") } else { ("", "sb") };
        let remote = format!("ovn_{option}_connection = {}", ovn.server.remote());
        node.configure(&format!("driver = {driver}ovn_bgp_driver"), &remote);
        ovn
    }

    /// Returns the names of the database, of its table of ports, and of the column that names a port.
    fn names(&self) -> [&'static str; 3] {
        if self.is_northbound {
            ["OVN_Northbound", "Logical_Switch_Port", "name"]
        } else {
            ["OVN_Southbound", "Port_Binding", "logical_port"]
        }
    }

    fn update(&self, condition: Value, row: Value) {
        let [database, table, _] = self.names();
        let update = json!({"op": "update", "table": table, "where": condition, "row": row});
        assert_ne!(self.server.transact(json!([database, update]))[0]["count"], 0);
    }

    fn update_port(&self, port: &str, row: Value) {
        self.update(json!([[self.names()[2], "==", port]]), row);
    }

    /// Leaves no trace of the port's name, addresses or place.
    fn forget(&self, port: &str) {
        let empty = json!(["set", []]);
        let mut row = json!({self.names()[2]: format!("other-{port}"), "options": ["map", []], "external_ids": ["map", []]});
        let columns = if self.is_northbound { &["addresses"][..] } else { &["chassis", "mac"] };
        columns.iter().for_each(|column| row[column] = empty.clone());
        self.update_port(port, row);
    }
}

/// Asserts that nothing is written, and that each command names the cause.
#[track_caller]
fn assert_held(node: &Node, cause: &str) {
    let watch = node.watch_kernel();
    for command in [&["plan", "--check"][..], &["apply"]] {
        let said = stdout(node.run(command), 1);
        assert!(said.contains("No changes.") && said.contains(cause), "{said}");
    }
    let said = stdout(node.run(&["check"]), 1);
    assert!(
        said.lines().any(|line| line.starts_with("PROBLEM  databases") && line.contains(cause)),
        "{said}"
    );
    assert_eq!(watch.writes(), [""; 0]);
}

pub fn chassis_id(sb: &Server, name: &str) -> Value {
    let select = json!({"op": "select", "table": "Chassis", "where": [["name", "==", name]]});
    sb.transact(json!(["OVN_Southbound", select]))[0]["rows"][0]["_uuid"].clone()
}

fn unplug(node: &Node, port: &str) {
    node.vsctl(&format!("del-port tap{}", &port[..11]));
}

#[test]
fn another_clouds_database_or_an_empty_one_changes_nothing() {
    on_node(|node| {
        for is_northbound in [false, true] {
            let ovn = Ovn::copy_for(&node, is_northbound);
            stdout(node.run(&["apply"]), 0);
            // This cloud has a node of the same name, with ports on a VLAN network of its own.
            ovn.forget(FLAT_NETWORK);
            ovn.update_port(VLAN_NETWORK, json!({ovn.names()[2]: "provnet-other", "type": "localnet"}));
            assert_held(&node, "is empty or another cloud's");

            let schema = if is_northbound { "nb" } else { "sb" };
            let empty = Server::empty(format!("/usr/share/ovn/ovn-{schema}.ovsschema"));
            let global =
                json!({"op": "insert", "table": format!("{}_Global", schema.to_uppercase()), "row": {}});
            empty.transact(json!([ovn.names()[0], global]));
            sh(&format!("sed -i 's|{}|{}|' /run/test/agent.conf", ovn.server.remote(), empty.remote()));
            assert_held(&node, "is empty or another cloud's");
            assert_eq!(node.announced(), ANNOUNCED);

            stdout(node.run(&["apply", "--allow-removals"]), 0);
            assert_eq!(node.announced(), [""; 0]);
        }
    });
}

#[test]
fn the_daemon_is_not_ready_on_another_clouds_database_and_follows_its_own_again() {
    on_node(|node| {
        let ovn = Ovn::copy_for(&node, false);
        let _daemon = node.daemon();
        let watch = node.watch_kernel();
        ovn.update_port(FLAT_NETWORK, json!({"logical_port": "provnet-other"}));
        let status = status_when(&node, "it has noticed", |status| kinds(status).contains(&"mismatch"));
        assert!(status["problems"].to_string().contains(FLAT_NETWORK), "{status}");
        ovn.update_port("provnet-other", json!({"logical_port": FLAT_NETWORK}));
        set_up(&ovn.server, "203.0.113.11", false);
        eventually("it follows again", || node.announced().len() == ANNOUNCED.len() - 1);
        status_when(&node, "the problem is gone", |status| !kinds(status).contains(&"mismatch"));
        assert!(watch.writes().iter().all(|write| write.contains("203.0.113.11")));
    });
}

#[test]
fn an_old_southbound_copy_takes_no_address_from_a_served_vm_and_a_missed_deletion_is_followed() {
    with_an_old_copy(false);
}

#[test]
fn an_old_northbound_copy_takes_no_address_from_a_served_vm_and_a_missed_deletion_is_followed() {
    with_an_old_copy(true);
}

fn with_an_old_copy(is_northbound: bool) {
    on_node(|node| {
        let ovn = Ovn::copy_for(&node, is_northbound);
        stdout(node.run(&["apply"]), 0);
        VMS.iter().for_each(|port| ovn.forget(port));
        assert_held(&node, "may be an old copy");

        // What the database does say is followed meanwhile.
        ovn.update(
            json!([["external_ids", "includes", ["map", [["neutron:cidrs", "203.0.113.15/24"]]]]]),
            json!({"up": false}),
        );
        stdout(node.run(&["apply"]), 1);
        assert_eq!(
            node.announced(),
            Vec::from_iter(ANNOUNCED.into_iter().filter(|it| *it != "203.0.113.15/32"))
        );

        // This VM has moved to another node, and left this one.
        let moved = "e27dff85-814b-4bea-9e7f-907af9bfe22c";
        unplug(&node, moved);
        let place = json!({"options": ["map", [["requested-chassis", "cmp-2.example.org"]]]});
        ovn.update_port(
            moved,
            if is_northbound { place } else { json!({"chassis": chassis_id(&ovn.server, "cmp-2")}) },
        );
        stdout(node.run(&["apply"]), 1);
        assert_eq!(node.announced(), ANNOUNCED[..4]);

        VMS.iter().for_each(|port| unplug(&node, port));
        stdout(node.run(&["apply"]), 0);
        assert_eq!(node.announced(), ["203.0.113.101/32"]);
    });
}

#[test]
fn vms_that_have_moved_are_withdrawn_while_their_interfaces_linger() {
    on_node(|node| {
        let ovn = Ovn::copy_for(&node, false);
        let _daemon = node.daemon();
        let other = chassis_id(&ovn.server, "cmp-2");
        ovn.update(json!([["type", "==", ""]]), json!({"chassis": other}));
        ovn.update(json!([["type", "==", "virtual"]]), json!({"chassis": other}));
        eventually("all are withdrawn", || node.announced().is_empty());
    });
}

#[test]
fn an_incomplete_open_vswitch_database_takes_nothing_away() {
    on_node(|node| {
        stdout(node.run(&["apply"]), 0);
        let copy = Server::copy_of(node.ovs.file());
        std::os::unix::fs::symlink(node.ovs.dir().join("br-ex.mgmt"), copy.dir().join("br-ex.mgmt")).unwrap();
        sh(&format!("sed -i 's|{}|{}|' /run/test/agent.conf", node.ovs.remote(), copy.remote()));
        let vsctl = |arguments: &str| sh(&format!("ovs-vsctl --db={} --no-wait {arguments}", copy.remote()));
        vsctl("remove Open_vSwitch . external_ids ovn-bridge-mappings");
        assert_held(&node, "has no ovn-bridge-mappings");
        vsctl("del-br br-ex -- del-br br-int");
        assert_held(&node, "incomplete or not this host's");
    });
}

/// The rules rest on what ovn-controller notes in Open vSwitch, and on when it takes that away.
#[test]
fn with_ovn_controller_a_stop_withdraws_no_vm_and_deleting_every_vm_withdraws_all() {
    on_node(|node| {
        let start = || {
            let mut controller = Command::new("ovn-controller");
            Process::start(
                controller
                    .arg(node.ovs.remote())
                    .env("OVS_RUNDIR", node.ovs.dir())
                    .env("OVN_RUNDIR", "/run/test"),
            )
        };
        let chassis = || {
            let select = json!({"op": "select", "table": "Chassis", "where": [["name", "==", "cmp-1"]]});
            node.sb.transact(json!(["OVN_Southbound", select]))[0]["rows"].as_array().unwrap().len()
        };
        let mut controller = start();
        let flows = format!("ovs-ofctl dump-flows unix:{}/br-int.mgmt", node.ovs.dir().display());
        eventually("it has installed its flows", || sh(&flows).lines().count() > 10);
        let _daemon = node.daemon();
        let before = node.announced();
        sh(&format!("ovs-appctl -t /run/test/ovn-controller.{}.ctl exit", controller.id()));
        controller.exit_code();
        assert_eq!(chassis(), 0);
        status_when(&node, "it holds", |status| kinds(status).contains(&"mismatch"));
        assert_eq!(node.announced(), before);

        let _controller = start();
        status_when(&node, "they are bound again", |status| !kinds(status).contains(&"mismatch"));
        let delete = |kind| json!({"op": "delete", "table": "Port_Binding", "where": [["type", "==", kind]]});
        node.sb.transact(json!(["OVN_Southbound", delete(""), delete("virtual")]));
        eventually("all are withdrawn", || node.announced().is_empty());
    });
}
