//! `announce_with = route`, and switching between routes and addresses.

use reconcilers::db::View;
use reconcilers::net::{Asn, Family};
use reconcilers::plan::{Action, Change};
use reconcilers::settings::{AnnounceWith, TenantAdvertisement, TenantNetworks};
use reconcilers::state::{
    Backend, HostObject, Instance, Link, LinkKind, MapQuirk, Pulse, ReadFault, RedistributeOptions, Route,
    RouteSource, Statement,
};
use testkit::cloud::{Cloud, HERE, mac};
use testkit::simulator::{DRIVERS, Mode, Node, address, lines, name, net, route};

use AnnounceWith::{Address as ByAddress, Route as ByRoute};

const VM: &str = "203.0.113.11/32";

fn cloud() -> Cloud {
    let mut cloud = Cloud::small();
    cloud.vm("flat", "public", &["203.0.113.11", "2001:db8:1::11"], HERE);
    cloud.vm("tenant", "private", &["10.0.0.11"], HERE);
    cloud.router("router", "public", &["203.0.113.2"], HERE).networks.push("private".into());
    cloud
}

/// Returns a converged node for each driver, method and way of announcing tenant networks.
fn nodes(form: AnnounceWith) -> Vec<Node> {
    let methods =
        DRIVERS.map(Node::new).into_iter().chain([Mode::Dynamic, Mode::LocalOvn].map(Node::in_mode));
    let ways = [TenantAdvertisement::Host, TenantAdvertisement::Subnet];
    let converged = |mut node: Node, way| {
        node.settings.announce_with = form;
        (node.settings.tenants.expose, node.settings.tenants.advertisement) = (TenantNetworks::All, way);
        node.converge(&cloud());
        node
    };
    methods.flat_map(|node| ways.map(|way| converged(node.clone(), way))).collect()
}

fn first_node(form: AnnounceWith) -> Node {
    nodes(form).swap_remove(0)
}

fn planned(node: &Node) -> Vec<String> {
    lines(&node.plan(&cloud().snapshot(node.settings.driver)))
}

fn operators_line(source: RouteSource, map: &str) -> Statement {
    let instance = Instance { asn: Asn(64999), vrf: Some(name("bgp-vrf")) };
    let options = RedistributeOptions {
        customised: true,
        route_map: Some(map.into()),
        metric: Some(7),
        map_quirk: None,
        ..RedistributeOptions::default()
    };
    Statement::Redistribute { instance, family: Family::Ipv4, source, options }
}

#[test]
fn routes_announce_what_addresses_do_and_leave_one_address_on_the_device() {
    for (by_route, by_address) in nodes(ByRoute).into_iter().zip(nodes(ByAddress)) {
        assert!(by_route.announced().len() >= 4);
        assert_eq!(by_route.announced(), by_address.announced());
        assert!(by_route.host.addresses_on(name("bgp-nic")).eq([net("169.254.255.1/32")]));
        assert_eq!(
            by_route.show("203.0.113.11/32 dev bgp-nic"),
            ["route 203.0.113.11/32 dev bgp-nic table 10 metric 16777216"]
        );
    }
}

fn announces_vm(action: &Action<HostObject>) -> bool {
    action.change.to_string().contains("203.0.113.11/32 dev bgp-nic")
}

#[test]
fn a_switch_changes_each_address_and_then_its_route_and_ends_like_a_fresh_node() {
    for (from, to) in [(ByAddress, ByRoute), (ByRoute, ByAddress)] {
        for (mut node, fresh) in nodes(from).into_iter().zip(nodes(to)) {
            node.settings.announce_with = to;
            let plan = node.converge(&cloud());
            let at = plan.actions.iter().position(announces_vm).unwrap();
            let route = plan.actions.iter().rfind(|it| announces_vm(it)).unwrap();
            assert!(matches!(plan.actions[at].change.object(), HostObject::Address(_)));
            assert!(matches!(route.change.object(), HostObject::Route(_)) && route.after.contains(&at));
            assert!(
                !lines(&plan).iter().any(|line| line.contains("table 200") || line.contains("10.0.0.0/"))
            );
            assert_eq!(node.host, fresh.host);
        }
    }
}

