//! What a real FRR holds back on purpose, and the faults that look like that.

use serde_json::{Value, json};
use testkit::frr;
use testkit::process::sh;
use testkit::wait::eventually;

use crate::fabric::*;
use crate::node::{ANNOUNCED, Node, on_node};
use crate::stdout;

const VM: &str = "203.0.113.11/32";
const IPV4: &str = "router bgp 64999; address-family ipv4";
/// The list `vm` has only that address, and the route map `others` and the list `rest` let all but it through.
const POLICIES: &str = "ip prefix-list vm permit 203.0.113.8/30 ge 32; \
    ip prefix-list rest deny 203.0.113.11/32; ip prefix-list rest permit 0.0.0.0/0 le 32; \
    route-map others deny 10; match ip address prefix-list vm; route-map others permit 20";

/// Waits until the findings of one check, each as `VERDICT TEXT; FIX`, meet the condition.
#[track_caller]
fn until_check(node: &Node, check: &str, holds: impl Fn(&str) -> bool) {
    let mut last = String::new();
    eventually(check, || {
        let all: Value = serde_json::from_slice(&node.run(&["check", "--format=json"]).stdout).unwrap();
        let found = all["checks"].as_array().unwrap().iter().filter(|it| it["check"] == check);
        let text = |it: &Value, key| it[key].as_str().unwrap_or_default().to_owned();
        let lines =
            found.map(|it| format!("{} {}; {}\n", text(it, "verdict"), text(it, "text"), text(it, "fix")));
        let now = lines.collect();
        if last != now {
            print!("{now}");
            last = now;
        }
        holds(&last)
    });
}

/// Waits until `explain` says this of FRR and the VM, and returns its entry.
#[track_caller]
fn until_explained(node: &Node, words: &str) -> Value {
    let mut last = Value::Null;
    eventually(words, || {
        let all: Value = serde_json::from_slice(&node.run(&["explain", VM, "--format=json"]).stdout).unwrap();
        if last["advertisement"] != all["addresses"][0]["advertisement"] {
            println!("{}", all["addresses"][0]["advertisement"]);
        }
        last = all["addresses"][0].clone();
        last["advertisement"].as_str().is_some_and(|text| text.contains(words))
    });
    last
}

/// Sets a line of the IPv4 address family until `explain` says these words, and takes it back. Returns that entry.
#[track_caller]
fn explained_with(node: &Node, line: &str, words: &str) -> Value {
    configure(&format!("{IPV4}; {line}"));
    let entry = until_explained(node, words);
    configure(&format!("{IPV4}; no {line}; redistribute connected"));
    until_explained(node, "FRR advertises it to");
    entry
}

/// Returns the leaf's path for a prefix, or `Null`.
fn at_leaf(prefix: &str) -> Value {
    let shown = frr::vtysh("/run/leaf".as_ref(), &format!("show bgp ipv4 unicast {prefix} json"));
    serde_json::from_str::<Value>(&shown).unwrap()["paths"][0].clone()
}

fn on_peering_node(test: impl FnOnce(&Node, &mut Fabric)) {
    on_node(|mut node| {
        let mut fabric = Fabric::join(&mut node);
        let _daemon = node.daemon();
        configure(POLICIES);
        until_all_is_advertised(&node);
        test(&node, &mut fabric);
    });
}

