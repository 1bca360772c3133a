//! The desired state turns round while ovs-vswitchd has yet to answer a batch.

use crate::namespace::sh;
use crate::node::{ANNOUNCED, eventually, on_node};

#[test]
fn no_address_is_announced_over_flows_that_are_being_removed() {
    on_node(|node| {
        let daemon = node.daemon();
        let set = |mappings: &str| {
            node.vsctl(&format!("--no-wait set Open_vSwitch . external_ids:ovn-bridge-mappings={mappings}"))
        };
        let mappings = node.vsctl("get Open_vSwitch . external_ids:ovn-bridge-mappings");
        node.vswitchd.signal("STOP");
        set("elsewhere:br-absent");
        eventually("the addresses are withdrawn", || node.announced().is_empty());
        eventually("they are unwired", || !sh("ip rule; ip -6 rule").contains("32000"));

        set(&mappings);
        eventually("they are wired again", || sh("ip rule").contains("203.0.113.11"));
        // The daemon answers this change in a later pass than the one that wired them.
        sh("ip rule del to 203.0.113.11");
        eventually("the rule is back", || sh("ip rule").contains("203.0.113.11"));
        assert_eq!(node.announced(), [""; 0], "{}", daemon.output());

        node.vswitchd.signal("CONT");
        eventually("the addresses are back", || node.announced() == ANNOUNCED);
        eventually("the plan is empty", || node.run(&["plan", "--check"]).status.success());
    });
}
