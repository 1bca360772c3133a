//! `plan`, `desired`, `explain`, `check` and `snapshot` beside a running daemon.

use std::io::{BufRead, BufReader, Read, Write};
use std::os::unix::net::{UnixListener, UnixStream};
use std::process::{Command, Output};

use serde_json::{Value, json};
use testkit::fixtures::alpha;
use testkit::ovsdb::Server;
use testkit::process::{Process, sh};
use testkit::relay::Relay;
use testkit::wait::eventually;

use crate::fabric::{self, Fabric, PEER, status_when, until_all_is_advertised};
use crate::node::{ANNOUNCED, Node, PROGRAM, on_node, set_up};
use crate::{assert_refused, run_in, stdout};

const VM: &str = "203.0.113.11";
const STATE_DIR: &str = "/run/ovn-reconciler";
const DAEMONS: &str = "this is the running daemon's answer";

/// Runs a command that names no configuration.
fn bare(args: &str) -> Output {
    run_in("/run/test".as_ref(), args)
}

fn stderr(output: &Output) -> String {
    String::from_utf8_lossy(&output.stderr).into_owned()
}

/// Returns a command's document, without its field `daemon`, and that field.
#[track_caller]
fn document(args: &str, status: i32) -> (Value, Value) {
    let mut document: Value = stdout(bare(&format!("{args} --format json")), status).parse().unwrap();
    let daemon = document.as_object_mut().unwrap().remove("daemon").unwrap_or_default();
    (document, daemon)
}

/// Lists the name and kind of each stale source in a field `daemon`.
fn stale(daemon: &Value) -> Vec<String> {
    let sources = daemon["stale"].as_array().unwrap().iter();
    sources.map(|it| format!("{} {}", it["name"], it["kind"]).replace('"', "")).collect()
}

fn prefixes(args: &str) -> Vec<String> {
    stdout(bare(&format!("desired --format prefixes {args}")), 0).lines().map(String::from).collect()
}

/// Asserts that a snapshot of the daemon gives its plan and its desired state again, and returns the node's part.
#[track_caller]
fn assert_snapshot_repeats_the_daemon() -> Value {
    stdout(bare("snapshot --output s.json"), 0);
    for command in ["plan", "desired"] {
        assert_eq!(document(&format!("{command} --from s.json"), 0).0, document(command, 0).0);
    }
    let file: Value = std::fs::read_to_string("/run/test/s.json").unwrap().parse().unwrap();
    assert_eq!(file["format"], 1);
    file["node"].clone()
}

fn until_ovn_is_missed(node: &Node) {
    status_when(node, "OVN is missed", |status| fabric::kinds(status).contains(&"source"));
}

#[test]
fn the_daemon_says_what_a_command_would_find_alone_and_needs_no_flag() {
    on_node(|mut node| {
        let _fabric = Fabric::join(&mut node);
        node.configure("steering = table", "");
        let _daemon = node.daemon();
        until_all_is_advertised(&node);
        for (command, status) in [
            ("plan --check", 0),
            ("desired", 0),
            ("explain 203.0.113.101", 0),
            ("explain 203.0.113.12", 1),
            ("explain 192.0.2.82", 1),
            ("explain 203.0.113.0/24", 1),
        ] {
            let alone = format!("{command} --no-daemon --config-file agent.conf");
            let ((asked, daemon), (found, none)) = (document(command, status), document(&alone, status));
            assert_eq!((asked, stale(&daemon), none), (found, vec![], Value::Null), "{command}");
            let (asked, found) = (bare(command), bare(&alone));
            assert!(stderr(&asked).contains(DAEMONS) && !stderr(&found).contains(DAEMONS));
            assert_eq!(stdout(asked, status), stdout(found, status));
        }
        let names = |args| {
            let checks = document(args, 0).0["checks"].take();
            checks
                .as_array()
                .unwrap()
                .iter()
                .map(|it| json!([it["check"], it["verdict"]]))
                .collect::<Vec<_>>()
        };
        assert_eq!(names("check"), names("check --no-daemon"));
        assert_eq!(stale(&document("check", 0).1), [""; 0]);

        let snapshot = assert_snapshot_repeats_the_daemon();
        assert_eq!((&snapshot["partial"], stale(&snapshot["daemon"])), (&Value::Null, vec![]));
        assert!(
            stdout(bare("explain 203.0.113.12 --from s.json"), 1)
                .contains("is bound on cmp-2, another chassis")
        );
        assert_eq!(sh(&format!("cd {STATE_DIR}; stat -c %a ask.sock config.json")), "600\n600");
    });
}

