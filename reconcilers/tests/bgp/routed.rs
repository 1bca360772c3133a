//! `exposing_method = vrf`.

use reconcilers::db::Row;
use reconcilers::plan::{Change, Object, Plan};
use reconcilers::settings::Driver::Northbound;
use reconcilers::settings::{TenantAdvertisement, TenantNetworks};
use reconcilers::state::{Backend, Block, HostObject, Link, LinkKind, ReadFault, Statement};
use testkit::cloud::{Cloud, HERE, edit, id, insert, ip, mac, map};
use testkit::simulator::{Mode, Node, address, lines, name, route};

/// Returns a cloud with a VM on `public` and one on `vlan`, both in VNI 1001.
fn cloud() -> Cloud {
    let mut cloud = Cloud::small();
    for network in &mut cloud.networks[..2] {
        (network.vpn, network.dhcp) = ("type=l3 vni=1001".into(), true);
    }
    cloud.vm("vm", "public", &["203.0.113.11"], HERE);
    cloud.vm("tagged", "vlan", &["198.51.100.11"], HERE);
    cloud
}

fn serving(cloud: &Cloud) -> Node {
    let mut node = Node::in_mode(Mode::Vrf);
    node.settings.tenants.expose = TenantNetworks::All;
    node.converge(cloud);
    node
}

pub fn inside(network: &str) -> String {
    format!("vrf{:.11}", id(&format!("provnet-{network}")).to_string())
}

fn with_tenants() -> Cloud {
    let mut cloud = cloud();
    cloud.router("router", "public", &["203.0.113.2"], HERE).networks = vec!["private".into()];
    cloud
}

#[test]
fn a_ports_own_dhcp_options_reach_neither_the_gateway_nor_frr() {
    let (cloud, mut node) = (cloud(), Node::in_mode(Mode::Vrf));
    let mut rows = cloud.northbound();
    for (column, cidr, option) in [
        ("dhcpv4_options", "203.0.113.0/24", ("router", "203.0.113.66")),
        ("dhcpv6_options", "2001:db8:1::/64", ("dns_server", "{2001:db8::66}")),
    ] {
        let notes = [("port_id", "vm"), ("neutron:network_id", "public")];
        let row =
            Row::default().with("cidr", cidr).with("options", map([option])).with("external_ids", map(notes));
        let row = insert(&mut rows, "DHCP_Options", column, row);
        edit(&mut rows, "Logical_Switch_Port", "vm", column, row);
    }
    node.apply(&cloud.snapshot_of(Northbound, &rows));
    assert_eq!(node.host, serving(&cloud).host);
    assert!(node.has(address(&inside("public"), "203.0.113.1/32")));
}

#[test]
fn a_subnet_that_does_not_name_its_network_is_found_through_a_port_and_its_bad_options_are_skipped() {
    let (cloud, mut node) = (cloud(), Node::in_mode(Mode::Vrf));
    let (mut rows, subnet) = (cloud.northbound(), "public 2001:db8:1::/64");
    edit(&mut rows, "DHCP_Options", subnet, "external_ids", map([("subnet_id", subnet)]));
    let options =
        [("dns_server", "{2001:db8::54, ::1\nexit}"), ("dhcpv6_stateless", "true"), ("router", "8.8.8.8")];
    edit(&mut rows, "DHCP_Options", subnet, "options", map(options));
    edit(&mut rows, "Logical_Switch_Port", "vm", "dhcpv6_options", id(subnet));
    let plan = node.apply(&cloud.snapshot_of(Northbound, &rows));
    let adverts = node.show(&format!("interface {}", inside("public")));
    let adverts: Vec<_> = adverts.iter().map(|line| line.split_once(" > ").unwrap().1).collect();
    assert_eq!(
        adverts,
        [
            "ipv6 nd other-config-flag",
            "ipv6 nd prefix 2001:db8:1::/64",
            "ipv6 nd rdnss 2001:db8::54",
            "no ipv6 nd suppress-ra"
        ]
    );
    assert_eq!((plan.notices.len(), node.show("8.8.8.8").len()), (2, 0));
}

