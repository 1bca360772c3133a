//! The desired state turns round while ovs-vswitchd has yet to answer a batch.

use serde_json::Value;
use testkit::wait::eventually;

use crate::fabric::status_when;
use crate::node::{ANNOUNCED, on_node};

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
        let wanted = |status: &Value| {
            let addresses = &status["node"]["addresses"];
            addresses["announced"].as_u64().unwrap_or(0) + addresses["waiting"].as_u64().unwrap_or(0)
        };
        status_when(&node, "none is wanted", |status| wanted(status) == 0);

        set(&mappings);
        status_when(&node, "a pass has wanted them again", |status| wanted(status) == 6);
        assert_eq!(node.announced(), [""; 0], "{}", daemon.output());

        node.vswitchd.signal("CONT");
        eventually("the addresses are back", || node.announced() == ANNOUNCED);
        eventually("the plan is empty", || node.run(&["plan", "--check", "--no-daemon"]).status.success());
    });
}