#[test]
fn other_inputs_and_another_configuration_are_read_by_the_command() {
    on_node(|node| {
        let daemon = node.daemon();
        let same = stdout(node.run(&["config"]), 0).replace("debug = false", "debug = true");
        std::fs::write("/run/test/same.toml", same).unwrap();
        assert!(document("plan --config-file same.toml", 0).1.is_object());

        let sb = format!("plan --sb {}", node.sb.remote());
        for args in [&sb, "plan --blank-host"] {
            assert_eq!(document(args, 0).1, Value::Null, "{args}");
        }
        assert_eq!(
            document(&format!("explain {VM} --chassis cmp-1 --sb {}", node.sb.remote()), 0).1,
            Value::Null
        );

        node.configure("steering = table", "");
        let preview = node.run(&["plan", "--check"]);
        assert!(stderr(&preview).contains("its configuration differs (steering: "), "{preview:?}");
        assert!(stdout(preview, 1).contains("- rule"));
        assert!(stdout(bare("plan --check"), 0).ends_with("No changes.\n"));
        assert!(stdout(bare("check"), 1).contains("changes that are not in force: steering: "));

        daemon.signal("HUP");
        eventually("the new configuration is the daemon's", || {
            let output = node.run(&["plan", "--check"]);
            output.status.success() && stderr(&output).contains(DAEMONS)
        });
        stdout(bare("plan --check --no-daemon"), 0);
    });
}

#[test]
fn an_answer_is_never_older_than_its_question() {
    on_node(|node| {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        let relay = runtime.block_on(async { Relay::unix("/run/test/sb.sock".as_ref(), &node.sb) });
        std::thread::spawn(move || runtime.block_on(std::future::pending::<()>()));
        let until_converged = || eventually("the plan is empty", || bare("plan --check").status.success());
        node.configure("", "ovn_sb_connection = unix:/run/test/sb.sock");
        let _daemon = node.daemon();
        for up in [false, true].repeat(5) {
            set_up(&node.sb, VM, up);
            until_converged();
            assert_eq!(node.announced().contains(&format!("{VM}/32")), up);
        }

        // Nothing tells the daemon of a change in FRR, and its next look is an hour away.
        let running = || sh("vtysh -d bgpd -c 'show running-config'");
        let before = running();
        fabric::configure("router bgp 64999; address-family ipv4; no import vrf bgp-vrf");
        until_converged();
        assert_eq!(running(), before);

        // The daemon's plan stays empty, because the update never reaches it.
        relay.silence();
        set_up(&node.sb, VM, false);
        let (plan, daemon) = document("plan --check", 1);
        assert_eq!((&plan["actions"], &daemon["stale"][0]["name"]), (&json!([]), &json!("southbound")));
    });
}

