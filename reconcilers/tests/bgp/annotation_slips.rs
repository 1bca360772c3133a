//! What is served goes on as it is when an annotation is wrong, its own or a newcomer's.

use reconcilers::db::Dump;
use reconcilers::plan::Object;
use reconcilers::settings::Driver::Evpn;
use reconcilers::settings::TenantNetworks;
use reconcilers::snapshot::Snapshot;
use reconcilers::state::{Backend, HostObject, Link, LinkKind, ReadFault};
use testkit::cases::{Reached, for_seeds};
use testkit::cloud::{Cloud, HERE, THERE, edit, map};
use testkit::simulator::{Mode, Node, lines, name, net};

const L3: &str = "type=l3 vni=1001 it=1:2,1:3 et=1:4 rd=1:5";
const L2: &str = "type=l2 vni=1001 rt=1:2";
const SERVED: [(Mode, &str); 6] = [
    (Mode::Vrf, L3),
    (Mode::Vrf, "type=l3 vni=1001"),
    (Mode::L2vni, L2),
    (Mode::Dynamic, L3),
    (Mode::Dynamic, L2),
    (Mode::Dynamic, "type=l2 vni=1001"),
];

/// Returns a cloud in which `vlan` has a VM here, and `public`, whose name comes first, is empty.
fn cloud(public: &str, vlan: &str) -> Cloud {
    let mut cloud = Cloud::small();
    cloud.annotate("public", public);
    cloud.annotate("vlan", vlan);
    cloud.vm("tagged", "vlan", &["198.51.100.11"], HERE);
    cloud
}

fn both_in_use(public: &str, vlan: &str) -> Cloud {
    let mut cloud = cloud(public, vlan);
    cloud.vm("vm", "public", &["203.0.113.11"], HERE);
    cloud
}

fn serving(mode: Mode, cloud: &Cloud) -> Node {
    let mut node = Node::in_mode(mode);
    node.converge(cloud);
    node
}

/// Returns the node's objects, without what its ports record.
fn service(node: &Node) -> Vec<String> {
    let plain = |line: String| line.split(" served as ").next().unwrap().to_owned();
    node.show("").into_iter().filter(|line| !line.starts_with("sysctl")).map(plain).collect()
}

fn restart_frr(node: &mut Node) {
    let stays = |it: &&HostObject| !matches!(it, HostObject::Statement(line) if line.block().is_some());
    node.host.objects = node.host.objects.iter().filter(stays).cloned().collect();
}

/// Asserts that a mistyped annotation changes nothing: not at once, not in a daemon that is starting, and not
/// after FRR has restarted.
#[track_caller]
fn expect_no_change(node: &Node, slip: &Snapshot, refusal: &str) {
    let (good, mut node) = (service(node), node.clone());
    for backend in [Backend::Frr, Backend::Zebra, Backend::OvsPorts] {
        let mut starting = node.clone();
        starting.host.objects =
            node.host.objects.iter().filter(|it| it.key().backend() != backend).cloned().collect();
        starting.host.unreadable.push((backend, ReadFault::Loading));
        assert_eq!(
            lines(&starting.plan(slip)).iter().find(|line| !line.contains(" served as ")),
            None,
            "{backend}"
        );
    }
    let plan = lines(&node.apply(slip));
    assert!(plan.iter().all(|line| line.starts_with("~ ovs port")), "{plan:#?}");
    let refusals = node.desire(slip).refusals;
    assert!(refusals.iter().any(|it| it.to_string().starts_with(refusal)), "{refusals:?}");
    restart_frr(&mut node);
    node.apply(slip);
    assert_eq!(service(&node), good);
}

fn snapshot(node: &Node, cloud: &Cloud) -> Snapshot {
    cloud.snapshot(node.settings.driver)
}

