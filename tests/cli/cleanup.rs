//! `cleanup` on a real host: what it prints, when it refuses, and what it does while a part cannot be read.

use std::process::Command;

use serde_json::{Value, json};
use testkit::frr;
use testkit::process::{Process, sh};

use crate::node::{ANNOUNCED, FRR_DIR, Node, await_ipv6_addresses, on_node, start_bgpd};
use crate::{assert_refused, run_in, stdout};

/// Returns all that the node has, but for what the kernel derives from its devices.
fn dump(node: &Node) -> String {
    await_ipv6_addresses();
    let flows = format!("ovs-ofctl --no-stats dump-flows unix:{}/br-ex.mgmt", node.ovs.dir().display());
    let kernel = "ip -o address; for ip in 'ip -4' 'ip -6'; do
        $ip rule; $ip route show table all; $ip neighbour show nud permanent; $ip neighbour show proxy; done";
    let names = "cat /etc/iproute2/rt_tables 2>/dev/null || true";
    sh(&format!("({kernel}) | grep -v 'fe80:\\|ff00::'; {flows}; {names}"))
        + &frr::vtysh(FRR_DIR.as_ref(), "show running-config")
}

#[test]
fn a_dry_run_writes_nothing_and_cleanup_then_makes_its_plan_without_ovn_or_a_chassis() {
    on_node(|mut node| {
        let before = dump(&node);
        stdout(node.run(&["apply"]), 0);
        node.sb.kill();
        node.vsctl("remove Open_vSwitch . external_ids system-id");

        let (served, watch) = (dump(&node), node.watch_kernel());
        let planned = stdout(node.run(&["cleanup", "--dry-run"]), 0);
        let document = stdout(node.run(&["cleanup", "--dry-run", "--format", "json"]), 0);
        assert_eq!((watch.writes(), dump(&node)), (vec![], served));
        for part in
            ["- address 203.0.113.11/32 dev bgp-nic", "- flow br-ex", "- frr router bgp 64999 vrf bgp-vrf"]
        {
            assert!(planned.contains(part), "{planned}");
        }
        let count = serde_json::from_str::<Value>(&document).unwrap()["actions"].as_array().unwrap().len();

        let summary = format!("Applied {count} changes. Nothing is left to do.\n");
        assert_eq!(stdout(node.run(&["cleanup"]), 0), planned + &summary);
        assert_eq!(dump(&node), before);
        let again: Value =
            serde_json::from_str(&stdout(node.run(&["cleanup", "--format", "json"]), 0)).unwrap();
        assert_eq!(json!([again["actions"], again["applied"], again["converged"]]), json!([[], 0, true]));
    });
}

#[test]
fn it_is_refused_beside_the_daemon_and_beside_ovn_bgp_agent() {
    on_node(|node| {
        let mut daemon = node.daemon();
        let served = dump(&node);
        assert_refused(
            node.run(&["cleanup"]),
            &["already running", "systemctl disable --now ovn-reconciler"],
        );
        assert!(stdout(node.run(&["cleanup", "--dry-run"]), 0).contains("- address 203.0.113.11/32"));
        daemon.signal("TERM");
        daemon.exit_code();

        // Other tests see this process too, so it has the agent's title only in this test's mount namespace.
        let agent = Process::start(Command::new("sleep").arg("600"));
        std::fs::write("/run/test/title", "ovn-bgp-agent: master process\0").unwrap();
        sh(&format!("mount --bind /run/test/title /proc/{}/cmdline", agent.id()));
        assert_refused(node.run(&["cleanup"]), &["ovn-bgp-agent is running", "stop and disable"]);
        drop(agent);
        assert_eq!(dump(&node), served);
    });
}

#[test]
fn it_is_refused_for_load_balancers_and_for_saved_inputs() {
    on_node(|node| {
        stdout(node.run(&["apply"]), 0);
        stdout(node.run(&["snapshot", "--output", "/run/test/s.json"]), 0);
        assert_refused(node.run(&["cleanup", "--from", "/run/test/s.json"]), &["leave out --from"]);
        assert_refused(node.run(&["cleanup", "--ovs", node.ovs.file().to_str().unwrap()]), &["--ovs"]);
        let octavia = "[ovn]\novn_nb_connection = unix:/run/test/nb.sock\n[service_auth]\nauth_type = password\n\
            auth_url = http://127.0.0.1:1/v3\nusername = octavia\npassword = secret\nproject_name = service\n\
            user_domain_id = default\nproject_domain_id = default\n";
        std::fs::write("/run/test/octavia.conf", octavia).unwrap();
        let output = run_in("/run/test".as_ref(), "cleanup --octavia-config octavia.conf");
        assert_refused(output, &["never deletes load balancers", "--config-file"]);
        assert_eq!(node.announced(), ANNOUNCED);
    });
}

#[test]
fn without_frr_or_open_vswitch_it_withdraws_says_what_is_left_and_the_next_run_finishes() {
    on_node(|mut node| {
        let before = dump(&node);
        stdout(node.run(&["apply"]), 0);
        node.bgpd.signal("KILL");
        node.bgpd.exit_code();
        let absent = ["--ovs", "unix:/run/test/absent.sock"];
        stdout(node.run(&[&["cleanup", "--dry-run"], &absent[..]].concat()), 1);
        let report = stdout(node.run(&[&["cleanup"], &absent[..]].concat()), 1);
        let left = report.split_once("This is left:").unwrap().1;
        assert!(left.contains("absent.sock") && left.contains("bgpd.vty"), "{report}");
        assert_eq!(node.announced(), [""; 0]);

        let report = stdout(node.run(&["cleanup"]), 1);
        assert!(report.contains("- flow br-ex") && report.contains("cannot read FRR"), "{report}");
        node.bgpd = start_bgpd();
        stdout(node.run(&["cleanup"]), 0);
        assert_eq!(dump(&node), before);
    });
}

#[test]
fn without_the_daemons_configuration_it_changes_nothing() {
    on_node(|node| {
        stdout(node.run(&["apply"]), 0);
        let served = dump(&node);
        sh("[ ! -d /etc/ovn-reconciler ] || mount -t tmpfs none /etc/ovn-reconciler");
        for command in ["cleanup", "cleanup --dry-run"] {
            assert_refused(run_in("/run/test".as_ref(), command), &["--config-file", "--config-dir"]);
        }
        node.configure("bgp_nic = other-nic\nbgp_vrf = other-vrf", "");
        let report = stdout(node.run(&["cleanup"]), 1);
        assert!(report.contains("still be announced from bgp-nic in bgp-vrf"), "{report}");
        assert_eq!(dump(&node), served);

        node.configure("bgp_AS = 65001", "");
        assert!(stdout(node.run(&["cleanup"]), 1).contains("run cleanup again with bgp_AS = 64999"));
    });
}

#[test]
fn a_routing_daemons_route_through_a_bridge_outlasts_it() {
    on_node(|node| {
        stdout(node.run(&["apply"]), 0);
        sh("ip route add 198.18.9.0/24 dev br-ex proto 196");
        let report = stdout(node.run(&["cleanup"]), 0);
        assert!(report.contains("it stays for route 198.18.9.0/24 dev br-ex"), "{report}");
        assert!(sh("ip route").contains("198.18.9.0/24"));
    });
}
