//! What each chassis announces, wires and explains.

use std::collections::BTreeSet;
use std::fs;

use testkit::ovsdb::Server;

use super::{CENTRALISED, DISTRIBUTED, ask, beta, items, objects, text};
use crate::{run_in, stdout};

const CHASSIS: [&str; 4] = ["cmp-1", "cmp-2", "gw-1", "gw-2"];
const RUNS: [(&str, &str); 7] = [
    (CENTRALISED, "sb-default"),
    (CENTRALISED, "nb-default"),
    (CENTRALISED, "sb-tenant"),
    (CENTRALISED, "nb-tenant"),
    (CENTRALISED, "nb-subnet"),
    (DISTRIBUTED, "sb-default"),
    (DISTRIBUTED, "nb-default"),
];

fn node(run: &str, chassis: &str) -> String {
    format!("--config-file runs/{run}/agent.conf --ovs ovs/{chassis}.db")
}

fn list(cloud: &str, run: &str, chassis: &str) -> String {
    fs::read_to_string(beta(&format!("{cloud}/runs/{run}/{chassis}.txt"))).unwrap()
}

#[test]
fn each_chassis_announces_its_list() {
    for (cloud, run) in RUNS {
        for chassis in CHASSIS {
            let databases = format!("--nb {cloud}/nb.db --sb {cloud}/sb.db");
            let args = format!("desired --format prefixes {} {databases}", node(run, chassis));
            assert_eq!(stdout(run_in(&beta(""), &args), 0), list(cloud, run, chassis), "{args}");
        }
    }
}

/// A server sends only the rows that are asked for, so a wrong monitor condition shows here alone.
#[test]
fn a_server_gives_the_same_plan_as_its_file() {
    for cloud in [CENTRALISED, DISTRIBUTED] {
        for database in ["sb", "nb"] {
            let file = format!("{cloud}/{database}.db");
            let server = Server::copy_of(beta(&file));
            for chassis in CHASSIS {
                let node = node(&format!("{database}-tenant"), chassis);
                let plan = |source: &str| {
                    stdout(run_in(&beta(""), &format!("plan --blank-host {node} --{database} {source}")), 0)
                };
                assert_eq!(plan(&server.remote()), plan(&file), "{file} {chassis}");
            }
        }
    }
}

#[test]
fn each_announced_address_is_routed_to_a_bridge_and_vlan_on_which_ovn_took_its_packets() {
    let mut devices = BTreeSet::new();
    for (cloud, run) in RUNS.into_iter().filter(|(_, run)| run.ends_with("default")) {
        let packets = fs::read_to_string(beta(&format!("{cloud}/packets.txt"))).unwrap();
        for chassis in CHASSIS {
            let desired = ask(cloud, &format!("desired {}", node(run, chassis)), 0);
            for prefix in list(cloud, run, chassis).lines() {
                let Some(address) = prefix.strip_suffix("/32") else { continue };
                let route = objects(&desired, "route").find(|route| route["to"] == prefix).unwrap();
                let device = text(&route["device"]);
                let seen: Vec<_> =
                    packets.lines().filter(|line| line.split(' ').next() == Some(address)).collect();
                // An answer to ARP counts only for an address that takes no SYN anywhere.
                let packet = if seen.iter().any(|line| line.contains("SYN")) { "SYN" } else { "ARP" };
                let wanted = format!("{packet} on {chassis}:{device} ");
                assert!(
                    seen.iter().any(|line| line.contains(&wanted)),
                    "{cloud} {run}: no {wanted}in {seen:#?}"
                );
                devices.insert(device.to_owned());
            }
        }
    }
    assert_eq!(
        Vec::from_iter(devices),
        ["br-ex", "br-ex2.201", "br-ex2.202", "br-rack", "br-rack.301", "br-rack.302"]
    );
}

#[test]
fn explain_gives_the_cause_for_each_address_that_is_not_served() {
    let cases = [
        (CENTRALISED, "gw-2", "203.0.113.4", "its router is disabled"),
        (CENTRALISED, "gw-2", "203.0.113.106", "its router is disabled"),
        (DISTRIBUTED, "cmp-1", "203.0.113.106", "its router is disabled"),
        (CENTRALISED, "gw-1", "203.0.113.13", "external port (SR-IOV or bare metal)"),
        (CENTRALISED, "gw-2", "192.0.2.71", "its router's gateway is not on a provider network"),
        (CENTRALISED, "gw-1", "192.0.2.193", "a router's own address"),
        (CENTRALISED, "gw-1", "192.0.2.189", "never announced"),
        (CENTRALISED, "cmp-1", "198.51.100.140", "unknown to OVN"),
        (CENTRALISED, "cmp-1", "203.0.113.12", "is bound on cmp-2"),
        (CENTRALISED, "cmp-1", "198.51.100.101", "is bound on cmp-2"),
        (CENTRALISED, "cmp-1", "198.51.100.171", "is bound on cmp-2"),
        (CENTRALISED, "cmp-2", "203.0.113.102", "is bound on gw-1"),
        (CENTRALISED, "gw-2", "198.51.100.82", "is bound on gw-1"),
        (CENTRALISED, "gw-1", "198.51.100.21", "is bound on gw-2"),
        (DISTRIBUTED, "cmp-1", "198.51.100.81", "is bound on gw-1"),
        (DISTRIBUTED, "gw-1", "203.0.113.102", "is bound on cmp-2"),
        (DISTRIBUTED, "cmp-1", "203.0.113.104", " on cmp-2"),
    ];
    for (cloud, chassis, address, cause) in cases {
        for run in ["sb-tenant", "nb-tenant"] {
            let answer = ask(cloud, &format!("explain {address} {}", node(run, chassis)), 1);
            let reasons = answer["addresses"][0]["reasons"].to_string();
            assert!(reasons.contains(cause), "{cloud} {run} {chassis} {address}: {reasons}");
        }
    }
}

#[test]
fn only_the_floating_ips_that_need_an_operator_are_warned_of() {
    for (cloud, run) in RUNS {
        for chassis in CHASSIS {
            let wanted: &[[&str; 2]] = match (cloud, run, chassis) {
                (DISTRIBUTED, "nb-default", "gw-1") => &[["203.0.113.103", "SR-IOV or bare metal"]],
                (DISTRIBUTED, _, "gw-2") => &[["198.51.100.21", "gateway_port"]],
                _ => &[],
            };
            let plan = ask(cloud, &format!("plan --blank-host {}", node(run, chassis)), 0);
            let warnings: Vec<_> = items(&plan["warnings"]).map(text).collect();
            let case = format!("{cloud} {run} {chassis}: {warnings:#?}");
            assert_eq!(warnings.len(), wanted.len(), "{case}");
            for (warning, words) in warnings.iter().zip(wanted) {
                assert!(words.iter().all(|word| warning.contains(word)), "{case}");
            }
        }
    }
}
