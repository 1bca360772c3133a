//! `--chassis`, against each node's own answer on the bundled clouds.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use serde_json::Value;

use testkit::fixtures::alpha;
use testkit::ovsdb::Server;
use testkit::process::sh;

use crate::{assert_refused, run_in, stdout};

const CHASSIS: [&str; 4] = ["cmp-1", "cmp-2", "gw-1", "gw-2"];
const RUNS: [&str; 5] = ["sb-default", "nb-default", "sb-tenant", "nb-tenant", "nb-subnet"];

/// The switch of alpha's flat provider network.
const PUBLIC_SWITCH: &str = "neutron-bcc67e7c-956e-4d4f-b8c7-072530985682";

/// Lists each cloud's directory, with the place of its databases in it.
fn clouds() -> [(PathBuf, &'static str); 3] {
    [(alpha(""), "."), (alpha("../beta"), "."), (alpha("../beta"), "distributed")]
}

fn inputs(run: &str, databases: &str) -> String {
    format!("--config-file runs/{run}/agent.conf --sb {databases}/sb.db --nb {databases}/nb.db")
}

/// Runs a command for a chassis in both ways: with its own Open vSwitch database, and by its name.
fn both_ways(cloud: &Path, command: &str, chassis: &str) -> [(String, Option<i32>); 2] {
    [format!("--ovs ovs/{chassis}.db"), format!("--chassis {chassis}")].map(|how| {
        let output = run_in(cloud, &format!("{command} {how}"));
        assert_ne!(output.status.code(), Some(2), "{}", String::from_utf8_lossy(&output.stderr));
        (String::from_utf8(output.stdout).unwrap(), output.status.code())
    })
}

#[test]
fn the_prefixes_are_those_that_each_node_finds_for_itself() {
    for (cloud, databases) in clouds() {
        for run in RUNS {
            let mut announced = 0;
            for chassis in CHASSIS {
                let command = format!("desired --format prefixes {}", inputs(run, databases));
                let [own, by_name] = both_ways(&cloud, &command, chassis);
                assert_eq!(by_name, own, "{cloud:?} {command} on {chassis}");
                announced += own.0.lines().count();
            }
            assert!(announced > 10, "{cloud:?} {run}");
        }
    }
}

#[test]
fn an_explanation_is_the_nodes_own_without_its_wiring() {
    let mut statuses = BTreeSet::new();
    for (cloud, databases) in &clouds()[..2] {
        for run in &RUNS[..4] {
            for (at, chassis) in CHASSIS.into_iter().enumerate() {
                // It is asked about the ends of its own list and of another node's, with tenant networks exposed.
                let lists = [chassis, CHASSIS[(at + 2) % 4]].map(|node| {
                    fs::read_to_string(cloud.join(format!("runs/sb-tenant/{node}.txt"))).unwrap()
                });
                for prefix in
                    lists.iter().flat_map(|list| [list.lines().next(), list.lines().last()]).flatten()
                {
                    let command = format!("explain {prefix} --format json {}", inputs(run, databases));
                    let [(own, status), by_name] = both_ways(cloud, &command, chassis);
                    let mut expected: Value = serde_json::from_str(&own).unwrap();
                    expected["addresses"][0]["needs"] = Value::Array(Vec::new());
                    expected["addresses"][0]["chassis"] = chassis.into();
                    let answer: Value = serde_json::from_str(&by_name.0).unwrap();
                    assert_eq!((answer, by_name.1), (expected, status), "{cloud:?} {command} on {chassis}");
                    statuses.extend(status);
                }
            }
        }
    }
    assert_eq!(statuses, [0, 1].into());
}

#[test]
fn servers_give_the_same_answer_as_files() {
    let [sb, nb] = ["sb.db", "nb.db"].map(|file| Server::copy_of(alpha(file)));
    for run in ["sb-tenant", "nb-tenant"] {
        let inputs = format!("--config-file runs/{run}/agent.conf --sb {} --nb {}", sb.remote(), nb.remote());
        let ask = |command: &str, status| stdout(run_in(&alpha(""), &format!("{command} {inputs}")), status);
        let expected = fs::read_to_string(alpha(&format!("runs/{run}/gw-2.txt"))).unwrap();
        assert_eq!(ask("desired --format prefixes --chassis gw-2", 0), expected);
        let text = ask("explain 203.0.113.11 --chassis cmp-2", 1);
        assert!(text.starts_with("203.0.113.11 is not announced by chassis cmp-2.\n"), "{text}");
        assert!(text.contains("is bound on cmp-1") && text.contains(", another chassis"), "{text}");
    }
}

#[test]
fn the_other_modes_answer_too_but_for_the_one_that_needs_the_uplinks() {
    let nb = Server::copy_of(alpha("nb.db"));
    let annotate = "external_ids:neutron_bgpvpn\\\\:type=l3 external_ids:neutron_bgpvpn\\\\:vni=1001";
    sh(&format!("ovn-nbctl --db={} set Logical_Switch {PUBLIC_SWITCH} {annotate}", nb.remote()));
    let config = nb.dir().join("agent.conf");
    let command = format!(
        "desired --format prefixes --config-file {} --sb sb.db --nb {}",
        config.display(),
        nb.file().display()
    );
    let configure = |options: &str| {
        fs::write(&config, format!("[DEFAULT]\nexpose_tenant_networks = True\n{options}\n")).unwrap()
    };
    for options in [
        "driver = nb_ovn_bgp_driver\nexposing_method = vrf\nevpn_local_ip = 198.19.0.2",
        "driver = nb_ovn_bgp_driver\nexposing_method = dynamic\nevpn_local_ip = 198.19.0.2",
        "driver = ovn_stretched_l2_bgp_driver",
    ] {
        configure(options);
        let [own, by_name] = both_ways(&alpha(""), &command, "gw-1");
        assert!(own.0.contains("203.0.113."), "{options}: {own:?}");
        assert_eq!(by_name, own, "{options}");
    }
    configure(&fs::read_to_string(alpha("../../cases/nb-ovn/agent.conf")).unwrap());
    assert_refused(
        run_in(&alpha(""), &format!("{command} --chassis gw-1")),
        &["run the command on that node"],
    );
}

#[test]
fn the_evpn_driver_gives_what_a_wired_node_announces() {
    // The snapshot of gw-2 has these annotations, and Open vSwitch's port for their VNI.
    let own =
        "desired --format prefixes --config-file agent.conf --from ../../clouds/alpha/annotated/sb.json";
    let case = alpha("../../cases/evpn-driver");
    let expected = stdout(run_in(&case, own), 0);
    assert!(expected.contains("192.0.2.132/32"), "{expected}");

    let sb = Server::copy_of(alpha("sb.db"));
    let annotate = "external_ids:neutron_bgpvpn\\\\:as=64999 external_ids:neutron_bgpvpn\\\\:vni=1002";
    for port in [
        "ab0c75fd-cde4-4382-82db-d895d5ed1a6a",
        "d500f81a-a2e5-428b-84f4-6125757a595d",
        "ebdbeb42-52f4-4e70-856e-d9c2b250dc47",
    ] {
        let row = format!(
            "$(ovn-sbctl --db={} --bare --columns=_uuid find Port_Binding logical_port={port})",
            sb.remote()
        );
        sh(&format!("ovn-sbctl --db={} set Port_Binding {row} {annotate}", sb.remote()));
    }
    let by_name =
        format!("desired --format prefixes --config-file agent.conf --chassis gw-2 --sb {}", sb.remote());
    assert_eq!(stdout(run_in(&case, &by_name), 0), expected);
}

#[test]
fn what_cannot_be_answered_is_refused_with_the_way_out() {
    let refused = |args: &str, words: &[&str]| {
        assert_refused(run_in(&alpha(""), &format!("desired --format prefixes {args}")), words);
        assert_refused(run_in(&alpha(""), &format!("explain 203.0.113.11 {args}")), words);
    };
    refused("--chassis gw2 --sb sb.db", &["no chassis named \"gw2\"", "the nearest are \"gw-2\""]);
    refused(
        "--chassis cmp-1.example.org --sb sb.db",
        &["the nearest are \"cmp-1\" on host \"cmp-1.example.org\""],
    );
    refused("--chassis gw-1", &["needs the Southbound database", "--sb"]);
    refused("--chassis gw-1 --sb nb.db", &["--sb", "OVN_Southbound"]);
    refused("--chassis gw-1 --sb sb.db --ovs ovs/gw-1.db", &["leave out --ovs"]);

    let dir = tempfile::tempdir().unwrap();
    let config = dir.path().join("agent.conf");
    let northbound = format!("--chassis gw-1 --config-file {}", config.display());
    fs::write(&config, "[DEFAULT]\ndriver = nb_ovn_bgp_driver\n").unwrap();
    refused(&format!("{northbound} --nb nb.db"), &["needs the Southbound database", "--sb"]);
    refused(&format!("{northbound} --sb sb.db"), &["needs the Northbound database", "--nb"]);
    assert_refused(run_in(&alpha(""), "desired --chassis gw-1 --sb sb.db"), &["--format prefixes"]);
}