#[test]
fn what_frr_and_open_vswitch_forget_in_a_restart_is_written_again() {
    let mut node = serving(&cloud());
    let good = node.host.clone();
    let kept = |object: &&HostObject| match object {
        HostObject::Statement(statement) => statement.block().is_none(),
        other => !matches!(other, HostObject::Flow(_)),
    };
    node.host.objects = good.objects.iter().filter(kept).cloned().collect();
    node.converge(&cloud());
    assert_eq!(node.host, good);
}

#[test]
fn old_targets_gateways_and_advertisements_go_when_the_rows_change() {
    let mut before = cloud();
    before.networks.iter_mut().take(2).for_each(|network| network.vpn += " rt=1:1,1:2 rd=1:9");
    let (mut node, mut after) = (serving(&before), cloud());
    assert_eq!(node.show("route-target").len(), 4);
    after.networks.iter_mut().for_each(|network| network.dhcp = false);
    node.converge(&after);
    assert_eq!(node.host, serving(&after).host);
    assert_eq!(
        node.show("> rd "),
        ["frr router bgp 64999 vrf vrf-1001 > address-family l2vpn evpn > rd 192.0.2.1:1001"]
    );
}

#[test]
fn a_network_that_loses_its_annotations_or_its_last_vm_leaves_nothing() {
    let (mut node, mut cloud) = (serving(&cloud()), cloud());
    cloud.annotate("public", "");
    cloud.ports.pop();
    node.converge(&cloud);
    node.host.objects =
        node.host.objects.iter().filter(|o| !matches!(o, HostObject::Sysctl(_))).cloned().collect();
    assert_eq!(node.host, Node::in_mode(Mode::Vrf).host);
}

#[test]
fn a_network_that_becomes_active_leaves_the_flows_of_the_others() {
    let mut first = cloud();
    first.ports.pop();
    let plan = serving(&first).converge(&cloud());
    assert!(lines(&plan).iter().all(|line| line.starts_with('+')));
    assert_eq!(
        lines(&plan).iter().filter(|line| line.contains("mod_dl_dst:02:00:03:e9:00:65,NORMAL")).count(),
        2
    );
}

#[test]
fn one_vni_can_have_networks_on_two_bridges() {
    let mut cloud = cloud();
    (cloud.mappings, cloud.networks[1].physnet) =
        ("physnet1:br-ex,physnet2:br-provider-a".into(), Some("physnet2".into()));
    let node = serving(&cloud);
    assert_eq!((node.show(" on br-ex").len(), node.show(" on br-provider-a tag 101").len()), (1, 1));
    assert_eq!(node.announced().len(), 2);
}

#[test]
fn a_bad_annotation_disables_its_own_network_alone() {
    for bad in [
        "type=l3 vni=0",
        "type=l3 vni=254",
        "type=l4 vni=5",
        "vni=5",
        "type=l3 vni=5 rt=['1:2'",
        "type=l3 vni=5 rd=10.9.9.1:70000",
        "type=l3 vni=1001 rt=1:2",
    ] {
        let mut cloud = cloud();
        cloud.annotate("vlan", bad);
        let node = serving(&cloud);
        assert_eq!(
            node.show("/32 dev vrf").iter().filter(|line| line.starts_with("route")).count(),
            1,
            "{bad}"
        );
        assert_eq!(node.warns(&cloud, "neutron-vlan is not exposed"), 1, "{bad}");
    }
}

#[test]
fn a_vni_whose_table_another_vrf_has_is_refused() {
    let mut node = Node::in_mode(Mode::Vrf);
    node.add(Link::up(name("storage"), LinkKind::Vrf { table: 1001 }));
    assert_eq!(lines(&node.converge(&cloud())), [""; 0]);
    assert_eq!(node.warns(&cloud(), "in use by storage"), 2);
}

