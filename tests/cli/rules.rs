//! `[[announce]]` rules on the clouds that Neutron wrote, and in a running daemon.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use itertools::Itertools;
use serde_json::{Value, json};
use tempfile::TempDir;
use testkit::fixtures::{alpha, checkout};
use testkit::process::Process;
use testkit::wait::eventually;

use crate::conditions::northbound;
use crate::fabric::status_when;
use crate::node::{ANNOUNCED, on_node};
use crate::reload::reload;
use crate::{run_in, stdout};

const ALPHAS_PROJECT: &str = "e1d9582a450a40beb311083ce3befee2";
const ALPHAS_SCOPE: &str = "6b60e1ab-6b6f-4338-b2e1-33c88f0b3235";
const ALPHAS_VLAN: &str = "a32f810d-18f9-4a59-870f-e03780bb182f";
/// The switches of this network of beta are named after its segments.
const BETAS_ROUTED_NETWORK: &str = "84e6aa2e-cac2-4f95-9871-00a98f98b955";

/// Runs a command for a chassis of a bundled cloud, with its tenant networks exposed.
fn with_rules(cloud: &Path, driver: &str, chassis: &str, rules: &str, command: &str) -> std::process::Output {
    let dir = TempDir::new().unwrap();
    let file = dir.path().join("rules.toml");
    fs::write(&file, format!("# Rules\n{rules}")).unwrap();
    let files = format!("--config-file runs/{driver}-tenant/agent.conf --config-file {}", file.display());
    run_in(cloud, &format!("{command} {files} --sb sb.db --nb nb.db --ovs ovs/{chassis}.db"))
}

/// Returns what the whole cloud announces, and requires that nothing had to be guessed.
fn announced(cloud: &Path, driver: &str, rules: &str) -> BTreeSet<String> {
    let mut prefixes = BTreeSet::new();
    for chassis in ["cmp-1", "cmp-2", "gw-1", "gw-2"] {
        let output = with_rules(cloud, driver, chassis, rules, "desired --format prefixes");
        assert!(!String::from_utf8_lossy(&output.stderr).contains("does not tell"), "{output:?}");
        prefixes.extend(stdout(output, 0).lines().map(|it| it.split('/').next().unwrap().to_owned()));
    }
    prefixes
}

#[test]
fn both_drivers_know_the_network_scope_and_project_of_what_neutron_has_written() {
    let vlan = "198.51.100.102 198.51.100.11 198.51.100.2 2001:db8:2::11 2001:db8:2::2";
    let floating = "role = ['distributed_floating_ip', 'centralised_floating_ip', 'port_forwarding']";
    let cases = [
        (alpha(""), format!("network = '{ALPHAS_VLAN}'"), vlan),
        (alpha(""), format!("address_scope = '{ALPHAS_SCOPE}'"), "192.0.2.11 192.0.2.12"),
        (alpha(""), format!("project = '{}'", "0".repeat(32)), ""),
        (
            alpha(""),
            format!("project = '{ALPHAS_PROJECT}', {floating}"),
            "198.51.100.102 203.0.113.101 203.0.113.102 203.0.113.104 203.0.113.105",
        ),
        (alpha("../beta"), format!("network = '{BETAS_ROUTED_NETWORK}'"), "198.51.100.131 198.51.100.171"),
    ];
    for (cloud, selector, expected) in cases {
        for driver in ["sb", "nb"] {
            let rule = format!("[[announce]]\nmatch = {{ {selector} }}\nannounce = false");
            let lost = &announced(&cloud, driver, "") - &announced(&cloud, driver, &rule);
            assert_eq!(Vec::from_iter(lost).join(" "), expected, "{driver}: {selector}");
        }
    }
}

#[test]
fn a_floating_ip_that_neutron_has_centralised_has_its_ports_project() {
    let rule = format!("[[announce]]\nmatch.project = '{}'\nannounce = false", "0".repeat(32));
    let dir = TempDir::new().unwrap();
    fs::write(dir.path().join("rules.toml"), rule).unwrap();
    let files = format!(
        "--config-file runs/nb-default/agent.conf --config-file {}",
        dir.path().join("rules.toml").display()
    );
    let command = format!("desired --format prefixes {files} --nb nb.db --ovs ../ovs/gw-1.db");
    assert!(stdout(run_in(&alpha("../beta/distributed"), &command), 0).contains("203.0.113.101/32"));
}

#[test]
fn a_refusal_of_a_physical_network_that_the_cloud_lacks_is_warned_of() {
    for driver in ["sb", "nb"] {
        for (physnet, is_odd) in [("physnet-1", true), ("physnet1", false)] {
            let rule = format!("[[announce]]\nmatch.physnet = '{physnet}'\nannounce = false");
            let plan = stdout(with_rules(&alpha(""), driver, "cmp-1", &rule, "plan --blank-host"), 0);
            assert_eq!(plan.contains("no network of OVN's is on"), is_odd, "{plan}");
        }
    }
}

