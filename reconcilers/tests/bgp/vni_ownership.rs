//! Which devices, routes and FRR statements of the modes with VNIs are ours.

use reconcilers::net::{Asn, Family};
use reconcilers::plan::{Change, Object};
use reconcilers::settings::TenantNetworks;
use reconcilers::state::{
    Backend, Block, Direction, HostObject, Instance, Key, Link, LinkKind, OvsPort, ReadFault,
    RedistributeOptions, Route, RouteSource, Statement,
};
use testkit::cloud::{Cloud, HERE, THERE};
use testkit::simulator::{Mode, Node, address, lines, name, route};

use crate::ownership::Fate::{Kept, Listed, Removed};
use crate::ownership::{Site, neighbour, proxy, vlan};
use crate::routed::inside;

/// Returns a site on which `public` has a VM and a router in VNI 1001, annotated for every mode.
pub fn serving(mode: Mode) -> Site {
    let (mut node, mut cloud) = (Node::in_mode(mode), Cloud::small());
    node.settings.tenants.expose = TenantNetworks::All;
    cloud.annotate("public", if mode == Mode::L2vni { "type=l2 vni=1001" } else { "type=l3 vni=1001" });
    cloud.networks[0].dhcp = true;
    cloud.vm("vm", "public", &["203.0.113.11", "2001:db8:1::11"], HERE);
    let router = cloud.router("router", "public", &["203.0.113.2", "2001:db8:1::2"], HERE);
    (router.vpn, router.networks) = ("vni=1001 as=64999".into(), vec!["private".into()]);
    cloud.vm("tenant", "private", &["10.0.0.11"], THERE);
    Site::new(node, cloud)
}

/// Returns that site once the cloud no longer has the VNI.
fn leaving(mode: Mode) -> Site {
    Site { cloud: Cloud::small(), ..serving(mode) }
}

fn link(site: &Site, device: &str) -> Link {
    site.node.host.link(name(device)).unwrap().clone()
}

fn marked(link: Link) -> Link {
    Link { group: Some(Link::GROUP), ..link }
}

fn member(master: &str, link: Link) -> Link {
    Link { master: Some(name(master)), ..link }
}

fn vrf(device: &str, table: u32) -> Link {
    Link::up(name(device), LinkKind::Vrf { table })
}

fn tunnel(device: &str, vni: u32) -> Link {
    Link::up(
        name(device),
        LinkKind::Vxlan { vni: vni.try_into().unwrap(), local: [192, 0, 2, 1].into(), port: 4789 },
    )
}

fn veth(device: &str) -> Link {
    Link::up(name(device), LinkKind::Other { name: "veth".into() })
}

fn instance(vrf: &str) -> Instance {
    Instance { asn: Asn(64999), vrf: Some(name(vrf)) }
}

#[test]
fn a_device_that_is_not_wanted_needs_our_mark_or_a_master_of_ours() {
    let site = serving(Mode::Vrf);
    let (bridge, dummy) = (Link::up(name("br-7"), LinkKind::Bridge), Link::up(name("lo-7"), LinkKind::Dummy));
    for device in [vrf("vrf-7", 7), bridge.clone(), tunnel("vxlan-7", 7), dummy.clone(), veth("vlan-7")] {
        site.expect(device.clone(), Kept);
        site.expect(marked(device), Removed);
    }
    site.expect(veth("veth-vrf-7"), Removed);
    site.expect(marked(vrf("vrf-7", 8)), Kept);
    site.expect(marked(tunnel("vxlan-7", 8)), Kept);

    for (master, device) in
        [(vrf("vrf-7", 7), bridge.clone()), (vrf("vrf-7", 7), dummy), (bridge, tunnel("vxlan-7", 7))]
    {
        let joined = member(master.name.as_str(), device.clone());
        site.with(master.clone()).expect(joined.clone(), Kept);
        site.with(marked(master.clone())).expect(joined, Removed);
        site.with(marked(master)).expect(device, Kept);
    }
}

