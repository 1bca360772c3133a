//! `status`, the metrics and the health of a running daemon.

use std::net::{TcpListener, TcpStream};
use std::os::unix::net::UnixDatagram;
use std::process::Command;

use serde_json::{Value, json};
use testkit::process::{Process, sh};
use testkit::wait::{TIMEOUT, eventually};

use crate::fabric::*;
use crate::node::{ANNOUNCED, PROGRAM, on_node, set_up};
use crate::{assert_refused, stdout};

fn source<'a>(status: &'a Value, name: &str) -> &'a Value {
    let mut sources = status["node"]["sources"].as_array().into_iter().flatten();
    sources.find(|source| source["name"] == name).unwrap_or(&Value::Null)
}

fn promtool(arguments: &str) {
    sh(&format!("command -v promtool || {{ echo install prometheus >&2; exit 1; }}; promtool {arguments}"));
}

#[test]
fn the_alert_rules_fire_and_clear_as_their_tests_say() {
    promtool(concat!("test rules '", env!("CARGO_MANIFEST_DIR"), "/packaging/prometheus/alerts_test.yml'"));
}

#[test]
fn a_lost_session_shows_in_status_readiness_and_metrics_and_then_clears() {
    on_node(|mut node| {
        let _fabric = Fabric::join(&mut node);
        let _daemon = node.daemon();
        let ready = until_all_is_advertised(&node);
        assert_eq!(ready["node"]["addresses"]["announced"], ANNOUNCED.len());
        assert_eq!(source(&ready, "southbound")["server"], node.sb.remote());
        assert!(stdout(node.run(&["status"]), 0).starts_with("Ready: 6 addresses announced\n"));
        assert_eq!(sh("stat -c %a /run/ovn-reconciler /run/ovn-reconciler/status.sock"), "700\n600");
        assert_eq!(http(METRICS, "GET /readyz"), (200, "ok\n".into()));
        let page = http(METRICS, "GET /metrics").1;
        assert!(!page.contains("203.0.113") && !page.contains(PEER) && !page.contains("br-ex"), "{page}");
        promtool(&format!("check metrics <<'END'\n{page}END"));

        configure(&format!("router bgp 64999; neighbor {PEER} shutdown"));
        status_when(&node, "the session is missed", |status| kinds(status) == ["bgp_session"]);
        assert!(stdout(node.run(&["status"]), 1).contains(&format!("BGP peer {PEER} is Idle (Admin)")));
        assert_eq!(http(METRICS, "GET /readyz"), (503, "no BGP session is established\n".into()));
        assert_eq!(http(METRICS, "GET /healthz").0, 200);
        assert_eq!([metric("bgp_sessions{state=\"established\"}"), metric("advertised_addresses")], [0.0; 2]);

        configure(&format!("router bgp 64999; no neighbor {PEER} shutdown"));
        until_all_is_advertised(&node);
        assert_eq!([metric("ready"), metric("advertised_addresses")], [1.0, 6.0]);
    });
}

#[test]
fn only_a_change_that_undoes_someone_elses_counts_as_drift() {
    on_node(|mut node| {
        let _daemon = node.daemon();
        let counter = |status: &Value, name: &str| status["node"]["counters"][name].as_u64().unwrap();
        let settled = |node: &_, announced: usize| {
            status_when(node, "it has settled", |status| {
                let node = &status["node"];
                node["addresses"]["announced"] == announced && node["last_pass"]["actions"] == 0
            })
        };
        for (up, announced) in [(false, 5), (true, 6)] {
            set_up(&node.sb, "203.0.113.11", up);
            assert_eq!(counter(&settled(&node, announced), "drift_repairs"), 0);
        }
        sh("ip address del 203.0.113.11/32 dev bgp-nic; ip address add 203.0.113.99/32 dev bgp-nic");
        let repaired =
            status_when(&node, "both are repaired", |status| counter(status, "drift_repairs") == 2);
        let recent = repaired["node"]["recent"].as_array().unwrap().iter().filter(|it| it["drift"] == true);
        let mut recent: Vec<_> = recent.map(|it| [it["action"].as_str(), it["subject"].as_str()]).collect();
        recent.sort();
        assert_eq!(recent, [["add", "203.0.113.11/32"].map(Some), ["remove", "203.0.113.99/32"].map(Some)]);

        node.bgpd.signal("KILL");
        status_when(&node, "FRR is missed", |status| source(status, "frr")["problem"].is_string());
        node.bgpd = crate::node::start_bgpd();
        status_when(&node, "FRR's statements are repaired", |status| counter(status, "drift_repairs") > 2);
    });
}