#[test]
fn a_mistyped_value_changes_nothing_and_its_correction_leaves_no_trace() {
    for (mode, keys) in SERVED {
        let good = serving(mode, &cloud("", keys));
        let slips = [
            format!("{keys} rt=1;2").replace("rt=1:2 ", ""),
            keys.replace("1001", "1OO1"),
            keys.replace("vni=1001", ""),
            keys.replace("type=l", "type=L"),
            keys.replace("type=", "tpye="),
        ];
        for slip in slips {
            let bad = cloud("", &slip);
            expect_no_change(&good, &snapshot(&good, &bad), "neutron-vlan is served as before: ");
            let mut node = good.clone();
            node.converge(&bad);
            node.converge(&cloud("", keys));
            assert_eq!(node.host, good.host, "{slip}");
        }
    }
}

#[test]
fn a_newcomer_is_refused_whether_or_not_it_has_vms() {
    for (mode, keys) in SERVED {
        for newcomer in ["type=l3 vni=1001 rt=9:9", "type=l2 vni=1001"] {
            if mode == Mode::Dynamic || newcomer[..7] == keys[..7] {
                for cloud in [cloud, both_in_use] {
                    let mut node = Node::in_mode(mode);
                    node.settings.evpn.expose_unannotated = false;
                    node.converge(&cloud("", keys));
                    let refusal = "neutron-public is not exposed: neutron-vlan has VNI 1001 too";
                    expect_no_change(&node, &snapshot(&node, &cloud(newcomer, keys)), refusal);
                }
            }
        }
    }
}

#[test]
fn a_newcomer_that_is_refused_does_not_displace_the_tenant_subnet_that_it_overlaps() {
    let with = |newcomer| {
        let mut cloud = cloud(newcomer, L3);
        cloud.networks[0].subnets = vec![net("10.0.0.1/16")];
        cloud.router("other", "public", &["10.0.9.2"], THERE);
        cloud.router("router", "vlan", &["198.51.100.2"], HERE).networks = vec!["private".into()];
        cloud.vm("tenant", "private", &["10.0.0.11"], THERE);
        cloud
    };
    let mut node = Node::in_mode(Mode::Vrf);
    node.settings.tenants.expose = TenantNetworks::All;
    node.converge(&with(""));
    assert!(node.announced().contains(&net("10.0.0.11/32")));
    expect_no_change(&node, &snapshot(&node, &with("type=l3 vni=1001")), "neutron-public is not exposed");
}

#[test]
fn in_any_cloud_mistyped_values_withdraw_nothing_and_announce_nothing_new() {
    let serving = Reached::new("announce something and are sound before the slip", 30);
    for_seeds(|rng| {
        let mut node =
            Node::in_mode(rng.choice([Mode::Vrf, Mode::L2vni, Mode::Dynamic, Mode::RouterVrfs]).unwrap());
        node.settings.tenants = Cloud::random_tenants(rng);
        let mut cloud = Cloud::random(rng, false);
        node.converge(&cloud);
        let (announced, tunnels) = (node.announced(), node.show("link vxlan-"));
        let is_sound =
            node.desire(&snapshot(&node, &cloud)).refusals.iter().all(|it| it.to_string().contains("many"));
        let keys = cloud.networks.iter_mut().map(|it| &mut it.vpn);
        for keys in keys.chain(cloud.routers.iter_mut().map(|it| &mut it.vpn)).filter(|_| rng.bool()) {
            *keys = keys.replace("vni=", "vni=x");
        }
        node.converge(&cloud);
        assert!(node.announced().is_superset(&announced));
        // A network that had lost its VNI to an empty one gets it when that one's claim goes.
        if is_sound {
            serving.count_if(!announced.is_empty());
            assert_eq!((node.announced(), node.show("link vxlan-")), (announced, tunnels));
        }
    });
}

#[test]
fn a_node_that_gets_its_first_vm_during_the_slip_prefers_the_network_in_use_to_the_empty_one() {
    for (mode, keys, newcomer) in [(Mode::Vrf, L3, "type=l3 vni=1001"), (Mode::L2vni, L2, "type=l2 vni=1001")]
    {
        assert_eq!(
            service(&serving(mode, &cloud(newcomer, keys))),
            service(&serving(mode, &cloud("", keys)))
        );
    }
}