#[test]
fn an_unmarked_bridge_and_tunnel_are_adopted_only_if_they_serve_nothing_else() {
    let is_adopted = |others: Vec<HostObject>| {
        let Site { cloud, .. } = serving(Mode::L2vni);
        let mut node = Node::in_mode(Mode::L2vni);
        node.host.objects.extend(others);
        node.converge(&cloud);
        node.host.link(name("vxlan-1001")).is_some_and(Link::is_marked)
    };
    let (bridge, vxlan) = (Link::up(name("br-1001"), LinkKind::Bridge), tunnel("vxlan-1001", 1001));
    let pair = || vec![bridge.clone().into(), member("br-1001", vxlan.clone()).into()];
    assert!(is_adopted(vec![vxlan.clone().into()]));
    assert!(!is_adopted(vec![member("red", vxlan.clone()).into()]));
    let others: [(HostObject, _); 6] = [
        (vlan("eth0", 7).into(), true),
        (address("br-1001", "fe80::1/64").into(), true),
        (address("br-1001", "169.254.0.1/16").into(), false),
        (address("br-1001", "2001:db8:9::1/64").into(), false),
        (vlan("br-1001", 7).into(), false),
        (member("br-1001", veth("theirs")).into(), false),
    ];
    for (other, expected) in others {
        assert_eq!(is_adopted([pair(), vec![other.clone()]].concat()), expected, "{other}");
    }
}

#[test]
fn a_provider_bridge_may_have_the_name_of_a_vnis_bridge() {
    let mut cloud = Cloud { mappings: "physnet1:br-7".into(), ..Cloud::small() };
    cloud.networks.clear();
    let (mut ovs, mut node) = (cloud.ovs(), Node::in_mode(Mode::Dynamic));
    testkit::cloud::edit(&mut ovs, "Bridge", "br-ex", "name", "br-7");
    let mut snapshot = cloud.snapshot(node.settings.driver);
    snapshot.ovs = ovs.view();
    node.add(Link { up: false, ..Link::up(name("br-7"), LinkKind::Other { name: "openvswitch".into() }) });
    node.apply(&snapshot);
    assert!(node.host.link(name("br-7")).unwrap().up);
}

#[test]
fn on_a_pair_only_what_we_would_put_on_its_inner_end_is_ours() {
    let (site, inner) = (serving(Mode::Vrf), inside("public"));
    let outer = inner.replace("vrf", "ovs");
    let host = route(1001, "203.0.113.99/32", &inner);
    let objects: [(HostObject, _); 13] = [
        (host.into(), Removed),
        (Route { protocol: 4, ..host }.into(), Kept),
        (Route { protocol: Route::KERNEL, ..host }.into(), Kept),
        (Route { table: 7, ..host }.into(), Kept),
        (route(1001, "203.0.113.99/32", &outer).into(), Kept),
        (neighbour(&inner, "203.0.113.99").into(), Removed),
        (proxy(&inner, "2001:db8:9::").into(), Removed),
        (neighbour("br-1001", "203.0.113.99").into(), Kept),
        (address(&inner, "192.0.2.9/32").into(), Removed),
        (address(&inner, "fe80::9/64").into(), Removed),
        (address(&inner, "169.254.9.9/16").into(), Kept),
        (address(&inner, "2001:db8:9::9/64").into(), Kept),
        (address(&outer, "fe80::9/64").into(), Kept),
    ];
    for (object, fate) in objects {
        site.expect(object, fate);
    }
    let port = |device: &str| {
        let port = site.node.host.ovs_ports().next().unwrap().clone();
        OvsPort { name: name(device), ..port }
    };
    site.expect(port("veth-ovs-7"), Removed);
    site.expect(port("veth-vrf-7"), Kept);
}

