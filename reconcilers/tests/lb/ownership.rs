//! Which Neutron ports are ours, and when they may go.

use reconcilers::db::Uuid;
use reconcilers::lb::{Inputs, LbObject, OctaviaState, plan_all};
use reconcilers::openstack::Port;
use serde_json::json;
use testkit::lb::World;

fn removes(inputs: &Inputs, port: Uuid) -> bool {
    let is_port = |object: &LbObject| matches!(object, LbObject::Port(it) if it.id == Some(port));
    plan_all(inputs).actions.iter().any(|it| it.change.is_removal() && is_port(it.change.object()))
}

fn source_port(world: &mut World, address: &str) -> Uuid {
    let name = format!("ovn-lb-hm-{}", world.subnet_of(address));
    world.port(address, &name, "ovn-lb-hm:distributed", &name)
}

fn hide_from_ovn(world: &mut World, port: Uuid) {
    world.remove(world.switch_port(port).unwrap());
}

#[test]
fn a_port_is_ours_by_its_name_or_by_its_owner_and_device_together() {
    let mut world = World::example();
    let (lb, subnet, other) = (world.fresh_id(), world.subnet_of("10.0.1.5"), world.subnet_of("10.0.2.5"));
    let (device, source) = (format!("lb-{lb}"), format!("ovn-lb-hm-{subnet}"));
    for (name, owner, device, expected) in [
        (&*format!("ovn-lb-vip-additional-1-{lb}"), "", "", (Some(lb), None)),
        ("renamed", "ovn-lb:vip", &device, (Some(lb), None)),
        ("amphora", "Octavia", &device, (None, None)),
        (&source, "network:distributed", "", (None, Some(subnet))),
        (&source, "compute:nova", "", (None, None)),
        (&format!("ovn-lb-hm-{other}"), "ovn-lb-hm:distributed", "", (None, None)),
    ] {
        let id = world.port("10.0.1.5", name, owner, device);
        let port: Port = serde_json::from_value(world.at(id).clone()).unwrap();
        assert_eq!((port.made_for(), port.monitored_subnet()), expected, "{name} of {owner}");
    }
}

#[test]
fn a_vip_port_without_a_balancer_stays_if_anything_speaks_against_its_removal() {
    let (mut world, _) = World::serving();
    let port = world.failed_create("10.0.1.60");
    assert!(removes(&world.inputs(), port));
    let objections: [fn(&mut World, Uuid); 7] = [
        |world, port| world.at(port)["description"] = json!(""),
        |world, _| _ = world.floating_ip("203.0.113.60", "10.0.1.60"),
        |world, _| world.table("loadbalancers").clear(),
        |world, port| world.at(port)["device_owner"] = json!("compute:nova"),
        |world, port| world.at(port)["device_id"] = json!("a server"),
        |world, _| _ = world.balancer("10.0.1.60"),
        hide_from_ovn,
    ];
    for (n, object) in objections.into_iter().enumerate() {
        let mut world = world.clone();
        object(&mut world, port);
        assert!(!removes(&world.inputs(), port), "objection {n}");
    }
}

#[test]
fn an_unused_source_port_stays_while_anything_is_in_doubt() {
    let (mut world, service) = World::serving();
    let port = source_port(&mut world, "10.0.2.5");
    assert!(removes(&world.inputs(), port));
    let mut doubts = [(); 3].map(|()| world.inputs());
    doubts[0].api.listed = false;
    doubts[1].nb.stale = Some("disconnected".into());
    doubts[2].api.balancers.insert(service.lb, OctaviaState::Unreadable("HTTP 403".into()));
    assert_eq!(doubts.map(|inputs| removes(&inputs, port)), [false; 3]);
    hide_from_ovn(&mut world, port);
    assert!(!removes(&world.inputs(), port));
}

#[test]
fn a_source_port_that_ovn_lacks_stays_even_during_a_request() {
    let (mut world, service, _) = World::monitoring();
    let twin = source_port(&mut world, "10.0.1.5");
    world.update(service.lb, json!({}));
    assert!(removes(&world.inputs(), twin));
    hide_from_ovn(&mut world, twin);
    assert!(!removes(&world.inputs(), twin));
}

#[test]
fn a_source_port_outlives_its_user_for_a_balancer_that_is_about_to_probe_its_subnet() {
    for (member, is_being_deleted, stays) in
        [("10.0.1.11", false, true), ("10.0.1.11", true, false), ("10.0.2.11", false, false)]
    {
        let (mut world, first, _) = World::monitoring();
        let port = world.port_at("10.0.1.101").unwrap();
        let second = world.balancer("10.0.1.60");
        let pool = world.pool(second, "TCP");
        world.listener(second, "TCP", 80, Some(pool));
        world.member(pool, member);
        let monitor = world.monitor(pool);
        if is_being_deleted {
            world.delete(monitor);
        }
        world.delete(first.lb);
        let plan = testkit::lb::plan_one(&world.inputs(), first.lb);
        let goes = |object: &LbObject| matches!(object, LbObject::Port(it) if it.id == Some(port));
        assert_eq!(
            !plan.actions.iter().any(|action| goes(action.change.object())),
            stays,
            "{member} {is_being_deleted}"
        );
    }
}
