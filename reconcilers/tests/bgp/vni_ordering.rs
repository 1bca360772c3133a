//! The order in which VNIs are changed and taken down.

use reconcilers::state::{HostObject, Link, Route, Statement, Sysctl, SysctlKey};
use testkit::cloud::{Cloud, HERE};
use testkit::simulator::{Mode, Node, name, net, route};

use crate::ordering::Order;
use crate::ownership::Site;
use crate::routed::inside;
use crate::vni_ownership::serving;

fn emptied(site: Site) -> Order {
    site.after(|cloud| *cloud = Cloud::small())
}

/// Returns a serving site that also has `vlan`, with a VM on it.
fn with_second(mode: Mode, keys: &str) -> Site {
    let Site { node, mut cloud } = serving(mode);
    cloud.annotate("vlan", keys);
    cloud.vm("tagged", "vlan", &["198.51.100.11", "2001:db8:2::11"], HERE);
    Site::new(node, cloud)
}

#[test]
fn a_routed_vni_goes_from_its_announcements_to_its_vrf() {
    let order = emptied(serving(Mode::Vrf).with(Statement::Vrf { vrf: name("vrf-1001") }));
    let pair = format!("- link {}", inside("public"));
    order.chain(&[
        "- route 10.0.0.11",
        "- route 203.0.113.2/",
        "- neighbour 203.0.113.2 ",
        "- flow",
        "- ovs port",
    ]);
    order.chain(&["- ovs port", &pair, "> advertise", "> redistribute", "> vni 1001", "- link vxlan-1001"]);
    order.chain(&["- link vxlan-1001", "- link br-1001", "- link vrf-1001"]);
    order.chain(&["- link br-1001", "- route unreachable"]);
    order.chain(&["- ndp proxy", "- route 2001:db8:1::2/"]);
    order.apart("- route unreachable", "- link vrf-1001");
    order.apart("- route 203.0.113.11", "- route 203.0.113.2/");
}

#[test]
fn an_unmarked_pair_goes_after_the_bridge_as_it_is_the_proof_for_the_rest() {
    let mut site = serving(Mode::Vrf);
    for link in Vec::from_iter(site.node.host.links().cloned()) {
        site.node.replace(Link { group: None, ..link });
    }
    emptied(site).chain(&["- link br-1001", &format!("- link {}", inside("public")), "- link vrf-1001"]);
}

#[test]
fn a_bridged_vni_loses_its_lines_then_its_block_then_its_tunnel() {
    let Site { node, mut cloud } = serving(Mode::L2vni);
    cloud.annotate("public", "type=l2 vni=1001 rt=1:2");
    let plan = emptied(Site::new(node, cloud)).0;
    let position = |is: fn(&Statement) -> bool| {
        plan.actions
            .iter()
            .position(|it| matches!(it.change.object(), HostObject::Statement(s) if is(s)))
            .unwrap()
    };
    let block = position(|it| matches!(it, Statement::BridgedVni { .. }));
    assert!(plan.actions[block].after.contains(&position(|it| matches!(it, Statement::Target { .. }))));
    Order(plan).chain(&["- frr*vni 1001", "- link vxlan-1001"]);
}

#[test]
fn the_evpn_driver_withdraws_a_host_before_its_subnet_and_a_proxy_before_its_gateway() {
    let kernels = Route { protocol: Route::KERNEL, ..route(1001, "203.0.113.2/32", "lo-1001") };
    let order = emptied(serving(Mode::RouterVrfs).with(kernels));
    order.chain(&["- address 10.0.0.11", "- route 10.0.0.0/24", "- route 203.0.113.2/32 dev veth"]);
    order.chain(&["- ndp proxy", "- route 2001:db8:1::2/", "- flow", "- link lo-1001", "- link vrf-1001"]);
    order.apart("- route 10.0.0.0/24", "- route 203.0.113.2/32 dev lo-1001");
    order.apart("- link lo-1001", "- link br-1001");
}

#[test]
fn two_vnis_go_apart_but_for_the_flows_that_they_share_a_bridge_with() {
    let order = emptied(with_second(Mode::Vrf, "type=l3 vni=1002"));
    order.chain(&["- route 198.51.100.11", "- flow", "- ovs port"]);
    order.apart("- link vxlan-1001", "- link vrf-1002");
}