#[test]
fn a_switch_goes_ahead_while_the_bridges_mac_changes() {
    for (from, to) in [(ByAddress, ByRoute), (ByRoute, ByAddress)] {
        for mut node in nodes(from).into_iter().filter(|node| node.mode() != Mode::LocalOvn) {
            let (announced, bridge) = (node.announced(), node.host.link(name("br-ex")).unwrap().clone());
            node.replace(Link { mac: Some(mac("another")), ..bridge });
            node.settings.announce_with = to;
            let plan = node.apply(&cloud().snapshot(node.settings.driver));
            let changes_flow =
                |it: &Action<_>| matches!(it.change, Change::Update { to: HostObject::Flow(_), .. });
            assert_eq!(plan.waiting, [], "in {:?}", node.mode());
            assert!(plan.actions.iter().any(changes_flow) && plan.actions.iter().any(announces_vm));
            assert_eq!((planned(&node), node.announced()), (vec![], announced));
        }
    }
}

#[test]
fn whichever_action_of_a_switch_fails_only_its_own_address_goes_unannounced() {
    let is_redistributed = |node: &Node, object: &HostObject| match object {
        HostObject::Route(route) if route.is_announcing() => {
            let family = Family::of(route.to.addr());
            let has = |part: String| !node.show(&part).is_empty();
            has(format!("redistribute kernel route-map ovn-reconciler-{family}"))
                && has(format!("ovn-reconciler-{family} permit 10 > match interface bgp-nic"))
        }
        _ => true,
    };
    for (from, to) in [(ByAddress, ByRoute), (ByRoute, ByAddress)] {
        for mut node in nodes(from) {
            node.settings.announce_with = to;
            let (before, plan) = (node.announced(), node.plan(&cloud().snapshot(node.settings.driver)));
            for (failed, failure) in plan.actions.iter().enumerate() {
                let (mut node, mut done) = (node.clone(), Vec::new());
                for (at, action) in plan.actions.iter().enumerate() {
                    done.push(at != failed && action.after.iter().all(|&first| done[first]));
                    if done[at] {
                        node.make(&action.change);
                    }
                }
                let sent = node.host.objects.iter().filter(|it| is_redistributed(&node, it));
                let sent = sent.filter_map(|it| node.announces(it)).collect();
                let own = node.announces(failure.change.object());
                let lost: Vec<_> = before.difference(&sent).filter(|it| Some(**it) != own).collect();
                assert!(lost.is_empty(), "{lost:?} with {} failed", failure.change);
            }
        }
    }
}

#[test]
fn addresses_stay_until_frr_can_be_told_to_redistribute_routes() {
    let mut node = first_node(ByAddress);
    node.settings.announce_with = ByRoute;
    node.host.objects =
        node.host.objects.iter().filter(|it| it.try_as_statement_ref().is_none()).cloned().collect();
    node.host.unreadable.push((Backend::Frr, ReadFault::Loading));
    assert_eq!(planned(&node), [""; 0]);

    // A switch that has begun stops at the addresses that are left.
    node.add(address("bgp-nic", "169.254.255.1/32"));
    assert_eq!(planned(&node), [""; 0]);
}

#[test]
fn a_route_does_not_wait_for_frr() {
    let mut node = first_node(ByRoute);
    let route = Route::announcing(10, net(VM), name("bgp-nic"));
    node.make(&Change::Remove(route.into()));
    node.host.objects =
        node.host.objects.iter().filter(|it| it.try_as_statement_ref().is_none()).cloned().collect();
    node.host.unreadable.push((Backend::Frr, ReadFault::Failed("hung".into())));
    assert_eq!(planned(&node), [format!("+ {route}")]);
}

