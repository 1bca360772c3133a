//! What `cleanup` leaves to the operator, and what it finds without OVN.

use reconcilers::bgp::{self, TableFacts};
use reconcilers::net::Family;
use reconcilers::plan::Style;
use reconcilers::rules::{Rules, Selector};
use reconcilers::settings::AnnounceWith;
use reconcilers::state::{
    Backend, Block, DaemonRoute, Dependent, DependentKind, HostObject, Instance, Link, LinkKind, MapName,
    NdpProxy, ReadFault, RedistributeOptions, Route, RouteSource, Statement,
};
use testkit::cloud::{Cloud, HERE};
use testkit::rules::{communities, setting};
use testkit::simulator::{Mode, Node, address, lines, name, net, route};

use crate::cleanup_laws::{assert_same, clean, objects, plan, table_facts, without_ovn};

fn cloud() -> Cloud {
    let mut cloud = Cloud::small();
    cloud.vm("flat", "public", &["203.0.113.11", "2001:db8:1::11"], HERE);
    cloud.vm("tagged", "vlan", &["198.51.100.11"], HERE);
    cloud
}

fn leak() -> Instance {
    Instance { asn: Node::in_mode(Mode::Underlay).settings.asn, vrf: Some(name("bgp-vrf")) }
}

/// Serves the cloud, with the operator's objects from `first` and from `later`, and cleans up. Requires that those are
/// intact, and that just the objects which start with `left` stay besides. Returns the printed plan.
#[track_caller]
fn expect_left(mut node: Node, first: &[HostObject], later: &[HostObject], left: &[&str]) -> String {
    node.host.objects.extend(first.iter().cloned());
    let mut before = objects(&node);
    node.converge(&cloud());
    later.iter().for_each(|object| node.replace(object.clone()));
    before.extend(later.iter().map(ToString::to_string));
    let text = clean(&mut node, &without_ovn(&cloud())).plan.to_text(Style::Plain);
    let (kept, extra): (Vec<_>, Vec<_>) = objects(&node).into_iter().partition(|it| before.contains(it));
    assert_same(&kept, &before);
    let is_as_expected = extra.len() == left.len() && extra.iter().zip(left).all(|(a, b)| a.starts_with(b));
    assert!(is_as_expected, "{extra:#?}");
    text
}

fn underlay() -> Node {
    Node::in_mode(Mode::Underlay)
}

#[test]
fn a_vrf_with_the_operators_address_stays_and_goes_on_announcing_it() {
    let dummy = Link { master: Some(name("bgp-vrf")), ..Link::up(name("mine"), LinkKind::Dummy) };
    let left = [
        "link bgp-vrf ",
        "frr router bgp 64999 vrf bgp-vrf",
        "frr router bgp 64999 vrf bgp-vrf > bgp router-id",
        "frr router bgp 64999 vrf bgp-vrf > address-family ipv4 unicast > redistribute connected",
        "frr router bgp 64999 > address-family ipv4 unicast > import vrf bgp-vrf",
    ];
    let text = expect_left(underlay(), &[], &[dummy.into(), address("mine", "198.18.7.1/32").into()], &left);
    assert!(text.contains("import vrf bgp-vrf  (it stays for address 198.18.7.1/32 dev mine)"), "{text}");
    assert!(text.contains("(it stays for link mine "), "{text}");
}

#[test]
fn the_last_ipv4_address_stays_or_is_added_where_the_kernel_would_drop_the_operators_routes() {
    let own = Route { protocol: 4, ..route(10, "198.18.7.0/24", "bgp-nic") };
    for announce_with in [AnnounceWith::Address, AnnounceWith::Route] {
        let mut node = underlay();
        node.settings.announce_with = announce_with;
        let left = ["link bgp-nic ", "link bgp-vrf ", "address 169.254.255.1/32 dev bgp-nic"];
        expect_left(node, &[], &[own.into()], &left);
    }
    let mut node = underlay();
    let kind = DependentKind::Route { table: 254, to: net("198.18.8.0/24") };
    node.host.dependents.insert(Dependent { device: name("br-ex"), via: None, kind });
    let text = expect_left(node, &[], &[], &["address 169.254.1.1/32 dev br-ex"]);
    assert!(text.contains("(it stays for route 198.18.8.0/24 dev br-ex)"), "{text}");
}