#[test]
fn filtered_addresses_leave_the_node_ready_and_untouched_while_a_lost_one_is_made_again() {
    on_node(|mut node| {
        let _fabric = Fabric::join(&mut node);
        let daemon = node.daemon();
        until_all_is_advertised(&node);
        let watch = node.watch_kernel();
        configure(&format!(
            "{POLICIES}; ip prefix-list out deny 203.0.113.13/32; ip prefix-list out permit any; \
             {IPV4}; neighbor {PEER} prefix-list out out; redistribute connected route-map others"
        ));
        status_when(&node, "both are filtered", |it| it["node"]["bgp"]["filtered"][1].is_object());
        // The one IPv6 address goes missing later, so its repeat comes after any of theirs would have.
        configure("router bgp 64999; address-family ipv6; no redistribute connected");
        let found = status_when(&node, "the gap has lasted", |status| {
            kinds(status) == ["not_advertised"] && status["node"]["counters"]["reannouncements"] == 1
        });
        assert_eq!(found["node"]["bgp"]["not_advertised"][0]["prefix"], ANNOUNCED[0]);
        assert_eq!([metric("unadvertised_addresses"), metric("filtered_addresses")], [1.0, 2.0]);
        daemon.until_it_says("not advertised: 2001:db8:1::13/128: FRR has not learnt it");
        let writes: Vec<_> = watch.writes().into_iter().filter(|write| !write.contains("uplink")).collect();
        assert!(!writes.is_empty() && writes.iter().all(|it| it.contains("2001:db8:1::13")), "{writes:#?}");

        configure("router bgp 64999; address-family ipv6; redistribute connected");
        let ready = status_when(&node, "it is ready", |status| status["ready"] == true);
        daemon.until_it_says("no longer holds");
        let filtered = ready["node"]["bgp"]["filtered"].as_array().unwrap();
        let filtered = Value::from_iter(filtered.iter().map(|it| json!([it["prefix"], it["by"]])));
        assert_eq!(filtered, json!([[VM, "redistribute"], ["203.0.113.13/32", "outbound"]]));
        assert!(!ready["warnings"].to_string().contains("holds back"));
        let text = stdout(node.run(&["status"]), 0);
        let entry = format!("Filtered on purpose\n  {VM}: the route map others keeps it out of BGP");
        assert!(text.contains("4 advertised, 2 filtered, ") && text.contains(&entry), "{text}");
        until_check(&node, "advertised", |it| it.starts_with("ok 4 addresses reach every peer, and 2 are"));
        until_check(&node, "filtered", |it| it.contains("ok 203.0.113.13/32: outbound policy"));
        assert!(stdout(node.run(&["explain", VM]), 1).contains("and FRR's policy holds it back"));

        configure(&format!("{IPV4}; no neighbor {PEER} prefix-list out out; route-map others permit 10"));
        until_all_is_advertised(&node);
        assert_eq!(metric("filtered_addresses"), 0.0);
    });
}

#[test]
fn each_outbound_policy_is_named() {
    on_peering_node(|node, _| {
        configure(
            "access-list acl deny 203.0.113.11/32; access-list acl permit any; bgp as-path access-list paths deny .*; \
             route-map caller permit 1; call others; route-map tagged permit 1; match tag 7",
        );
        for (option, name) in [
            ("prefix-list rest", "the prefix list rest"),
            ("route-map others", "the route map others"),
            ("route-map caller", "the route map others"),
            ("route-map tagged", "the route map tagged"),
            ("distribute-list acl", "the access list acl"),
            ("filter-list paths", "the AS path list paths"),
        ] {
            let entry = explained_with(node, &format!("neighbor {PEER} {option} out"), name);
            assert_eq!(json!([entry["filtered"], entry["announced"]]), json!(["outbound", false]));
        }
    });
}

#[test]
fn each_community_that_stops_a_route_is_named() {
    on_peering_node(|node, _| {
        for community in ["no-export", "no-advertise", "local-AS"] {
            configure(&format!("route-map {community} permit 1; set community 64999:1 {community}"));
            let line = format!("redistribute connected route-map {community}");
            let entry = explained_with(node, &line, &format!("its community {community} "));
            assert_eq!(entry["filtered"], "community");
        }
    });
}

#[test]
fn a_slip_in_the_policy_is_a_fault() {
    on_peering_node(|node, _| {
        configure("route-map mistyped permit 1; match ip address prefix-list typo");
        for (line, name) in [
            ("redistribute connected route-map typo".to_owned(), "the route map typo"),
            ("redistribute connected route-map mistyped".to_owned(), "the prefix list typo"),
            (format!("neighbor {PEER} route-map typo out"), "the route map typo"),
            (format!("neighbor {PEER} prefix-list typo out"), "the prefix list typo"),
        ] {
            let entry = explained_with(node, &line, &format!("{name} is not defined"));
            assert_eq!(entry["filtered"], Value::Null);
        }
    });
}

