//! SIGHUP.

use std::fs::File;
use std::io::Write;

use serde_json::{Value, json};
use testkit::frr;
use testkit::ovsdb::Server;
use testkit::process::{Process, sh};
use testkit::wait::eventually;

use crate::fabric::{METRICS, http, metric, status, status_when};
use crate::node::{ANNOUNCED, FRR_DIR, Node, on_node, set_up};
use crate::{assert_refused, stdout};

/// Returns the daemon's verdict: `None` if it took the configuration.
pub fn reload(node: &Node, daemon: &Process) -> Option<String> {
    let verdicts =
        || ["reloaded the configuration", "reload refused"].map(|it| daemon.output().matches(it).count());
    let (before, last) = (verdicts(), status(node)["last_reload"].take());
    daemon.signal("HUP");
    eventually("the reload has ended", || verdicts() != before);
    let was_refused = verdicts()[1] != before[1];
    let is_new = |reload: &Value| !reload.is_null() && (!was_refused || reload["error"] != last["error"]);
    let now = status_when(node, "the status tells of it", |status| {
        is_new(&status["last_reload"]) && status["last_reload"]["error"].is_string() == was_refused
    });
    now["last_reload"]["error"].as_str().map(str::to_owned)
}

/// Shows that the daemon still follows OVN, and that all it did since `before` is logged.
fn changes_besides_a_probe(node: &Node, daemon: &Process, before: usize) -> Vec<String> {
    for up in [false, true] {
        set_up(&node.sb, "203.0.113.11", up);
        eventually("the address follows", || (node.announced() == ANNOUNCED) == up);
    }
    let log = daemon.output();
    let changes = log[before..].lines().filter(|line| line.contains("action="));
    changes.filter(|line| !line.contains("203.0.113.11")).map(str::to_owned).collect()
}

#[test]
fn a_reload_that_changes_nothing_desired_writes_nothing_and_keeps_the_lock() {
    on_node(|node| {
        let daemon = node.daemon();
        status_when(&node, "it has settled", |status| status["node"]["last_pass"]["actions"] == 0);
        let (watch, before) = (node.watch_kernel(), daemon.output().len());
        assert_eq!(reload(&node, &daemon), None);
        node.configure(&format!("expose_tenant_networks = true\nmetrics_listen = {METRICS}"), "");
        assert_eq!(reload(&node, &daemon), None);
        assert_refused(node.run(&["apply"]), &["already running"]);

        assert_eq!(changes_besides_a_probe(&node, &daemon, before), [""; 0]);
        assert!(watch.writes().iter().all(|write| write.contains("203.0.113.11")), "{:#?}", watch.writes());
        assert_eq!(http(METRICS, "GET /healthz").0, 200);
    });
}

#[test]
fn a_node_with_many_addresses_is_advised_to_use_routes_and_a_reload_switches_it_either_way() {
    on_node(|node| {
        let advises = || stdout(node.run(&["check"]), 1).contains("set announce_with = route");
        let metrics = format!("metrics_listen = {METRICS}");
        node.configure(&metrics, "");
        let daemon = node.daemon();
        assert!(!advises());

        let cidrs = json!(["map", [["neutron:cidrs", "203.0.113.11/24"]]]);
        let many: String = (1..=500).map(|n| format!(" 2001:db8:1::a:{n:x}")).collect();
        let row = json!({"mac": format!("fa:16:3e:00:00:01 203.0.113.11{many}")});
        let update = json!({"op": "update", "table": "Port_Binding", "where": [["external_ids", "includes", cidrs]], "row": row});
        node.sb.transact(json!(["OVN_Southbound", update]));
        eventually("the addresses are there", || node.announced().len() == 506);
        let (addresses, before) = (node.announced(), frr::vtysh(FRR_DIR.as_ref(), "show running-config"));
        assert!(advises());

        let routes = || {
            sh("for f in -4 -6; do ip $f route show dev bgp-nic proto boot; done")
                .matches("metric 16777216")
                .count()
        };
        for (option, count) in [("announce_with = route", 506), ("", 0)] {
            node.configure(&format!("{metrics}\n{option}"), "");
            assert_eq!(reload(&node, &daemon), None);
            eventually("the switch has ended", || node.run(&["plan", "--check"]).status.success());
            assert_eq!((routes(), advises()), (count, count == 0));
        }
        assert_eq!(
            (node.announced(), frr::vtysh(FRR_DIR.as_ref(), "show running-config")),
            (addresses, before)
        );
        assert_eq!((metric("announcements_total"), metric("withdrawals_total")), (506.0, 0.0));
    });
}

