//! What Neutron makes of the groups when a drained chassis leaves and returns.

use reconcilers::drain::Direction::{Drain, Undrain};
use reconcilers::drain::Obstacle;

use crate::world::{Health, World};

/// Lists members from `gw-1` up, in that order of preference.
fn members(count: i64) -> Vec<(String, i64)> {
    (1..=count).map(|number| (format!("gw-{number}"), 10 - number)).collect()
}

#[test]
fn a_standby_on_a_network_that_it_does_not_map_is_neither_drained_nor_awaited() {
    let mut world = World::of(3);
    world.add_router(false, &members(3));
    world.chassis.insert("gw-3".into(), Health::Unmapped);
    for direction in [Drain, Undrain] {
        let (decision, ops) = world.plan(direction, "gw-3");
        assert_eq!((decision.obstacles, ops), (vec![], vec![]));
    }
}

#[test]
fn a_chassis_that_returns_with_a_mistyped_mapping_keeps_its_rank() {
    let mut world = World::of(2);
    let router = world.add_router(true, &members(2));
    world.run(Drain, "gw-1");
    world.remove("gw-1");
    world.chassis.insert("gw-1".into(), Health::Unmapped);
    assert!(matches!(world.run(Undrain, "gw-1").obstacles[..], [Obstacle::ChassisUnfit(..)]));

    world.chassis.insert("gw-1".into(), Health::Live);
    world.add_member(router, "gw-1", 0);
    assert_eq!(world.run(Undrain, "gw-1").obstacles, []);
    assert_eq!(world.order(router), ["gw-1", "gw-2"]);
}

#[test]
fn external_ports_return_with_their_router_although_neutron_has_filled_their_group() {
    let mut world = World::of(6);
    let router = world.add_router(false, &members(5));
    let linked = world.link_network(router);
    let first = world.order(linked);
    world.run(Drain, "gw-1");
    world.remove("gw-1").into_iter().for_each(|group| world.add_member(group, "gw-6", 1));
    world.add_member(router, "gw-1", 0);

    assert_eq!(world.run(Undrain, "gw-1").obstacles, []);
    assert_eq!(world.order(linked), first);
    assert_eq!(world.order(router)[..5], first);
    assert_eq!(world.recorded(), [].into());
}

#[test]
fn a_rank_is_given_up_on_a_port_that_has_five_other_gateway_chassis() {
    let mut world = World::of(6);
    let router = world.add_router(true, &members(5));
    world.run(Drain, "gw-1");
    world.remove("gw-1");
    world.add_member(router, "gw-6", 1);
    let before = world.order(router);

    assert_eq!(world.run(Undrain, "gw-1").obstacles, []);
    assert_eq!((world.order(router), world.recorded()), (before, [].into()));
}