#[test]
fn the_evpn_driver_owns_the_hosts_on_its_dummy_and_no_address_on_its_pair() {
    let site = serving(Mode::RouterVrfs);
    let kernels = |to| Route { protocol: Route::KERNEL, ..route(1001, to, "lo-1001") };
    site.expect(address("lo-1001", "10.0.0.99/32"), Removed);
    site.expect(address("lo-1001", "10.0.0.99/24"), Kept);
    site.expect(address("veth-vrf-1001", "10.0.0.99/32"), Kept);
    site.expect(kernels("10.0.0.99/32"), Removed);
    site.expect(kernels("10.9.0.0/24"), Kept);
    let mut site = site;
    site.cloud.routers.clear();
    site.expect(proxy("br-ex", "2001:db8:1::"), Removed);
    let theirs = proxy("br-ex", "2001:db8:9::");
    site.with(route(77, "2001:db8:9::2/128", "eth0")).expect(theirs, Listed);
    site.with(Route { protocol: 4, ..route(1001, "2001:db8:9::2/128", "veth-vrf-1001") })
        .expect(theirs, Listed);
}

#[test]
fn a_vrf_stays_for_what_the_operator_has_put_in_it_and_not_for_what_the_kernel_or_frr_have() {
    let (site, inner) = (leaving(Mode::Vrf), inside("public"));
    let import =
        Statement::ImportVrf { instance: instance("red"), family: Family::Ipv4, vrf: name("vrf-1001") };
    let (family, source) = (Family::Ipv4, RouteSource::Kernel);
    let options = RedistributeOptions { customised: true, ..Default::default() };
    let tuned = Statement::Redistribute { instance: instance("vrf-1001"), family, source, options };
    let through = |protocol| Route { protocol, ..route(1001, "10.9.0.0/24", "br-1001") };
    let others: [(HostObject, _); 10] = [
        (through(186).into(), Removed),
        (through(Route::KERNEL).into(), Removed),
        (address("br-1001", "fe80::9/64").into(), Removed),
        (through(4).into(), Listed),
        (address("br-1001", "192.0.2.9/32").into(), Listed),
        (address(&inner.replace("vrf", "ovs"), "192.0.2.9/24").into(), Listed),
        (member("vrf-1001", veth("theirs")).into(), Listed),
        (vlan("br-1001", 7).into(), Listed),
        (import.into(), Listed),
        (tuned.into(), Listed),
    ];
    for (other, fate) in others {
        site.with(other).expect(link(&site, "vrf-1001"), fate);
    }
}

#[test]
fn a_vrf_that_is_to_be_kept_keeps_its_backstop_and_instance_and_loses_its_tunnel() {
    let mut site = leaving(Mode::Vrf);
    site.node.settings.evpn.delete_vrf_on_disconnect = false;
    site.expect(Route::unreachable_default(1001, Family::Ipv4), Kept);
    site.expect(Statement::Router { instance: instance("vrf-1001") }, Kept);
    site.expect(link(&site, "vxlan-1001"), Removed);

    let mut site = serving(Mode::Vrf);
    site.node.settings.evpn.delete_vrf_on_disconnect = false;
    site.expect(target("vrf-1001"), Removed);
}

#[test]
fn devices_that_show_frrs_blocks_to_be_ours_stay_while_frr_cannot_be_read_or_is_not_loaded() {
    let reasons: [fn(&mut Node); 2] = [
        |node| node.host.unreadable.push((Backend::Frr, ReadFault::Failed("it is restarting".into()))),
        |node| {
            node.make(&Change::Remove(
                Statement::Router { instance: Instance { asn: Asn(64999), vrf: None } }.into(),
            ))
        },
    ];
    for (mode, device) in [(Mode::Vrf, "vrf-1001"), (Mode::L2vni, "br-1001")] {
        for reason in reasons {
            let mut site = leaving(mode);
            site.expect(link(&site, device), Removed);
            reason(&mut site.node);
            site.expect(link(&site, device), Kept);
            site.expect(link(&site, &inside("public")), Removed);
        }
    }
}

fn target(vrf: &str) -> Statement {
    Statement::Target {
        instance: instance(vrf),
        vni: None,
        direction: Direction::Import,
        value: "1:9".parse().unwrap(),
    }
}