#[test]
fn a_vlan_device_and_an_instance_that_the_operator_had_are_given_back_as_they_were() {
    let vlan = Link::up(name("br-ex.101"), LinkKind::Vlan { parent: name("br-ex"), tag: 101 });
    let options = RedistributeOptions { customised: true, metric: Some(5), ..Default::default() };
    let (instance, family, source) = (leak(), Family::Ipv4, RouteSource::Connected);
    let first = [
        Link::up(name("bgp-vrf"), LinkKind::Vrf { table: 10 }).into(),
        vlan.into(),
        address("br-ex.101", "198.18.7.1/24").into(),
        Statement::Router { instance }.into(),
        Statement::Redistribute { instance, family, source, options }.into(),
    ];
    expect_left(underlay(), &first, &[], &[]);
}

#[test]
fn a_vrf_of_another_table_is_the_operators() {
    let nic = Link { master: Some(name("bgp-vrf")), ..Link::up(name("bgp-nic"), LinkKind::Dummy) };
    let pair = [Link::up(name("bgp-vrf"), LinkKind::Vrf { table: 11 }).into(), nic.into()];
    assert!(expect_left(underlay(), &pair, &[], &[]).contains("would not have made it so"));
}

#[test]
fn a_route_map_stays_without_its_classes_while_a_line_of_the_operators_names_it() {
    let mut node = underlay();
    node.settings.rules = Rules::new(vec![setting("all", Selector::default(), communities(["64999:1"]))]);
    let ours = RedistributeOptions::with_our_map(MapName::Attributes);
    let options = RedistributeOptions { customised: true, metric: Some(5), ..ours };
    let line = Statement::Redistribute {
        instance: leak(),
        family: Family::Ipv6,
        source: RouteSource::Connected,
        options,
    };
    let left = [
        "link bgp-vrf ",
        "frr router bgp 64999 vrf bgp-vrf",
        "frr route-map ovn-reconciler-attributes permit 65535",
    ];
    expect_left(node, &[], &[line.into()], &left);
}

#[test]
fn the_vrf_takes_its_empty_block_with_it_and_stays_for_lines_in_that_and_while_zebra_cannot_be_asked() {
    let other = Statement::Other { block: Block::Vrf(name("bgp-vrf")) };
    let block = Statement::Vrf { vrf: name("bgp-vrf") };
    let text = expect_left(underlay(), &[block.clone().into(), other.into()], &[], &["link bgp-vrf "]);
    assert!(text.contains("it stays for your lines in FRR's \"vrf bgp-vrf\""), "{text}");

    let mut node = underlay();
    node.converge(&cloud());
    let mut saved = node.clone();
    saved.add(block);
    let plan_of_saved = clean(&mut saved, &without_ovn(&cloud())).plan;
    let place = |start: &str| lines(&plan_of_saved).iter().position(|line| line.starts_with(start)).unwrap();
    assert!(place("- link bgp-vrf ") < place("- frr vrf bgp-vrf"));

    node.host.unreadable.push((Backend::Zebra, ReadFault::Failed("it is down".into())));
    let cleanup = plan(&node, &without_ovn(&cloud()));
    let held =
        Vec::from_iter(cleanup.plan.held.iter().filter_map(|it| Some(it.object.try_as_link_ref()?.name)));
    assert!(cleanup.is_partial && held == ["bgp-nic", "bgp-vrf"].map(name), "{cleanup:#?}");
}