#[test]
fn many_vnis_go_in_the_same_order_with_dependencies_in_proportion() {
    let emptied = |count: u16| {
        let mut cloud = Cloud::small();
        for n in 0..count {
            let (network, vm) = (format!("network{n}"), format!("vm{n}"));
            // All have the same address.
            cloud.provider(&network, &["192.0.2.1/24"], "physnet1", Some(200 + n));
            cloud.annotate(&network, &format!("type=l3 vni={}", 1001 + n));
            cloud.vm(&vm, &network, &["192.0.2.11"], HERE);
        }
        emptied(Site::new(Node::in_mode(Mode::Vrf), cloud))
    };
    let (some, more) = (emptied(17), emptied(34));
    some.chain(&["- route 192.0.2.11", "- neighbour 192.0.2.11 ", "- flow"]);
    some.chain(&["- flow", "- ovs port*tag 216", "- link vxlan-1017", "- link vrf-1017"]);
    some.apart("- link vxlan-1001", "- link vrf-1002");
    let edges = |order: &Order| order.0.actions.iter().map(|action| action.after.len()).sum::<usize>();
    assert!(10 * edges(&more) <= 21 * edges(&some), "{} and {}", edges(&some), edges(&more));
}

#[test]
fn the_underlay_and_a_vni_of_one_node_go_apart() {
    let order = with_second(Mode::Dynamic, "").after(|cloud| cloud.ports.clear());
    order.chain(&["- address 198", "- neighbour 198", "- rule*198", "- route 198"]);
    order.apart("- ndp proxy*br-ex.101", "- route 2001:db8:1::11");
    order.apart("- route 203.0.113.11", "- route 198");
}

#[test]
fn a_network_that_moves_is_withdrawn_before_its_flows_or_its_pair_lead_elsewhere() {
    let order = with_second(Mode::Dynamic, "").after(|cloud| cloud.annotate("vlan", "type=l3 vni=1002"));
    order.chain(&["- address 198.51.100.11", "~ flow"]);
    order.chain(&["- address 198.51.100.11", "+ route 198.51.100.11"]);

    let order = serving(Mode::Vrf).after(|cloud| cloud.annotate("public", "type=l3 vni=1002"));
    order.chain(&["- route 203.0.113.11", &format!("~ link {}", inside("public"))]);
}

#[test]
fn a_new_gateway_or_target_comes_before_the_old_goes_and_a_vni_is_unrouted_before_it_is_bridged() {
    let Site { node, mut cloud } = serving(Mode::Vrf);
    cloud.annotate("public", "type=l3 vni=1001 it=1:2");
    let site = Site::new(node, cloud);
    let order = site.clone().after(|cloud| {
        cloud.annotate("public", "type=l3 vni=1001 it=1:3");
        cloud.networks[0].subnets[0] = net("203.0.113.254/24");
    });
    order.chain(&["+ frr*import 1:3", "- frr*import 1:2"]);
    order.chain(&["+ address 203.0.113.254", "- address 203.0.113.1/"]);

    let order = site.with(testkit::simulator::address(&inside("public"), "2001:db8:9::9/128"));
    let order = order.after(|cloud| cloud.networks[0].subnets[0] = net("203.0.113.254/24"));
    order.apart("+ address 203.0.113.254", "- address 2001:db8:9::9");

    let order = serving(Mode::Dynamic).after(|cloud| cloud.annotate("public", "type=l2 vni=1001 rt=1:2"));
    order.chain(&["- frr vrf vrf-1001 > vni 1001", "+ frr*evpn > vni 1001"]);
}

#[test]
fn only_the_underlays_flows_wait_for_their_successors() {
    let site = with_second(Mode::Dynamic, "");
    site.clone().after(|cloud| cloud.networks[1].ofport = Some(9)).chain(&["+ flow", "- flow"]);
    site.after(|cloud| cloud.networks[0].ofport = Some(9)).apart("+ flow", "- flow");
}

#[test]
fn a_repair_does_not_wait_for_a_withdrawal() {
    let mut site = serving(Mode::Vrf);
    site.node.replace(Sysctl { key: SysctlKey::ProxyArp(name(&inside("public"))), value: 0 });
    site.after(|cloud| drop(cloud.ports.remove(0))).apart("- route 203.0.113.11", "sysctl");
}

#[test]
fn a_lost_bridge_is_made_again_without_waiting_for_zebra() {
    let site = serving(Mode::Dynamic);
    let bridge = site.node.host.link(name("br-1001")).unwrap().clone();
    let order = site.without(bridge).after(|cloud| cloud.annotate("public", "type=l2 vni=1001"));
    order.apart("- frr vrf vrf-1001 > vni 1001", "+ link br-1001");
}
