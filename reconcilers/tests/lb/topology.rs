//! Routers, networks and floating IPs that are not the plain ones, and other releases of Neutron and OVN.

use std::sync::Arc;

use reconcilers::lb::{self, LbObject, OctaviaState, Planner};
use reconcilers::openstack::BalancerTree;
use serde_json::json;
use testkit::lb::{World, pairs, set};

fn fronts(world: &World, lb: reconcilers::db::Uuid) -> Vec<String> {
    world.column(lb, "tcp", "vips").into_keys().collect()
}

#[test]
fn no_device_owner_of_a_router_interface_detaches_anything() {
    for owner in [
        Some("network:router_interface_distributed"),
        Some("network:ha_router_replicated_interface"),
        Some("network:router_centralized_snat"),
        Some("network:of_a_later_release"),
        None,
    ] {
        let (mut world, _) = World::serving();
        ["10.0.1.1", "fd00:1::1", "10.0.2.1"].into_iter().for_each(|address| world.relabel(address, owner));
        assert_eq!(world.settle(), [], "{owner:?}");
    }
}

#[test]
fn routers_and_gateways_are_found_without_any_label() {
    for is_pinned in [false, true] {
        let (mut world, service) = World::serving();
        world.service("203.0.113.50");
        if is_pinned {
            world.pin("main");
            world.pin("other");
        }
        world.settle();
        for table in ["Logical_Switch_Port", "Logical_Router_Port"] {
            world.table(table).values_mut().for_each(|row| row["external_ids"] = json!(["map", []]));
        }
        assert_eq!(world.settle(), []);
        assert_eq!(world.attachments(world.rows_of(service.lb)[0]), ["main", "near", "web"]);
    }
}

#[test]
fn a_router_of_other_software_gets_no_row() {
    let (mut world, _) = World::serving();
    world.interface("other", "10.0.1.2");
    world.at(world.named("other"))["name"] = json!("bgp-lr-main");
    assert_eq!(world.settle(), []);
}

#[test]
fn every_address_of_a_router_port_counts() {
    for (vip, member) in [("10.0.1.50", "10.0.4.11"), ("fd00:1::50", "3fff::11")] {
        let mut world = World::example();
        world.network("dual", &["10.0.4.0/24", "3fff::/64"]);
        let port = world.interface("main", "10.0.4.1");
        world.at(port)["networks"] = json!(["set", ["10.0.4.1/24", "3fff::1/64"]]);
        let [clients, members] = [vip, member].map(|address| world.balancer(address));
        world.settle();
        for lb in [clients, members] {
            let attached = world.attachments(world.rows_of(lb)[0]);
            assert!(
                ["dual", "main", "web"].iter().all(|name| attached.contains(&name.to_string())),
                "{attached:?}"
            );
        }
    }
}

#[test]
fn a_nested_router_has_the_row_for_its_own_networks_and_not_for_its_gateway() {
    let (mut world, outer) = World::serving();
    world.router("inner");
    world.router_port("inner", "10.0.1.9", true);
    world.pin("inner");
    world.network("deep", &["10.0.6.0/24"]);
    world.interface("inner", "10.0.6.1");
    let inside = world.balancer("10.0.6.50");
    world.settle();
    assert_eq!(world.attachments(world.rows_of(outer.lb)[0]), ["main", "near", "web"]);
    assert_eq!(world.attachments(world.rows_of(inside)[0]), ["deep", "inner"]);

    world.member(outer.pool, "10.0.6.11");
    world.settle();
    assert_eq!(world.attachments(world.rows_of(outer.lb)[0]), ["deep", "inner", "main", "near", "web"]);
    assert_eq!(world.plan().notices, [""; 0]);
}

#[test]
fn the_nat_row_decides_a_floating_ip_and_not_the_ports_note() {
    let (mut world, service) = World::serving();
    let nat = world.floating_ip("203.0.113.50", "10.0.1.50");
    let port = world.switch_port(world.port_at("10.0.1.50").unwrap()).unwrap();
    let with = |change: &dyn Fn(&mut World)| {
        let mut world = world.clone();
        change(&mut world);
        world.settle();
        fronts(&world, service.lb)[1..].to_vec()
    };
    let served = ["203.0.113.50:80"];
    assert_eq!(with(&|world| world.set_entry(port, "neutron:port_fip", None)), served);
    assert_eq!(with(&|world| world.set_entry(port, "neutron:port_fip", Some("203.0.113.99"))), served);
    assert_eq!(with(&|world| world.set_entry(nat, "neutron:fip_port_id", None)), served);
    assert_eq!(with(&|world| world.at(nat)["logical_port"] = json!(["set", []])), served);
    assert_eq!(with(&|world| world.remove(nat)), [""; 0]);
    // The user's own port can have a second address, with a floating IP of its own.
    assert_eq!(with(&|world| world.at(nat)["logical_ip"] = json!("10.0.1.51")), [""; 0]);
    assert_eq!(
        with(&|world| _ = world.floating_ip("198.51.100.50", "10.0.1.50")),
        ["198.51.100.50:80", served[0]]
    );
}

