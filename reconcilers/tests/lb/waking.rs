//! A change wakes the load balancers that use what has changed, and not all that share their network.

use std::collections::BTreeSet;

use reconcilers::db::Uuid;
use reconcilers::lb::affected;
use serde_json::json;
use testkit::lb::World;

use crate::histories::{after, events, for_seeds};

/// Returns two monitored load balancers on one network. They share 10.0.1.11, each with a port of its own, and only
/// the first has 10.0.1.12.
fn neighbours() -> (World, [Uuid; 2]) {
    let (mut world, first, _) = World::monitoring();
    let second = world.service("10.0.1.51");
    world.update(second.members[0], json!({"protocol_port": 9090}));
    world.delete(second.members[1]);
    world.monitor(second.pool);
    world.settle();
    (world, [first.lb, second.lb])
}

fn woken(world: &World, change: impl FnOnce(&mut World)) -> BTreeSet<Uuid> {
    let (old, mut changed) = (world.inputs(), world.clone());
    change(&mut changed);
    affected(&old, &reconcilers::lb::Inputs { api: old.api.clone(), ..changed.inputs() })
}

#[test]
fn a_change_at_one_port_wakes_only_those_that_use_it() {
    let (world, [first, second]) = neighbours();
    let delete = |address| move |world: &mut World| world.delete_port(world.port_at(address).unwrap());
    assert_eq!(woken(&world, |world| _ = world.machine("10.0.1.77")), [].into());
    assert_eq!(woken(&world, delete("10.0.1.12")), [first].into());
    assert_eq!(woken(&world, delete("10.0.1.11")), [first, second].into());
    assert_eq!(woken(&world, delete("10.0.1.51")), [second].into());
    assert_eq!(woken(&world, |world| _ = world.floating_ip("203.0.113.77", "10.0.1.51")), [second].into());
    assert_eq!(woken(&world, |world| _ = world.floating_ip("203.0.113.77", "10.0.1.12")), [first].into());
    assert_eq!(woken(&world, |world| world.probe_port("10.0.1.11", 8080, "offline")), [first].into());
    assert_eq!(woken(&world, |world| world.probe_port("10.0.1.11", 9090, "offline")), [second].into());
}

#[test]
fn the_loss_of_a_monitor_port_wakes_all_that_probe_from_it() {
    let (world, both) = neighbours();
    let source = world.find("ports", "device_owner", "ovn-lb-hm:distributed").unwrap();
    assert_eq!(woken(&world, |world| world.delete_port(source)), both.into());
}

#[test]
fn the_indexes_of_what_was_read_do_not_depend_on_what_was_read_before() {
    for_seeds(|rng| {
        let (mut api, last) = (after(&events(rng)).inputs().api, after(&events(rng)).inputs().api);
        let ids =
            [&api, &last].map(|it| it.balancers.keys().chain(it.vip_ports.keys()).chain(it.subnets.keys()));
        for id in Vec::from_iter(ids.into_iter().flatten().copied()) {
            api.balancers.set(id, last.balancers.get(&id).cloned());
            api.vip_ports.set(id, last.vip_ports.get(&id).cloned());
            api.subnets.set(id, last.subnets.get(&id).cloned());
        }
        assert_eq!(
            (api.balancers, api.vip_ports, api.subnets),
            (last.balancers, last.vip_ports, last.subnets)
        );
    });
}