#[test]
fn desired_plan_and_explain_name_the_rule() {
    let rules = "[communities]\ninternet = '64999:100'\n\
        [[announce]]\nname = 'no VRRP'\nmatch.role = 'virtual_port'\nannounce = false\n\
        [[announce]]\nname = 'public'\nmatch.prefix = '203.0.113.0/24'\nset = { communities = ['internet'], med = 10 }";
    let run = |command, status| stdout(with_rules(&alpha(""), "sb", "cmp-1", rules, command), status);
    let desired: Value = serde_json::from_str(&run("desired --format json", 0)).unwrap();
    let entry = |prefix: &str| {
        let entry =
            desired["addresses"].as_array().unwrap().iter().find(|it| it["prefix"] == prefix).unwrap();
        json!([entry["status"], entry["rule"], entry["attributes"]])
    };
    let set = |communities, med| json!({"communities": communities, "local_preference": null, "med": med, "prepend": null});
    assert_eq!(entry("203.0.113.11/32"), json!(["announced", "public", set(vec!["64999:100"], Some(10))]));
    assert_eq!(entry("203.0.113.15/32"), json!(["left_out", "no VRRP", set(vec![], None)]));
    assert_eq!(entry("198.51.100.11/32"), json!(["announced", null, set(vec![], None)]));

    let named = "by rule \"public\" with communities 64999:100, MED 10";
    assert!(run("plan --blank-host", 0).contains(named));
    assert!(run("explain 203.0.113.11", 0).contains(named));
    assert!(run("explain 203.0.113.15", 1).contains("rule \"no VRRP\" leaves it out"));
}

#[test]
fn a_reload_with_a_bad_rule_changes_nothing_and_a_good_one_reads_the_projects() {
    on_node(|node| {
        let (nb, file) = (northbound(), Path::new("/run/test/rules.toml"));
        node.configure("driver = nb_ovn_bgp_driver", &format!("ovn_nb_connection = {}", nb.remote()));
        fs::write(file, "# No rules.").unwrap();
        let daemon = Process::start(node.command(&["run"]).arg("--config-file").arg(file));
        eventually("all is announced", || node.announced() == ANNOUNCED);
        status_when(&node, "it has settled", |status| status["node"]["last_pass"]["actions"] == 0);

        let (watch, rule) = (node.watch_kernel(), "[[announce]]\nannounce = false\n");
        fs::write(file, format!("{rule}match.role = 'wm'")).unwrap();
        let refusal = reload(&node, &daemon).unwrap();
        assert!(refusal.contains("rules.toml:3: rule \"#1\": match: unknown role \"wm\""), "{refusal}");
        // A daemon that did not ask for the projects would have to leave out every address.
        fs::write(file, format!("{rule}match.project = '{}'", "0".repeat(32))).unwrap();
        assert_eq!(reload(&node, &daemon), None);
        fs::write(file, format!("{rule}match = {{ project = '{ALPHAS_PROJECT}', role = 'virtual_port' }}"))
            .unwrap();
        assert_eq!(reload(&node, &daemon), None);
        eventually("the virtual port goes", || node.announced().len() == ANNOUNCED.len() - 1);
        assert!(watch.writes().iter().all(|it| it.contains("203.0.113.15")), "{:#?}", watch.writes());
    });
}

#[test]
fn the_manuals_rules_do_what_it_says() {
    let page = fs::read_to_string(checkout().join("docs/policy.md")).unwrap();
    let blocks = page.split("```toml\n").skip(1).map(|rest| rest.split("```").next().unwrap());
    let expected = [
        (
            "cmp-1",
            "203.0.113.11",
            "by rule \"public\" with communities 64999:100 64999:1:7, local preference 200",
        ),
        ("cmp-1", "198.51.100.11", "rule \"storage stays local\" leaves it out"),
        ("gw-2", "2001:db8:2::2", "with communities 64999:666"),
        ("gw-2", "203.0.113.104", "with communities 64999:2"),
        ("cmp-2", "203.0.113.102", "with prepend 2"),
    ];
    for (rules, (chassis, address, words)) in blocks.zip_eq(expected) {
        for driver in ["sb", "nb"] {
            let output = with_rules(&alpha(""), driver, chassis, rules, &format!("explain {address}"));
            assert!(String::from_utf8_lossy(&output.stdout).contains(words), "{driver}: {output:?}");
            assert_eq!(String::from_utf8_lossy(&output.stderr), "");
        }
    }
}
