//! `--compare`: what a table's paths mean.

use std::fs;

use serde_json::{Value, json};
use testkit::cloud::{Cloud, HERE, THERE};
use testkit::fixtures::fixture;

use super::site::{NB, SB, Site, TENANTS};
use crate::assert_refused;

const MOVER: &str = "203.0.113.11/32";
const STAYER: &str = "203.0.113.12/32";

/// Returns the cloud of `fixtures/fabric/leaf.json`.
fn moved() -> Cloud {
    let mut cloud = Cloud::small();
    cloud.vm("mover", "public", &["203.0.113.11", "2001:db8:1::11"], THERE);
    cloud.vm("stayer", "public", &["203.0.113.12", "2001:db8:1::12"], HERE);
    cloud
}

/// Returns a valid path from an external peer, as FRR shows it.
fn path(peer: &str, hostname: Option<&str>, as_path: &str) -> Value {
    let hop = json!({"ip": peer, "hostname": hostname});
    json!({"valid": true, "pathFrom": "external", "peerId": peer, "path": as_path, "nexthops": [hop]})
}

fn from(chassis: &str) -> Value {
    path(if chassis == HERE { "100.64.1.2" } else { "100.64.2.2" }, Some(chassis), "64999")
}

fn with(mut path: Value, changes: Value) -> Value {
    path.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
    path
}

fn own() -> Value {
    with(path("0.0.0.0", Some("leaf"), ""), json!({"peerId": "(unspec)"}))
}

impl Site {
    #[track_caller]
    fn assert_table(&self, routes: Value, findings: &[&str], words: &[&str]) {
        self.write("leaf.json", json!({"routes": routes}).to_string());
        self.report(&[SB], "--compare leaf.json").assert(findings, words);
    }
}

#[test]
fn a_real_leafs_table_shows_the_node_that_the_vm_has_left() {
    let site = Site::of(&moved());
    site.write("leaf.json", fs::read(fixture("fabric/leaf.json")).unwrap());
    let findings = ["!unexpected 203.0.113.11/32 node-1", "!unexpected 2001:db8:1::11/128 node-1"];
    site.assert(&[], "--compare leaf.json", &findings, &["VM port mover on node-2"]);

    // While it migrates, the Northbound driver has both announce it.
    site.central.nbctl("lsp-set-options mover requested-chassis=node-1.example.org,node-2.example.org");
    site.report(&[NB], "--compare leaf.json").assert(&[], &[]);
}

#[test]
fn a_path_is_tied_to_a_chassis_only_by_what_shows_its_origin() {
    let site = Site::of(&moved());
    let with_mover = |paths: Value| json!({MOVER: paths, STAYER: [from(HERE)]});
    let (wrong, missing) = ("!unexpected 203.0.113.11/32 node-1", "!missing 203.0.113.11/32 node-2");
    site.assert_table(with_mover(json!([from(THERE)])), &[], &["IPv6 was not compared"]);
    site.assert_table(with_mover(json!([from(HERE)])), &[missing, wrong], &[]);
    let internal = json!({"pathFrom": "internal", "path": ""});
    for old in [
        path("100.64.1.2", Some("NODE-1.example.org"), "64999 64999"),
        with(from(HERE), internal.clone()),
        // The next hop is the chassis's tunnel endpoint.
        path("192.0.2.1", Some("spine"), "65100 64999"),
    ] {
        site.assert_table(with_mover(json!([from(THERE), old])), &[wrong], &[]);
    }
    // The node only passes the route on, or reflects it.
    let reflected = with(with(from(HERE), internal), json!({"peerId": "100.64.9.9"}));
    for relayed in [path("100.64.1.2", Some(HERE), "64999 65001 64999"), reflected] {
        site.assert_table(with_mover(json!([relayed])), &[], &[]);
    }
}

#[test]
fn nameless_paths_show_a_second_origin_but_two_ways_to_one_node_do_not() {
    let site = Site::of(&moved());
    let too_many = ["!unexpected 203.0.113.11/32"];
    let [one, two, three] = ["100.64.1.2", "100.64.2.2", "100.64.3.2"].map(|peer| path(peer, None, "64999"));
    site.assert_table(json!({MOVER: [two, three], STAYER: [one]}), &[], &["may be overlooked"]);
    site.assert_table(json!({MOVER: [one, two], STAYER: [one]}), &too_many, &["next hop 100.64.1.2"]);

    let spines = |origin: &str| {
        ["198.18.0.1", "198.18.0.2"].map(|it| path(it, Some("spine"), &format!("65100 {origin}")))
    };
    site.assert_table(json!({MOVER: spines("65002"), STAYER: spines("65001")}), &[], &[]);
    site.assert_table(
        json!({MOVER: [spines("65002")[0], spines("65001")[1]], STAYER: spines("65001")}),
        &too_many,
        &[],
    );
    site.assert_table(json!({MOVER: [from(THERE), spines("64999")[0]], STAYER: [from(HERE)]}), &[], &[]);
}

