//! `ovn_evpn_driver`.

use reconcilers::settings::Driver::Evpn;
use reconcilers::state::{HostObject, Link, LinkKind, OvsPort, Route, RouteKind};
use testkit::cloud::{Cloud, HERE, THERE, edit, map, set};
use testkit::simulator::{Mode, Node, lines, name, net, route};

/// Returns a cloud with a router on the flat network in VNI 1001, and a VM on another node.
fn cloud() -> Cloud {
    let mut cloud = Cloud::small();
    let router = cloud.router("router", "public", &["203.0.113.2", "2001:db8:1::2"], HERE);
    (router.vpn, router.networks) = ("vni=1001 as=65010".into(), vec!["private".into()]);
    cloud.vm("vm", "private", &["10.0.0.11", "2a00:1::11"], THERE);
    cloud
}

/// Returns that cloud with a second router, on the VLAN network.
fn with_second(keys: &str) -> Cloud {
    let mut cloud = cloud();
    cloud.network("second", &["10.0.2.1/24"]);
    let router = cloud.router("other", "vlan", &["198.51.100.2"], HERE);
    (router.vpn, router.networks) = (keys.into(), vec!["second".into()]);
    cloud.vm("vm2", "second", &["10.0.2.11"], HERE);
    cloud
}

fn serving(cloud: &Cloud) -> Node {
    let mut node = Node::in_mode(Mode::RouterVrfs);
    node.converge(cloud);
    node
}

#[test]
fn a_router_on_a_vlan_gets_a_device_that_is_up_and_a_flow_from_its_own_patch_port() {
    let node = serving(&with_second("vni=1002 as=65010"));
    assert!(
        node.host
            .link(name("vlan-1002"))
            .is_some_and(|link| link.up && link.master == Some(name("vrf-1002")))
    );
    assert!(
        matches!(&*node.show("nw_src=10.0.2.0/24"), [flow] if flow.contains("in_port=2,") && flow.contains("strip_vlan"))
    );
    assert!(
        matches!(&*node.show("nw_src=10.0.0.0/24"), [flow] if flow.contains("in_port=1,") && !flow.contains("strip_vlan"))
    );
}

#[test]
fn without_evpn_local_ip_the_tunnel_and_the_distinguisher_have_the_same_address() {
    let node = serving(&cloud());
    assert_eq!(
        (
            node.show("from 192.0.2.1 ").len(),
            node.show("bgp 65010 vrf vrf-1001 > address-family l2vpn evpn > rd 192.0.2.1:1001").len()
        ),
        (1, 1)
    );
}

#[test]
fn a_vni_too_large_for_a_distinguisher_gets_none_and_one_too_long_for_a_name_is_refused() {
    assert_eq!(serving(&with_second("vni=70000 as=65010")).show("> rd ").len(), 1);
    let cloud = with_second("vni=1000000 as=65010");
    assert_eq!((serving(&cloud).announced().len(), serving(&cloud).warns(&cloud, "too long")), (2, 1));
}

#[test]
fn the_last_router_takes_all_of_ours_and_no_namesake_with_it() {
    let mut node = serving(&cloud());
    let theirs = [
        node.add(Link::up(name("br-7"), LinkKind::Bridge)),
        node.add(Link::up(name("lo-7"), LinkKind::Dummy)),
        node.add(Link::up(
            name("vxlan-7"),
            LinkKind::Vxlan { vni: 7.try_into().unwrap(), local: [192, 0, 2, 1].into(), port: 4789 },
        )),
        node.add(Link::up(name("veth-vrf-blue"), LinkKind::Other { name: "veth".into() })),
        node.add(Link::up(name("vrf-blue"), LinkKind::Vrf { table: 7 })),
        node.add(OvsPort {
            name: name("vlan-7"),
            bridge: name("br-ex"),
            tag: Some(7),
            trunks: Vec::new(),
            ofport: None,
            served: None,
        }),
        node.add(route(1001, "192.0.2.128/25", "eth0")),
    ];
    node.converge(&Cloud::small());
    assert_eq!(node.show("1001"), ["route 192.0.2.128/25 dev eth0 table 1001"]);
    assert!(
        theirs.into_iter().all(|object| node.has(object))
            && node.show("flow ").is_empty()
            && node.show("ndp proxy").is_empty()
    );
}

#[test]
fn a_vni_outlives_one_of_its_routers_and_its_vrf_can_outlive_all() {
    let mut node = serving(&with_second("vni=1001 as=65010"));
    assert!(!lines(&node.converge(&cloud())).concat().contains("vxlan"));
    assert_eq!(node.announced().len(), 2);
    node.settings.evpn.delete_vrf_on_disconnect = false;
    node.converge(&Cloud::small());
    assert_eq!(
        (node.show("group 999").len(), node.show("vrf-1001 > address-family l2vpn evpn > rd").len()),
        (1, 1)
    );
}

