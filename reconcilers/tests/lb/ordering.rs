//! What each action waits for, and what it does not.

use reconcilers::lb::{Inputs, LbObject, plan_all};
use reconcilers::openstack::ObjectKind;
use serde_json::json;
use testkit::lb::World;

#[test]
fn a_report_follows_the_release_of_ports_a_health_change_does_not_and_the_balancer_comes_last() {
    let (mut world, _, monitor) = World::monitoring();
    world.delete(monitor);
    let actions = world.plan().actions;
    let is_port = |at: &usize| matches!(actions[*at].change.object(), LbObject::Port(_));
    let mut kinds = Vec::new();
    for action in &actions {
        let LbObject::Status(status) = action.change.object() else { continue };
        assert_eq!(action.after.iter().any(is_port), status.provisioning.is_some(), "{}", action.change);
        assert_eq!(
            action.after.len() == actions.len() - 1,
            status.of == ObjectKind::Balancer,
            "{}",
            action.change
        );
        kinds.push(status.of);
    }
    assert!(
        [ObjectKind::Member, ObjectKind::Pool, ObjectKind::Balancer].iter().all(|kind| kinds.contains(kind))
    );
}

#[test]
fn a_vip_port_is_marked_as_taken_without_waiting_for_the_rows() {
    let mut world = World::example();
    world.service("10.0.1.50");
    world.at(world.port_at("10.0.1.50").unwrap())["device_owner"] = json!("");
    let actions = world.plan().actions;
    let port = actions.iter().find(|action| matches!(action.change.object(), LbObject::Port(_)));
    assert_eq!(port.unwrap().after, [0; 0]);
}

#[test]
fn a_health_check_goes_with_its_listener_while_only_the_report_waits() {
    let (mut world, service, _) = World::monitoring();
    let second = world.listener(service.lb, "TCP", 443, Some(service.pool));
    world.settle();
    world.delete(second);
    world.member(service.pool, "10.0.1.13");
    world.machine("10.0.1.13");
    let plan = plan_all(&Inputs { sb: reconcilers::db::View::unknown("down"), ..world.inputs() });
    assert!(!plan.waiting.is_empty());
    assert!(
        plan.actions.iter().any(|it| it.change.to_string().starts_with("- health check of 10.0.1.50:443"))
    );
}
