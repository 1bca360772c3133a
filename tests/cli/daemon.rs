//! `run` against real servers that fail.

use std::process::Command;

use serde_json::json;
use testkit::ovsdb::Server;
use testkit::pki::Pki;
use testkit::process::{Process, sh};
use testkit::wait::eventually;

use crate::node::{ANNOUNCED, Node, PROGRAM, on_node, set_up};

const VM: &str = "203.0.113.11";

fn until_vm_is_announced(node: &Node, announced: bool) {
    eventually("the VM's address follows its port", || {
        node.announced().contains(&format!("{VM}/32")) == announced
    });
}

/// Returns the number of writes to the kernel, Open vSwitch and FRR that the daemon has logged.
fn changes(daemon: &Process) -> usize {
    daemon.output().matches("action=").count()
}

#[test]
fn killing_the_cluster_member_in_use_causes_no_write_and_the_next_change_arrives() {
    on_node(|mut node| {
        node.sb.kill();
        let (pki, mut members) = (Pki::create(), Server::cluster(node.sb.file(), "OVN_Southbound", 3));
        let (server, client) = (pki.issue("server"), pki.issue("client"));
        let remotes: Vec<_> = members.iter_mut().map(|member| member.listen(Some(&server))).collect();
        members.iter().for_each(|member| member.wait_connected("OVN_Southbound"));
        let files = [
            ("private_key", client.private_key),
            ("certificate", client.certificate),
            ("ca_cert", client.ca_cert),
        ];
        let files = files.map(|(option, path)| format!("ovn_sb_{option} = {}\n", path.display())).concat();
        node.configure("", &format!("{files}ovn_sb_connection = {}", remotes.join(",")));
        let daemon = node.daemon();
        assert_eq!(node.announced(), ANNOUNCED);

        let is_in_use =
            |remote: &String| !sh(&format!("ss -Htn state established dst {}", &remote[4..])).is_empty();
        let (watch, before) = (node.watch_kernel(), changes(&daemon));
        let victim = remotes.iter().position(is_in_use).unwrap();
        members.remove(victim).kill();
        eventually("it uses another member", || remotes.iter().any(is_in_use));
        members.iter().for_each(|member| member.wait_connected("OVN_Southbound"));

        set_up(&members[0], VM, false);
        until_vm_is_announced(&node, false);
        eventually("the address is unwired", || changes(&daemon) >= before + 3);
        assert_eq!(changes(&daemon), before + 3, "{}", daemon.output());
        let writes = watch.writes();
        assert!(
            !writes.is_empty() && writes.iter().all(|w| w.starts_with("Deleted") && w.contains(VM)),
            "{writes:#?}"
        );
    });
}

#[test]
fn an_address_released_while_the_database_was_away_is_held_and_then_withdrawn() {
    on_node(|mut node| {
        let daemon = node.daemon();
        node.sb.kill();
        daemon.until_it_says("removals are held");
        sh("ip address add 192.0.2.99/32 dev bgp-nic; ip address del 203.0.113.13/32 dev bgp-nic");
        eventually("what is held is also repaired", || node.announced().len() == ANNOUNCED.len() + 1);

        let changed = Server::copy_of(node.sb.file());
        set_up(&changed, VM, false);
        std::fs::copy(changed.file(), node.sb.file()).unwrap();
        let watch = node.watch_kernel();
        node.sb.start();
        eventually("both strays go", || node.announced().len() == ANNOUNCED.len() - 1);
        let writes = watch.writes();
        assert!(writes.iter().all(|write| write.contains(VM) || write.contains("192.0.2.99")), "{writes:#?}");
    });
}

#[test]
fn past_the_age_limit_a_node_that_is_cut_off_withdraws_and_later_recovers() {
    on_node(|mut node| {
        node.configure("max_stale_age = 1", "");
        let _daemon = node.daemon();
        node.sb.kill();
        eventually("everything is withdrawn", || node.announced().is_empty());
        node.sb.start();
        eventually("everything is back", || node.announced() == ANNOUNCED);
    });
}

#[test]
fn a_hung_frr_holds_up_no_address_and_stopping_removes_nothing() {
    on_node(|node| {
        node.bgpd.signal("STOP");
        let mut daemon = Process::start(&mut node.command(&["run"]));
        eventually("the addresses are there", || node.announced() == ANNOUNCED);
        node.bgpd.signal("CONT");
        eventually("the leak is there", || node.run(&["plan", "--check", "--no-daemon"]).status.success());
        daemon.signal("TERM");
        assert_eq!(daemon.exit_code(), Some(0));
        assert!(node.run(&["plan", "--check", "--no-daemon"]).status.success());
    });
}

#[test]
fn a_refused_change_is_retried_and_holds_back_only_what_needs_it() {
    on_node(|node| {
        sh("sysctl -qw net.ipv6.conf.bgp-nic.disable_ipv6=1");
        let daemon = Process::start(&mut node.command(&["run"]));
        daemon.until_it_says("a change failed");
        eventually("IPv4 is announced", || node.announced() == ANNOUNCED[1..]);
        sh("sysctl -qw net.ipv6.conf.bgp-nic.disable_ipv6=0");
        eventually("IPv6 follows", || node.announced() == ANNOUNCED);
    });
}

