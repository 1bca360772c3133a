//! A tenant's text, through a real database and a running daemon to all that an operator reads.

use std::os::unix::net::UnixDatagram;

use serde_json::{Value, json};
use testkit::process::sh;
use testkit::wait::{TIMEOUT, eventually};

use crate::fabric::status_when;
use crate::node::{ANNOUNCED, Node, on_node, set_up};

const VM: &str = "203.0.113.11";
const HOSTILE: &str =
    "x\"\\\nINTRUDER=1\nno router bgp 64999\r\u{1b}[2J\u{7}\u{7f}\u{9b}31m\u{202e}\u{200f}\u{2028}";

/// Asserts that the hostile text is shown, but in ASCII, and that it starts no line.
#[track_caller]
fn assert_shown_as_text(what: &str, output: &str) {
    assert!(output.contains("INTRUDER"), "{what} does not show the text: {output}");
    assert_inert(what, output);
}

#[track_caller]
fn assert_inert(what: &str, output: &str) {
    for line in output.split('\n') {
        let is_plain = line.bytes().all(|byte| (b' '..=b'~').contains(&byte));
        assert!(is_plain && !line.trim_start().starts_with("INTRUDER"), "{what}: {line:?}");
    }
}

/// Gives the VM's port the text as its name, in its notes, and among its addresses.
fn poison(node: &Node) {
    let mac = format!("fa:16:3e:00:00:01 {VM}");
    let keys = ["name", "neutron:port_name", "neutron:device_owner", "neutron:subnet_pool_addr_scope4"];
    let mut notes = Vec::from(keys.map(|key| json!([key, HOSTILE])));
    notes.push(json!(["neutron:cidrs", format!("{VM}/24")]));
    let row =
        json!({"logical_port": HOSTILE, "external_ids": ["map", notes], "mac": ["set", [mac, HOSTILE]]});
    let update = json!({"op": "update", "table": "Port_Binding", "where": [["mac", "==", mac]], "row": row});
    assert_eq!(node.sb.transact(json!(["OVN_Southbound", update]))[0]["count"], 1);
}

#[test]
fn a_tenants_text_changes_nothing_in_frr_or_the_flows_and_is_printed_as_text() {
    on_node(|node| {
        let _daemon = node.daemon();
        let flows = format!("ovs-ofctl --no-stats dump-flows unix:{}/br-ex.mgmt", node.ovs.dir().display());
        let written = || sh(&format!("vtysh -d bgpd -c 'show running-config'; {flows}"));
        let before = written();
        poison(&node);
        for (up, count) in [(false, 5), (true, 6)] {
            set_up(&node.sb, VM, up);
            status_when(&node, "the port is followed", |status| {
                status["node"]["addresses"]["announced"] == count
            });
        }
        eventually("the plan is empty", || node.run(&["plan", "--check", "--no-daemon"]).status.success());
        assert_eq!((written(), node.announced()), (before, ANNOUNCED.map(String::from).into()));

        let run = |args: &str| {
            let output = node.run(&args.split(' ').collect::<Vec<_>>());
            assert!(matches!(output.status.code(), Some(0 | 1)), "{args}: {output:?}");
            [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap())
        };
        for command in ["plan --blank-host", "desired", &format!("explain {VM}"), "status", "check"] {
            assert_shown_as_text(command, &run(command).concat());
            let [json, _] = run(&format!("{command} --format json"));
            assert_shown_as_text(command, &json);
            json.parse::<Value>().unwrap();
        }
        for command in ["desired --format frr", "desired --format prefixes", "plan --blank-host --format dot"]
        {
            let [result, warnings] = run(command);
            assert!(!result.contains("INTRUDER") && !result.is_empty(), "{command}: {result}");
            assert_inert(command, &(result + &warnings));
        }
        let [snapshot, _] = run("snapshot");
        assert_shown_as_text("snapshot", &snapshot);
        assert!(snapshot.parse::<Value>().unwrap().to_string().contains(&json!(HOSTILE).to_string()));
    });
}

#[test]
fn a_tenants_text_forges_no_line_or_field_of_any_log() {
    on_node(|node| {
        sh("mkdir -p /run/systemd/journal");
        poison(&node);
        for use_json in [false, true] {
            sh("rm -f /run/systemd/journal/socket");
            let journal = UnixDatagram::bind("/run/systemd/journal/socket").unwrap();
            journal.set_read_timeout(Some(TIMEOUT)).unwrap();
            node.configure(&format!("use_stderr = true\nuse_journal = true\nuse_json = {use_json}"), "");
            let mut daemon = testkit::process::Process::start(&mut node.command(&["run"]));
            eventually("the journal is told", || {
                let mut entry = vec![0; 1 << 16];
                let length = journal.recv(&mut entry).unwrap();
                let entry = str::from_utf8(&entry[..length]).unwrap();
                assert_inert("the journal", entry);
                entry.contains("INTRUDER")
            });
            drop(journal);
            daemon.until_it_says("INTRUDER");
            daemon.signal("TERM");
            daemon.exit_code();
            let log = daemon.output();
            assert_shown_as_text("the log", &log);
            for line in log.lines() {
                let is_whole = if use_json { line.parse::<Value>().is_ok() } else { line.starts_with("20") };
                assert!(is_whole, "{line}");
            }
        }
    });
}