#[test]
fn the_endpoint_is_evpn_local_ip_or_on_evpn_nic_or_stays_where_it_is_on_lo() {
    let mut node = serving(&cloud());
    let mut expect = |change: &dyn Fn(&mut Node), endpoint: &str| {
        change(&mut node);
        node.converge(&cloud());
        assert_eq!(
            (node.show(&format!("from {endpoint} ")).len(), node.show(&format!("rd {endpoint}:1001")).len()),
            (1, 1)
        );
    };
    expect(&|node| drop(node.add(address("lo", "10.1.1.1/32"))), "192.0.2.1");
    expect(
        &|node| (node.settings.evpn.nic, _) = (Some(name("eth0")), node.add(address("eth0", "10.2.2.2/24"))),
        "10.2.2.2",
    );
    expect(&|node| node.settings.evpn.local_ip = "10.3.3.3".parse().ok(), "10.3.3.3");
}

#[test]
fn the_tunnels_outlast_a_flap_of_evpn_nics_address_and_follow_its_successor() {
    for other in [None, Some("2001:db8:ffff::2/64")] {
        let mut node = Node::in_mode(Mode::Vrf);
        node.settings.evpn.nic = Some(name("eth0"));
        let own = node.add(address("eth0", "10.2.2.2/24"));
        node.host.objects.extend(other.map(|other| address("eth0", other).into()));
        node.converge(&cloud());
        node.host.objects.remove(&own);
        assert_eq!(lines(&node.converge(&cloud())), [""; 0]);
        assert_eq!(node.warns(&cloud(), "endpoint 10.2.2.2 is no longer on this node"), 1);
        node.add(address("eth0", "10.2.2.3/24"));
        node.converge(&cloud());
        assert_eq!((node.show("from 10.2.2.3 ").len(), node.warns(&cloud(), "endpoint")), (1, 0));
    }
}

#[test]
fn without_any_endpoint_nothing_is_announced_and_the_reason_is_given() {
    let mut node = Node::in_mode(Mode::Vrf);
    node.host.objects.remove(&address("lo", "192.0.2.1/32").into());
    node.converge(&cloud());
    assert_eq!(
        (node.announced().len(), node.warns(&cloud(), "no address can be the VXLAN endpoint")),
        (0, 1)
    );
}

#[test]
fn a_mode_without_vnis_warns_of_those_that_are_left_and_spares_them() {
    for mode in [Mode::Underlay, Mode::LocalOvn, Mode::StretchedL2] {
        let mut node = serving(&cloud());
        let devices = node.show("group 999");
        node.set_mode(mode);
        node.converge(&cloud());
        assert_eq!((node.show("group 999"), node.warns(&cloud(), "has left VNI 1001")), (devices, 1));
        // The way out that the warning gives.
        let mut plain = cloud();
        plain.networks.iter_mut().for_each(|network| network.vpn.clear());
        node.set_mode(Mode::Vrf);
        node.converge(&plain);
        node.set_mode(mode);
        assert_eq!((node.show("-1001"), node.warns(&plain, "has left")), (vec![], 0), "{mode:?}");
    }
}

#[test]
fn nothing_joins_a_vrf_before_zebra_has_seen_it_even_if_frr_has_its_vni() {
    let (fresh, mut damaged) = (Node::in_mode(Mode::Vrf), serving(&cloud()));
    damaged.make(&Change::Remove(damaged.host.link(name("vrf-1001")).unwrap().clone().into()));
    for mut node in [fresh, damaged] {
        let plan = node.converge(&cloud());
        let seen = lines(&plan).iter().position(|line| line.contains("zebra has seen vrf-1001")).unwrap();
        let joins =
            plan.actions.iter().filter(|action| action.change.to_string().contains("master vrf-1001"));
        assert_eq!(joins.map(|action| action.after.contains(&seen)).collect::<Vec<_>>(), [true; 3]);
    }
}

