//! The Grafana dashboard's queries, against a Prometheus that scrapes a daemon of each role.

use std::collections::BTreeSet;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::time::UNIX_EPOCH;

use serde_json::{Value, json};
use testkit::process::{Process, command, sh};
use testkit::wait::eventually;

use crate::balancer_role::Controller;
use crate::fabric::{Fabric, METRICS, PEER, configure, metric, until_all_is_advertised};
use crate::node::{ANNOUNCED, Node, on_node};

const DASHBOARD: &str = include_str!("../../packaging/prometheus/dashboard.json");
const PROMETHEUS: &str = "127.0.0.1:9090";
const BALANCER_METRICS: &str = "127.0.0.1:9477";
/// Nothing listens here, so this target is a daemon that does not answer.
const SILENT: &str = "127.0.0.1:9478";

fn start_prometheus() -> Process {
    let targets = [METRICS, BALANCER_METRICS, SILENT];
    let job = json!({"job_name": "ovn-reconciler", "static_configs": [{"targets": targets}]});
    let config = json!({"global": {"scrape_interval": "1s"}, "scrape_configs": [job]});
    std::fs::write("/run/test/prometheus.yml", config.to_string()).unwrap();
    let prometheus = Process::start(command("prometheus").args([
        "--config.file=/run/test/prometheus.yml",
        "--storage.tsdb.path=/run/test/prometheus",
        &format!("--web.listen-address={PROMETHEUS}"),
    ]));
    prometheus.until_it_says("Server is ready");
    prometheus
}

/// Calls Prometheus's API, which must accept the request, and returns the answer's data.
fn ask(path: &str, parameters: &[(&str, &str)]) -> Value {
    let encode = |value: &str| value.bytes().map(|byte| format!("%{byte:02x}")).collect::<String>();
    let query: String = parameters.iter().map(|(name, value)| format!("{name}={}&", encode(value))).collect();
    let (mut stream, mut answer) = (TcpStream::connect(PROMETHEUS).unwrap(), String::new());
    stream.write_all(format!("GET /api/v1/{path}?{query} HTTP/1.0\r\n\r\n").as_bytes()).unwrap();
    stream.read_to_string(&mut answer).unwrap();
    let mut body: Value = serde_json::from_str(answer.split_once("\r\n\r\n").unwrap().1).unwrap();
    assert_eq!(body["status"], "success", "{parameters:?}: {body}");
    body["data"].take()
}

fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap()
}

fn until_scraped(query: &str) {
    eventually(query, || !items(&ask("query", &[("query", query)])["result"]).is_empty());
}

/// The name and the text of each of Grafana's variables.
struct Variables(Vec<(String, String)>);

impl Variables {
    /// Runs the variables' queries, and chooses either "All" or each value that is offered.
    fn choose(dashboard: &Value, all: bool) -> Self {
        let built_in = [("__rate_interval", "1m0s"), ("__range", "21600s")];
        let mut chosen = Self(built_in.map(|(name, value)| (name.into(), value.into())).into());
        for variable in items(&dashboard["templating"]["list"]).iter().filter(|it| it["type"] == "query") {
            let query = chosen.fill(text(&variable["query"]));
            let arguments = query.strip_prefix("label_values(").unwrap().strip_suffix(')').unwrap();
            let (selector, label) = arguments.rsplit_once(", ").unwrap();
            let offered = ask(&format!("label/{label}/values"), &[("match[]", selector)]);
            assert!(!items(&offered).is_empty(), "{query} offers nothing");
            let escaped: Vec<_> = items(&offered).iter().map(|it| text(it).replace('.', r"\\.")).collect();
            let for_all = variable["allValue"].as_str().filter(|_| all);
            let value = for_all.map_or(format!("({})", escaped.join("|")), str::to_owned);
            chosen.0.push((text(&variable["name"]).to_owned(), value));
        }
        chosen
    }

    fn fill(&self, query: &str) -> String {
        self.0.iter().fold(query.to_owned(), |query, (name, value)| query.replace(&format!("${name}"), value))
    }
}

