//! What a running node learns of itself: its name as ovn-controller has it, and the hosts that it must reach.

use serde_json::Value;
use testkit::process::sh;

use crate::node::{ANNOUNCED, Node, on_node};
use crate::stdout;

/// Makes the node the gateway gw-2, with tenant networks exposed.
fn as_gateway(node: &Node, ovn: &str) {
    node.vsctl("set Open_vSwitch . external_ids:system-id=gw-2");
    node.configure("expose_tenant_networks = true", ovn);
}

/// Returns the cause that `plan` gives for refusing the gateway's IPv4 tenant subnet.
fn refusal(node: &Node) -> Option<String> {
    let plan = stdout(node.run(&["plan"]), 0);
    let cause = plan.lines().find_map(|line| line.split_once("is neither wired nor announced: "));
    assert_eq!(plan.contains("rule 32000 to 192.0.2.64/26"), cause.is_none(), "{plan}");
    cause.map(|(_, cause)| cause.to_owned())
}

#[track_caller]
fn assert_refused_for(node: &Node, cause: &str) {
    let found = refusal(node);
    assert!(found.as_ref().is_some_and(|found| found.contains(cause)), "{found:?}");
}

#[test]
fn a_tenant_subnet_is_refused_for_what_the_kernel_and_frr_show() {
    on_node(|node| {
        as_gateway(&node, "");
        assert_eq!(refusal(&node), None);

        sh("ip address add 192.0.2.1/25 dev br-ex-end");
        assert_refused_for(&node, "192.0.2.0/25, which is an address or connected network of this node");
        sh("ip address del 192.0.2.1/25 dev br-ex-end");

        sh(
            "ip route add 198.18.0.0/24 nexthop via 192.0.2.93 dev br-ex-end onlink nexthop via 198.19.0.1 dev br-ex-end onlink",
        );
        assert_refused_for(&node, "192.0.2.93/32, which is a next hop");
        sh("ip route del 198.18.0.0/24");

        let bgp = |line| sh(&format!("vtysh -d bgpd -c configure -c 'router bgp 64999' -c '{line}'"));
        bgp("neighbor 192.0.2.90 remote-as 65000");
        assert_refused_for(&node, "192.0.2.90/32, which is a BGP peer");
        bgp("no neighbor 192.0.2.90");
        assert_eq!(refusal(&node), None);
    });
}

#[test]
fn a_server_that_is_given_by_name_is_protected_with_its_dns_server() {
    on_node(|node| {
        let resolve = |hosts: &str, dns: &str| {
            std::fs::write("/run/etc/hosts", format!("{hosts} nb.example.org\n")).unwrap();
            std::fs::write("/run/etc/resolv.conf", format!("nameserver {dns}\n")).unwrap();
        };
        resolve("192.0.2.91", "198.18.0.53");
        // Where it is a link into /run, which the test has replaced, the file must be made at its target.
        sh("target=$(realpath -m /etc/resolv.conf); [ -e $target ] || install -D /dev/null $target
            for file in hosts resolv.conf; do mount --bind /run/etc/$file /etc/$file; done");
        as_gateway(&node, "ovn_nb_connection = tcp:nb.example.org:6641");
        assert_refused_for(&node, "192.0.2.91/32, which is an OVN database server");

        resolve("198.18.0.1", "192.0.2.92");
        assert_refused_for(&node, "192.0.2.92/32, which is the DNS server");
        as_gateway(&node, "ovn_nb_connection = tcp:198.18.0.1:6641");
        assert_eq!(refusal(&node), None);
    });
}

#[test]
fn the_name_and_the_settings_are_read_as_ovn_controller_reads_them() {
    on_node(|node| {
        let remote = node.sb.remote();
        node.vsctl(&format!(
            "set Open_vSwitch . external_ids:system-id=unused external_ids:ovn-remote=unix:/run/none \
             external_ids:ovn-bridge-mappings=other:br-ex external_ids:ovn-remote-cmp-1={remote} \
             external_ids:ovn-bridge-mappings-cmp-1=physnet1:br-ex"
        ));
        std::fs::write("/run/etc/system-id-override", "cmp-1\n").unwrap();
        let run =
            |args: &[&str]| stdout(node.command(args).env("OVN_SYSCONFDIR", "/run/etc").output().unwrap(), 0);
        assert_eq!(run(&["desired", "--format", "prefixes"]).lines().collect::<Vec<_>>(), ANNOUNCED);

        // A snapshot keeps the name, so that it means the same on a host without the file.
        let snapshot: Value = serde_json::from_str(&run(&["snapshot"])).unwrap();
        std::fs::write("/run/test/snapshot.json", snapshot.to_string()).unwrap();
        let replayed = crate::run_in("/run/test".as_ref(), "desired --format prefixes --from snapshot.json");
        assert_eq!(stdout(replayed, 0).lines().collect::<Vec<_>>(), ANNOUNCED);

        // An empty value under the chassis's own key is a value too.
        node.vsctl("set Open_vSwitch . external_ids:ovn-bridge-mappings=physnet1:br-ex");
        node.vsctl("set Open_vSwitch . external_ids:ovn-bridge-mappings-cmp-1='\"\"'");
        assert_eq!(run(&["desired", "--format", "prefixes"]), "");
    });
}