#[test]
fn a_filter_hides_no_peer_that_is_down_no_missing_policy_and_no_silent_zebra() {
    on_peering_node(|node, fabric| {
        configure(&format!("{IPV4}; neighbor {PEER} prefix-list rest out"));
        until_explained(node, "outbound policy");
        configure("router bgp 64999; neighbor 100.64.0.9 remote-as 65001; neighbor 100.64.0.9 passive");
        until_explained(node, "every peer but 100.64.0.9, whose session is down");
        // Nothing shows that this map denies the address.
        let tagged = "route-map tagged permit 1; match tag 1";
        configure(&format!("{tagged}; {IPV4}; neighbor 100.64.0.9 route-map tagged out"));
        until_explained(node, "every peer but 100.64.0.9, whose session is down");
        configure(&format!("{IPV4}; neighbor 100.64.0.9 prefix-list rest out"));
        until_explained(node, "outbound policy");

        configure(&format!("{IPV4}; no neighbor {PEER} prefix-list rest out"));
        configure("router bgp 64999; bgp ebgp-requires-policy; do clear bgp * soft out");
        until_explained(node, "no bgp ebgp-requires-policy");
        configure("router bgp 64999; no bgp ebgp-requires-policy; do clear bgp * soft out");

        configure(&format!("{IPV4}; redistribute connected route-map others"));
        until_explained(node, "keeps it out of BGP");
        fabric.zebra.signal("KILL");
        until_explained(node, "FRR has not learnt it from the kernel");
    });
}

#[test]
fn a_node_whose_every_address_is_filtered_is_ready_with_a_warning() {
    on_peering_node(|node, _| {
        let line = format!("neighbor {PEER} route-map nothing out");
        configure(&format!("route-map nothing deny 1; {IPV4}; {line}; exit; address-family ipv6; {line}"));
        until_check(node, "advertised", |it| {
            it.starts_with("warning FRR's policy holds back all 6 addresses")
        });
        let status =
            status_when(node, "it warns", |it| it["warnings"].to_string().contains("all 6 addresses"));
        assert_eq!(status["ready"], true);
    });
}

#[test]
fn an_aggregate_stands_for_what_it_suppresses_and_is_a_fault_only_over_the_gateway() {
    on_peering_node(|node, _| {
        let aggregate = "the aggregate 203.0.113.8/29 in its place";
        configure("route-map pick permit 1; match ip address prefix-list vm");
        for options in ["summary-only", "suppress-map pick"] {
            let entry =
                explained_with(node, &format!("aggregate-address 203.0.113.8/29 {options}"), aggregate);
            let seen = json!([entry["filtered"], entry["announced"], entry["peers"]]);
            assert_eq!(seen, json!(["aggregate", true, [PEER]]));
        }
        configure(&format!("{IPV4}; aggregate-address 203.0.113.8/29 summary-only"));
        eventually("zebra has installed it", || sh("ip route").contains("blackhole 203.0.113.8/29"));
        until_check(node, "blackhole", str::is_empty);
        // With its aggregate filtered, the address reaches nobody.
        configure("ip prefix-list hosts permit 0.0.0.0/0 ge 32");
        configure(&format!("{IPV4}; neighbor {PEER} prefix-list hosts out"));
        assert_eq!(until_explained(node, "the prefix list hosts")["announced"], false);
        configure(&format!("{IPV4}; no neighbor {PEER} prefix-list hosts out"));

        let (wide, cure) = ("aggregate-address 203.0.113.0/24", "route-map not-installed");
        configure(&format!("{IPV4}; {wide}"));
        let status = status_when(node, "the gateway is lost", |status| kinds(status) == ["blackhole"]);
        assert!(status["problems"][0]["text"].to_string().contains("answering ARP for 203.0.113.1,"));
        until_check(node, "blackhole", |it| {
            it.starts_with("problem") && it.contains(&format!("{wide} {cure}"))
        });
        node.vsctl("add-port br-ex nic -- set Interface nic type=internal");
        until_check(node, "blackhole", |it| it.starts_with("warning") && it.contains("a router on the wire"));
        node.vsctl("del-port nic");

        configure(&format!("{cure} permit 10; set distance 255; {IPV4}; {wide} {cure}"));
        until_check(node, "blackhole", str::is_empty);
        eventually("the leaf has the aggregate", || at_leaf("203.0.113.0/24").is_object());
        sh("ip route add blackhole 203.0.0.0/16");
        until_check(node, "blackhole", |it| it.starts_with("problem the blackhole route 203.0.0.0/16 "));
        sh(&format!("ip route add 203.0.113.1/32 via {PEER}"));
        until_check(node, "blackhole", str::is_empty);
        status_when(node, "it is ready", |status| status["ready"] == true);
    });
}

