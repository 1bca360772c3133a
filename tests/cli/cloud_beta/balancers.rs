//! Adopting the load balancers, from what the real Octavia and Neutron answered.

use std::collections::BTreeSet;
use std::fs;

use serde_json::{Value, json};

use super::{CENTRALISED, DISTRIBUTED, ask, beta, items, objects, text};

// Ids change when the cloud is made again, so a load balancer goes by its VIP here.
const APP: &str = "192.0.2.20";
const PINNED: &str = "192.0.2.180";
const PUBLIC: &str = "203.0.113.121";
const ROUTERLESS: &str = "198.51.100.210";
const SPLIT: &str = "198.51.100.140";

fn row<'a>(desired: &'a Value, vip: &str) -> &'a Value {
    objects(desired, "row").find(|row| row["external_ids"]["neutron:vip"] == vip).unwrap()
}

/// Returns the names that Neutron's users see for the switches and routers that these attachments lead to.
fn names<'a>(attachments: impl Iterator<Item = &'a Value>) -> BTreeSet<String> {
    let file = fs::read_to_string(beta("nb.db")).unwrap();
    let tables: Value = serde_json::from_str(file.lines().last().unwrap()).unwrap();
    let name = |attachment: &Value| {
        let (table, key) = match text(&attachment["to"]) {
            "router" => ("Logical_Router", "neutron:router_name"),
            _ => ("Logical_Switch", "neutron:network_name"),
        };
        let pairs = &tables[table][text(&attachment["datapath"])]["external_ids"][1];
        text(&items(pairs).find(|pair| pair[0] == key).unwrap()[1]).to_owned()
    };
    attachments.map(name).collect()
}

fn operating_status<'a>(desired: &'a Value, vip: &str, of: &str) -> &'a str {
    let balancer = &row(desired, vip)["balancer"];
    let mut statuses = objects(desired, "status");
    text(&statuses.find(|status| status["balancer"] == *balancer && status["of"] == of).unwrap()["operating"])
}

#[test]
fn each_serves_its_addresses_on_the_networks_and_routers_that_lead_to_it() {
    let app = json!({
        "192.0.2.20:80": "192.0.2.11:8080",
        "203.0.113.120:80": "192.0.2.11:8080",
        "[2001:db8:a::20]:80": "[2001:db8:a::11]:8080",
    });
    let pinned = json!({"192.0.2.180:80": "192.0.2.172:8080", "198.51.100.83:80": "192.0.2.172:8080"});
    // The interfaces on `transit` and `twin` have ML2/OVS's owners, and r-inner has only its gateway on `transit`.
    let cases = [
        (APP, app, &["app", "r-main", "transit"][..]),
        (PINNED, pinned, &["pinned", "r-pinned"]),
        (PUBLIC, json!({"203.0.113.121:80": "192.0.2.101:8080"}), &["r-twin", "twin"]),
    ];
    for cloud in [CENTRALISED, DISTRIBUTED] {
        let desired = ask(cloud, "desired --from octavia.json", 0);
        for (vip, vips, attached) in &cases {
            let row = row(&desired, vip);
            assert_eq!(row["vips"], *vips, "{cloud} {vip}");
            let own = objects(&desired, "attachment").filter(|it| it["balancer"] == row["balancer"]);
            assert_eq!(Vec::from_iter(names(own)), *attached, "{cloud} {vip}");
        }
    }
}

#[test]
fn adoption_removes_only_the_attachments_to_provider_networks_and_warns_of_each() {
    for cloud in [CENTRALISED, DISTRIBUTED] {
        let plan = ask(cloud, "plan --from octavia.json", 0);
        let removals = items(&plan["actions"]).filter(|action| action["action"] == "remove");
        let removed: Vec<_> = removals.map(|action| &action["object"]).collect();
        for object in &removed {
            assert_eq!(object["kind"], "attachment", "{cloud}: {object}");
            assert!(plan["warnings"].to_string().contains(text(&object["name"])), "{cloud}: {object}");
        }
        assert_eq!(Vec::from_iter(names(removed.into_iter())), ["metal", "routed"], "{cloud}");
    }
}

#[test]
fn one_without_a_router_is_in_error_and_says_why() {
    let desired = ask(CENTRALISED, "desired --from octavia.json", 0);
    for (vip, serves) in [(APP, true), (PUBLIC, true), (ROUTERLESS, false), (SPLIT, false)] {
        let status = operating_status(&desired, vip, "loadbalancer");
        assert_eq!(status, if serves { "ONLINE" } else { "ERROR" }, "{vip}");
        let answer = ask(CENTRALISED, &format!("explain {vip} --from octavia.json"), i32::from(!serves));
        let warnings = answer["load_balancers"][0]["warnings"].to_string();
        assert_eq!(warnings.contains("no client can reach it"), !serves, "{vip}: {warnings}");
    }
}

#[test]
fn a_monitored_member_is_found_on_its_segments_switch() {
    let desired = ask(CENTRALISED, "desired --from octavia.json", 0);
    // It awaits its first probe. A member without a port would be in ERROR.
    assert_eq!(operating_status(&desired, SPLIT, "member"), "OFFLINE");
    let vip_port =
        objects(&desired, "port").find(|port| port["fixed_ips"][0]["ip_address"] == SPLIT).unwrap();
    let source = format!("ovn-lb-hm-{}", text(&vip_port["fixed_ips"][0]["subnet_id"]));
    assert!(objects(&desired, "port").any(|port| port["name"] == *source), "no port {source}");
}

#[test]
fn a_member_that_answers_no_probe_is_in_error() {
    let desired = ask(CENTRALISED, "desired --from octavia.json", 0);
    assert_eq!(operating_status(&desired, PINNED, "member"), "ERROR");
    assert!(text(&row(&desired, PINNED)["ip_port_mappings"]["192.0.2.172"]).ends_with(":192.0.2.189"));
}