#[test]
fn frr_does_not_have_the_vni_while_its_bridge_joins_the_vrf() {
    let mut node = serving(&cloud());
    let good = node.host.clone();
    node.make(&Change::Remove(node.host.link(name("vrf-1001")).unwrap().clone().into()));
    let plan = node.converge(&cloud());
    let position = |start: &str| lines(&plan).iter().position(|line| line.starts_with(start)).unwrap();
    let [off, joins, on] =
        ["- frr vrf vrf-1001 > vni", "~ link br-1001", "+ frr vrf vrf-1001 > vni"].map(position);
    assert!(plan.actions[joins].after.contains(&off) && plan.actions[on].after.contains(&joins));
    assert_eq!(node.host, good);
}

#[test]
fn router_advertisements_are_off_while_their_device_comes_or_goes() {
    let mut node = serving(&cloud());
    let device = inside("public");
    let follows = |plan: &Plan<HostObject>, then: &str| {
        let lines = lines(plan);
        let off =
            lines.iter().position(|line| line.contains(&device) && line.contains("suppress-ra")).unwrap();
        plan.actions[lines.iter().position(|line| line.starts_with(then)).unwrap()].after.contains(&off)
    };
    let good = node.host.clone();
    node.make(&Change::Remove(node.host.link(name(&device)).unwrap().clone().into()));
    // Even while the advertisements could not start again.
    let mut waiting = node.clone();
    waiting.host.objects =
        node.host.objects.iter().filter(|o| !matches!(o, HostObject::Flow(_))).cloned().collect();
    waiting
        .host
        .unreadable
        .push((Backend::Flows(name("br-ex")), ReadFault::Failed("it is restarting".into())));
    for node in [&mut waiting, &mut node] {
        assert!(follows(&node.converge(&cloud()), &format!("+ link {device}")));
    }
    assert_eq!(node.host, good);
    let plan = node.converge(&Cloud::small());
    assert!(
        follows(&plan, &format!("- link {device}")) && follows(&plan, &format!("- link ovs{}", &device[3..]))
    );
}

#[test]
fn the_blocks_of_a_vrf_whose_device_was_deleted_go_with_its_last_network() {
    let mut node = serving(&cloud());
    node.make(&Change::Remove(node.host.link(name("vrf-1001")).unwrap().clone().into()));
    node.converge(&Cloud::small());
    assert_eq!(node.show("1001"), [""; 0]);
}

#[test]
fn a_networks_advertisements_go_with_it_while_the_rest_of_its_vni_waits_for_bgpd() {
    let (mut node, mut cloud) = (serving(&cloud()), cloud());
    node.host.objects =
        node.host.objects.iter().filter(|object| object.key().backend() != Backend::Frr).cloned().collect();
    node.host.unreadable.push((Backend::Frr, ReadFault::Failed("it is restarting".into())));
    cloud.ports.pop();
    node.converge(&cloud);
    assert_eq!(node.show(&inside("vlan")), [""; 0]);
}

#[test]
fn a_miss_in_the_vrf_is_unreachable_before_anything_is_announced() {
    let plan = lines(&Node::in_mode(Mode::Vrf).converge(&cloud()));
    let position = |start: &str| plan.iter().position(|line| line.starts_with(start)).unwrap();
    assert!(
        position("+ route unreachable 0.0.0.0/0 table 1001 metric 4278198272")
            < position("+ route 203.0.113.11/32")
    );
}

#[test]
fn a_tenant_vip_and_the_routers_own_address_are_announced_by_host() {
    let mut cloud = with_tenants();
    cloud.balancer("lb", "router", "private", &["10.0.0.50"]);
    let device = inside("public");
    let expected =
        ["10.0.0.1", "10.0.0.50"].map(|ip| format!("route {ip}/32 via 203.0.113.2 dev {device} table 1001"));
    assert_eq!(serving(&cloud).show(" via "), expected);
}