#[test]
fn a_tables_name_stays_if_it_is_in_use_or_not_written_as_ours_and_is_held_if_the_file_is_read_only() {
    let own = Route { protocol: 4, ..route(200, "3fff:77::/64", "br-ex") };
    expect_left(underlay(), &[], &[own.into()], &["rt_tables line \"200 br-ex\""]);

    let (mut node, snapshot) = (underlay(), without_ovn(&cloud()));
    node.converge(&cloud());
    let text = bgp::cleanup(&snapshot, &node.settings, &node.host, &TableFacts::default())
        .plan
        .to_text(Style::Plain);
    assert!(text.contains("- route 0.0.0.0/0 dev br-ex table 200") && !text.contains("rt_tables"), "{text}");
    node.host.rt_tables_read_only = true;
    let cleanup = plan(&node, &snapshot);
    assert!(cleanup.is_partial && cleanup.plan.to_text(Style::Plain).contains("rt_tables cannot be written"));
}

#[test]
fn the_proxy_of_a_subnet_that_is_no_64_is_found_without_ovn() {
    let (mut node, mut cloud) = (underlay(), Cloud::small());
    cloud.provider("odd", &["2001:db8:7::1:1/112"], "physnet1", Some(107));
    cloud.vm("vm", "odd", &["2001:db8:7::1:11"], HERE);
    let before = objects(&node);
    node.converge(&cloud);
    assert_eq!(node.show("ndp proxy"), ["ndp proxy 2001:db8:7::1:0 dev br-ex.107"]);
    clean(&mut node, &without_ovn(&cloud));
    assert_same(&objects(&node), &before);
}

#[test]
fn a_vni_goes_in_spite_of_delete_vrf_on_disconnect_and_is_reported_by_a_mode_without_vnis() {
    let (mut node, mut cloud) = (Node::in_mode(Mode::Vrf), cloud());
    cloud.annotate("public", "type=l3 vni=1001");
    node.settings.evpn.delete_vrf_on_disconnect = false;
    let (before, snapshot) = (objects(&node), without_ovn(&cloud));
    node.converge(&cloud);

    node.set_mode(Mode::Underlay);
    let cleanup = plan(&node, &snapshot);
    let text = cleanup.plan.to_text(Style::Plain);
    assert!(
        cleanup.is_partial && text.contains("an EVPN mode has made it") && !text.contains("- link"),
        "{text}"
    );

    node.set_mode(Mode::Vrf);
    clean(&mut node, &snapshot);
    assert_same(&objects(&node), &before);
}

#[test]
fn a_vrf_whose_table_zebra_has_misfiled_is_held_until_frr_has_restarted() {
    let mut cloud = cloud();
    cloud.annotate("public", "type=l3 vni=1001");
    for (table, vrf) in [(10, "link bgp-vrf "), (1001, "link vrf-1001 ")] {
        let mut node = Node::in_mode(Mode::Dynamic);
        let (before, snapshot) = (objects(&node), without_ovn(&cloud));
        node.converge(&cloud);
        let tables = TableFacts { in_default_vrf: [table, 254].into(), ..table_facts(&node) };
        let cleanup = bgp::cleanup(&snapshot, &node.settings, &node.host, &tables);
        let [held] = &cleanup.plan.held[..] else { panic!("{cleanup:#?}") };
        assert!(held.object.to_string().starts_with(vrf) && held.why.to_string().contains("restart FRR"));
        cleanup.plan.actions.iter().for_each(|action| node.make(&action.change));
        clean(&mut node, &snapshot);
        assert_same(&objects(&node), &before);
    }
}

#[test]
fn with_other_names_than_the_daemons_nothing_is_removed_also_while_frr_cannot_be_asked() {
    for announce_with in [AnnounceWith::Address, AnnounceWith::Route] {
        for (nic, vrf) in [("other", "bgp-vrf"), ("bgp-nic", "other"), ("other", "another")] {
            let mut node = underlay();
            node.settings.announce_with = announce_with;
            node.converge(&cloud());
            (node.settings.nic, node.settings.vrf) = (name(nic), name(vrf));
            let mut blind = node.clone();
            let others = node.host.objects.iter().filter(|it| it.try_as_statement_ref().is_none());
            blind.host.objects = others.cloned().collect();
            blind.host.unreadable.push((Backend::Frr, ReadFault::Failed("it is down".into())));
            for node in [node, blind] {
                let cleanup = plan(&node, &without_ovn(&cloud()));
                let text = cleanup.plan.to_text(Style::Plain);
                assert!(cleanup.is_partial && cleanup.plan.actions.is_empty(), "{text}");
                assert!(text.contains("still be announced from bgp-nic in bgp-vrf"), "{text}");
            }
        }
    }
}

