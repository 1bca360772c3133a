//! What holds for every drain and undrain.

use fastrand::Rng;
use reconcilers::drain::Direction::{Drain, Undrain};
use reconcilers::drain::{Direction, Obstacle};
use testkit::cases::{Reached, for_some_seeds};

use crate::world::{Health, World};

fn for_seeds(check: impl Fn(&mut Rng)) {
    for_some_seeds(500, check);
}

fn any_step(world: &World, rng: &mut Rng) -> (Direction, String) {
    (rng.choice([Drain, Drain, Undrain]).unwrap(), rng.choice(world.chassis.keys()).unwrap().clone())
}

/// Makes a cloud in which some drains are under way.
fn used_world(rng: &mut Rng, is_tidy: bool) -> World {
    let mut world = World::random(rng, is_tidy);
    for _ in 0..rng.u8(..4) {
        let (direction, chassis) = any_step(&world, rng);
        world.run(direction, &chassis);
    }
    world
}

#[test]
fn a_second_run_has_nothing_to_do() {
    let reached = Reached::new("had something to do at first", 25);
    for_seeds(|rng| {
        let mut world = used_world(rng, false);
        let (direction, chassis) = any_step(&world, rng);
        reached.count_if(!world.run(direction, &chassis).plan.actions.is_empty());
        assert_eq!(world.plan(direction, &chassis).0.plan.actions, []);
    });
}

#[test]
fn priorities_are_only_permuted() {
    let reached = Reached::new("changed an order", 15);
    for_seeds(|rng| {
        let before = used_world(rng, true);
        let (mut world, (direction, chassis)) = (before.clone(), any_step(&before, rng));
        world.run(direction, &chassis);
        for group in 0..world.groups.len() {
            let [old, new] = [&before, &world].map(|world| {
                let (mut names, priorities): (Vec<_>, Vec<_>) = world.members(group).into_iter().unzip();
                names.sort();
                (names, priorities)
            });
            assert_eq!(old, new);
        }
        reached.count_if(world.orders() != before.orders());
    });
}

#[test]
fn a_group_that_is_reordered_has_no_tie_and_no_0() {
    let reached = Reached::new("reordered a group that had a 0", 10);
    for_seeds(|rng| {
        let before = World::random(rng, false);
        let mut world = before.clone();
        world.run(Drain, &any_step(&before, rng).1);
        let changed = || (0..world.groups.len()).filter(|it| world.members(*it) != before.members(*it));
        for members in changed().map(|group| world.members(group)) {
            assert!(members.is_sorted_by(|a, b| a.1 > b.1), "{members:?}");
            assert!(members.iter().all(|(_, priority)| (1..=32767).contains(priority)), "{members:?}");
        }
        reached.count_if(changed().any(|group| before.members(group).last().unwrap().1 == 0));
    });
}

#[test]
fn a_gateway_goes_to_a_chassis_that_can_carry_it_or_stays_and_is_named() {
    let (moved, stayed) = (Reached::new("moved a gateway", 20), Reached::new("left one", 15));
    let passed = Reached::new("passed a standby over", 2);
    for_seeds(|rng| {
        let before = used_world(rng, false);
        let (mut world, chassis) = (before.clone(), any_step(&before, rng).1);
        let obstacles = world.run(Drain, &chassis).obstacles;
        let (mut has_moved, mut has_stayed) = (false, false);
        for (at, group) in world.groups.iter().enumerate().filter(|(_, group)| group.leader.is_none()) {
            let (old, new) = (before.active(at), world.active(at));
            if new.as_ref() == Some(&chassis) {
                let is_it = |it: &Obstacle| matches!(it, Obstacle::NoStandby { group: named, .. } if named.to_string() == format!("router {}", group.name));
                assert!(obstacles.iter().any(is_it), "{obstacles:?}");
                assert_eq!(world.members(at), before.members(at));
                has_stayed = true;
            } else if old != new {
                let is_fit = |name: &String| {
                    let is_drained = world.recorded().contains(&format!("ovn-reconciler:drained:{name}"));
                    world.chassis[name] == Health::Live && !is_drained
                };
                assert!(is_fit(&new.unwrap()) && !is_fit(&old.unwrap()));
                has_moved = true;
            }
        }
        moved.count_if(has_moved);
        stayed.count_if(has_stayed);
        passed.count_if(world.recorded().iter().any(|key| key.contains("passed-over")));
    });
}