#[test]
fn the_floating_ip_of_a_vip_has_its_gateways_mac() {
    let mut cloud = with_tenants();
    cloud.balancer("lb", "router", "private", &["10.0.0.50"]).floating = Some(ip("203.0.113.105"));
    let (device, mac) = (inside("public"), mac("router-gw"));
    let expected = [
        format!("route 203.0.113.105/32 dev {device} table 1001"),
        format!("neighbour 203.0.113.105 lladdr {mac} dev {device}"),
    ];
    assert_eq!(serving(&cloud).show("203.0.113.105"), expected);
}

#[test]
fn a_subnet_that_changes_only_its_length_gets_a_new_route() {
    let (mut cloud, mut node) = (with_tenants(), serving(&Cloud::default()));
    node.settings.tenants.advertisement = TenantAdvertisement::Subnet;
    node.converge(&cloud);
    cloud.networks[2].subnets[0] = "10.0.0.1/25".parse().unwrap();
    node.converge(&cloud);
    assert_eq!(
        node.show(" via "),
        [format!("route 10.0.0.0/25 via 203.0.113.2 dev {} table 1001", inside("public"))]
    );
}

#[test]
fn a_tenant_subnet_that_overlaps_the_provider_subnet_is_left_out() {
    let mut cloud = with_tenants();
    cloud.networks[2].subnets[0] = "198.51.0.1/16".parse().unwrap();
    cloud.vm("thief", "private", &["198.51.100.12"], HERE);
    assert_eq!(serving(&cloud).show(" via "), [""; 0]);
}

#[test]
fn two_vnis_each_announce_the_same_tenant_address() {
    let mut cloud = with_tenants();
    cloud.annotate("vlan", "type=l3 vni=1002");
    cloud.network("twin", &["10.0.0.1/24"]);
    cloud.router("other", "vlan", &["198.51.100.2"], HERE).networks = vec!["twin".into()];
    let node = serving(&cloud);
    assert_eq!(node.show("route 10.0.0.1/32").len(), 2);
    assert_eq!(node.desire(&cloud.snapshot(Northbound)).to_prefixes().matches("10.0.0.1/32").count(), 1);
}

#[test]
fn a_vni_is_taken_down_in_an_order_that_frr_accepts() {
    let mut node = serving(&cloud());
    node.add(Statement::Vrf { vrf: name("vrf-1001") });
    node.add(Statement::Interface { device: name(&inside("vlan")) });
    let plan = lines(&node.converge(&Cloud::small()));
    let position = |end: &str| plan.iter().position(|line| line.contains(end)).unwrap();
    let last = |line: &str| plan.iter().position(|other| other == line).unwrap();
    let steps = [
        position("route 203.0.113.11"),
        position("ovs port"),
        position("suppress-ra"),
        position("(veth to"),
        position("vrf vrf-1001 > vni 1001"),
        last("- frr router bgp 64999 vrf vrf-1001"),
        position("link vxlan-1001"),
        position("link vrf-1001"),
        last("- frr vrf vrf-1001").min(last(&format!("- frr interface {}", inside("vlan")))),
    ];
    assert!(steps.is_sorted(), "{plan:#?}");
}

#[test]
fn a_vrf_that_is_to_be_kept_or_holds_the_operators_neighbour_stays_and_gives_up_its_vni_first() {
    let reasons: [fn(&mut Node); 2] = [
        |node| node.settings.evpn.delete_vrf_on_disconnect = false,
        |node| drop(node.add(Statement::Other { block: Block::Router(name("vrf-1001")) })),
    ];
    for (reason, distinguishers) in reasons.into_iter().zip([1, 0]) {
        let mut node = serving(&cloud());
        reason(&mut node);
        let plan = node.converge(&Cloud::small());
        assert_eq!(node.show("group 999"), ["link vrf-1001 (vrf with table 1001) group 999 up"]);
        assert_eq!(node.show("rd 192.0.2.1:1001").len(), distinguishers);
        let position = |start| lines(&plan).iter().position(|line| line.starts_with(start)).unwrap();
        for device in ["- link vxlan-1001", "- link br-1001"] {
            assert!(
                plan.actions[position(device)].after.contains(&position("- frr vrf vrf-1001 > vni 1001"))
            );
        }
    }
}