#[test]
fn statements_are_ours_in_the_blocks_of_our_devices_unless_we_never_write_their_kind() {
    let site = serving(Mode::Vrf);
    site.expect(target("vrf-1001"), Removed);
    site.expect(target("vrf-7"), Kept);
    site.with(vrf("vrf-7", 7)).expect(target("vrf-7"), Kept);
    site.expect(Statement::Other { block: Block::Router(name("vrf-1001")) }, Kept);
    serving(Mode::RouterVrfs).expect(target("vrf-1001"), Kept);

    let mut lost = site.clone();
    for device in ["vrf-1001", "br-1001", "vxlan-1001"] {
        lost.node.make(&Change::Remove(link(&site, device).into()));
    }
    lost.expect(target("vrf-1001"), Removed);
    lost.with(vrf("vrf-1001", 8)).expect(target("vrf-1001"), Kept);
}

#[test]
fn an_empty_block_goes_unless_its_device_exists_and_stays() {
    let (block, site) = (|vrf| Statement::Vrf { vrf: name(vrf) }, serving(Mode::Vrf));
    site.expect(block("vrf-1001"), Kept);
    site.expect(block("vrf-7"), Removed);
    site.with(vrf("vrf-7", 7)).expect(block("vrf-7"), Kept);
    site.with(Statement::Router { instance: instance("vrf-7") }).expect(block("vrf-7"), Kept);
    site.with(Statement::Other { block: Block::Vrf(name("vrf-7")) }).expect(block("vrf-7"), Kept);
    let mut lost = site.clone();
    lost.node.host.objects = Node::in_mode(Mode::Vrf).host.objects;
    lost.expect(block("vrf-1001"), Removed);
    lost.with(Statement::Router { instance: instance("vrf-1001") }).expect(block("vrf-1001"), Kept);

    let (site, device) = (leaving(Mode::Vrf), name(&inside("public")));
    site.expect(block("vrf-1001"), Removed);
    site.with(member("vrf-1001", veth("theirs"))).expect(block("vrf-1001"), Kept);
    site.expect(Statement::Interface { device }, Removed);
    site.with(Statement::Other { block: Block::Interface(device) })
        .expect(Statement::Interface { device }, Kept);
}

#[test]
fn an_instance_and_its_router_id_stay_for_the_operators_lines() {
    let site = leaving(Mode::Vrf).with(Statement::Other { block: Block::Router(name("vrf-1001")) });
    site.expect(Statement::Router { instance: instance("vrf-1001") }, Kept);
    site.expect(Statement::RouterId { instance: instance("vrf-1001"), id: [192, 0, 2, 1].into() }, Kept);
}

#[test]
fn a_removal_is_shown_under_the_heading_that_its_addition_had() {
    for mode in [Mode::Vrf, Mode::RouterVrfs, Mode::LocalOvn] {
        let Site { mut node, mut cloud } = serving(mode);
        let desired = node.desire(&cloud.snapshot(node.settings.driver));
        (cloud.ports, cloud.routers) = Default::default();
        let plan = node.converge(&cloud);
        assert!(plan.actions.len() > 10, "{:#?}", lines(&plan));
        for action in &plan.actions {
            let key = action.change.object().key();
            // These serve several subjects, and are added under the first.
            if !matches!(key, Key::Flow(_) | Key::NdpProxy(..) | Key::Statement(_)) {
                assert_eq!(action.subject, desired.objects.get(&key).unwrap().subject, "{}", action.change);
            }
        }
    }
}

#[test]
fn either_part_of_a_tunnel_speaks_for_the_instance_of_a_lost_vrf() {
    let site = leaving(Mode::Vrf);
    site.expect(Statement::KnownVrf { vrf: name("vrf-1001") }, Kept);
    for lost in ["br-1001", "vxlan-1001"] {
        let rest = site.clone().without(link(&site, "vrf-1001")).without(link(&site, lost));
        rest.expect(Statement::Router { instance: instance("vrf-1001") }, Removed);
    }
}
