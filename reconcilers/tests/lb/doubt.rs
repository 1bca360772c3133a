//! What happens when a source is silent, says "not found", or belongs to another cloud.

use reconcilers::lb::{Inputs, OctaviaState, plan_all};
use serde_json::json;
use testkit::lb::World;

/// Why the plan does nothing.
fn why_idle(inputs: &Inputs) -> String {
    let plan = plan_all(inputs);
    assert_eq!(plan.actions, []);
    plan.waiting[0].why.to_string()
}

#[test]
fn a_neutron_that_hides_what_ovn_has_causes_no_error_and_no_detachment() {
    let (mut world, service) = World::serving();
    world.table("ports").clear();
    world.table("subnets").clear();
    world.update(service.lb, json!({}));
    let mut wiped = world.clone();
    ["Logical_Switch", "Logical_Router", "Logical_Switch_Port"]
        .into_iter()
        .for_each(|t| wiped.table(t).clear());
    assert!(why_idle(&wiped.inputs()).contains("OVN has no network"));
    assert!(why_idle(&world.inputs()).contains("check the endpoint, region and roles"));
    world.delete(service.lb);
    assert!(why_idle(&world.inputs()).contains("check the endpoint, region and roles"));
}

#[test]
fn a_vip_port_whose_request_may_still_be_running_is_left_alone() {
    let (mut world, _) = World::serving();
    let port = world.failed_create("10.0.1.60");
    world.at(port)["recent"] = json!(true);
    assert!(world.plan().is_converged());
    world.at(port)["recent"] = json!(false);
    let mut inputs = world.inputs();
    let lb = *inputs.api.vip_ports.keys().find(|lb| world.get(**lb).is_none()).unwrap();
    inputs.api.balancers.insert(lb, OctaviaState::NotFound { confirmed: false });
    assert!(why_idle(&inputs).contains("the next audit"));
    world.settle();
    assert_eq!(world.get(port), None);
}

#[test]
fn without_the_southbound_database_health_stays_as_reported_and_new_members_wait() {
    let (mut world, service, _) = World::monitoring();
    world.probe("10.0.1.11", "offline");
    world.settle();
    let blind = |world: &World| Inputs { sb: reconcilers::db::View::unknown("down"), ..world.inputs() };
    assert!(plan_all(&blind(&world)).is_converged());

    world.member(service.pool, "10.0.1.13");
    world.machine("10.0.1.13");
    let plan = plan_all(&blind(&world));
    let changes = Vec::from_iter(plan.actions.iter().map(|action| action.change.to_string()));
    assert!(
        changes.contains(&"+ probing row for TCP, 10.0.1.13:8080".into())
            && !changes.concat().contains("vips")
    );
    assert!(!plan.waiting.is_empty());
    assert!(
        plan.waiting
            .iter()
            .all(|waiting| waiting.why.to_string() == "the southbound database is not known: down")
    );
}

#[test]
fn rows_keep_their_checks_while_a_source_port_is_being_made() {
    let (mut world, service, _) = World::monitoring();
    world.delete(service.listener);
    world.member(service.pool, "10.0.2.11");
    let plan = world.plan();
    assert!(matches!(&plan.actions[..], [only] if only.change.to_string().starts_with("+ port ovn-lb-hm-")));
    assert!(
        matches!(&plan.held[..], [only] if only.object.to_string().starts_with("health check of 10.0.1.50:80"))
    );
}

#[test]
fn an_unused_source_port_stays_while_any_balancer_is_unread() {
    let (mut world, service) = World::serving();
    let name = format!("ovn-lb-hm-{}", world.subnet_of("10.0.2.5"));
    let port = world.port("10.0.2.5", &name, "ovn-lb-hm:distributed", &name);
    let lookalike = world.port("10.0.2.6", &name, "compute:nova", "server");
    let mut inputs = world.inputs();
    inputs.api.balancers.insert(service.lb, OctaviaState::Unreadable("HTTP 403".into()));
    assert_eq!(why_idle(&inputs), "HTTP 403");
    world.settle();
    assert_eq!([port, lookalike].map(|port| world.get(port).is_some()), [false, true]);
}
