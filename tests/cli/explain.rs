//! `explain`, against the inventory in the bundled cloud's README.

use std::fs;

use serde_json::Value;
use testkit::fixtures::alpha;
use testkit::ovsdb::Server;
use testkit::process::sh;

use crate::node::on_node;
use crate::{assert_refused, run_in, stdout};

fn inputs(run: &str, chassis: &str) -> String {
    format!("--config-file runs/{run}/agent.conf --sb sb.db --nb nb.db --ovs ovs/{chassis}.db")
}

/// Returns what the inventory's line for an address says must keep it from `chassis`.
fn obstacle(network: &str, what: &str, bound: &str, tenants: bool) -> String {
    let is_tenant = !matches!(network, "public" | "vlan-101");
    let gateway = if network == "scoped" { "gw-1" } else { "gw-2" };
    match what {
        _ if what.starts_with("interface of") => "a router's own address".to_owned(),
        "metadata port (localport)" => "never announced".to_owned(),
        "unassociated FIP" => "unknown to OVN".to_owned(),
        "unbound" => "not bound to any chassis".to_owned(),
        _ if is_tenant && !tenants => "expose_tenant_networks is off".to_owned(),
        _ if is_tenant || what == "VIP of lb-provider" => format!("is bound on {gateway}, another chassis"),
        _ => format!("is bound on {bound}"),
    }
}

#[test]
fn every_address_of_the_bundled_cloud_gets_its_true_reason_on_every_chassis() {
    let readme = fs::read_to_string(alpha("README.md")).unwrap();
    let rows = readme.lines().skip_while(|line| !line.contains("Bound on")).skip(2);
    let rows: Vec<Vec<_>> = rows.map(|line| line.split('|').map(str::trim).collect()).collect();
    assert!(rows.len() > 30);
    for run in ["sb-default", "nb-default", "sb-tenant", "nb-tenant"] {
        for chassis in ["cmp-1", "cmp-2", "gw-1", "gw-2"] {
            let list = fs::read_to_string(alpha(&format!("runs/{run}/{chassis}.txt"))).unwrap();
            for (row, address) in
                rows.iter().flat_map(|row| row[2].split(' ').map(move |address| (row, address)))
            {
                let announced = list.lines().any(|line| line.split('/').next() == Some(address));
                let output =
                    run_in(&alpha(""), &format!("explain {address} --format json {}", inputs(run, chassis)));
                let answer = &serde_json::from_str::<Value>(&stdout(output, i32::from(!announced))).unwrap()
                    ["addresses"][0];
                let (reasons, case) =
                    (answer["reasons"].to_string(), format!("{run} {chassis} {address}: {answer:#}"));
                if announced {
                    assert!(answer["needs"].to_string().contains(&format!("address {address}/")), "{case}");
                    assert!(answer["holders"].to_string().contains(&format!("bound on {chassis}")), "{case}");
                } else {
                    assert!(
                        reasons.contains(&obstacle(row[1], row[3], row[4], run.ends_with("tenant"))),
                        "{case}"
                    );
                }
            }
        }
    }
}

#[test]
fn a_tenant_address_is_told_the_filter_or_the_subnet_that_decides() {
    let dir = tempfile::tempdir().unwrap();
    let scoped = dir.path().join("scoped.conf");
    fs::write(&scoped, "[DEFAULT]\naddress_scopes = 6b60e1ab-6b6f-4338-b2e1-33c88f0b3235\n").unwrap();
    for run in ["sb-tenant", "nb-tenant"] {
        let args =
            format!("explain 3fff:1000:0:1::11 {} --config-file {}", inputs(run, "gw-1"), scoped.display());
        let text = stdout(run_in(&alpha(""), &args), 1);
        assert!(text.contains("its subnet 3fff:1000:0:1::/64 is not exposed: "), "{text}");
        assert!(text.contains("is not in address_scopes"), "{text}");
    }
    let text = stdout(run_in(&alpha(""), &format!("explain 192.0.2.11 {}", inputs("nb-subnet", "gw-1"))), 0);
    assert!(text.contains("it is inside 192.0.2.0/26"), "{text}");
}

#[test]
fn a_port_or_a_load_balancer_is_explained_address_by_address() {
    for run in ["sb-default", "nb-default"] {
        let ask = |what: &str, chassis, status| {
            stdout(run_in(&alpha(""), &format!("explain {what} {}", inputs(run, chassis))), status)
        };
        let port = ask("14e5484f-4d81-423c-a205-4b9578ccb019", "cmp-1", 0);
        assert!(
            port.contains("203.0.113.13 is announced") && port.contains("2001:db8:1::13 is announced"),
            "{port}"
        );
        assert!(
            ask("5f8bc448-cff1-4804-a6a1-31e5fab26ae2", "gw-2", 0).starts_with("203.0.113.110 is announced")
        );
        assert!(ask("00000000-0000-0000-0000-000000000001", "gw-2", 1).contains("unknown to OVN"));
    }
    assert_refused(
        run_in(&alpha(""), &format!("explain vm-flat-1 {}", inputs("sb-default", "cmp-1"))),
        &["give ids"],
    );
}

#[test]
fn a_missing_mapping_or_patch_port_is_named() {
    let ovs = Server::copy_of(alpha("ovs/cmp-1.db"));
    for (change, cause) in [
        (
            "del-port patch-provnet-c2a81708-cbfb-496d-bd9c-1e7fa06f52a3-to-br-int",
            "has not made the patch port",
        ),
        ("remove Open_vSwitch . external_ids ovn-bridge-mappings", "no bridge mapping for physnet1"),
    ] {
        sh(&format!("ovs-vsctl --db={} --no-wait {change}", ovs.remote()));
        for run in ["sb-default", "nb-default"] {
            let args = format!("explain 203.0.113.11 {}", inputs(run, "cmp-1"))
                .replace("ovs/cmp-1.db", ovs.file().to_str().unwrap());
            let text = stdout(run_in(&alpha(""), &args), 1);
            assert!(text.contains(cause), "{text}");
        }
    }
}

#[test]
fn on_a_live_node_it_shows_what_is_missing_and_what_frr_does() {
    on_node(|node| {
        stdout(node.run(&["apply"]), 0);
        let text = stdout(node.run(&["explain", "203.0.113.11"]), 0);
        assert!(text.contains("ok  rule 32000 to 203.0.113.11/32") && text.contains("\n  FRR "), "{text}");
        assert!(
            stdout(node.run(&["explain", "203.0.113.12"]), 1).contains("is bound on cmp-2, another chassis")
        );
        crate::node::set_up(&node.sb, "203.0.113.16", false);
        let text = stdout(node.run(&["explain", "203.0.113.16"]), 0);
        let parts =
            ["is still announced by this node, but should not be", "not up", "not withdrawn yet", "\n  FRR "];
        assert!(parts.iter().all(|part| text.contains(part)), "{text}");
        stdout(node.run(&["apply"]), 0);
        assert!(stdout(node.run(&["explain", "203.0.113.16"]), 1).contains("not up"));

        sh("ip rule del pref 32000 to 203.0.113.11");
        let text = stdout(node.run(&["explain", "203.0.113.11"]), 1);
        assert!(text.contains("NO  rule 32000 to 203.0.113.11/32 lookup 200  (missing)"), "{text}");
    });
}