#[test]
fn an_instance_of_another_as_stays_with_a_warning_and_the_right_as_finishes() {
    let (mut node, snapshot) = (underlay(), without_ovn(&cloud()));
    let (before, asn) = (objects(&node), node.settings.asn);
    node.converge(&cloud());
    let statements = node.show("frr router ");
    node.settings.asn = "65001".parse().unwrap();
    plan(&node, &snapshot).plan.actions.iter().for_each(|action| node.make(&action.change));
    assert!(node.announced().is_empty() && node.show("frr router ") == statements);
    let left = plan(&node, &snapshot);
    assert!(left.is_partial && left.plan.notices[0].contains("its AS is 64999 and bgp_AS is 65001"));

    node.settings.asn = asn;
    clean(&mut node, &snapshot);
    assert_same(&objects(&node), &before);
}

#[test]
fn the_stretched_driver_reports_the_underlays_bridges_until_that_has_been_cleaned_up() {
    let (mut node, snapshot) = (underlay(), without_ovn(&cloud()));
    let kind = DependentKind::Route { table: 254, to: net("198.18.8.0/24") };
    node.host.dependents.insert(Dependent { device: name("br-ex"), via: None, kind });
    node.converge(&cloud());
    node.set_mode(Mode::StretchedL2);
    let cleanup = plan(&node, &snapshot);
    assert!(
        cleanup.is_partial && cleanup.plan.notices[0].starts_with("br-ex has the markers of another mode")
    );

    node.set_mode(Mode::Underlay);
    clean(&mut node, &snapshot);
    node.set_mode(Mode::StretchedL2);
    assert!(plan(&node, &snapshot).is_done());
}

#[test]
fn a_proxy_is_not_ours_for_a_route_outside_its_64() {
    let proxy = NdpProxy { device: name("br-ex"), ip: "2001:db8::".parse().unwrap() };
    let text = expect_left(underlay(), &[proxy.into()], &[], &[]);
    assert!(text.contains("2001:db8:: dev br-ex  (no route of ours is in its /64"), "{text}");
}

#[test]
fn a_daemons_route_keeps_the_last_ipv4_marker_unless_it_has_a_nexthop_id_and_a_static_one_its_device() {
    let (bgp, fixed) = (DaemonRoute::BGP, DaemonRoute::STATIC);
    for (to, device, protocol, has_nexthop_id, kept) in [
        ("198.18.9.0/24", "br-ex", fixed, false, Some("address 169.254.1.1/32 dev br-ex")),
        ("198.18.9.0/24", "br-ex", bgp, false, Some("address 169.254.1.1/32 dev br-ex")),
        ("198.18.9.0/24", "br-ex", fixed, true, None),
        ("3fff:9::/64", "br-ex", fixed, false, None),
        ("3fff:9::/64", "br-ex.101", fixed, true, Some("link br-ex.101 ")),
        ("198.18.9.0/24", "bgp-nic", fixed, true, Some("link bgp-nic ")),
        ("203.0.113.11/32", "bgp-nic", bgp, false, None),
        ("203.0.113.11/32", "bgp-vrf", bgp, false, None),
    ] {
        let mut node = underlay();
        let before = objects(&node);
        node.converge(&cloud());
        let kind = DependentKind::Route { table: 254, to: net(to) };
        let hop = Dependent { device: name(device), via: None, kind };
        let tables = TableFacts {
            daemon_routes: vec![DaemonRoute { hop, protocol, has_nexthop_id }],
            ..table_facts(&node)
        };
        let cleanup = bgp::cleanup(&without_ovn(&cloud()), &node.settings, &node.host, &tables);
        cleanup.plan.actions.iter().for_each(|action| node.make(&action.change));
        match kept {
            Some(kept) => assert!(!node.show(kept).is_empty(), "{kept} is gone"),
            None => assert_same(&objects(&node), &before),
        }
    }
}