#[test]
fn every_command_answers_while_the_southbound_database_is_out_of_reach() {
    on_node(|mut node| {
        let _fabric = Fabric::join(&mut node);
        let _daemon = node.daemon();
        until_all_is_advertised(&node);
        let floating = document("explain 203.0.113.101", 0).0["addresses"][0]["owners"].take();
        node.sb.kill();
        until_ovn_is_missed(&node);
        assert_refused(bare("plan --no-daemon"), &[&node.sb.remote()]);

        assert_eq!(prefixes(""), ANNOUNCED);
        assert!(
            stderr(&bare("desired")).contains("the daemon's view of southbound is stale, with rows from")
        );
        let (plan, daemon) = document("plan --check", 1);
        assert_eq!(
            (&plan["actions"], stale(&daemon)),
            (&json!([]), vec!["southbound out_of_reach".to_owned()])
        );
        let check = stdout(bare("check"), 1);
        assert!(check.lines().any(|line| line.starts_with("PROBLEM  databases")), "{check}");
        assert!(!check.contains("ok       databases"), "{check}");
        assert!(check.contains(" 6 addresses reach every peer, and none is filtered"), "{check}");

        let own = document("explain 203.0.113.101", 0).0["addresses"][0].take();
        assert_eq!((&own["peers"], &own["owners"]), (&json!([PEER]), &floating));
        for elsewhere in ["203.0.113.12", "203.0.113.2", "203.0.113.105"] {
            let text = stdout(bare(&format!("explain {elsewhere}")), 1);
            assert!(text.contains("cannot be told"), "{text}");
            assert!(!text.contains("unknown to OVN") && !text.contains("disabled"), "{text}");
        }
        assert_eq!(document("explain 203.0.113.0/24", 1).0["range"]["partial"], true);

        // The daemon must hold the removal of an address that it did not add, and so must its snapshot.
        sh("ip address add 203.0.113.99/32 dev bgp-nic");
        assert!(document("plan", 0).0["held"].to_string().contains("203.0.113.99"));
        let snapshot = assert_snapshot_repeats_the_daemon();
        assert_eq!((&snapshot["partial"], stale(&snapshot["daemon"])), (&json!(true), stale(&daemon)));
        let output = bare("explain 203.0.113.12 --from s.json");
        assert!(
            ["was stale", "is partial"].iter().all(|words| stderr(&output).contains(words)),
            "{output:?}"
        );
        assert!(stdout(output, 1).contains("cannot be told"));
    });
}

#[test]
fn a_snapshot_from_an_outage_restores_a_node_and_removes_nothing() {
    on_node(|mut node| {
        let daemon = node.daemon();
        node.sb.kill();
        until_ovn_is_missed(&node);
        stdout(bare("snapshot --output s.json"), 0);
        drop(daemon);
        sh("ip address flush dev bgp-nic; ip address add 203.0.113.99/32 dev bgp-nic");
        stdout(bare("apply --from s.json --allow-removals"), 1);
        assert_eq!(node.announced(), [&ANNOUNCED[..], &["203.0.113.99/32"]].concat());
    });
}

#[test]
fn a_northbound_daemon_keeps_no_names_and_still_explains_its_own_addresses_in_an_outage() {
    on_node(|node| {
        let mut nb = Server::copy_of(alpha("nb.db"));
        node.configure("driver = nb_ovn_bgp_driver", &format!("ovn_nb_connection = {}", nb.remote()));
        let _daemon = Process::start(&mut node.command(&["run"]));
        eventually("the addresses are there", || {
            ANNOUNCED.iter().all(|it| node.announced().contains(&(*it).into()))
        });
        // No zebra runs here, so FRR does not announce the address.
        let ask = || {
            let address = document("explain 203.0.113.101", 1).0["addresses"][0].take();
            json!({"owners": address["owners"], "holders": address["holders"], "as": address["announced_as"]})
        };
        let mut expected = ask();
        assert_eq!(expected["owners"][0]["port_name"], "vm-fip-1");

        nb.kill();
        until_ovn_is_missed(&node);
        for field in ["project", "instance", "port_name"] {
            expected["owners"][0][field].take();
        }
        assert_eq!(ask(), expected);
        assert!(!assert_snapshot_repeats_the_daemon().to_string().contains("vm-fip-1"));
    });
}