#[test]
fn a_bad_configuration_is_refused_and_a_good_one_takes_effect() {
    on_node(|mut node| {
        node.configure(&format!("metrics_listen = {METRICS}"), "");
        let daemon = node.daemon();
        status_when(&node, "it has settled", |status| status["node"]["last_pass"]["actions"] == 0);
        let (before, id) = (daemon.output().len(), "bgp_router_id = 192.0.2.77");
        let wiped = Server::empty("/usr/share/ovn/ovn-sb.ovsschema");
        wiped.transact(json!(["OVN_Southbound", {"op": "insert", "table": "SB_Global", "row": {}}]));
        for (default, ovn, cause) in [
            ("", format!("ovn_sb_connection = {}", wiped.remote()), "empty or another cloud's"),
            ("bgp_AS = many", String::new(), "bgp_AS"),
            ("bgp_nic = another", String::new(), "old devices"),
            ("log_file = /run/no/such/log", String::new(), "cannot write the log file"),
            ("", "ovn_sb_connection = unix:/run/nowhere".to_owned(), "does not reach OVN"),
            ("", format!("ovn_sb_connection = {}", node.ovs.remote()), "not OVN_Southbound"),
        ] {
            node.configure(&format!("{id}\n{default}"), &ovn);
            let refusal = reload(&node, &daemon).unwrap();
            assert!(refusal.contains(cause), "{refusal}");
            assert_eq!(metric("last_reload_successful"), 0.0);
        }
        std::fs::write(node.config_file(), "").unwrap();
        assert!(reload(&node, &daemon).unwrap().contains("empty"));
        node.configure(id, "");
        node.sb.kill();
        status_when(&node, "OVN is missed", |status| status["problems"].to_string().contains("southbound"));
        assert!(reload(&node, &daemon).unwrap().contains("reload when it is back"));
        node.sb.start();
        assert_eq!(changes_besides_a_probe(&node, &daemon, before), [""; 0]);

        node.configure(&format!("{id}\nstate_dir = /run/elsewhere"), "");
        assert_eq!(reload(&node, &daemon), None);
        daemon.until_it_says("bgp router-id 192.0.2.77");
        let changes = daemon.output().lines().rfind(|line| line.contains("reloaded the")).unwrap().to_owned();
        assert!(
            changes.contains("bgp_router_id: unset -> ") && changes.contains("/run/elsewhere"),
            "{changes}"
        );
        assert!(!changes.contains("bgp_AS"), "{changes}");
        assert!(std::net::TcpStream::connect(METRICS).is_err());
    });
}

#[test]
fn max_stale_age_can_be_set_and_taken_back_while_ovn_is_out_of_reach() {
    on_node(|mut node| {
        let daemon = node.daemon();
        node.sb.kill();
        status_when(&node, "OVN is missed", |status| status["problems"].to_string().contains("southbound"));
        node.configure("max_stale_age = 1", "");
        assert_eq!(reload(&node, &daemon), None);
        eventually("all are withdrawn", || node.announced().is_empty());
        node.configure("", "");
        assert_eq!(reload(&node, &daemon), None);
        let counts = |status: &Value| {
            ["announcements", "withdrawals"].map(|it| status["node"]["counters"][it].clone())
        };
        status_when(&node, "they are counted", |status| {
            counts(status) == [2 * ANNOUNCED.len(), ANNOUNCED.len()]
        });
        assert_eq!(node.announced(), ANNOUNCED);
    });
}

#[test]
fn a_daemon_whose_main_thread_is_held_up_answers_the_servers_probes() {
    on_node(|node| {
        let remote = node.sb.listen_with_probe("OVN_Southbound", "SB_Global");
        node.vsctl(&format!("set Open_vSwitch . external_ids:ovn-remote={remote}"));
        let daemon = node.daemon();
        // The thread that makes the passes also reads the configuration, and waits in a named pipe.
        let text = std::fs::read(node.config_file()).unwrap();
        sh(&format!("rm {0}; mkfifo {0}", node.config_file().display()));
        daemon.signal("HUP");
        let mut pipe = File::options().write(true).open(node.config_file()).unwrap();
        let before = node.sb.answered_probes();
        eventually("the server has had three answers", || node.sb.answered_probes() >= before + 3);
        assert!(!daemon.output().contains("reload"), "{}", daemon.output());
        pipe.write_all(&text).unwrap();
        drop(pipe);
        daemon.until_it_says("reloaded the configuration");
        assert!(!node.sb.log().contains("no response to inactivity probe"));
    });
}
