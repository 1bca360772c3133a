//! `plan`, `apply` and `snapshot` on a real host.

use testkit::fixtures::alpha;
use testkit::ovsdb::Server;
use testkit::process::sh;

use crate::node::{ANNOUNCED, on_node};
use crate::{assert_refused, run_in, stdout};

const WIPE: &str = "ip address flush dev bgp-nic; ip route flush table 200; while ip rule del pref 32000 2>/dev/null; do :; done";

#[test]
fn plan_writes_nothing_and_apply_leaves_nothing_to_plan() {
    on_node(|node| {
        let watch = node.watch_kernel();
        let planned = stdout(node.run(&["plan", "--check"]), 1);
        assert_eq!(watch.writes(), [""; 0]);
        assert!(stdout(node.run(&["apply"]), 0).starts_with(&planned));
        assert_eq!(node.announced(), ANNOUNCED);
        stdout(node.run(&["plan", "--check"]), 0);
    });
}

#[test]
fn a_wiped_node_is_rebuilt_from_backups_or_a_snapshot_with_its_present_port_numbers() {
    on_node(|mut node| {
        stdout(node.run(&["apply"]), 0);
        stdout(node.run(&["snapshot", "--output", "/run/test/s.json"]), 0);
        sh(&format!("cp {} /run/test/ovs.db", node.ovs.file().display()));
        node.sb.kill();
        let sb = node.sb.file().display().to_string();
        let patch = node.vsctl("list-ports br-ex").lines().next().unwrap().to_owned();
        for (ofport, args) in [(40, &["apply", "--sb", &sb, "--ovs", "/run/test/ovs.db"][..]), (41, &[])] {
            sh(WIPE);
            sh(&format!("ovs-ofctl del-flows unix:{}/br-ex.mgmt cookie=999/-1", node.ovs.dir().display()));
            node.vsctl(&format!("set Interface {patch} ofport_request={ofport}"));
            stdout(
                if args.is_empty() {
                    run_in("/run/test".as_ref(), "apply --from s.json")
                } else {
                    node.run(args)
                },
                0,
            );
            assert_eq!(node.announced(), ANNOUNCED);
            let flows = sh(&format!("ovs-ofctl dump-flows unix:{}/br-ex.mgmt", node.ovs.dir().display()));
            assert_eq!(flows.matches(&format!("in_port={ofport} ")).count(), 2, "{flows}");
        }
    });
}

#[test]
fn nothing_is_written_unless_every_source_can_be_read() {
    on_node(|mut node| {
        let watch = node.watch_kernel();
        let nb = Server::copy_of(alpha("nb.db"));
        for command in ["apply", "run"] {
            let output = node.run(&[command, "--sb", &nb.remote()]);
            assert!(
                output.status.code() == Some(2)
                    && String::from_utf8_lossy(&output.stderr).contains("OVN_Northbound")
            );
        }
        node.bgpd.signal("KILL");
        node.bgpd.exit_code();
        assert_refused(node.run(&["apply"]), &["FRR", "bgpd.vty"]);
        node.sb.kill();
        assert_refused(node.run(&["apply"]), &[&node.sb.remote()]);
        assert_eq!(watch.writes(), [""; 0]);
    });
}

#[test]
fn apply_does_the_rest_and_exits_1_when_one_address_is_blocked() {
    on_node(|node| {
        sh("ip route add default dev br-ex table 200
            ip route add 203.0.113.11 dev lo table 200 proto static; ip rule add pref 32000 to 203.0.113.13 lookup 200");
        let report = stdout(node.run(&["apply"]), 1);
        assert!(report.contains("route 203.0.113.11/32 dev lo table 200 proto 4 is in the way"), "{report}");
        assert_eq!(
            node.announced(),
            ANNOUNCED.iter().copied().filter(|a| *a != "203.0.113.11/32").collect::<Vec<_>>()
        );
    });
}

#[test]
fn a_snapshot_that_meets_a_full_disk_spares_the_last_one() {
    on_node(|node| {
        sh("mkdir /run/disk; mount -t tmpfs -o nr_blocks=1 none /run/disk
            echo good >/run/disk/last; chmod 600 /run/disk/last");
        let take = || node.run(&["snapshot", "--output", "/run/disk/last"]).status.code();
        assert_eq!(take(), Some(2));
        assert_eq!(sh("ls -A /run/disk; cat /run/disk/last"), "last\ngood");
        sh("mount -o remount,size=16m /run/disk");
        assert_eq!(take(), Some(0));
        assert_eq!(
            sh("ls -A /run/disk; stat -c %a /run/disk/last; head -c 1 /run/disk/last"),
            "last\n600\n{"
        );
    });
}
