//! `[[announce]]` rules in single situations.

use reconcilers::bgp::Role;
use reconcilers::net::{Asn, Family};
use reconcilers::rules::{Attributes, Rule, Rules, Selector};
use reconcilers::settings::{TenantAdvertisement, TenantNetworks};
use reconcilers::state::{Instance, MapName, RedistributeOptions, RouteSource, Statement};
use testkit::cloud::{Cloud, HERE, project};
use testkit::daemon::Daemon;
use testkit::rules::{communities, names, refusing, setting};
use testkit::simulator::{DRIVERS, Mode, Node, announces, lines, name, net};

fn cloud() -> Cloud {
    let mut cloud = Cloud::small();
    cloud.vm("flat", "public", &["203.0.113.11"], HERE);
    cloud.vm("tenant", "private", &["10.0.0.11"], HERE);
    cloud.router("router", "public", &["203.0.113.2"], HERE).networks.push("private".into());
    cloud.floating_ip("203.0.113.102", "router", "tenant", false);
    cloud
}

fn with_rules<const N: usize>(mut node: Node, rules: [Rule; N]) -> Node {
    (node.settings.rules, node.settings.tenants.expose) = (Rules::new(rules.into()), TenantNetworks::All);
    node
}

fn of_role(role: Role) -> Selector {
    Selector { role: [role].into(), ..Selector::default() }
}

fn inside(range: &str) -> Selector {
    Selector { prefix: [net(range)].into(), ..Selector::default() }
}

#[test]
fn what_is_left_out_is_not_wired_unless_another_address_is_reached_through_it() {
    for driver in DRIVERS {
        let mut node = with_rules(Node::new(driver), [refusing("outside", inside("203.0.113.0/24"))]);
        node.converge(&cloud());
        assert_eq!(announces(&node, &cloud().snapshot(driver)), "10.0.0.11");
        assert!(node.is_wired(net("10.0.0.11/32")) && node.show("203.0.113.1").is_empty());
        assert_eq!(node.show("neighbour 203.0.113.2 ").len(), 1);

        node = with_rules(node, [refusing("all", inside("0.0.0.0/0"))]);
        let plan = node.converge(&cloud());
        assert_eq!([node.show("203.0.113."), node.show("10.0.0.")].concat(), [""; 0]);
        assert!(
            plan.reasons.values().any(|it| it.contains("rule \"all\" leaves it out")),
            "{:#?}",
            plan.reasons
        );
    }
}

#[test]
fn a_subnet_that_is_left_out_frees_its_range_for_another_tenant() {
    let mut cloud = cloud();
    cloud.network("twin", &["10.0.0.1/24"]);
    cloud.vm("other", "twin", &["10.0.0.12"], HERE);
    cloud.router("second", "public", &["203.0.113.3"], HERE).networks.push("twin".into());
    for driver in DRIVERS {
        let first = Selector { network: names(["private"]), ..Selector::default() };
        let node = with_rules(Node::new(driver), [refusing("first", first)]);
        assert!(announces(&node, &cloud.snapshot(driver)).starts_with("10.0.0.12 203."));
    }
}

#[test]
fn a_load_balancers_floating_ip_shares_the_fate_of_its_first_role() {
    let mut cloud = cloud();
    cloud.balancer("lb", "router", "private", &["10.0.0.50"]).floating = "203.0.113.150".parse().ok();
    cloud.floating_ip("203.0.113.150", "router", "lb-vip0", false);
    for driver in DRIVERS {
        let has_it = |rules| {
            announces(&with_rules(Node::new(driver), rules), &cloud.snapshot(driver)).contains(".150")
        };
        let (floating, rest) = (of_role(Role::CentralisedFloatingIp), Selector::default());
        assert!(!has_it([
            refusing("a", floating.clone()),
            setting("b", rest.clone(), Attributes::default())
        ]));
        assert!(has_it([setting("a", floating, Attributes::default()), refusing("b", rest)]));
    }
}

