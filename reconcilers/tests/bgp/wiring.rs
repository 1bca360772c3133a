//! What is built for an address, when, and how it is taken down again.

use reconcilers::bgp::{Outcome, Wait};
use reconcilers::net::Asn;
use reconcilers::plan::Change;
use reconcilers::settings::Driver::{Northbound, Southbound};
use reconcilers::settings::TenantNetworks;
use reconcilers::state::{Backend, HostObject, Instance, ReadFault, Route, Statement};
use testkit::cloud::{Cloud, HERE, THERE, edit, mac};
use testkit::simulator::{DRIVERS, Node, address, lines, name, net, route};

fn with_vm(network: &str, ips: &[&str]) -> Cloud {
    let mut cloud = Cloud::small();
    cloud.vm("vm", network, ips, HERE);
    cloud
}

#[test]
fn the_northbound_driver_wires_and_then_announces() {
    let mut node = Node::new(Northbound);
    node.converge(&Cloud::small());
    assert_eq!(
        lines(&node.converge(&with_vm("vlan", &["2001:db8:2::11"]))),
        [
            "+ route 2001:db8:2::11/128 dev br-ex.101 table 200",
            "+ rule 32000 to 2001:db8:2::11/128 lookup 200",
            &format!("+ neighbour 2001:db8:2::11 lladdr {} dev br-ex.101", mac("vm")),
            "+ ndp proxy 2001:db8:2:: dev br-ex.101",
            "+ address 2001:db8:2::11/128 dev bgp-nic",
        ]
    );
}

#[test]
fn the_last_address_of_a_vlan_takes_its_neighbour_and_proxy_with_it() {
    let mut node = Node::new(Northbound);
    node.converge(&Cloud::small());
    let bare = node.host.clone();
    node.converge(&with_vm("vlan", &["198.51.100.11", "2001:db8:2::11"]));
    node.converge(&Cloud::small());
    assert_eq!(node.host, bare);
}

#[test]
fn a_gateway_that_leaves_takes_every_route_of_its_subnets_with_it() {
    for driver in DRIVERS {
        let (mut node, mut cloud) = (Node::new(driver), Cloud::small());
        node.settings.tenants.expose = TenantNetworks::All;
        node.converge(&cloud);
        let bare = node.host.clone();
        cloud.router("r", "vlan", &["198.51.100.2", "2001:db8:2::2"], HERE).networks.push("private".into());
        cloud.vm("vm", "private", &["10.0.0.11"], THERE);
        node.converge(&cloud);
        assert_eq!(node.show(" via ").len(), 2);
        cloud.routers[0].gateway.chassis = Some(THERE);
        node.converge(&cloud);
        assert_eq!(node.host, bare);
    }
}

#[test]
fn an_address_waits_for_its_patch_port_and_holds_up_no_other() {
    for driver in DRIVERS {
        let (mut node, mut cloud) = (Node::new(driver), with_vm("public", &["203.0.113.11"]));
        cloud.vm("other", "vlan", &["198.51.100.11"], HERE);
        for ofport in [None, Some(-1)] {
            cloud.networks[0].ofport = ofport;
            node.converge(&cloud);
            assert_eq!(node.announced(), [net("198.51.100.11/32")].into());
            let status = &node.desire(&cloud.snapshot(driver)).addresses[&net("203.0.113.11/32")].status;
            assert!(matches!(status, Outcome::Waiting(Wait::PatchPort { .. })));
        }
        cloud.networks[0].ofport = Some(7);
        node.converge(&cloud);
        assert_eq!(node.announced().len(), 2);
    }
}

#[test]
fn a_renumbered_patch_port_moves_its_flows_and_nothing_else() {
    let (mut node, mut cloud) = (Node::new(Southbound), with_vm("public", &["203.0.113.11"]));
    node.converge(&cloud);
    cloud.networks[0].ofport = Some(9);
    let plan = lines(&node.converge(&cloud));
    assert!(plan.len() == 4 && plan.iter().all(|line| line[2..].starts_with("flow")), "{plan:#?}");
    assert_eq!([node.show("in_port=9").len(), node.show("in_port=1").len()], [2, 0]);
}

#[test]
fn the_patch_port_is_found_whatever_the_integration_bridge_is_called() {
    let cloud = with_vm("public", &["203.0.113.11"]);
    let (mut ovs, mut snapshot) = (cloud.ovs(), cloud.snapshot(Southbound));
    for table in ["Port", "Interface"] {
        edit(&mut ovs, table, "patch-provnet-public-to-br-int", "name", "patch-provnet-public-to-br-ovn");
    }
    snapshot.ovs = ovs.view();
    assert_eq!(Node::new(Southbound).desire(&snapshot).to_prefixes(), "203.0.113.11/32\n");
}

#[test]
fn an_announced_address_stays_while_its_wiring_cannot_be_read_or_repaired() {
    let (mut node, mut cloud) = (Node::new(Southbound), with_vm("public", &["203.0.113.11"]));
    node.converge(&cloud);
    cloud.vm("new", "public", &["203.0.113.12"], HERE);
    let flows: Vec<_> =
        node.host.objects.iter().filter(|o| matches!(o, HostObject::Flow(_))).cloned().collect();
    flows.into_iter().for_each(|flow| node.make(&Change::Remove(flow)));
    node.host
        .unreadable
        .push((Backend::Flows(name("br-ex")), ReadFault::Failed("connection refused".into())));
    let plan = node.converge(&cloud);
    assert_eq!(node.announced(), [net("203.0.113.11/32")].into());
    assert!(
        plan.waiting
            .iter()
            .all(|waiting| waiting.why.to_string() == "cannot read the flows of br-ex: connection refused")
    );
}