#[test]
fn waiting_and_failed_addresses_come_with_their_reasons() {
    on_node(|node| {
        sh("sysctl -qw net.ipv6.conf.bgp-nic.disable_ipv6=1");
        let _daemon = Process::start(&mut node.command(&["run"]));
        let failing = status_when(&node, "one address fails", |status| {
            status["node"]["addresses"]
                == json!({"announced": 5, "held": 0, "waiting": 0, "failed": 1, "left_out": 0})
        });
        assert!(kinds(&failing).contains(&"failed_change"));
        assert_eq!(failing["node"]["failed"][0]["subject"], ANNOUNCED[0]);

        let ports = node.vsctl("list-ports br-ex");
        ports.lines().for_each(|port| drop(node.vsctl(&format!("del-port {port}"))));
        let waiting = status_when(&node, "all wait", |status| status["node"]["addresses"]["waiting"] == 6);
        assert!(waiting["node"]["waiting"][0]["why"].to_string().contains("has not made the patch port"));
        assert_eq!(waiting["node"]["failed"], json!([]));
    });
}

#[test]
fn status_names_the_database_that_the_start_waits_for() {
    on_node(|mut node| {
        assert_refused(node.run(&["status"]), &["no daemon answers at /run/ovn-reconciler/status.sock"]);
        node.ovs.kill();
        node.sb.kill();
        let _daemon = Process::start(&mut node.command(&["run"]));
        let unreachable = |name| {
            move |status: &Value| source(status, name)["problem"].to_string().contains("cannot connect")
        };
        let waiting = status_when(&node, "it waits for Open vSwitch", unreachable("openvswitch"));
        assert_eq!(kinds(&waiting), ["starting", "source"]);
        node.ovs.start();
        status_when(&node, "it waits for OVN", unreachable("southbound"));
        node.sb.start();
        status_when(&node, "it has started", |status| status["node"]["addresses"]["announced"] == 6);
    });
}

#[test]
fn sockets_that_cannot_be_made_stop_nothing_and_are_tried_again() {
    on_node(|node| {
        sh("touch /run/ovn-reconciler");
        let taken = TcpListener::bind(METRICS).unwrap();
        node.configure(&format!("metrics_listen = {METRICS}"), "");
        let daemon = node.daemon();
        daemon.until_it_says("going on without the status socket");
        sh("rm /run/ovn-reconciler");
        status_when(&node, "the port is said to be taken", |it| it["warnings"].to_string().contains(METRICS));
        drop(taken);
        status_when(&node, "the port is in use", |it| !it["warnings"].to_string().contains(METRICS));

        let _idle: Vec<_> = (0..8).map(|_| TcpStream::connect(METRICS).unwrap()).collect();
        let requests = ["GET /healthz?verbose", "HEAD /metrics", "GET /", "POST /metrics", "\u{1}"];
        assert_eq!(requests.map(|request| http(METRICS, request).0), [200, 200, 404, 405, 400]);

        assert_refused(node.run(&["run"]), &["already running"]);
        assert_eq!(status(&node)["node"]["addresses"]["announced"], 6);
    });
}

#[test]
fn a_daemon_is_alive_while_it_answers_even_if_it_is_not_ready() {
    on_node(|node| {
        let alive = || {
            let output = Command::new(PROGRAM).arg("alive").output().unwrap();
            (output.status.code().unwrap(), String::from_utf8(output.stdout).unwrap())
        };
        assert!(
            matches!(alive(), (1, text) if text.starts_with("no daemon answers at /run/ovn-reconciler/"))
        );
        let daemon = node.daemon();
        status_when(&node, "it lacks a BGP session", |it| it["problems"].to_string().contains("bgp_session"));
        assert_eq!(alive(), (0, "alive\n".to_owned()));
        daemon.signal("STOP");
        assert!(matches!(alive(), (1, text) if text.contains("restart it if it hangs")));
    });
}

#[test]
fn systemd_hears_of_the_start_the_watchdog_a_reload_and_the_stop() {
    on_node(|node| {
        let systemd = UnixDatagram::bind("/run/notify").unwrap();
        systemd.set_read_timeout(Some(TIMEOUT)).unwrap();
        let hear = |text: &str| {
            eventually(text, || {
                let mut message = [0; 512];
                systemd.recv(&mut message).unwrap();
                message.starts_with(text.as_bytes())
            });
        };
        // It is the watchdog's process only if the variable has its id.
        let mut run = Command::new("sh");
        run.args(["-c", "WATCHDOG_PID=$$ exec \"$0\" run --config-file \"$1\"", PROGRAM])
            .arg(node.config_file());
        let daemon = Process::start(run.env("NOTIFY_SOCKET", "/run/notify").env("WATCHDOG_USEC", "300000"));
        ["READY=1", "WATCHDOG=1", "STATUS=Not ready", "WATCHDOG=1"].into_iter().for_each(hear);
        daemon.signal("HUP");
        ["RELOADING=1", "READY=1"].into_iter().for_each(hear);
        daemon.signal("TERM");
        hear("STOPPING=1");
    });
}