#[test]
fn an_address_whose_project_is_not_known_never_slips_past_and_is_reported() {
    let mut cloud = cloud();
    // A router without interfaces has nothing that tells its project.
    cloud.router("bare", "public", &["203.0.113.3"], HERE);
    let nobody = || Selector { project: names(["nobody"]), ..Selector::default() };
    for driver in DRIVERS {
        let node = with_rules(Node::new(driver), [refusing("theirs", nobody())]);
        assert_eq!(
            announces(&node, &cloud.snapshot(driver)),
            "10.0.0.11 203.0.113.102 203.0.113.11 203.0.113.2"
        );
        assert_eq!(
            node.warns(&cloud, "project of some addresses of role gateway, so rule \"theirs\" leaves"),
            1
        );

        let node = with_rules(node, [setting("theirs", nobody(), communities(["1:2"]))]);
        assert_eq!(node.desire(&cloud.snapshot(driver)).addresses[&net("203.0.113.3/32")].rule, None);
        assert_eq!(node.warns(&cloud, "rule \"theirs\" does not apply to them"), 1);

        let owner = Selector { project: names([project("tenant")]), ..of_role(Role::CentralisedFloatingIp) };
        let node = with_rules(node, [refusing("owner", owner)]);
        assert!(!announces(&node, &cloud.snapshot(driver)).contains(".102"));
        assert_eq!(node.warns(&cloud, "does not tell"), 0);
    }
}

#[test]
fn a_subnet_that_covers_a_range_which_is_left_out_is_warned_of() {
    let mut node = with_rules(Node::new(DRIVERS[1]), [refusing("half", inside("10.0.0.0/25"))]);
    assert_eq!(node.warns(&cloud(), "as a whole"), 0);
    node.settings.tenants.advertisement = TenantAdvertisement::Subnet;
    assert_eq!(node.warns(&cloud(), "10.0.0.0/24 is announced as a whole, so 10.0.0.0/25 can be reached"), 1);
}

#[test]
fn a_held_address_keeps_its_attributes_and_goes_when_a_rule_leaves_it_out() {
    let (vm, vrf) = (net("203.0.113.11/32"), name("bgp-vrf"));
    let mut cloud = cloud();
    cloud.plugged.insert("flat".into());
    let node =
        with_rules(Node::new(DRIVERS[0]), [setting("vms", of_role(Role::Vm), communities(["no-export"]))]);
    let mut daemon = Daemon::serving(node, &cloud);
    let before = daemon.node.sent()[&(vm, vrf)].clone();
    cloud.is_unregistered = true;
    daemon.node.settings.rules = Rules::default();
    (0..4).for_each(|_| daemon.follow(&cloud));
    assert_eq!(daemon.node.sent()[&(vm, vrf)], before);

    daemon.node.settings.rules = Rules::new(vec![refusing("vms", of_role(Role::Vm))]);
    daemon.follow(&cloud);
    assert!(!daemon.announced().contains(&vm));
}

#[test]
fn attributes_wait_for_the_operators_line_and_each_obstacle_names_its_fix() {
    let mut cloud = cloud();
    cloud.annotate("public", "type=l3 vni=1001");
    let own = RedistributeOptions { customised: true, route_map: Some("own".into()), ..Default::default() };
    let calling = RedistributeOptions { calls: [MapName::Attributes].into(), ..own.clone() };
    let metric = RedistributeOptions { customised: true, metric: Some(5), ..Default::default() };
    let call = "add \"call ovn-reconciler-attributes\" to each permit entry of route-map own";
    for (mode, options, fix) in [
        (Mode::Underlay, own.clone(), Some(call)),
        (Mode::Underlay, metric.clone(), Some("add \"route-map ovn-reconciler-attributes\" to that")),
        (
            Mode::Underlay,
            RedistributeOptions { matches_interface: true, ..calling.clone() },
            Some("take \"match interface\" out"),
        ),
        (Mode::Underlay, calling.clone(), None),
        (Mode::StretchedL2, metric.clone(), Some("set med in a rule")),
        (Mode::StretchedL2, own.clone(), None),
        (Mode::Vrf, metric, Some("set med in a rule")),
        (Mode::Vrf, calling.clone(), Some(call)),
        (Mode::Vrf, RedistributeOptions { sets_metric: true, ..own }, Some("take \"set metric\" out")),
        (Mode::Vrf, RedistributeOptions { calls_first: true, ..calling }, None),
    ] {
        let mut node =
            with_rules(Node::in_mode(mode), [setting("all", Selector::default(), communities(["1:2"]))]);
        let source = if mode == Mode::Underlay { RouteSource::Connected } else { RouteSource::Kernel };
        let instance = Instance {
            asn: Asn(64999),
            vrf: Some(name(if mode == Mode::Vrf { "vrf-1001" } else { "bgp-vrf" })),
        };
        let line = node.add(Statement::Redistribute { instance, family: Family::Ipv4, source, options });
        node.converge(&cloud);
        assert!(node.has(line));
        assert_eq!(node.warns(&cloud, fix.unwrap_or("is not served")), usize::from(fix.is_some()), "{fix:?}");
        let is_plain = node.show("dev bgp-set-").is_empty() && node.show("metric 261").is_empty();
        assert_eq!(is_plain, fix.is_some(), "{fix:?}");
    }
}