/// The stand-in for the VRF carries no rule's attributes, so the operator's route map sets them here.
#[test]
fn check_names_what_defeats_a_rules_attributes_just_when_the_leaf_shows_it() {
    on_node(|mut node| {
        let _fabric = Fabric::join(&mut node);
        node.run(&["apply"]);
        let expect = |set: &str, start: &str| {
            std::fs::write(
                "/run/test/rules.toml",
                format!("[[announce]]\nname = \"all\"\nset = {{ {set} }}\n"),
            )
            .unwrap();
            let output = node.run(&["check", "--format=json", "--config-file=/run/test/rules.toml"]);
            let all: Value = serde_json::from_slice(&output.stdout).unwrap();
            let found = all["checks"].as_array().unwrap().iter().filter(|it| it["check"] == "attributes");
            let found = Vec::from_iter(found.map(|it| format!("{} {}", it["verdict"], it["text"])));
            assert!(
                matches!(&found[..], [it] if it.replace(['"', '\\'], "").starts_with(start)),
                "{found:?}"
            );
        };
        let until_preferred = |value: u32| eventually("the preference", || at_leaf(VM)["locPrf"] == value);
        let (prefer, prepend) = ("local_preference = 200", "prepend = 1");
        configure(&format!(
            "route-map set permit 1; set local-preference 200; {IPV4}; redistribute connected route-map set"
        ));
        expect(prefer, "warning the local_preference of rule all reaches no peer");
        expect(prepend, "ok");
        let no_export = "communities = 'no-export'";
        expect(no_export, "warning this node's own FRR obeys the no-export or local-AS of rule all");

        let leaf = "no router bgp 65000; router bgp 64999; bgp router-id 192.0.2.2";
        frr::configure("/run/leaf".as_ref(), &format!("{leaf}; neighbor 100.64.0.2 remote-as internal"));
        configure(&format!("router bgp 64999; neighbor {PEER} remote-as internal"));
        until_preferred(200);
        expect(prefer, "ok");
        expect(no_export, "ok");
        expect("communities = 'no-advertise'", "warning this node's own FRR obeys the no-advertise");
        for place in ["", "router bgp 64999; "] {
            configure(&format!("{place}bgp graceful-shutdown"));
            until_preferred(0);
            expect(prefer, "warning bgp graceful-shutdown overwrites the local_preference of rule all");
            configure(&format!("{place}no bgp graceful-shutdown"));
            until_preferred(200);
        }
        configure("router bgp 64999 vrf other; bgp graceful-shutdown");
        expect(prefer, "ok");
        configure("router bgp 64999 vrf bgp-vrf; bgp graceful-shutdown");
        expect(prefer, "warning bgp graceful-shutdown in bgp-vrf overwrites");

        configure("route-map set permit 1; set as-path prepend 64999");
        eventually("the leaf discards it", || at_leaf(VM).is_null());
        expect(prepend, "problem the prepend of rule all");
        configure("router bgp 64999; neighbor 100.64.0.9 remote-as 65001; neighbor 100.64.0.9 passive");
        expect(prepend, "warning the prepend of rule all");
    });
}