#[test]
fn a_chassis_that_registers_again_in_one_transaction_keeps_its_addresses() {
    on_node(|node| {
        let _daemon = node.daemon();
        let ours = json!([["name", "==", "cmp-1"]]);
        let found =
            node.sb.transact(json!(["OVN_Southbound", {"op": "select", "table": "Chassis", "where": ours}]));
        let old = &found[0]["rows"][0];
        let watch = node.watch_kernel();
        node.sb.transact(json!(["OVN_Southbound",
            {"op": "delete", "table": "Chassis", "where": ours},
            {"op": "insert", "table": "Chassis", "uuid-name": "new", "row": {"name": "cmp-1", "encaps": old["encaps"]}},
            {"op": "update", "table": "Port_Binding", "where": [["chassis", "==", old["_uuid"]]], "row": {"chassis": ["named-uuid", "new"]}},
        ]));
        set_up(&node.sb, VM, false);
        until_vm_is_announced(&node, false);
        let writes = watch.writes();
        assert!(writes.iter().all(|write| write.contains(VM)), "{writes:#?}");
    });
}

#[test]
fn under_the_old_name_it_finds_the_old_files_and_remotes_and_obeys_the_old_flags() {
    on_node(|node| {
        sh(&format!(
            "cd /run/test; ln -s {PROGRAM} ovn-bgp-agent; mkdir .bgp-agent; mv agent.conf .bgp-agent/bgp-agent.conf"
        ));
        let mut command = Command::new("/run/test/ovn-bgp-agent");
        command.args(["--log-file=/run/test/log", "--use-json"]).env("HOME", "/run/test");
        let _daemon = Process::start(command.env("OS_DEFAULT__BGP_ROUTER_ID", "192.0.2.77"));
        eventually("the addresses are there", || node.announced() == ANNOUNCED);
        eventually("the variable counts", || {
            sh("vtysh -d bgpd -c 'show running-config'").contains("192.0.2.77")
        });
        let log = sh("head -n 1 /run/test/log");
        assert!(serde_json::from_str::<serde_json::Value>(&log).unwrap().is_object());
    });
}

#[test]
fn the_northbound_driver_catches_up_as_soon_as_it_reconnects() {
    on_node(|node| {
        let mut nb = Server::copy_of(testkit::fixtures::alpha("nb.db"));
        let port = |row| json!({"op": "update", "table": "Logical_Switch_Port", "where": row, "row": {"type": "localport"}});
        nb.transact(json!(["OVN_Northbound", port(json!([["tag", "==", 101]]))]));
        node.configure("driver = nb_ovn_bgp_driver", &format!("ovn_nb_connection = {}", nb.remote()));
        let daemon = node.daemon();
        assert_eq!(node.announced(), ANNOUNCED);
        nb.kill();
        daemon.until_it_says("removals are held");

        let changed = Server::copy_of(nb.file());
        let vm = json!([["addresses", "==", format!("fa:16:3e:00:00:01 {VM}")]]);
        changed.transact(json!(["OVN_Northbound", port(vm)]));
        std::fs::copy(changed.file(), nb.file()).unwrap();
        nb.start();
        until_vm_is_announced(&node, false);
        assert_eq!(node.announced().len(), ANNOUNCED.len() - 1);
    });
}

#[test]
fn the_log_names_a_problem_each_time_that_it_returns() {
    on_node(|mut node| {
        let daemon = node.daemon();
        // The first cause is the lost connection. This one lasts, and is the same each time.
        let count = |news: &str| {
            let is_it = |line: &&str| {
                [news, "removals are held", "Connection refused"].iter().all(|it| line.contains(it))
            };
            daemon.output().lines().filter(is_it).count()
        };
        for outages in 1..=2 {
            node.sb.kill();
            eventually("the problem is logged", || count("needs attention") >= outages);
            node.sb.start();
            eventually("its end is logged", || count("no longer holds") >= outages);
        }
    });
}

#[test]
fn no_writer_starts_outside_the_network_namespace_of_zebra_and_the_bridges() {
    on_node(|node| {
        let outside = |command| {
            let mut outside = Command::new("unshare");
            outside.args(["--net", PROGRAM, command, "--config-file"]).arg(node.config_file());
            outside
        };
        for command in ["run", "apply"] {
            let words = ["another network namespace", "--network host"];
            crate::assert_refused(outside(command).output().unwrap(), &words);
        }

        // At a boot, it may start before the sockets are there.
        let socket = node.ovs.remote().replace("unix:", "");
        sh(&format!("cd $(dirname {socket}); mkdir late; mv *.mgmt late"));
        let mut early = Process::start(&mut outside("run"));
        eventually("its status socket", || std::path::Path::new("/run/ovn-reconciler/status.sock").exists());
        sh(&format!("cd $(dirname {socket}); mv late/* ."));
        early.until_it_says(".mgmt in another network namespace");
        assert_eq!(early.exit_code(), Some(2));
    });
}
