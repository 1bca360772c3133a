//! `steering = table`: one rule for each table and family, in place of one for each address.

use reconcilers::net::Family;
use reconcilers::settings::{Steering, TenantNetworks};
use reconcilers::state::{HostObject, Route, RouteKind, Rule};
use testkit::cloud::{Cloud, HERE};
use testkit::simulator::{DRIVERS, Node, lines, net, route};

const RULES: [&str; 2] = [
    "rule 32000 to 0.0.0.0/0 lookup 200 suppress_prefixlength 0 proto 209",
    "rule 32000 to ::/0 lookup 200 suppress_prefixlength 0 proto 209",
];

fn cloud() -> Cloud {
    let mut cloud = Cloud::small();
    cloud.vm("flat", "public", &["203.0.113.11", "2001:db8:1::11"], HERE);
    cloud.vm("tagged", "vlan", &["198.51.100.11"], HERE);
    cloud.vm("tenant", "private", &["10.0.0.11"], HERE);
    cloud.router("router", "public", &["203.0.113.2"], HERE).networks.push("private".into());
    cloud
}

fn nodes(steering: Steering) -> [Node; 2] {
    DRIVERS.map(|driver| {
        let mut node = Node::new(driver);
        (node.settings.steering, node.settings.tenants.expose) = (steering, TenantNetworks::All);
        node.converge(&cloud());
        node
    })
}

#[test]
fn the_rules_do_not_grow_with_the_addresses() {
    for mut node in nodes(Steering::Table) {
        assert_eq!(node.announced().len(), 5);
        assert!(node.announced().into_iter().all(|prefix| node.is_wired(prefix)));
        assert_eq!(node.show("rule "), RULES);
        node.converge(&Cloud::small());
        assert_eq!(node.show("rule "), RULES);
        node.converge(&Cloud::default());
        assert_eq!(node.show("rule "), [""; 0]);
    }
}

#[test]
fn switching_touches_only_rules_and_no_address_is_ever_without_one() {
    for (from, to) in [(Steering::Address, Steering::Table), (Steering::Table, Steering::Address)] {
        for (mut node, fresh) in nodes(from).into_iter().zip(nodes(to)) {
            node.settings.steering = to;
            let plan = node.plan(&cloud().snapshot(node.settings.driver));
            assert!(lines(&plan).iter().all(|line| line[2..].starts_with("rule ")), "{:#?}", lines(&plan));
            // Any action may fail, and all that do not follow it still run.
            for failed in 0..=plan.actions.len() {
                let (mut node, mut done) = (node.clone(), Vec::new());
                for (at, action) in plan.actions.iter().enumerate() {
                    done.push(at != failed && action.after.iter().all(|&first| done[first]));
                    if done[at] {
                        node.make(&action.change);
                    }
                    let lost: Vec<_> = node.announced().into_iter().filter(|p| !node.is_wired(*p)).collect();
                    assert_eq!(lost, [], "after {}, with action {failed} failed", action.change);
                }
            }
            node.converge(&cloud());
            assert_eq!(node.host, fresh.host);
        }
    }
}

#[test]
fn an_operators_rule_for_the_whole_table_neither_serves_as_ours_nor_goes_with_it() {
    for mut node in nodes(Steering::Address) {
        let plain = node.add(Rule::new(net("0.0.0.0/0"), 200));
        let selective = node.add(Rule { special: true, ..Rule::new(net("::/0"), 200) });
        node.settings.steering = Steering::Table;
        node.converge(&cloud());
        assert!(Family::BOTH.into_iter().all(|family| node.has(Rule::for_table(family, 200))));
        node.settings.steering = Steering::Address;
        node.converge(&cloud());
        assert_eq!(node.show("suppress"), [""; 0]);
        assert!(node.has(plain) && node.has(selective));
    }
}

#[test]
fn a_default_route_that_rejects_keeps_its_family_steered_by_address() {
    for mut node in nodes(Steering::Table) {
        let default = route(200, "0.0.0.0/0", "br-ex");
        node.add(Route { kind: RouteKind::Unreachable, device: None, metric: 9000, ..default });
        node.converge(&cloud());
        assert_eq!(node.show("suppress"), RULES[1..]);
        assert!(node.announced().into_iter().all(|prefix| node.is_wired(prefix)));
        assert_eq!(node.warns(&cloud(), "br-ex keeps a rule for each address"), 1);
    }
}

#[test]
fn the_rules_follow_a_bridge_whose_nameless_table_was_lost() {
    for driver in DRIVERS {
        let mut node = Node::new(driver);
        (node.settings.steering, node.host.rt_tables_read_only) = (Steering::Table, true);
        node.converge(&cloud());
        node.add(Rule { priority: 100, ..Rule::new(net("192.0.2.0/24"), 200) });
        // The bridge went down, and took its routes with it.
        let survives = |object: &&HostObject| !matches!(object, HostObject::Route(_));
        node.host.objects = node.host.objects.iter().filter(survives).cloned().collect();
        node.converge(&cloud());
        assert_eq!(node.show("suppress"), RULES.map(|rule| rule.replace("lookup 200", "lookup 201")));
    }
}