#[test]
fn routers_that_share_a_vni_must_agree_on_the_as() {
    let cloud = with_second("vni=1001 as=65011");
    assert_eq!(serving(&cloud).warns(&cloud, "another router has VNI 1001"), 1);
}

#[test]
fn a_new_router_that_cannot_share_the_vni_does_not_displace_the_one_at_work() {
    let mut on_another_network = with_second("vni=1001 as=65010");
    on_another_network.mappings += ",physnet2:br-provider-a";
    let network = &mut on_another_network.networks[1];
    (network.physnet, network.tag) = (Some("physnet2".into()), None);
    // The new router's name is the lower.
    for both in [with_second("vni=1001 as=65011"), on_another_network] {
        let mut alone = both.clone();
        alone.routers.pop();
        let mut node = serving(&alone);
        assert_eq!(lines(&node.converge(&both)), [""; 0]);
        assert_eq!(node.warns(&both, "router port other-gw is not exposed"), 1);

        let good = node.host.clone();
        let outlives_frr =
            |object: &&HostObject| !matches!(object, HostObject::Statement(line) if line.block().is_some());
        node.host.objects = good.objects.iter().filter(outlives_frr).cloned().collect();
        node.converge(&both);
        assert_eq!(node.host, good);
    }
}

#[test]
fn the_last_host_takes_its_address_with_it_and_leaves_the_vrf() {
    let (mut node, mut cloud) = (serving(&cloud()), cloud());
    cloud.ports.clear();
    let mut plan = lines(&node.converge(&cloud));
    plan.sort();
    assert_eq!(plan, ["- address 10.0.0.11/32 dev lo-1001", "- address 2a00:1::11/128 dev lo-1001"]);
}

#[test]
fn a_gateway_without_nat_addresses_is_served() {
    let (cloud, mut node) = (cloud(), Node::in_mode(Mode::RouterVrfs));
    let mut rows = cloud.southbound();
    edit(&mut rows, "Port_Binding", "router-gw", "nat_addresses", set([""; 0]));
    node.apply(&cloud.snapshot_of(Evpn, &rows));
    assert_eq!(node.announced(), ["10.0.0.11/32", "2a00:1::11/128"].map(net).into());
}

#[test]
fn the_hosts_behind_a_gateway_without_one_mac_wait() {
    let (cloud, mut node) = (cloud(), Node::in_mode(Mode::RouterVrfs));
    let mut rows = cloud.southbound();
    let macs = ["fa:16:3e:00:00:01 203.0.113.2/24", "fa:16:3e:00:00:02 2001:db8:1::2/64"];
    edit(&mut rows, "Port_Binding", "lrp-router-gw", "mac", set(macs));
    let snapshot = cloud.snapshot_of(Evpn, &rows);
    node.apply(&snapshot);
    assert_eq!(node.announced().len(), 0);
    let plan = node.plan(&snapshot);
    let waiting = plan.notices.iter().filter(|notice| notice.ends_with("has no usable address and MAC"));
    assert_eq!(waiting.count(), 2, "{:?}", plan.notices);
}

#[test]
fn every_address_of_an_interface_counts_if_it_has_the_gateways_vni_and_only_hosts_inside_do() {
    let (mut cloud, mut node) = (cloud(), Node::in_mode(Mode::RouterVrfs));
    cloud.vm("more", "private", &["10.0.9.11", "10.0.8.11"], HERE);
    let mut rows = cloud.southbound();
    edit(
        &mut rows,
        "Port_Binding",
        "lrp-router-private-0",
        "mac",
        set(["fa:16:3e:00:00:01 10.0.0.1/24 10.0.9.1/24"]),
    );
    edit(
        &mut rows,
        "Port_Binding",
        "router-private-1",
        "external_ids",
        map([("neutron_bgpvpn:vni", "5"), ("neutron_bgpvpn:as", "65010")]),
    );
    let plan = node.apply(&cloud.snapshot_of(Evpn, &rows));
    assert_eq!(node.announced(), ["10.0.0.11/32", "10.0.9.11/32"].map(net).into());
    assert!(
        plan.notices.iter().any(|notice| notice.starts_with("router port router-private-1 is not exposed"))
    );
}

#[test]
fn the_kernels_own_routes_for_an_announced_address_are_removed_in_both_families() {
    let mut node = serving(&cloud());
    for (to, kind, metric) in [
        ("10.0.0.11/32", RouteKind::Local, 0),
        ("2a00:1::11/128", RouteKind::Local, 0),
        ("2a00:1::11/128", RouteKind::Unicast, 256),
    ] {
        node.add(Route { kind, metric, protocol: Route::KERNEL, ..route(1001, to, "lo-1001") });
    }
    assert_eq!(node.converge(&cloud()).actions.len(), 3);
    assert_eq!(node.host, serving(&cloud()).host);
}