#[test]
fn a_network_keeps_its_vni_if_the_new_one_is_taken_here_or_elsewhere_or_has_no_table() {
    for (mode, keys) in SERVED {
        let other = keys.replace("1001", "1002").replace("1:", "2:");
        let other = if other.contains(':') { other } else { other + " rt=2:2" };
        for place in [HERE, THERE] {
            let with = |vlan: &str| {
                let mut cloud = cloud(&other, vlan);
                cloud.vm("vm", "public", &["203.0.113.11"], place);
                cloud.networks[0].ofport = (place == HERE).then_some(1);
                cloud
            };
            let node = serving(mode, &with(keys));
            let slip = snapshot(&node, &with(&keys.replace("1001", "1002")));
            expect_no_change(
                &node,
                &slip,
                "neutron-vlan is served as before: neutron-public has VNI 1002 too",
            );
        }
    }
    let mut node = serving(Mode::Vrf, &cloud("", L3));
    node.add(Link::up(name("storage"), LinkKind::Vrf { table: 1002 }));
    let slip = snapshot(&node, &cloud("", "type=l3 vni=1002"));
    expect_no_change(&node, &slip, "neutron-vlan is served as before: VNI 1002 needs routing table");
}

#[test]
fn networks_that_share_a_vni_change_its_targets_once_they_agree() {
    let new = "type=l3 vni=1001 rt=7:7";
    let node = serving(Mode::Vrf, &both_in_use(L3, L3));
    for (public, vlan, refused) in [(new, L3, "public"), (L3, new, "vlan"), (new, "vni=1001", "public")] {
        let slip = both_in_use(public, vlan);
        expect_no_change(&node, &snapshot(&node, &slip), &format!("neutron-{refused} is served as before"));
        let mut node = node.clone();
        node.converge(&slip);
        node.converge(&both_in_use(new, new));
        assert_eq!(node.host, serving(Mode::Vrf, &both_in_use(new, new)).host);
    }
}

#[test]
fn a_valid_change_or_the_removal_takes_effect_even_after_a_slip_or_beside_a_newcomer() {
    for (mode, keys) in SERVED {
        for after in [String::new(), keys.replace("1001", "1002"), format!("{} rt=7:7", &keys[..16])] {
            for (public, slip) in [("", "vni=x"), ("type=l2 vni=1001", keys)] {
                let mut node = serving(mode, &cloud("", keys));
                node.converge(&cloud(public, slip));
                node.converge(&cloud(public, &after));
                assert_eq!(
                    service(&node),
                    service(&serving(mode, &cloud(public, &after))),
                    "{keys} to {after}"
                );
            }
        }
    }
}

#[test]
fn two_networks_can_swap_their_vnis_one_after_the_other() {
    let (one, two) = ("type=l2 vni=2001", "type=l2 vni=2002");
    let mut node = serving(Mode::L2vni, &both_in_use(one, two));
    node.converge(&both_in_use(two, two));
    node.converge(&both_in_use(two, one));
    assert_eq!(service(&node), service(&serving(Mode::L2vni, &both_in_use(two, one))));
}

#[test]
fn a_network_whose_annotation_is_refused_still_follows_its_vms() {
    let (mut node, mut slip) = (serving(Mode::Vrf, &cloud("", L3)), cloud("", "vni=x"));
    slip.vm("new", "vlan", &["198.51.100.12"], HERE);
    node.converge(&slip);
    assert_eq!(node.announced(), ["198.51.100.11/32", "198.51.100.12/32"].map(net).into());
    slip.ports.clear();
    node.converge(&slip);
    assert_eq!(node.show("1001"), [""; 0]);
}