/// Runs a panel's query as Grafana would, and returns true if it gives a number.
fn has_data(target: &Value, variables: &Variables) -> bool {
    let query = variables.fill(text(&target["expr"]));
    let answer = if target["instant"] == true {
        ask("query", &[("query", &query)])
    } else {
        let now = UNIX_EPOCH.elapsed().unwrap().as_secs() + 1;
        let [start, end] = [now - 300, now].map(|time| time.to_string());
        ask("query_range", &[("query", &query), ("start", &start), ("end", &end), ("step", "1")])
    };
    items(&answer["result"]).iter().any(|series| {
        let legend = target["legendFormat"].as_str().unwrap_or_default();
        for label in legend.split("{{").skip(1).map(|rest| rest.split_once("}}").unwrap().0) {
            assert!(series["metric"][label].is_string(), "{query} has no label {label} for its legend");
        }
        let mut samples = series.get("value").into_iter().chain(items(&series["values"]));
        samples.any(|sample| text(&sample[1]).parse::<f64>().unwrap().is_finite())
    })
}

/// Returns the words of a query that are no metric, label or label's value in Prometheus. A query can have
/// data in spite of such a word, as when it is in `by (...)` or is one of several alternatives.
fn unknown_words<'a>(query: &'a str, known: &BTreeSet<&str>) -> Vec<&'a str> {
    let is_separator = |c: char| !c.is_ascii_alphanumeric() && c != '_' && c != '$';
    let is_name = |word: &&str| word.starts_with(|c: char| c.is_ascii_alphabetic());
    // Prometheus itself refuses a function or an aggregation that it does not know.
    let is_called = |word| ["(", " ("].iter().any(|next| query.contains(&format!("{word}{next}")));
    let is_grouped = |word| query.contains(&format!("{word} by ("));
    let names = query.split(is_separator).filter(is_name);
    names.filter(|word| !known.contains(word) && !is_called(*word) && !is_grouped(*word)).collect()
}

/// Restarts the node's daemon, and sets up a fault for each panel that shows only faults.
fn set_up_faults(node: &Node, mut daemon: Process, controller: &mut Controller) -> Process {
    until_scraped("ovn_reconciler_advertised_addresses > 0");
    daemon.signal("TERM");
    daemon.exit_code();
    let daemon = node.daemon();
    until_scraped("changes(ovn_reconciler_start_time_seconds[5m]) > 0");

    sh(&format!("ip address del {} dev bgp-nic", ANNOUNCED[1]));
    eventually("the drift is repaired", || metric("drift_repairs_total") > 0.0);
    configure(&format!("router bgp 64999; neighbor {PEER} shutdown"));
    sh("ip link del br-ex");
    node.configure("bgp_vrf_table_id = none", "");
    daemon.signal("HUP");
    controller.sb.kill();
    daemon
}

#[test]
fn every_query_of_the_dashboard_has_data_and_names_only_what_the_daemons_export() {
    on_node(|mut node| {
        let _prometheus = start_prometheus();
        let _fabric = Fabric::join(&mut node);
        let daemon = node.daemon();
        let mut controller = Controller::start();
        controller.configure("admin", "");
        let run = format!("run --metrics-listen {BALANCER_METRICS}");
        let _leader = Process::start(&mut controller.command(&run));
        until_all_is_advertised(&node);
        until_scraped("ovn_reconciler_lb_leader == 1");
        let _daemon = set_up_faults(&node, daemon, &mut controller);

        let dashboard: Value = serde_json::from_str(DASHBOARD).unwrap();
        let panels =
            items(&dashboard["panels"]).iter().flat_map(|it| items(&it["panels"]).iter().chain([it]));
        let targets: Vec<_> = panels.flat_map(|panel| items(&panel["targets"])).collect();
        assert_eq!(targets.len(), DASHBOARD.matches(r#""expr""#).count());

        let series = ask("series", &[("match[]", r#"{job="ovn-reconciler"}"#)]);
        let labels = items(&series).iter().flat_map(|labels| labels.as_object().unwrap());
        let known = labels.flat_map(|(label, value)| [label.as_str(), text(value)]).collect();
        for query in targets.iter().map(|target| text(&target["expr"])) {
            assert_eq!(unknown_words(query, &known), [""; 0], "in {query}");
        }
        for variables in [true, false].map(|all| Variables::choose(&dashboard, all)) {
            for target in &targets {
                eventually(&format!("{} has data", target["expr"]), || has_data(target, &variables));
            }
        }
    });
}
