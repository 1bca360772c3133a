//! `exposing_method = l2vni` and `dynamic`.

use reconcilers::state::{HostObject, Link, LinkKind, OvsPort};
use testkit::cloud::{Cloud, HERE};
use testkit::simulator::{Mode, Node, address, lines, name, net};

fn cloud(public: &str, vlan: &str) -> Cloud {
    let mut cloud = Cloud::small();
    cloud.annotate("public", public);
    cloud.annotate("vlan", vlan);
    cloud.vm("vm", "public", &["203.0.113.11"], HERE);
    cloud.vm("tagged", "vlan", &["198.51.100.11"], HERE);
    cloud
}

fn serving(mode: Mode, cloud: &Cloud) -> Node {
    let mut node = Node::in_mode(mode);
    node.converge(cloud);
    node
}

#[test]
fn a_bridged_network_gets_only_its_own_vlan_and_no_vrf_route_or_flow() {
    let node = serving(Mode::L2vni, &cloud("type=l2 vni=2001", "type=l2 vni=2002 rt=1:2"));
    assert_eq!((node.show("on br-ex trunk 0").len(), node.show("on br-ex tag 101").len()), (1, 1));
    assert_eq!((node.show("> vni 2001").len(), node.show("> vni 2002").len()), (0, 3));
    for absent in ["vrf-", "route 2", "flow ", "neighbour "] {
        assert_eq!(node.show(absent), [""; 0]);
    }
}

#[test]
fn a_vni_that_two_networks_claim_bridges_neither() {
    let cloud = cloud("type=l2 vni=2001", "type=l2 vni=2001");
    let node = serving(Mode::L2vni, &cloud);
    assert_eq!((node.show("vxlan").len(), node.warns(&cloud, "has VNI 2001 too")), (0, 2));
}

#[test]
fn a_segment_that_an_uplink_carries_too_is_not_bridged() {
    let cloud = cloud("type=l2 vni=2001", "type=l2 vni=2002");
    let mut node = serving(Mode::L2vni, &cloud);
    node.add(OvsPort {
        name: name("eth0"),
        bridge: name("br-ex"),
        tag: None,
        trunks: vec![101],
        ofport: Some(9),
        served: None,
    });
    node.converge(&cloud);
    assert_eq!(
        (node.show("link vxlan-2001").len(), node.show("2002").len(), node.warns(&cloud, "could loop")),
        (1, 0, 1)
    );
}

#[test]
fn a_port_that_switches_no_frames_is_no_uplink() {
    let cloud = cloud("type=l2 vni=2001", "type=l2 vni=2002");
    let mut node = serving(Mode::L2vni, &cloud);
    node.add(Link { up: false, ..Link::up(name("down"), LinkKind::Dummy) });
    for (port, ofport) in [("missing", None), ("down", Some(9))] {
        node.add(OvsPort {
            name: name(port),
            bridge: name("br-ex"),
            tag: None,
            trunks: Vec::new(),
            ofport,
            served: None,
        });
    }
    assert_eq!(lines(&node.converge(&cloud)), [""; 0]);
}

#[test]
fn an_unmarked_bridge_with_the_tunnel_is_adopted_only_if_it_serves_nothing_else() {
    let uses: [Option<HostObject>; 4] = [
        None,
        Some(Link { master: Some(name("br-2001")), ..Link::up(name("storage"), LinkKind::Dummy) }.into()),
        Some(Link::up(name("br-2001.5"), LinkKind::Vlan { parent: name("br-2001"), tag: 5 }).into()),
        Some(address("br-2001", "192.0.2.9/24").into()),
    ];
    for other in uses {
        let mut node = Node::in_mode(Mode::L2vni);
        let tunnel =
            LinkKind::Vxlan { vni: 2001.try_into().unwrap(), local: [192, 0, 2, 1].into(), port: 4789 };
        let found = [
            node.add(Link::up(name("br-2001"), LinkKind::Bridge)),
            node.add(Link { master: Some(name("br-2001")), ..Link::up(name("vxlan-2001"), tunnel) }),
        ];
        node.add(address("br-2001", "fe80::1/64"));
        node.host.objects.extend(other.clone());
        node.converge(&cloud("type=l2 vni=2001", ""));
        assert_eq!(node.host.ovs_ports().count(), usize::from(other.is_none()), "{other:?}");
        assert_eq!(node.show("conf/br-2001/").is_empty(), other.is_some(), "{other:?}");
        node.converge(&cloud("", ""));
        assert_eq!(found.map(|link| node.has(link)), [other.is_some(); 2], "{other:?}");
    }
}