#[test]
fn external_ports_keep_their_routers_order() {
    let reached = Reached::new("linked a network during a drain, and moved it", 10);
    for_seeds(|rng| {
        let mut world = used_world(rng, true);
        let (was_drained, linked) = (!world.recorded().is_empty(), world.link_network(0));
        let (first, mut has_moved) = (world.order(linked), false);
        for _ in 0..6 {
            let (direction, chassis) = any_step(&world, rng);
            world.run(direction, &chassis);
            for (at, group) in world.groups.iter().enumerate() {
                assert_eq!(world.members(at), world.members(group.leader.unwrap_or(at)));
            }
            has_moved |= world.order(linked) != first;
        }
        reached.count_if(was_drained && has_moved);
    });
}

#[test]
fn an_undrain_restores_every_row() {
    let reached = Reached::new("changed an order", 40);
    for_seeds(|rng| {
        let before = World::random(rng, true);
        let (mut world, Some(chassis)) = (before.clone(), before.live(rng).pop()) else { return };
        world.run(Drain, &chassis);
        reached.count_if(world.orders() != before.orders());
        assert_eq!(world.run(Undrain, &chassis).obstacles, []);
        assert_eq!(world, before);
    });
}

#[test]
fn overlapping_drains_and_reboots_end_in_the_first_order_however_they_are_undone() {
    let reached = Reached::new("had two chassis drained at once", 30);
    for_seeds(|rng| {
        let before = World::random(rng, false);
        let (mut world, mut most) = (before.clone(), 0);
        for chassis in [before.live(rng), before.live(rng), before.live(rng)].concat() {
            let direction = rng.choice([Drain, Drain, Undrain]).unwrap();
            if world.run(direction, &chassis).obstacles.is_empty() && direction == Drain && rng.bool() {
                world.reboot(&chassis);
            }
            most = most.max(world.recorded().iter().filter(|key| key.contains(":drained:")).count());
        }
        reached.count_if(most > 1);
        for chassis in before.live(rng) {
            assert_eq!(world.run(Undrain, &chassis).obstacles, []);
        }
        assert_eq!(world.orders(), before.orders());
        assert_eq!(world.recorded(), [].into());
    });
}

#[test]
fn drains_at_once_never_leave_a_router_with_no_chassis() {
    let reached = Reached::new("had a transaction refused", 40);
    for_seeds(|rng| {
        let before = World::random(rng, false);
        let plans = before.live(rng).into_iter().map(|chassis| (before.plan(Drain, &chassis), chassis));
        let (mut world, mut stopped, mut was_refused) = (before.clone(), Vec::new(), false);
        for ((mut decision, ops), chassis) in plans.collect::<Vec<_>>() {
            if !world.commit(&ops) {
                (decision, was_refused) = (world.run(Drain, &chassis), true);
            }
            stopped.extend(decision.obstacles.is_empty().then_some(chassis));
        }
        for group in 0..world.groups.len() {
            let can_carry = |name: &String| world.chassis[name] == Health::Live;
            let live: Vec<_> = world.order(group).into_iter().filter(can_carry).collect();
            assert!(live.first().is_none_or(|first| !stopped.contains(first)), "{live:?} {stopped:?}");
        }
        reached.count_if(was_refused);
    });
}

#[test]
fn a_router_that_is_made_during_a_drain_is_moved_by_the_next_and_never_sent_back() {
    let reached = Reached::new("had a drained chassis and another", 50);
    for_seeds(|rng| {
        let mut world = World::random(rng, true);
        let [drained, other, ..] = &world.live(rng)[..] else { return };
        if world.run(Drain, drained).plan.actions.is_empty() {
            return;
        }
        reached.count();
        let towards = world.add_router(rng.bool(), &[(other.clone(), 2), (drained.clone(), 1)]);
        let onto = world.add_router(rng.bool(), &[(drained.clone(), 2), (other.clone(), 1)]);

        let mut second = world.clone();
        assert_ne!(second.run(Drain, other).obstacles, []);
        assert_eq!(second.active(towards).as_ref(), Some(other));

        world.run(Drain, drained);
        assert_eq!(world.active(onto).as_ref(), Some(other));
    });
}

#[test]
fn a_chassis_that_cannot_carry_its_gateways_does_not_get_them_back() {
    let reached = Reached::new("had a drained chassis", 50);
    for_seeds(|rng| {
        let mut world = World::random(rng, true);
        let Some(chassis) = world.live(rng).pop() else { return };
        if world.run(Drain, &chassis).plan.actions.is_empty() {
            return;
        }
        reached.count();
        let fault = rng.choice([Health::Silent, Health::Unmapped, Health::Unregistered]).unwrap();
        world.chassis.insert(chassis.clone(), fault);
        let (decision, ops) = world.plan(Undrain, &chassis);
        assert!(matches!(decision.obstacles[..], [Obstacle::ChassisUnfit(..)]), "{decision:?}");
        assert_eq!(ops, []);
    });
}