#[test]
fn a_kept_vrf_without_a_tunnel_keeps_the_vni_that_frr_conf_gives_it() {
    let mut node = serving(&cloud());
    node.settings.evpn.delete_vrf_on_disconnect = false;
    node.converge(&Cloud::small());
    node.add(Statement::RoutedVni { vrf: name("vrf-1001"), vni: 1001.try_into().unwrap(), recreate: false });
    assert_eq!(lines(&node.converge(&Cloud::small())), [""; 0]);
}

#[test]
fn while_zebra_cannot_be_read_a_vni_is_withdrawn_and_keeps_its_devices() {
    let mut node = serving(&cloud());
    node.host.objects =
        node.host.objects.iter().filter(|object| object.key().backend() != Backend::Zebra).cloned().collect();
    node.host.unreadable.push((Backend::Zebra, ReadFault::Failed("it is restarting".into())));
    node.converge(&Cloud::small());
    assert_eq!(
        (node.show("group 999").len(), node.host.ovs_ports().count(), node.announced().len()),
        (7, 0, 0)
    );
}

#[test]
fn a_missing_provider_bridge_is_reported_and_not_made() {
    let mut cloud = cloud();
    cloud.mappings = "physnet1:br-missing".into();
    let node = serving(&cloud);
    assert_eq!((node.show("br-missing").len(), node.warns(&cloud, "br-missing is not usable")), (0, 2));
}

#[test]
fn the_operators_bridge_is_not_drawn_into_a_vni_that_would_have_its_name() {
    let mut node = Node::in_mode(Mode::Vrf);
    let bridge = node.add(Link::up(name("br-1001"), LinkKind::Bridge));
    let plan = node.converge(&cloud());
    assert!(
        plan.waiting.iter().any(|waiting| waiting.why.to_string().contains("is in the way"))
            && node.announced().is_empty()
    );
    node.converge(&Cloud::small());
    assert!(node.has(bridge));
}

#[test]
fn unmarked_devices_are_marked_in_place_or_removed_only_with_a_pair_that_shows_whose_they_are() {
    let mut old = serving(&cloud());
    let unmark = |object: &HostObject| {
        if let HostObject::Link(link) = object {
            Link { group: None, ..link.clone() }.into()
        } else {
            object.clone()
        }
    };
    old.host.objects = old.host.objects.iter().map(unmark).collect();
    let own = [
        old.add(Link::up(name("vrf-7"), LinkKind::Vrf { table: 7 })),
        old.add(route(7, "10.7.0.0/16", "eth0")),
    ];
    let plan = lines(&old.clone().converge(&cloud()));
    assert!(plan.len() == 7 && plan.iter().all(|line| line.starts_with("~ link")), "{plan:#?}");
    old.converge(&Cloud::small());
    assert!(old.show("1001").is_empty() && own.into_iter().all(|object| old.has(object)));
}

#[test]
fn a_bridge_and_tunnel_in_the_operators_own_vrf_are_not_taken_for_their_names() {
    let mut node = Node::in_mode(Mode::Vrf);
    let tunnel = LinkKind::Vxlan { vni: 1001.try_into().unwrap(), local: [192, 0, 2, 9].into(), port: 4789 };
    let theirs = [
        node.add(Link::up(name("red"), LinkKind::Vrf { table: 7 })),
        node.add(Link { master: Some(name("red")), ..Link::up(name("br-1001"), LinkKind::Bridge) }),
        node.add(Link { master: Some(name("br-1001")), ..Link::up(name("vxlan-1001"), tunnel) }),
    ];
    let plan = node.converge(&cloud());
    assert!(plan.waiting.iter().any(|waiting| waiting.why.to_string().contains("br-1001")
        && waiting.why.to_string().contains("in the way")));
    assert!(theirs.into_iter().all(|object| node.has(object)));
}
