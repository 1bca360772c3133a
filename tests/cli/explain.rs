//! `explain`, against the inventory in the bundled cloud's README.

use std::fs;

use serde_json::{Value, json};
use testkit::fixtures::alpha;
use testkit::ovsdb::Server;
use testkit::process::sh;
use testkit::wait::eventually;

use crate::fabric::{Fabric, PEER, configure};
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

/// Returns the document of `explain` on the bundled cloud.
#[track_caller]
fn document(what: &str, inputs: &str, status: i32) -> Value {
    stdout(run_in(&alpha(""), &format!("explain {what} --format json {inputs}")), status).parse().unwrap()
}

fn prefixes(document: &Value) -> Vec<&str> {
    document["addresses"].as_array().unwrap().iter().map(|it| it["prefix"].as_str().unwrap()).collect()
}

#[test]
fn both_drivers_name_the_same_owner_for_every_kind_of_address() {
    const PROJECT: &str = "e1d9582a450a40beb311083ce3befee2";
    const ROUTER: &str = "f0d29fa5-56dc-462b-b4a4-9cf0c26f1b1f";
    let owners = |run| {
        let all = document("0.0.0.0/0", &inputs(run, "cmp-1"), 1)["addresses"].take();
        let owner = |it: &Value| (it["prefix"].as_str().unwrap().to_owned(), it["owners"].clone());
        Value::from_iter(all.as_array().unwrap().iter().map(owner))
    };
    let found = owners("sb-default");
    assert_eq!(found, owners("nb-default"));
    let vm = json!([{
        "project": PROJECT, "instance": "00000000-0000-4000-8000-00000000000b", "port_name": "vm-fip-1",
        "port": "e215eb1a-3d35-4800-8b3d-505980ce886e", "router": ROUTER, "fixed_ip": "192.0.2.71",
    }]);
    assert_eq!([&found["203.0.113.101/32"], &found["192.0.2.71/32"]], [&vm; 2]);
    for (prefix, expected) in [
        ("203.0.113.11/32", json!([PROJECT, "vm-flat-1", null, "203.0.113.11"])),
        ("203.0.113.2/32", json!([null, null, ROUTER, "203.0.113.2"])),
        ("203.0.113.104/32", json!([null, null, ROUTER, null])),
        (
            "203.0.113.105/32",
            json!([PROJECT, "ovn-lb-vip-ccdd979f-6bbc-4ef8-8c16-36c8b8c12127", ROUTER, "192.0.2.100"]),
        ),
        ("192.0.2.64/26", json!([PROJECT, null, ROUTER, null])),
    ] {
        let owner = &found[prefix][0];
        assert_eq!(
            json!(["project", "port_name", "router", "fixed_ip"].map(|field| &owner[field])),
            expected
        );
        assert_eq!(owner["instance"].is_string(), prefix == "203.0.113.11/32");
    }
    let text =
        stdout(run_in(&alpha(""), &format!("explain 203.0.113.101 {}", inputs("nb-default", "cmp-1"))), 0);
    let line = format!(
        "  Owner  project {PROJECT}, instance 00000000-0000-4000-8000-00000000000b, \
         port e215eb1a-3d35-4800-8b3d-505980ce886e named \"vm-fip-1\", router {ROUTER}, fixed IP 192.0.2.71\n"
    );
    assert!(text.contains(&line), "{text}");
}

