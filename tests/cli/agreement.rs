//! `plan --check`, `apply`, `status`, `explain` and `check` tell one story of a node that is not serving.

use serde_json::json;
use testkit::process::{Process, sh};

use crate::fabric::status_when;
use crate::node::on_node;
use crate::stdout;

#[test]
fn while_frrs_statements_wait_no_command_counts_an_address_as_announced() {
    on_node(|node| {
        node.configure("bgp_AS = 64998", "");
        stdout(node.run(&["apply"]), 1);
        assert!(stdout(node.run(&["plan", "--check"]), 1).contains("No changes."));
        stdout(node.run(&["explain", "203.0.113.11"]), 1);
        let _daemon = Process::start(&mut node.command(&["run"]));
        let status = status_when(&node, "it has read FRR and OVN", |it| {
            let count = |state| it["node"]["addresses"][state].as_u64().unwrap_or(0);
            it["node"]["waiting"].to_string().contains("AS cannot change")
                && count("announced") + count("waiting") == 6
        });
        assert_eq!(
            status["node"]["addresses"],
            json!({"announced": 0, "held": 0, "waiting": 6, "failed": 0, "left_out": 0})
        );
    });
}

#[test]
fn an_address_that_waits_for_its_patch_port_is_work_left() {
    on_node(|node| {
        node.vsctl("list-ports br-ex").lines().for_each(|port| drop(node.vsctl(&format!("del-port {port}"))));
        for command in [&["apply"][..], &["plan", "--check"]] {
            assert!(stdout(node.run(command), 1).contains("has not made the patch port"));
        }
    });
}

#[test]
fn check_says_when_ovns_own_bgp_collides() {
    on_node(|node| {
        let finding = || {
            let said = stdout(node.run(&["check"]), 1);
            said.lines().filter(|line| line.contains(" ovn-bgp ")).collect::<Vec<_>>().join("\n")
        };
        assert!(finding().starts_with("ok"));
        sh("ip route add blackhole 192.0.2.7 table 42 proto 84");
        assert!(finding().starts_with("warning"), "{}", finding());
        sh("ip route add blackhole 203.0.113.11 table 42 proto 84");
        assert!(
            finding().starts_with("PROBLEM") && finding().ends_with("203.0.113.11/32 too"),
            "{}",
            finding()
        );

        sh("ip route flush table 42; ip link del bgp-vrf");
        node.vsctl("set Open_vSwitch . external_ids:neutron-bgp-peer-bridges=br-eth1");
        assert!(finding().starts_with("PROBLEM") && finding().contains("routing table 10,"), "{}", finding());
        node.configure("bgp_vrf_table_id = 11", "");
        assert!(finding().starts_with("warning"), "{}", finding());
    });
}