#[test]
fn an_entry_of_the_operators_that_does_not_call_is_named_and_the_others_serve() {
    let rule = setting("all", Selector::default(), communities(["1:2"]));
    let mut node = with_rules(Node::in_mode(Mode::Underlay), [rule]);
    let options = RedistributeOptions {
        customised: true,
        route_map: Some("own".into()),
        calls: [MapName::Attributes].into(),
        entry_without_call: Some(10),
        ..Default::default()
    };
    let instance = Instance { asn: Asn(64999), vrf: Some(name("bgp-vrf")) };
    node.add(Statement::Redistribute {
        instance,
        family: Family::Ipv4,
        source: RouteSource::Connected,
        options,
    });
    node.converge(&cloud());
    assert_eq!(node.warns(&cloud(), "\"route-map own permit 10\" passes get no attributes"), 1);
    assert_eq!(node.show("203.0.113.11/32 dev bgp-set-").len(), 1);
}

#[test]
fn no_attributes_take_over_the_class_of_others() {
    let classes = |communities_of_rules: &[&str]| {
        let rule = |it: &&str| setting(it, Selector::default(), communities([*it]));
        Vec::from_iter(Rules::new(communities_of_rules.iter().map(rule).collect()).iter().map(Rule::class))
    };
    let (alone, together) = (classes(&["64999:680"]), classes(&["64999:680", "64999:97"]));
    assert_eq!(alone, classes(&["64999:97"]), "these two have one hash");
    assert!(together[0] != together[1] && !together.contains(&alone[0]), "{together:?}");
}

#[test]
fn an_old_zebra_is_given_a_moved_address_anew() {
    for (is_old, signs) in [(false, "+-"), (true, "+--+")] {
        let mut node = with_rules(Node::new(DRIVERS[0]), []);
        node.host.zebra_confuses_devices = is_old;
        node.converge(&cloud());
        node = with_rules(node, [setting("vms", of_role(Role::Vm), communities(["1:2"]))]);
        let plan = lines(&node.converge(&cloud()));
        let found = plan.iter().filter(|it| it.contains(" address 203.0.113.11/32")).map(|it| &it[..1]);
        assert_eq!(String::from_iter(found), signs);
        assert_eq!(node.show("address 203.0.113.11/32 dev bgp-set-").len(), 1);
    }
}

#[test]
fn the_evpn_driver_sets_no_attributes_through_an_old_frr() {
    let mut cloud = cloud();
    cloud.routers[0].vpn = "vni=1001 as=65010".into();
    for is_old in [false, true] {
        let rule = setting("all", Selector::default(), communities(["1:2"]));
        let mut node = with_rules(Node::in_mode(Mode::RouterVrfs), [rule]);
        node.host.zebra_confuses_devices = is_old;
        node.converge(&cloud);
        assert_eq!(node.show("10.0.0.11/32 dev lo-1001").len(), 1);
        assert_eq!(node.show("10.0.0.11/32 dev lo-1001-").is_empty(), is_old);
        assert_eq!(node.show("route-map").is_empty(), is_old);
        assert_eq!(node.warns(&cloud, "upgrade to FRR 10"), usize::from(is_old));
    }
}
