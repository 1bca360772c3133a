//! The clouds that Neutron wrote: what each chassis must announce, and no false finding.

use std::fs;

use testkit::fixtures::{alpha, checkout};

use super::site::Report;
use crate::{run_in, stdout};

const RUNS: [&str; 5] = ["sb-default", "nb-default", "sb-tenant", "nb-tenant", "nb-subnet"];

/// In cloud beta each gateway node is an availability zone of its own, so these groups have one chassis each.
const ALONE: [&str; 3] =
    ["no_standby 198.51.100.3/32 gw-2", "no_standby 203.0.113.2/32 gw-1", "no_standby 203.0.113.3/32 gw-2"];
/// The Northbound driver cannot place a bare-metal machine's distributed floating IP, which packets reach at gw-1.
const UNPLACED: &str = "!unannounced 203.0.113.103/32 gw-1";

#[test]
fn each_chassis_has_its_recorded_prefixes_and_a_fabric_with_those_adds_no_finding() {
    let clouds = [("", &RUNS[..]), ("../beta", &RUNS[..]), ("../beta/distributed", &RUNS[..2])];
    for (cloud, run) in clouds.into_iter().flat_map(|(cloud, runs)| runs.iter().map(move |run| (cloud, run)))
    {
        let (folder, runs) = (alpha(cloud), alpha(cloud).join("runs").join(run));
        let lists = ["cmp-1", "cmp-2", "gw-1", "gw-2"].map(|chassis| runs.join(format!("{chassis}.txt")));
        let compare = String::from_iter(lists.iter().map(|list| format!(" --compare {}", list.display())));
        let configuration = runs.join("agent.conf");
        let inputs = format!("--config-file {} --sb sb.db --nb nb.db{compare}", configuration.display());
        let report = Report::of(run_in(&folder, &format!("overview --format json {inputs}")));

        let unplaced = (cloud.ends_with("distributed") && run.starts_with("nb")).then_some(UNPLACED);
        let expected = Vec::from_iter(unplaced.into_iter().chain(ALONE).filter(|_| !cloud.is_empty()));
        assert_eq!(report.findings(), expected, "{cloud} {run}");
        for (at, list) in lists.iter().enumerate() {
            let recorded = fs::read_to_string(list).unwrap();
            assert_eq!(
                report.0["chassis"][at]["prefixes"],
                serde_json::json!(Vec::from_iter(recorded.lines()))
            );
        }
    }
}

#[test]
fn the_manuals_example_prints_what_the_manual_shows() {
    let page = fs::read_to_string(checkout().join("docs/overview.md")).unwrap();
    let block = |start| page.split_once(start).unwrap().1.split_once("```").unwrap().0;
    assert_eq!(stdout(run_in(checkout(), block("```sh\novn-reconciler ")), 0), block("```text\n"));
}

#[test]
fn a_gateway_alone_in_its_zone_is_told_of_zones_and_of_rescheduling() {
    let report = Report::of(run_in(&alpha("../beta"), "overview --format json --sb sb.db"));
    report.assert(&ALONE, &["availability zones", "reschedule"]);
    let text = stdout(run_in(&alpha("../beta"), "overview --sb sb.db"), 0);
    assert!(text.starts_with("3 findings; none is known to lose traffic.\n"), "{text}");
}

#[test]
fn without_the_northbound_database_drains_are_unknown() {
    let report = Report::of(run_in(&alpha(""), "overview --format json --sb sb.db"));
    report.assert(&[], &["--nb"]);
    assert_eq!(report.0["chassis"][0].get("drained"), Some(&serde_json::Value::Null));
}
