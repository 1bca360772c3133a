//! The laws of the design, over generated histories of requests, topology changes and damage.

use std::collections::BTreeSet;

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use reconcilers::db::{Dump, Replica, Uuid, View};
use reconcilers::lb::{Backend, LbObject, Northbound, OctaviaState, affected, plan_all, plan_one};
use serde_json::json;
use testkit::lb::{OCTAVIA, World, id, pairs, uuids};

use crate::histories::{OVN_CHANGES, after, choose, events, events_of, happen, is_foreign, start};

fn foreign(world: &World) -> Vec<String> {
    let rows = world.rows("Load_Balancer").filter(|(row, _)| is_foreign(world, *row));
    let rows = rows.map(|(uuid, row)| format!("{row} {:?}", world.attachments(uuid)));
    let ports =
        world.rows("ports").filter(|(_, port)| !port["device_owner"].as_str().unwrap().starts_with("ovn-lb"));
    rows.chain(ports.map(|(_, port)| port.to_string())).collect()
}

/// What must hold of a load balancer whenever a batch has written its rows.
fn assert_wired(world: &World, lb: Uuid) {
    for row in world.rows_of(lb).into_iter().filter(|row| !is_foreign(world, *row)) {
        let row = world.get(row).unwrap();
        let mappings = pairs(&row["ip_port_mappings"]);
        for check in uuids(&row["health_check"]) {
            let backends = pairs(&row["vips"]).remove(world.get(check).unwrap()["vip"].as_str().unwrap());
            for (address, _) in
                backends.iter().flat_map(|list| list.split(',')).filter_map(|b| b.rsplit_once(':'))
            {
                let exists = world.port_at(address.trim_matches(['[', ']'])).is_some();
                assert!(!exists || mappings.contains_key(address), "{address} is checked and has no mapping");
            }
        }
    }
}

fn sources_without_a_port(world: &World) -> BTreeSet<String> {
    let values =
        world.rows("Load_Balancer").flat_map(|(_, row)| pairs(&row["ip_port_mappings"]).into_values());
    let live = values.filter(|value| world.switch_port(value[..36].parse().unwrap()).is_some());
    live.filter(|value| world.port_at(value[37..].trim_matches(['[', ']'])).is_none()).collect()
}

/// Replays the rows that differ into `replica`, in an order that `turn` chooses.
fn catch_up(replica: &mut Northbound, old: &Dump, new: &Dump, turn: u128) {
    let row = |dump: &Dump, table: &str, uuid: &Uuid| {
        dump.tables.get(table).and_then(|rows| rows.get(uuid)).cloned()
    };
    let all = old
        .tables
        .iter()
        .chain(&new.tables)
        .flat_map(|(table, rows)| rows.keys().map(move |uuid| (*table, uuid)));
    let mut changed: Vec<_> =
        all.filter(|(table, uuid)| row(old, table, uuid) != row(new, table, uuid)).collect();
    changed.sort_by_key(|(_, uuid)| uuid.as_u128().wrapping_mul(turn));
    changed.into_iter().for_each(|(table, uuid)| replica.set(table, *uuid, row(new, table, uuid).as_ref()));
}