#[test]
fn a_daemon_that_has_never_read_ovn_does_not_pass_for_one_with_nothing_to_announce() {
    on_node(|mut node| {
        stdout(node.run(&["apply"]), 0);
        node.sb.kill();
        let daemon = Process::start(&mut node.command(&["run"]));
        daemon.until_it_says("reconciling this node");
        assert_refused(bare("desired --format prefixes"), &["has not read southbound"]);
        let text = stdout(bare(&format!("explain {VM}")), 1);
        assert!(text.contains("it is not withdrawn yet") && !text.contains("unknown to OVN"), "{text}");
        stdout(bare("snapshot --output s.json"), 0);
        assert_eq!(document("plan --from s.json", 0).0, document("plan", 0).0);
    });
}

#[test]
fn a_held_address_is_announced_and_says_why_and_for_how_long() {
    on_node(|mut node| {
        let _fabric = Fabric::join(&mut node);
        let _daemon = node.daemon();
        until_all_is_advertised(&node);
        // This is what ovn-controller does when it is stopped.
        let mine = json!([["name", "==", "cmp-1"]]);
        node.sb.transact(json!(["OVN_Southbound", {"op": "delete", "table": "Chassis", "where": mine}]));
        let held = || document(&format!("explain {VM}"), 0).0["addresses"][0].take();
        eventually("the hold has an age", || held()["held"]["seconds"].as_u64() > Some(0));
        let held = held();
        assert_eq!(
            json!([held["announced"], held["held"]["limit"], held["peers"]]),
            json!([true, 600, [PEER]])
        );
        let text = stdout(bare(&format!("explain {VM}")), 0);
        let why = format!(" s, of at most 600 s (max_hold_age): {}", held["held"]["why"].as_str().unwrap());
        assert!(text.contains("is announced by this node, which holds it") && text.contains(&why), "{text}");
        assert_eq!(prefixes(""), ANNOUNCED);

        assert_snapshot_repeats_the_daemon();
        let saved = document(&format!("explain {VM} --from s.json"), 0).0["addresses"][0]["held"].take();
        assert!(saved["seconds"].as_u64() >= held["held"]["seconds"].as_u64(), "{saved}");
    });
}

#[test]
fn a_fenced_address_is_said_to_be_fenced_and_so_it_is_in_a_snapshot() {
    on_node(|mut node| {
        // Every gateway is active here, and nobody answers the BFD of the tunnel to their standby.
        let select = json!({"op": "select", "table": "Chassis", "where": [["name", "==", "cmp-1"]]});
        let row =
            json!({"chassis": node.sb.transact(json!(["OVN_Southbound", select]))[0]["rows"][0]["_uuid"]});
        let anchors = json!([["type", "==", "chassisredirect"]]);
        node.sb.transact(json!(["OVN_Southbound", {"op": "update", "table": "Port_Binding", "where": anchors, "row": row}]));
        node.vsctl(
            "add-port br-int to-standby external_ids:ovn-chassis-id=gw-2@192.0.2.9 \
             -- set Interface to-standby type=geneve options:remote_ip=192.0.2.9 bfd:enable=true",
        );
        let _daemon = Process::start(&mut node.command(&["run"]));
        let has_gateway = |node: &Node| node.announced().contains(&"203.0.113.3/32".to_owned());
        eventually("the gateway is announced", || has_gateway(&node));
        node.sb.kill();
        eventually("the gateway is withdrawn", || !has_gateway(&node));
        eventually("FRR is configured", || document("plan", 0).0["actions"] == json!([]));

        assert_snapshot_repeats_the_daemon();
        for from in ["", "--from s.json"] {
            let text = stdout(bare(&format!("explain 203.0.113.3 {from}")), 1);
            assert!(
                text.starts_with("203.0.113.3 is not announced by this node, which is fenced.\n"),
                "{text}"
            );
            assert_eq!(
                document(&format!("explain 203.0.113.105 {from}"), 1).0["addresses"][0]["fenced"],
                true
            );
        }
        assert_eq!(document(&format!("explain {VM} --from s.json"), 0).0["addresses"][0]["fenced"], false);
    });
}

