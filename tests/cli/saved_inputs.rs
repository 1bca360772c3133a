//! `apply` from a snapshot or from database files.

use serde_json::Value;
use testkit::fixtures::alpha;
use testkit::process::sh;

use crate::node::{ANNOUNCED, on_node, set_up};
use crate::{assert_refused, run_in, stdout};

/// Release 0.1.0 took it on the converged test node. Only the paths of two sockets were edited since.
const FIRST_RELEASES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/fixtures/snapshots/first-release.json");

#[test]
fn old_inputs_withdraw_nothing_unless_that_is_allowed_and_a_dry_run_says_so() {
    on_node(|node| {
        set_up(&node.sb, "203.0.113.11", false);
        stdout(node.run(&["apply"]), 0);
        stdout(node.run(&["snapshot", "--output", "/run/test/s.json"]), 0);
        sh(&format!("cp {} /run/test/sb.db", node.sb.file().display()));
        set_up(&node.sb, "203.0.113.11", true);

        for saved in [["--from", "/run/test/s.json"], ["--sb", "/run/test/sb.db"]] {
            let apply =
                |flags: &[&str], status| stdout(node.run(&[&["apply"], &saved[..], flags].concat()), status);
            stdout(node.run(&["apply"]), 0);
            sh("ip address del 203.0.113.13/32 dev bgp-nic");
            let watch = node.watch_kernel();
            let (held, allowed) = (apply(&["--dry-run"], 0), apply(&["--dry-run", "--allow-removals"], 0));
            assert_eq!(watch.writes(), [""; 0]);
            assert!(held.ends_with("Plan: 1 to add, 0 to change, 0 to remove. 3 held.\n"), "{held}");
            assert!(allowed.contains("- address 203.0.113.11/32 dev bgp-nic"), "{allowed}");

            assert!(apply(&[], 1).starts_with(&held));
            assert_eq!(node.announced(), ANNOUNCED);
            apply(&["--allow-removals"], 0);
            assert!(!node.announced().contains(&"203.0.113.11/32".to_owned()));
        }
    });
}

#[test]
fn saved_inputs_are_refused_on_another_chassis_and_without_the_live_open_vswitch() {
    on_node(|mut node| {
        stdout(node.run(&["snapshot", "--output", "/run/test/s.json"]), 0);
        sh(&format!("cp {} /run/test/ovs.db", node.ovs.file().display()));
        let watch = node.watch_kernel();
        let assert_all_refused = |node: &crate::node::Node, words: &[&str]| {
            for command in [
                "apply --from /run/test/s.json",
                "apply --from /run/test/s.json --dry-run",
                "apply --from /run/test/s.json --allow-removals",
                "apply --ovs /run/test/ovs.db",
                "run --ovs /run/test/ovs.db",
            ] {
                let output = node.run(&Vec::from_iter(command.split(' ')));
                let said = String::from_utf8_lossy(&output.stderr);
                assert!(
                    output.status.code() == Some(2) && words.iter().all(|it| said.contains(it)),
                    "{command}: {said}"
                );
            }
        };
        node.vsctl("set Open_vSwitch . external_ids:system-id=cmp-2");
        assert_all_refused(&node, &["of chassis cmp-1", "this is chassis cmp-2"]);
        node.vsctl("remove Open_vSwitch . external_ids system-id");
        assert_all_refused(&node, &["external_ids:system-id=cmp-1"]);
        node.ovs.kill();
        assert_all_refused(&node, &["cannot read this host's Open vSwitch", &node.ovs.remote()]);
        assert_eq!(watch.writes(), [""; 0]);
    });
}

#[test]
fn a_snapshot_of_the_first_release_plans_and_rebuilds_its_node() {
    on_node(|node| {
        stdout(run_in(&alpha(""), &format!("plan --check --from {FIRST_RELEASES}")), 0);
        stdout(node.run(&["apply", "--from", FIRST_RELEASES]), 0);
        assert_eq!(node.announced(), ANNOUNCED);
        node.vsctl("set Open_vSwitch . external_ids:system-id=cmp-2");
        assert_refused(node.run(&["apply", "--from", FIRST_RELEASES]), &["of chassis cmp-1"]);
    });
}

#[test]
fn a_snapshot_has_its_time_and_chassis_and_only_its_owner_can_read_it() {
    let dir = tempfile::tempdir().unwrap();
    let at = dir.path().display();
    sh(&format!("cd {at}; touch old target; chmod 666 old target; ln -s target link; ln -s absent dangling"));
    let before = std::time::SystemTime::now() - std::time::Duration::from_secs(1);
    for name in ["new", "old", "link", "dangling"] {
        stdout(
            run_in(&alpha(""), &format!("snapshot --blank-host --sb sb.db --ovs ovs/gw-2.db -o {at}/{name}")),
            0,
        );
        assert_eq!(sh(&format!("stat -L -c %a {at}/{name}")), "600", "{name}");
        let file: Value = serde_json::from_slice(&std::fs::read(dir.path().join(name)).unwrap()).unwrap();
        assert_eq!(file["node"]["chassis"], "gw-2");
        assert!(humantime::parse_rfc3339(file["time"].as_str().unwrap()).unwrap() >= before);
    }
    let (program, cloud) = (crate::node::PROGRAM, alpha(""));
    let command = format!("{program} snapshot --blank-host --sb sb.db --ovs ovs/gw-2.db >{at}/redirected");
    assert_eq!(
        sh(&format!("cd {}; umask 022; {command}; stat -c %a {at}/redirected", cloud.display())),
        "600"
    );
}