#[test]
fn an_unusable_path_is_none_and_a_stale_one_blames_nobody() {
    let site = Site::of(&moved());
    let with_mover = |paths: Value| json!({MOVER: paths, STAYER: [from(HERE)]});
    for flags in [json!({"valid": false}), json!({"removed": true}), json!({"damped": true})] {
        let [old, new] = [HERE, THERE].map(|chassis| with(from(chassis), flags.clone()));
        site.assert_table(with_mover(json!([old, from(THERE)])), &[], &[]);
        site.assert_table(with_mover(json!([new])), &["!missing 203.0.113.11/32 node-2"], &[]);
    }
    let stale = [HERE, THERE].map(|chassis| with(from(chassis), json!({"stale": true})));
    site.assert_table(with_mover(json!(stale)), &[], &["only stale paths"]);
}

#[test]
fn an_aggregate_stands_in_for_a_prefix_only_if_it_leads_there() {
    let site = Site::of(&moved());
    let (range, spine) = ("203.0.113.0/24", path("198.18.0.1", Some("spine"), "65100"));
    let missing = ["!missing 203.0.113.11/32 node-2", "!missing 203.0.113.12/32 node-1"];
    for wide in [range, "128.0.0.0/1"] {
        site.assert_table(json!({wide: [spine]}), &missing, &["unknown origin", wide, "leaf that peers"]);
    }
    site.assert_table(json!({range: [from(THERE)], STAYER: [from(HERE)]}), &[], &["leads to 1"]);
    for wrong in [spine.clone(), from(HERE)] {
        site.assert_table(json!({range: [wrong], STAYER: [from(HERE)]}), &missing[..1], &[]);
    }
    site.assert_table(json!({range: [own()]}), &missing, &[]);
    site.assert_table(json!({"0.0.0.0/0": [spine]}), &missing, &[]);
}

#[test]
fn an_aggregate_that_another_node_sends_too_draws_packets_away() {
    let site = Site::of(&moved());
    let (range, both) = ("203.0.113.0/24", json!([from(HERE), from(THERE)]));
    let missing = ["!missing 203.0.113.11/32 node-2", "!missing 203.0.113.12/32 node-1"];
    site.assert_table(json!({range: both}), &missing, &["203.0.113.0/24 draws its packets to node-1"]);
    // Packets follow only the most specific route.
    site.assert_table(json!({range: both, "203.0.113.8/30": [from(THERE)], STAYER: [from(HERE)]}), &[], &[]);
    let stale = with(from(HERE), json!({"stale": true}));
    site.assert_table(json!({range: [stale, from(THERE)], STAYER: [from(HERE)]}), &[], &[]);
}

#[test]
fn a_limiting_community_excuses_an_absence_only_where_it_can_be_the_cause() {
    let site = Site::of(&moved());
    let check = |limited: &str, community: &str, routes: Value, is_excused: bool| {
        let rule = format!("match = {{ prefix = ['{limited}'] }}\nset = {{ communities = ['{community}'] }}");
        site.write("rules.toml", format!("[[announce]]\nname = 'near'\n{rule}\n"));
        site.write("leaf.json", json!({"routes": routes}).to_string());
        let report = site.report(&[SB], "--compare leaf.json --config-file rules.toml");
        if is_excused {
            report.assert(&[], &["the tables lack 203.0.113.11/32"]);
        } else {
            report.assert(&["!missing 203.0.113.11/32 node-2"], &[]);
        }
    };
    let (range, spine) = ("203.0.113.0/24", path("198.18.0.1", Some("spine"), "65100 64999"));
    // The other address has got through with the same community.
    check(range, "no-export", json!({STAYER: [spine]}), false);
    check(MOVER, "no-export", json!({STAYER: [spine], range: [spine]}), true);
    check(MOVER, "no-export", json!({STAYER: [spine], range: [from(HERE)]}), false);

    let internal = with(from(HERE), json!({"pathFrom": "internal", "path": ""}));
    for (community, stops_internal, stops_external) in [
        ("no-export", false, true),
        ("local-AS", false, true),
        ("no-advertise", true, true),
        ("no-peer", false, false),
    ] {
        check(MOVER, community, json!({STAYER: [internal]}), stops_internal);
        check(MOVER, community, json!({STAYER: [from(HERE)]}), stops_external);
    }
}