#[test]
fn a_frozen_daemon_leaves_the_answer_to_the_command_but_lends_it_its_configuration() {
    on_node(|node| {
        node.configure("steering = table", "");
        let daemon = node.daemon();
        daemon.signal("STOP");
        set_up(&node.sb, VM, false);
        let output = bare("plan --check");
        assert!(stderr(&output).contains("it gave no answer within 3 s"), "{output:?}");
        let plan = stdout(output, 1);
        assert!(
            plan.contains(&format!("- address {VM}/32")) && plan.contains("0 to add, 0 to change"),
            "{plan}"
        );
        daemon.signal("CONT");
        assert!(document("plan", 0).1.is_object());
    });
}

#[test]
fn a_daemon_that_cannot_be_asked_is_never_replaced_by_the_defaults() {
    on_node(|node| {
        let daemon = node.daemon();
        let assert_falls_back = |run: &dyn Fn(&str) -> Output, words| {
            assert_refused(run("desired --format prefixes"), &[words, "--config-file"]);
            let output = run("desired --format prefixes --config-file agent.conf");
            assert!(stderr(&output).contains(words), "{output:?}");
            assert_eq!(stdout(output, 0).lines().collect::<Vec<_>>(), ANNOUNCED);
        };

        // In a user namespace of its own, the command has no capability that would open the directory.
        let as_other_user = |args: &str| {
            let mut command = Command::new("unshare");
            command.args(["--user", PROGRAM]).args(args.split(' ')).current_dir("/run/test").output().unwrap()
        };
        sh(&format!("chmod 0 {STATE_DIR}"));
        assert_falls_back(&as_other_user, "permission denied");

        // A daemon of an earlier version has only the socket for its status.
        let mut status = fabric::status(&node);
        status["version"] = json!("0.0.9");
        drop(daemon);
        sh(&format!("rm {STATE_DIR}/*"));
        let listener = UnixListener::bind(format!("{STATE_DIR}/status.sock")).unwrap();
        std::thread::spawn(move || {
            listener.incoming().flatten().for_each(|mut it| drop(write!(it, "{status}")))
        });
        assert_falls_back(&bare, "another version (0.0.9)");
    });
}

#[test]
fn a_bad_or_abandoned_question_costs_the_daemon_nothing() {
    on_node(|node| {
        let daemon = node.daemon();
        let threads = || sh(&format!("cat /proc/{}/task/*/comm | grep -c question || true", daemon.id()));
        let send = |line: &str| {
            let mut stream = UnixStream::connect(format!("{STATE_DIR}/ask.sock")).unwrap();
            stream.write_all(line.as_bytes()).unwrap();
            BufReader::new(stream)
        };
        let opening =
            |version, question: Value| format!("{}\n", json!({"version": version, "question": question}));
        let first_line = |line: &str| send(line).lines().next().map(Result::unwrap);
        let version = env!("CARGO_PKG_VERSION");
        let refusal = Some(json!({"other_version": version}).to_string());
        assert_eq!(first_line(&opening("9.9.9", json!("check"))), refusal);
        assert_eq!(first_line(&opening(version, json!("dance"))), refusal);
        assert_eq!(first_line("GET /\n"), None);

        // These keep their threads waiting, while the node, the status and other questions go on.
        let mut stalled = [send(""), send(&opening(version, json!({"explain": {"what": VM}})))];
        stalled[1].read_line(&mut String::new()).unwrap();
        assert_ne!(threads(), "0");
        set_up(&node.sb, VM, false);
        assert_eq!(prefixes("").len(), ANNOUNCED.len() - 1);
        let mut status = String::new();
        UnixStream::connect(format!("{STATE_DIR}/status.sock")).unwrap().read_to_string(&mut status).unwrap();
        assert_eq!(status.parse::<Value>().unwrap()["node"]["addresses"]["announced"], ANNOUNCED.len() - 1);
        drop(stalled);
        eventually("no thread is left", || threads() == "0");
    });
}