#[test]
fn a_partial_or_conflicting_annotation_is_never_taken_for_the_underlay() {
    for bad in ["type=l3", "vni=1001", "rt=1:2", "type=l3 vni=10", "type=l3 vni=200"] {
        let cloud = cloud("", bad);
        let node = serving(Mode::Dynamic, &cloud);
        assert_eq!(node.announced(), [net("203.0.113.11/32")].into(), "{bad}");
        assert_eq!((node.show("br-ex.101").len(), node.show("in_port=2").len()), (0, 0), "{bad}");
        assert_eq!(node.warns(&cloud, "neutron-vlan is not exposed"), 1);
    }
}

#[test]
fn networks_without_annotations_can_be_left_unexposed() {
    let mut node = Node::in_mode(Mode::Dynamic);
    node.settings.evpn.expose_unannotated = false;
    node.converge(&cloud("", "type=l3 vni=1001"));
    assert_eq!(node.announced(), [net("198.51.100.11/32")].into());
}

#[test]
fn the_bridge_does_not_answer_arp_on_a_flat_network_that_is_not_the_underlays() {
    let mut node = serving(Mode::Dynamic, &cloud("", ""));
    node.converge(&cloud("type=l2 vni=2001", ""));
    assert_eq!(node.show("conf/br-ex/proxy_arp"), ["sysctl net/ipv4/conf/br-ex/proxy_arp = 0"]);
}

#[test]
fn a_network_that_changes_its_method_is_withdrawn_before_it_is_announced_anew() {
    let mut node = serving(Mode::Dynamic, &cloud("", ""));
    let (address, route) = ("address 198.51.100.11/32 dev bgp-nic", "route 198.51.100.11/32 dev vrf");
    for (annotation, old, new) in [("type=l3 vni=1001", address, route), ("", route, address)] {
        let plan = node.converge(&cloud("", annotation));
        let position = |start: String| lines(&plan).iter().position(|line| line.starts_with(&start)).unwrap();
        assert!(plan.actions[position(format!("+ {new}"))].after.contains(&position(format!("- {old}"))));
        assert!(!lines(&plan).concat().contains("203.0.113"));
    }
}

#[test]
fn a_node_that_leaves_the_underlay_for_vrfs_withdraws_its_addresses() {
    let cloud = cloud("", "type=l3 vni=1001");
    let mut node = serving(Mode::Underlay, &cloud);
    node.set_mode(Mode::Vrf);
    node.converge(&cloud);
    assert_eq!((node.show("dev bgp-nic").len(), node.show("rule ").len(), node.announced().len()), (0, 0, 1));
}

/// The bridge learns its MACs from frames, not from OVN. Only taking the VMs' segment down withdraws them.
#[test]
fn past_the_age_limit_a_routed_network_is_withdrawn_and_a_bridged_one_is_taken_down() {
    let cloud = cloud("type=l3 vni=1001", "type=l2 vni=2002");
    let mut node = serving(Mode::Dynamic, &cloud);
    let mut snapshot = cloud.snapshot(node.settings.driver);
    (snapshot.expired, snapshot.ovs.stale) = (true, Some("in doubt".into()));
    let changes = lines(&node.apply(&snapshot));
    let [segment, address] = &changes[..] else { panic!("{changes:?}") };
    assert!(segment.contains("master br-2002") && segment.contains(" down"), "{segment}");
    assert!(address.starts_with("- route 203.0.113.11"), "{address}");
    node.converge(&cloud);
    assert_eq!(node.show(" down"), [""; 0]);
}