#[test]
fn targets_that_frr_has_lost_before_they_were_recorded_are_not_guessed() {
    let mut node = serving(Mode::Vrf, &cloud("", L3));
    restart_frr(&mut node);
    node.converge(&cloud("", "type=l3 vni=1001 rt=1;2"));
    assert_eq!((node.show("advertise ipv"), node.announced().len()), (vec![], 0));
}

#[test]
fn targets_that_a_network_takes_from_its_vrf_are_recorded_in_the_same_pass() {
    let mut node = serving(Mode::Vrf, &both_in_use(L3, L3));
    restart_frr(&mut node);
    node.converge(&both_in_use(L3, "type=l3 vni=many"));
    assert_eq!(node.show(" served as ").len(), 1);
    assert!(node.announced().contains(&net("198.51.100.11/32")));
}

#[test]
fn a_network_stays_in_the_underlay_until_its_annotations_can_be_followed() {
    let node = serving(Mode::Dynamic, &both_in_use(L3, ""));
    for slip in ["type=l3", "type=l3 vni=10", "type=l2 vni=1001"] {
        expect_no_change(&node, &snapshot(&node, &both_in_use(L3, slip)), "neutron-vlan is served as before");
    }
}

const ROUTER_PORTS: [&str; 3] = ["router-gw", "router-private-0", "router-private-1"];

fn with_router(keys: &str) -> Cloud {
    let mut cloud = Cloud::small();
    let router = cloud.router("router", "public", &["203.0.113.2", "2001:db8:1::2"], HERE);
    (router.vpn, router.networks) = (keys.into(), vec!["private".into()]);
    cloud.vm("vm", "private", &["10.0.0.11", "2a00:1::11"], THERE);
    cloud
}

fn annotated(cloud: &Cloud, ports: &[&str], vni: &str, asn: &str) -> Snapshot {
    let mut rows: Dump = cloud.southbound();
    for port in ports {
        let keys = map([("neutron_bgpvpn:vni", vni), ("neutron_bgpvpn:as", asn)]);
        edit(&mut rows, "Port_Binding", port, "external_ids", keys);
    }
    cloud.snapshot_of(Evpn, &rows)
}

#[test]
fn a_router_goes_on_when_any_of_its_ports_is_mistyped_or_disagrees() {
    let cloud = with_router("vni=1001 as=65010");
    let node = serving(Mode::RouterVrfs, &cloud);
    for (vni, asn) in
        [("1OO1", "65010"), ("1001", "AS65010"), ("1000000", "65010"), ("1002", "65010"), ("1001", "1")]
    {
        for ports in [&ROUTER_PORTS[..1], &ROUTER_PORTS[1..2], &ROUTER_PORTS[..2], &ROUTER_PORTS[..]] {
            // All ports with one valid VNI are a change, and no slip.
            if (vni, ports.len()) != ("1002", 3) {
                let refusal = format!("router port {} is served as before", ports[0]);
                expect_no_change(&node, &annotated(&cloud, ports, vni, asn), &refusal);
            }
        }
    }
}

#[test]
fn a_router_moves_once_its_ports_agree_and_goes_with_its_annotations() {
    let cloud = with_router("vni=1001 as=65010");
    for keys in ["vni=1002 as=65010", ""] {
        let mut node = serving(Mode::RouterVrfs, &cloud);
        node.apply(&annotated(&cloud, &ROUTER_PORTS[..1], "1002", "65010"));
        node.converge(&with_router(keys));
        assert_eq!(service(&node), service(&serving(Mode::RouterVrfs, &with_router(keys))));
    }
}

#[test]
fn a_router_keeps_its_vni_if_it_does_not_fit_the_routers_of_the_new_one() {
    let mut cloud = with_router("vni=1001 as=65010");
    cloud.router("second", "vlan", &["198.51.100.2"], HERE).vpn = "vni=1002 as=65011".into();
    let refusal = "router port router-gw is served as before: another router has VNI 1002";
    expect_no_change(
        &serving(Mode::RouterVrfs, &cloud),
        &annotated(&cloud, &ROUTER_PORTS, "1002", "65010"),
        refusal,
    );
}