#[test]
fn an_operators_route_in_the_way_holds_back_one_address_and_is_named() {
    let (mut node, mut cloud) = (Node::new(Southbound), Cloud::small());
    node.converge(&cloud);
    let theirs = node.add(Route { protocol: 4, ..route(200, "203.0.113.11/32", "eth0") });
    cloud.vm("blocked", "public", &["203.0.113.11"], HERE);
    cloud.vm("free", "public", &["203.0.113.12"], HERE);
    let plan = node.converge(&cloud);
    assert_eq!(node.announced(), [net("203.0.113.12/32")].into());
    assert!(
        plan.waiting.iter().all(|waiting| waiting.why.to_string().starts_with(&theirs.to_string()))
            && node.has(theirs)
    );
}

#[test]
fn a_vlan_device_goes_with_its_network_unless_the_operator_uses_it() {
    let (mut node, mut cloud) = (Node::new(Southbound), with_vm("vlan", &["198.51.100.11"]));
    node.converge(&cloud);
    cloud.networks[1].tag = Some(102);
    node.converge(&cloud);
    assert_eq!(node.show("br-ex.101"), [""; 0]);
    assert_eq!(node.show("route 198"), ["route 198.51.100.11/32 dev br-ex.102 table 200"]);

    let theirs = node.add(address("br-ex.102", "192.0.2.1/24"));
    cloud.networks[1].tag = Some(103);
    let plan = node.converge(&cloud);
    assert!(node.has(theirs) && plan.foreign[0].object.to_string().starts_with("link br-ex.102"));
}

#[test]
fn bridges_with_long_alike_names_get_distinct_vlan_devices_with_their_own_neighbours() {
    let mut cloud =
        Cloud { mappings: "physnet1:br-provider-a,physnet2:br-provider-b".into(), ..Cloud::small() };
    cloud.provider("second", &["192.0.2.1/24"], "physnet2", Some(101));
    cloud.vm("one", "vlan", &["198.51.100.11"], HERE);
    cloud.vm("two", "second", &["192.0.2.11"], HERE);
    let mut node = Node::new(Northbound);
    node.converge(&cloud);
    assert!(node.show("neighbour 198.51.100.11")[0].ends_with("dev br-provide.101"));
    let other = node.show("neighbour 192.0.2.11")[0].rsplit(' ').next().unwrap().to_owned();
    assert_eq!(
        node.show(&format!("link {other} ")),
        [format!("link {other} (vlan 101 on br-provider-b) up")]
    );
    cloud.mappings = "physnet2:br-provider-b,physnet1:br-provider-a".into();
    assert!(lines(&node.converge(&cloud)).iter().all(|line| line[2..].starts_with("address")));
}

#[test]
fn a_bridge_that_is_no_longer_mapped_loses_our_rules_routes_and_flows() {
    let (mut node, mut cloud) =
        (Node::new(Northbound), with_vm("vlan", &["198.51.100.11", "2001:db8:2::11"]));
    node.converge(&cloud);
    cloud.mappings.clear();
    node.converge(&cloud);
    for kind in ["rule ", "route ", "flow ", "neighbour ", "br-ex.101", "fd53"] {
        assert_eq!(node.show(kind), [""; 0]);
    }
}

#[test]
fn a_missing_bridge_is_reported_and_never_created() {
    let cloud = Cloud { mappings: "oops, physnet1:br-gone".into(), ..with_vm("public", &["203.0.113.11"]) };
    let mut node = Node::new(Southbound);
    let notices = node.converge(&cloud).notices.join("\n");
    assert_eq!([node.show("br-gone"), node.show("203.0.113.11")].concat(), [""; 0]);
    assert!(
        notices.contains("ovs-vsctl add-br br-gone") && notices.contains("\"oops\" is skipped"),
        "{notices}"
    );
}

#[test]
fn the_leak_takes_the_default_instances_router_id_and_waits_without_one() {
    let (mut node, cloud) = (Node::new(Southbound), with_vm("public", &["203.0.113.11"]));
    let id = node.host.router_id.take();
    let plan = node.converge(&cloud);
    assert!(node.show("frr ").is_empty() && node.announced().len() == 1);
    assert!(plan.waiting[0].why.to_string().contains("set bgp_router_id"));
    node.host.router_id = id;
    node.converge(&cloud);
    assert_eq!(node.show("router-id"), ["frr router bgp 64999 vrf bgp-vrf > bgp router-id 192.0.2.1"]);
}

#[test]
fn a_default_instance_with_another_as_is_reported_and_left_alone() {
    let mut node = Node::new(Southbound);
    node.add(Statement::Router { instance: Instance { asn: Asn(65001), vrf: None } });
    let plan = node.converge(&Cloud::small());
    assert_eq!(node.show("frr "), ["frr router bgp 65001"]);
    assert!(plan.waiting[0].why.to_string().contains("\"router bgp 65001\""));
}
