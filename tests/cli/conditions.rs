//! A daemon that has only some of a real server's rows, directly or through a relay.

use serde_json::{Value, json};
use testkit::fixtures::alpha;
use testkit::ovsdb::Server;
use testkit::wait::eventually;

use crate::node::{ANNOUNCED, Node, on_node, set_up};
use crate::stdout;

const HERE: &str = "cmp-1.example.org";
const THERE: &str = "cmp-2.example.org";
const VM: &str = "203.0.113.11";

fn until_announced(node: &Node, address: &str, is_announced: bool) {
    eventually(&format!("{address} is announced: {is_announced}"), || {
        node.announced().contains(&format!("{address}/32")) == is_announced
    });
}

/// Starts a Northbound server without the VLAN network.
pub fn northbound() -> Server {
    let nb = Server::copy_of(alpha("nb.db"));
    let (vlan, row) = (json!([["tag", "==", 101]]), json!({"type": "localport"}));
    nb.transact(
        json!(["OVN_Northbound", {"op": "update", "table": "Logical_Switch_Port", "where": vlan, "row": row}]),
    );
    nb
}

/// Places a port by its option alone, as Neutron does before it has noted a host, and with no activation strategy.
fn request(nb: &Server, address: &str, hosts: &[&str]) {
    let port = json!([["external_ids", "includes", ["map", [["neutron:cidrs", format!("{address}/24")]]]]]);
    let mutations = json!([
        ["external_ids", "delete", ["set", ["neutron:host_id"]]],
        ["options", "delete", ["set", ["requested-chassis"]]],
        ["options", "insert", ["map", [["requested-chassis", hosts.join(",")]]]],
    ]);
    let mutate =
        json!({"op": "mutate", "table": "Logical_Switch_Port", "where": port, "mutations": mutations});
    assert_eq!(nb.transact(json!(["OVN_Northbound", mutate]))[0]["count"], 1);
}

/// Returns once the daemon has acted on all that its server has committed.
fn until_converged(node: &Node) {
    eventually("the daemon's plan is empty", || node.run(&["plan", "--check"]).status.success());
}

#[test]
fn a_vm_keeps_its_address_through_a_migration_that_no_standing_condition_matches() {
    on_node(|node| {
        let mut nb = northbound();
        node.configure("driver = nb_ovn_bgp_driver", &format!("ovn_nb_connection = {}", nb.remote()));
        let daemon = node.daemon();
        let watch = node.watch_kernel();
        request(&nb, VM, &[HERE, THERE]);
        until_converged(&node);
        assert_eq!((node.announced(), watch.writes()), (ANNOUNCED.map(String::from).into(), Vec::new()));

        request(&nb, VM, &[THERE]);
        until_announced(&node, VM, false);
        daemon.until_it_says("its port has moved to cmp-2.example.org");
        assert!(stdout(node.run(&["explain", "203.0.113.12"]), 1).contains(THERE));
        request(&nb, VM, &[HERE]);
        until_announced(&node, VM, true);

        // Without its server, the daemon has only the rows that it asked for, and says so.
        nb.kill();
        daemon.until_it_says("removals are held");
        let snapshot: Value = serde_json::from_str(&stdout(node.run(&["snapshot"]), 0)).unwrap();
        assert!(
            snapshot.to_string().contains("203.0.113.13") && !snapshot.to_string().contains("203.0.113.12")
        );
        assert!(stdout(node.run(&["explain", "203.0.113.12"]), 1).contains("OVN is out of reach"));
    });
}

#[test]
fn both_drivers_follow_a_relay() {
    on_node(|node| {
        let nb = northbound();
        let relays = [("OVN_Northbound", &nb), ("OVN_Southbound", &node.sb)].map(|(database, source)| {
            let mut relay = Server::copy_of(alpha("ovs/cmp-2.db"));
            relay.kill();
            relay.add_args([format!("relay:{database}:{}", source.remote())]);
            relay.start();
            relay.wait_connected(database);
            relay
        });
        node.configure("driver = nb_ovn_bgp_driver", &format!("ovn_nb_connection = {}", relays[0].remote()));
        let daemon = node.daemon();
        assert_eq!(node.announced(), ANNOUNCED);
        request(&nb, VM, &[THERE]);
        until_announced(&node, VM, false);
        drop(daemon);

        node.configure("", &format!("ovn_sb_connection = {}", relays[1].remote()));
        let _daemon = node.daemon();
        assert_eq!(node.announced(), ANNOUNCED);
        set_up(&node.sb, VM, false);
        until_announced(&node, VM, false);
    });
}