proptest! {
    #![proptest_config(Config { cases: 24, rng_seed: RngSeed::Fixed(4), failure_persistence: None, max_shrink_iters: 200, ..Config::default() })]

    #[test]
    fn once_applied_nothing_is_left_to_do_or_pending(events in events()) {
        let mut world = after(&events);
        world.settle();
        prop_assert!(world.plan().is_converged());
        prop_assert!(world.inputs().api.trees().all(|tree| !tree.is_pending()));
    }

    #[test]
    fn any_history_ends_where_a_cold_start_does(events in events()) {
        let mut world = after(&events);
        world.settle();
        let mut cold = world.clone();
        let ours: Vec<_> = cold.rows("Load_Balancer").map(|(row, _)| row).filter(|row| !is_foreign(&cold, *row)).collect();
        ours.into_iter().for_each(|row| cold.remove(row));
        cold.collect_garbage();
        for object in OCTAVIA.iter().flat_map(|table| world.rows(table)).map(|(id, _)| id) {
            cold.report(object, &json!({"provisioning_status": "PENDING_CREATE", "operating_status": "OFFLINE"}));
        }
        cold.settle();
        prop_assert_eq!(cold.facts(), world.facts());
    }

    #[test]
    fn the_replica_does_not_depend_on_the_order_of_updates(events in events(), turn: u128) {
        let (mut world, mut replica, mut seen) = (start(), Northbound::default(), Dump::default());
        for event in events {
            happen(&mut world, event);
            let now = world.dump::<Northbound>();
            catch_up(&mut replica, &seen, &now, turn);
            prop_assert_eq!(&replica, &now.view::<Northbound>().rows);
            seen = now;
        }
    }

    #[test]
    fn a_change_in_ovn_wakes_every_balancer_whose_plan_it_changes(events in events(), changes in events_of(OVN_CHANGES, 8..9)) {
        let mut world = after(&events);
        for change in changes {
            world.settle();
            let old = world.inputs();
            happen(&mut world, change);
            let mut new = world.inputs();
            new.api = old.api.clone();
            let woken = affected(&old, &new);
            prop_assert!(new.balancers().iter().all(|lb| woken.contains(lb) || plan_one(&new, *lb).is_converged()));
        }
    }

    #[test]
    fn damage_to_one_value_is_mended_by_one_write(events in events(), number in 0..720usize) {
        let mut world = after(&events);
        world.settle();
        world.memory = Default::default();
        prop_assert_eq!(world.settle(), []);
        let right = world.facts();
        if let Some(row) = choose(&world, "Load_Balancer", number).filter(|row| !is_foreign(&world, *row)) {
            world.set_entry(row, ["enabled", "lr_ref", "ls_refs", "pool_old"][number % 4], Some("wrong"));
            prop_assert_eq!(world.settle().len(), 1);
            prop_assert_eq!(world.facts(), right);
        }
    }

    #[test]
    fn foreign_rows_and_ports_are_never_changed(events in events()) {
        let mut world = start();
        for event in events.into_iter().chain([(10, 0, 4); 3]) {
            happen(&mut world, event);
            let before = foreign(&world);
            world.settle();
            prop_assert_eq!(foreign(&world), before);
        }
    }

    #[test]
    fn stopping_after_any_action_is_safe_and_the_next_plan_finishes(events in events()) {
        let mut world = after(&events);
        let mut unbroken = world.clone();
        unbroken.settle();
        while let [change, ..] = &world.step(1)[..] {
            prop_assert_eq!(sources_without_a_port(&world), BTreeSet::new());
            match change.object() {
                LbObject::Row(row) => assert_wired(&world, row.balancer),
                LbObject::Status(status) => {
                    let left = plan_one(&world.inputs(), status.balancer).actions;
                    prop_assert!(left.iter().all(|action| Backend::of(action.change.object()) != Backend::Northbound));
                    let is_unlocked = status.id == status.balancer && status.provisioning.is_some();
                    prop_assert!(!is_unlocked || left.is_empty(), "unlocked before {:?}", left);
                }
                _ => {}
            }
        }
        prop_assert_eq!(world.facts(), unbroken.facts());
    }

    #[test]
    fn nothing_is_done_on_the_word_of_an_unknown_source(events in events()) {
        let known = after(&events).inputs();
        for source in 0..5 {
            let mut inputs = known.clone();
            match source {
                0 => inputs.nb.stale = Some("lost".into()),
                1 => inputs.nb = View::unknown("not loaded"),
                2 => inputs.api.balancers = known.balancers().into_iter().map(|lb| (lb, OctaviaState::Unreadable("503".into()))).collect(),
                3 => (inputs.api.listed, inputs.api.balancers) = Default::default(),
                _ => (inputs.api.listed, inputs.api.vip_ports, inputs.api.subnets) = Default::default(),
            }
            let plan = plan_all(&inputs);
            prop_assert_eq!(plan.actions, []);
            prop_assert_eq!(plan.waiting.len(), inputs.balancers().len());
        }
    }

    #[test]
    fn a_malformed_object_holds_back_only_its_own_balancer(events in events(), number in 0..720usize, junk in "[0-9a-f_:,.{}\\[\\]é]{0,30}") {
        let mut world = after(&events);
        let sound = world.inputs();
        let Some(member) = choose(&world, "members", number) else { return Ok(()) };
        let pool = id(&world.at(member)["parent"]);
        let lb = id(&world.at(pool)["parent"]);
        world.at(member)["address"] = json!(format!("bad{junk}"));
        for row in world.rows_of(lb).into_iter().filter(|row| !is_foreign(&world, *row)).collect::<Vec<_>>() {
            ["neutron:member_status", "pool_x", "listener_x"].into_iter().for_each(|key| world.set_entry(row, key, Some(&junk)));
        }
        let inputs = world.inputs();
        let held = plan_one(&inputs, lb);
        prop_assert!(held.actions.is_empty() && held.waiting[0].why.to_string().contains(&member.to_string()));
        let rows = |inputs, lb| {
            let actions = plan_one(inputs, lb).actions.into_iter().map(|action| action.change);
            Vec::from_iter(actions.filter(|change| Backend::of(change.object()) != Backend::Neutron && !matches!(change.object(), LbObject::Status(_))))
        };
        for other in inputs.balancers().without(&lb) {
            prop_assert_eq!(rows(&inputs, other), rows(&sound, other));
        }
    }
}