#[test]
fn a_route_that_an_address_has_hidden_from_zebra_is_made_again() {
    let mut node = first_node(ByRoute);
    let (stray, route) = (node.add(address("bgp-nic", VM)), Route::announcing(10, net(VM), name("bgp-nic")));
    assert_eq!(
        lines(&node.converge(&cloud())),
        [format!("- {stray}"), format!("- {route}"), format!("+ {route}")]
    );
}

#[test]
fn the_operators_options_for_connected_routes_apply_to_ours() {
    let mut node = first_node(ByRoute);
    node.replace(operators_line(RouteSource::Connected, "theirs"));
    let entry = "frr route-map ovn-reconciler-ipv4 permit 10 > match interface bgp-nic; \
                 match ip address prefix-list ovn-reconciler-ipv4";
    assert_eq!(planned(&node), [format!("~ {entry}; set metric 7; call theirs  (was: {entry})")]);
}

#[test]
fn addresses_stay_while_the_operator_treats_kernel_routes_otherwise_than_connected_ones() {
    let mut node = first_node(ByAddress);
    node.settings.announce_with = ByRoute;
    node.add(operators_line(RouteSource::Kernel, "theirs"));
    assert_eq!(planned(&node), [""; 0]);
    assert_eq!(node.warns(&cloud(), "addresses stay on bgp-nic in spite of announce_with = route"), 1);

    node.replace(operators_line(RouteSource::Connected, "theirs"));
    node.converge(&cloud());
    assert!(node.has(Route::announcing(10, net(VM), name("bgp-nic"))));
    assert!(node.has(operators_line(RouteSource::Kernel, "theirs")));
}

#[test]
fn addresses_stay_while_the_operators_route_map_would_treat_routes_otherwise() {
    for (quirk, cause) in
        [(MapQuirk::Undefined, "is not defined"), (MapQuirk::MatchesSource, "source-protocol")]
    {
        let (mut node, mut line) = (first_node(ByAddress), operators_line(RouteSource::Connected, "theirs"));
        if let Statement::Redistribute { options, .. } = &mut line {
            options.map_quirk = Some(quirk);
        }
        node.replace(line);
        node.settings.announce_with = ByRoute;
        assert_eq!((planned(&node), node.warns(&cloud(), cause)), (vec![], 1));
    }
}

#[test]
fn our_route_map_stays_while_a_line_of_the_operators_names_it() {
    let mut node = first_node(ByRoute);
    node.replace(operators_line(RouteSource::Kernel, "ovn-reconciler-ipv4"));
    node.converge(&cloud());
    assert!(node.has(address("bgp-nic", VM)));
    assert_eq!(
        (node.show("frr route-map ovn-reconciler-ipv4").len(), node.show("ovn-reconciler-ipv6").len()),
        (1, 0)
    );
}

#[test]
fn routes_that_are_held_after_a_switch_back_keep_their_route_map_and_get_it_again() {
    for mut node in nodes(ByRoute) {
        let mut snapshot = cloud().snapshot(node.settings.driver);
        (node.settings.announce_with, snapshot.ovs) = (ByAddress, View::unknown("loading"));
        let lines = node.show("ovn-reconciler-ipv");
        node.apply(&snapshot);
        assert_eq!(node.show("ovn-reconciler-ipv"), lines);
        node.host.objects =
            node.host.objects.iter().filter(|it| !lines.contains(&it.to_string())).cloned().collect();
        node.apply(&snapshot);
        assert_eq!(node.show("ovn-reconciler-ipv"), lines);
    }
}

#[test]
fn a_stray_route_beside_addresses_goes_with_no_other_change() {
    let mut node = first_node(ByAddress);
    let stray = node.add(Route::announcing(10, net("203.0.113.99/32"), name("bgp-nic")));
    assert_eq!(planned(&node), [format!("- {stray}")]);
}