#[test]
fn files_add_up_and_an_empty_table_lacks_everything() {
    let site = Site::of(&moved());
    site.write("one", "203.0.113.11\n");
    site.write("two", "203.0.113.12/32\n");
    site.write("none", r#"{"vrfName": "default", "routes": {}}"#);
    site.assert(&[], "--compare one", &["!missing 203.0.113.12/32 node-1"], &["VM port stayer on node-1"]);
    site.assert(&[], "--compare one --compare two", &[], &["IPv6 was not compared"]);
    let ipv6 = ["!missing 2001:db8:1::11/128 node-2", "!missing 2001:db8:1::12/128 node-1"];
    site.assert(&[], "--compare one --compare two --compare none", &ipv6, &[]);
}

#[test]
fn only_the_clouds_own_ranges_are_unexpected() {
    let mut cloud = Cloud::small();
    cloud.router("red", "public", &["203.0.113.2"], HERE).networks = vec!["private".into()];
    cloud.vm("metal", "public", &["203.0.113.13"], HERE).is_external = true;
    let site = Site::of(&cloud);
    let spine = path("198.18.0.1", Some("spine"), "65100");
    let beside = |prefix: &str, path: &Value| json!({"203.0.113.2/32": [from(HERE)], prefix: [path]});
    for fabrics in
        ["0.0.0.0/0", "192.0.2.1/32", "203.0.113.0/24", "203.0.113.1/32", "10.0.0.0/24", "10.0.0.9/32"]
    {
        site.assert_table(beside(fabrics, &spine), &[], &[]);
    }
    site.assert_table(beside("203.0.113.99/32", &own()), &[], &[]);
    site.assert_table(
        beside("203.0.113.99/32", &from(THERE)),
        &["unexpected 203.0.113.99/32 node-2"],
        &["no port"],
    );
    site.assert_table(
        beside("203.0.113.13/32", &spine),
        &["!unexpected 203.0.113.13/32"],
        &["external port"],
    );
    let off = ["expose_tenant_networks is off"];
    site.assert_table(beside("10.0.0.0/24", &from(HERE)), &["unexpected 10.0.0.0/24 node-1"], &off);
    site.assert_table(beside("2a00:1::9/128", &spine), &["unexpected 2a00:1::9/128"], &off);

    site.write("list", "203.0.113.2\n10.0.0.9\n");
    site.assert(&[TENANTS], "--compare list", &["unexpected 10.0.0.9/32"], &["10.0.0.0/24"]);
    site.write("rules.toml", "[[announce]]\nname = 'none'\nannounce = false\n");
    site.assert(&[], "--compare list --config-file rules.toml", &["unexpected 203.0.113.2/32"], &["none"]);
}

#[test]
fn with_the_stretched_driver_any_node_may_announce_a_prefix() {
    let mut cloud = Cloud::small();
    cloud.router("red", "public", &["203.0.113.2"], HERE).networks = vec!["private".into()];
    let (site, driver) = (Site::of(&cloud), ["driver = ovn_stretched_l2_bgp_driver"]);
    let paths = json!([from(HERE), from(THERE), path("100.64.3.2", None, "65003")]);
    site.write("leaf.json", json!({"routes": {"10.0.0.0/24": paths, "203.0.113.0/24": paths}}).to_string());
    site.report(&driver, "--compare leaf.json").assert(&[], &[]);
    site.write("list", "203.0.113.0/24\n");
    site.report(&driver, "--compare list").assert(&["!missing 10.0.0.0/24"], &[]);
}

#[test]
fn each_vni_has_a_table_of_its_own() {
    let mut cloud = moved();
    cloud.vm("tagged", "vlan", &["198.51.100.11"], HERE);
    cloud.annotate("public", "type=l3 vni=1001");
    cloud.annotate("vlan", "type=l3 vni=1002");
    let (site, vrf) = (Site::of(&cloud), [NB, "exposing_method = vrf"]);
    site.write("list", "203.0.113.11\n203.0.113.99\n198.51.100.99\n");
    let findings = ["!missing 203.0.113.12/32 1001 node-1", "unexpected 203.0.113.99/32 1001"];
    site.report(&vrf, "--compare 1001=list").assert(&findings, &["no table was given for VNI 1002"]);
    assert_refused(site.run(&vrf, "overview --compare list"), &["VNI=FILE", "1001, 1002"]);
    assert_refused(site.run(&vrf, "overview --compare 7=list"), &["VNI 7", "1001, 1002"]);
    assert_refused(
        site.run(&[NB, "exposing_method = l2vni"], "overview --compare list"),
        &["nothing to compare"],
    );
}