#[test]
fn a_range_lists_what_is_inside_it_and_a_subnet_is_still_judged_by_itself() {
    for driver in ["sb", "nb"] {
        let on_compute = inputs(&format!("{driver}-default"), "cmp-1");
        let range = document("203.0.113.9/29", &on_compute, 1);
        assert_eq!(prefixes(&range), [11, 12, 13, 14, 15].map(|last| format!("203.0.113.{last}/32")));
        assert_eq!(
            range["range"],
            json!({"prefix": "203.0.113.8/29", "total": 5, "here": 3, "in_place": 3, "shown": 5, "partial": false})
        );
        assert_eq!(range["addresses"][1], document("203.0.113.12", &on_compute, 1)["addresses"][0]);
        assert_eq!(prefixes(&document("2001:db8:1::10/124", &on_compute, 0)), ["2001:db8:1::13/128"]);
        let empty = document("203.0.113.32/27", &on_compute, 1);
        assert!(empty["addresses"][0]["reasons"].to_string().contains("unknown to OVN"));
        let text = stdout(run_in(&alpha(""), &format!("explain 203.0.113.8/29 {on_compute}")), 1);
        let summary =
            "\nInside 203.0.113.8/29: 5 known, 3 tied to this node, 5 shown, 3 of those announced.\n";
        assert!(text.ends_with(summary) && !text.contains("Needs"), "{text}");
    }
    let subnet = document("192.0.2.0/26", &inputs("nb-subnet", "gw-1"), 0);
    assert_eq!(
        prefixes(&subnet),
        ["192.0.2.0/26", "192.0.2.1/32", "192.0.2.11/32", "192.0.2.12/32", "192.0.2.62/32"]
    );
    let by_host = document("192.0.2.0/26", &inputs("sb-tenant", "gw-1"), 1);
    assert_eq!([0, 2].map(|at| &by_host["addresses"][at]["announced"]), [false, true]);
}

#[test]
fn a_crowded_range_is_cut_short_but_never_at_the_cost_of_this_nodes_addresses() {
    let sb = Server::copy_of(alpha("sb.db"));
    let select = json!({"op": "select", "table": "Port_Binding", "where": [["type", "==", "virtual"]]});
    let datapath = sb.transact(json!(["OVN_Southbound", select]))[0]["rows"][0]["datapath"].take();
    let insert = |at: u32| {
        let mac = format!("fa:16:3e:00:00:01 203.0.{}.{}", at / 200, at % 200 + 1);
        let row = json!({"logical_port": format!("p{at}"), "datapath": datapath, "tunnel_key": 1000 + at, "mac": mac});
        json!({"op": "insert", "table": "Port_Binding", "row": row})
    };
    sb.transact([json!("OVN_Southbound")].into_iter().chain((0..300).map(insert)).collect());
    let inputs = inputs("sb-default", "cmp-1").replace("sb.db", sb.file().to_str().unwrap());
    let range = document("203.0.0.0/16", &inputs, 1);
    assert_eq!(
        json!([range["range"]["total"], range["range"]["shown"], prefixes(&range).len()]),
        json!([315, 256, 256])
    );
    assert!(prefixes(&range).contains(&"203.0.113.101/32") && !prefixes(&range).contains(&"203.0.113.12/32"));
    let text = stdout(run_in(&alpha(""), &format!("explain 203.0.0.0/16 {inputs}")), 1);
    assert!(text.ends_with("Ask about a narrower range to see the other 59.\n"));
}

#[test]
fn what_reaches_no_peer_is_not_called_announced() {
    on_node(|mut node| {
        let _fabric = Fabric::join(&mut node);
        stdout(node.run(&["apply"]), 0);
        let ask = |node: &crate::node::Node| {
            let output = node.run(&["explain", "203.0.113.11", "--format", "json"]);
            let found = &serde_json::from_slice::<Value>(&output.stdout).unwrap()["addresses"][0];
            json!([output.status.code(), found["announced"], found["in_place"], found["peers"]])
        };
        eventually("it reaches the peer", || ask(&node) == json!([0, true, true, [PEER]]));

        configure(&format!("router bgp 64999; neighbor {PEER} shutdown"));
        eventually("it reaches none", || ask(&node) == json!([1, false, true, []]));
        let text = stdout(node.run(&["explain", "203.0.113.11"]), 1);
        assert!(
            text.starts_with("203.0.113.11 is wired on this node, but FRR sends it to no peer.\n"),
            "{text}"
        );

        node.bgpd.signal("KILL");
        node.bgpd.exit_code();
        let text = stdout(node.run(&["explain", "203.0.113.11"]), 1);
        assert!(!text.contains("is announced") && text.contains("cannot ask"), "{text}");
    });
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
    on_node(|mut node| {
        let _fabric = Fabric::join(&mut node);
        stdout(node.run(&["apply"]), 0);
        for address in ["203.0.113.11", "203.0.113.16"] {
            eventually("it reaches the peer", || node.run(&["explain", address]).status.success());
        }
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