#[test]
fn a_stray_address_goes_only_once_the_device_has_its_link_local_one() {
    let mut node = first_node(ByRoute);
    let link_local = HostObject::from(address("bgp-nic", "169.254.255.1/32"));
    node.host.objects.remove(&link_local);
    let stray = node.add(address("bgp-nic", "203.0.113.99/32"));
    let actions = node.plan(&cloud().snapshot(node.settings.driver)).actions;
    let position = |change| actions.iter().position(|it| it.change == change).unwrap();
    assert!(actions[position(Change::Remove(stray))].after.contains(&position(Change::Add(link_local))));
}

#[test]
fn a_switch_waits_for_a_zebra_that_hangs() {
    for (from, to) in [(ByAddress, ByRoute), (ByRoute, ByAddress)] {
        let mut node = first_node(from);
        (node.settings.announce_with, node.host.vitals.zebra) = (to, Some(Pulse::Hung));
        assert!(!planned(&node).iter().any(|line| line.contains(VM)), "{:#?}", planned(&node));
    }
}

#[test]
fn a_subnet_is_announced_only_once_the_route_map_lets_it_pass() {
    let mut node = first_node(ByRoute);
    node.settings.tenants.advertisement = TenantAdvertisement::Subnet;
    let plan = node.converge(&cloud());
    let at = |part| lines(&plan).iter().position(|line| line.contains(part)).unwrap();
    assert!(plan.actions[at("via 203.0.113.2 dev bgp-nic")].after.contains(&at("ipv4 permit 65535")));
}

#[test]
fn the_operators_host_route_through_our_device_is_denied_for_as_long_as_it_is_there() {
    let mut node = first_node(ByRoute);
    let theirs = node.add(Route { protocol: 4, ..route(10, "192.0.2.77/32", "bgp-nic") });
    let denial = "frr ip prefix-list ovn-reconciler-ipv4 seq 3221226061 deny 192.0.2.77/32";
    assert_eq!(lines(&node.converge(&cloud())), [format!("+ {denial}")]);
    node.make(&Change::Remove(theirs));
    assert_eq!(planned(&node), [format!("- {denial}")]);
}

#[test]
fn an_address_announces_a_vm_for_as_long_as_the_operator_has_a_route_to_it_through_our_device() {
    let mut node = first_node(ByRoute);
    let theirs = node.add(Route { protocol: 4, ..route(10, VM, "bgp-nic") });
    let denial = format!("frr ip prefix-list ovn-reconciler-ipv4 seq 3405803787 deny {VM}");
    let address = format!("address {VM} dev bgp-nic");
    let ours = format!("route {VM} dev bgp-nic table 10 metric 16777216");
    assert_eq!(
        lines(&node.converge(&cloud())),
        [format!("+ {address}"), format!("+ {denial}"), format!("- {ours}")]
    );
    node.make(&Change::Remove(theirs));
    assert_eq!(planned(&node), [format!("- {denial}"), format!("- {address}"), format!("+ {ours}")]);
}

#[test]
fn without_a_real_vrf_the_routes_are_in_the_main_table() {
    let mut node = Node::new(DRIVERS[0]);
    node.settings.announce_with = ByRoute;
    node.add(Link::up(name("bgp-vrf"), LinkKind::Bridge));
    node.add(Link { master: Some(name("bgp-vrf")), ..Link::up(name("bgp-nic"), LinkKind::Dummy) });
    let instance = Instance { asn: Asn(64999), vrf: None };
    let line = |source| Statement::Redistribute {
        instance,
        family: Family::Ipv4,
        source,
        options: Default::default(),
    };
    node.add(line(RouteSource::Connected));
    assert_eq!(node.warns(&cloud(), "the default instance redistributes no ipv4 kernel routes"), 1);
    node.add(line(RouteSource::Kernel));
    let theirs = node.add(Route::announcing(254, net("192.0.2.77/32"), name("eth0")));
    node.converge(&cloud());
    assert!(node.has(Route::announcing(254, net(VM), name("bgp-nic"))));
    node.converge(&Cloud::small());
    assert_eq!(node.show("table 254"), [theirs.to_string()]);
}