#[test]
fn a_vips_floating_ip_that_is_distributed_to_nowhere_is_centralised() {
    let (mut world, service) = World::serving();
    let nat = world.floating_ip("203.0.113.50", "10.0.1.50");
    world.settle();
    assert_eq!(set(&world.at(nat)["logical_port"]).len(), 1);
    world.at(nat)["external_mac"] = json!("fa:16:3e:00:00:02");
    assert_eq!(world.settle().len(), 1);
    assert!(set(&world.at(nat)["external_mac"]).is_empty());
    assert_eq!(fronts(&world, service.lb), ["10.0.1.50:80", "203.0.113.50:80"]);
}

#[test]
fn neutron_is_asked_to_distribute_a_members_floating_ip_unless_it_says_that_it_never_does() {
    for (flag, requests) in [(Some("True"), 1), (None, 1), (Some("False"), 0)] {
        let (mut world, service) = World::serving();
        let global = world.rows("NB_Global").next().unwrap().0;
        world.set_entry(global, "neutron:fip-distributed", flag);
        world.floating_ip("203.0.113.50", "10.0.1.50");
        world.floating_ip("203.0.113.11", "10.0.1.11");
        world.settle();
        world.delete(service.lb);
        let asked = world.settle().into_iter().filter(|it| matches!(it.object(), LbObject::Refresh { .. }));
        assert_eq!(asked.count(), requests, "{flag:?}");
    }
}

#[test]
fn a_members_nat_row_is_left_alone_in_a_cloud_that_centralises_every_floating_ip() {
    let (mut world, _) = World::serving();
    let global = world.rows("NB_Global").next().unwrap().0;
    world.set_entry(global, "neutron:fip-distributed", Some("False"));
    world.floating_ip("203.0.113.50", "10.0.1.50");
    let nat = world.floating_ip("203.0.113.11", "10.0.1.11");
    world.at(nat)["external_mac"] = json!(["set", []]);
    assert!(world.settle().iter().all(|change| !matches!(change.object(), LbObject::Nat(_))));
}

#[test]
fn members_on_the_switch_of_a_segment_are_probed_and_their_source_port_goes_with_them() {
    let (mut world, service, _) = World::monitoring();
    world.segmented_vlan("split", "10.0.7.0/24");
    let member = world.member(service.pool, "10.0.7.11");
    world.settle();
    assert_eq!(world.status(member), "ACTIVE ERROR");

    let before = world.inputs();
    let port = world.machine("10.0.7.11");
    assert!(lb::affected(&before, &world.inputs()).contains(&service.lb));
    world.settle();
    assert_eq!(world.status(member), "ACTIVE ONLINE");
    assert_eq!(
        world.column(service.lb, "tcp", "ip_port_mappings")["10.0.7.11"],
        format!("{port}:10.0.7.101")
    );

    world.delete(member);
    world.settle();
    assert_eq!(world.port_at("10.0.7.101"), None);
}

#[test]
fn a_vip_on_the_switch_of_a_segment_needs_no_port_in_ovn() {
    let mut world = World::example();
    world.segmented_vlan("split", "10.0.7.0/24");
    let service = world.service("10.0.7.50");
    world.settle();
    assert!(world.plan().is_converged() && world.status(service.lb).starts_with("ACTIVE"));
    world.delete(service.lb);
    world.settle();
    assert_eq!((world.status(service.lb), world.port_names()), ("gone".into(), vec![]));
}

#[test]
fn a_check_that_starts_offline_is_no_failure_until_its_probes_have_had_their_time() {
    for (version, age, member, is_due_again) in [
        ("26.09.0-21.10.0-81.12", 3, "OFFLINE", true),
        ("26.03.90-21.9.0-81.12", 20, "OFFLINE", true),
        ("26.09.0-21.10.0-81.12", 21, "ERROR", false),
        ("26.03.2-21.8.0-80.11", 3, "ERROR", false),
    ] {
        let (mut world, service, _) = World::monitoring();
        let global = world.rows("NB_Global").next().unwrap().0;
        world.at(global)["options"] = json!(["map", [["northd_internal_version", version]]]);
        world.probe("10.0.1.11", "offline");
        let mut inputs = world.inputs();
        let tree =
            BalancerTree { age: Some(age), ..BalancerTree::clone(inputs.api.tree(service.lb).unwrap()) };
        inputs.api.balancers.insert(service.lb, OctaviaState::Found(Arc::new(tree)));

        let planner = Planner::of_all(&inputs);
        let (text, row) = (planner.to_text(), world.row(service.lb, "tcp"));
        assert!(text.contains(&format!("member {}: {member}", service.members[0])), "{version}: {text}");
        assert_eq!((text.contains("DEGRADED"), planner.awaits_probes()), (!is_due_again, is_due_again));
        // It must stay a backend, or it would never be probed.
        assert!(text.contains(&pairs(&row["vips"])["10.0.1.50:80"]));
    }
}
