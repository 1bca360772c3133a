//! The laws of the design, over generated histories of requests, topology changes and damage.

use std::collections::BTreeSet;

use reconcilers::db::{Dump, Replica, Uuid, View};
use reconcilers::lb::{Backend, LbObject, Northbound, OctaviaState, affected, plan_all};
use reconcilers::plan::Change;
use serde_json::json;
use testkit::cases::Reached;
use testkit::lb::{OCTAVIA, World, id, pairs, plan_one, uuids};

use crate::histories::{OVN_CHANGES, after, choose, events, events_of, for_seeds, happen, is_foreign, start};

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

/// Replays the rows that differ into `replica`, in an order that `turn` chooses. Returns their number.
fn catch_up(replica: &mut Northbound, old: &Dump, new: &Dump, turn: u128) -> usize {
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
    changed.iter().for_each(|(table, uuid)| replica.set(table, **uuid, row(new, table, uuid).as_ref()));
    changed.dedup();
    changed.len()
}

#[test]
fn once_applied_nothing_is_left_to_do_or_pending() {
    let has_work = Reached::new("have something to apply", 50);
    for_seeds(|rng| {
        let mut world = after(&events(rng));
        has_work.count_if(!world.settle().is_empty());
        assert!(world.plan().is_converged());
        assert!(world.inputs().api.trees().all(|tree| !tree.is_pending()));
    });
}

#[test]
fn any_history_ends_where_a_cold_start_does() {
    let has_rows = Reached::new("have rows to make again", 80);
    for_seeds(|rng| {
        let mut world = after(&events(rng));
        // Only history says which removed members still drain, and by now none does.
        world.age = Some(3600);
        world.settle();
        let mut cold = world.clone();
        let ours: Vec<_> =
            cold.rows("Load_Balancer").map(|(row, _)| row).filter(|row| !is_foreign(&cold, *row)).collect();
        has_rows.count_if(!ours.is_empty());
        ours.into_iter().for_each(|row| cold.remove(row));
        cold.table("Port_Group").clear();
        cold.collect_garbage();
        for object in OCTAVIA.iter().flat_map(|table| world.rows(table)).map(|(id, _)| id) {
            cold.report(
                object,
                &json!({"provisioning_status": "PENDING_CREATE", "operating_status": "OFFLINE"}),
            );
        }
        cold.settle();
        assert_eq!(cold.live_facts(), world.live_facts());
    });
}

#[test]
fn the_replica_does_not_depend_on_the_order_of_updates() {
    let has_updates = Reached::new("change several rows at once after the first load", 50);
    for_seeds(|rng| {
        let (mut world, mut replica, mut seen) = (start(), Northbound::default(), Dump::default());
        let (turn, mut most) = (rng.u128(..), 0);
        for event in events(rng) {
            happen(&mut world, event);
            let now = world.dump::<Northbound>();
            let count = catch_up(&mut replica, &seen, &now, turn);
            most = if seen.tables.is_empty() { 0 } else { most.max(count) };
            assert_eq!(&replica, &now.view::<Northbound>().rows);
            seen = now;
        }
        has_updates.count_if(most > 1);
    });
}

#[test]
fn a_change_in_ovn_wakes_every_balancer_whose_plan_it_changes() {
    let wakes = Reached::new("change a plan", 70);
    for_seeds(|rng| {
        let mut world = after(&events(rng));
        let mut is_changed = false;
        for change in events_of(rng, OVN_CHANGES, 8..9) {
            world.settle();
            let old = world.inputs();
            happen(&mut world, change);
            let mut new = world.inputs();
            new.api = old.api.clone();
            let woken = affected(&old, &new);
            for lb in new.balancers().into_iter().filter(|lb| !plan_one(&new, *lb).is_converged()) {
                assert!(woken.contains(&lb), "{change:?} does not wake {lb}");
                is_changed = true;
            }
        }
        wakes.count_if(is_changed);
    });
}

#[test]
fn damage_to_one_value_is_mended_by_one_write() {
    let damaged = Reached::new("damage a row", 80);
    for_seeds(|rng| {
        let mut world = after(&events(rng));
        world.settle();
        world.memory = Default::default();
        assert_eq!(world.settle(), []);
        let right = world.facts();
        let ours = world.rows("Load_Balancer").map(|(row, _)| row).filter(|row| !is_foreign(&world, *row));
        let main =
            ours.filter(|row| pairs(&world.get(*row).unwrap()["external_ids"]).contains_key("neutron:vip"));
        if let Some(row) = rng.choice(Vec::from_iter(main)) {
            world.set_entry(row, ["enabled", "lr_ref", "ls_refs", "pool_old"][rng.usize(..4)], Some("wrong"));
            assert_eq!(world.settle().len(), 1);
            assert_eq!(world.facts(), right);
            damaged.count();
        }
    });
}

#[test]
fn foreign_rows_and_ports_are_never_changed() {
    let removes = Reached::new("remove something beside the foreign objects", 80);
    for_seeds(|rng| {
        let (mut world, mut has_removed) = (start(), false);
        for event in events(rng).into_iter().chain([(10, 0, 4); 3]) {
            happen(&mut world, event);
            let before = foreign(&world);
            has_removed |= world.settle().iter().any(Change::is_removal);
            assert_eq!(foreign(&world), before);
        }
        removes.count_if(has_removed);
    });
}

#[test]
fn stopping_after_any_action_is_safe_and_the_next_plan_finishes() {
    let writes_row = Reached::new("stop after writing a row", 40);
    let unlocks = Reached::new("stop after unlocking a load balancer", 40);
    for_seeds(|rng| {
        let mut world = after(&events(rng));
        let mut unbroken = world.clone();
        unbroken.settle();
        let (mut has_written, mut has_unlocked) = (false, false);
        while let [change, ..] = &world.step(1)[..] {
            assert_eq!(sources_without_a_port(&world), BTreeSet::new());
            match change.object() {
                LbObject::Row(row) => {
                    assert_wired(&world, row.balancer);
                    has_written = true;
                }
                LbObject::Status(status) => {
                    let left = plan_one(&world.inputs(), status.balancer).actions;
                    assert!(
                        left.iter().all(|action| Backend::of(action.change.object()) != Backend::Northbound)
                    );
                    let is_unlocked = status.id == status.balancer && status.provisioning.is_some();
                    assert!(!is_unlocked || left.is_empty(), "unlocked before {left:?}");
                    has_unlocked |= is_unlocked;
                }
                _ => {}
            }
        }
        assert_eq!(world.facts(), unbroken.facts());
        writes_row.count_if(has_written);
        unlocks.count_if(has_unlocked);
    });
}

#[test]
fn nothing_is_done_on_the_word_of_an_unknown_source() {
    let has_work = Reached::new("would do something if all were known", 50);
    for_seeds(|rng| {
        let known = after(&events(rng)).inputs();
        has_work.count_if(!plan_all(&known).actions.is_empty());
        for source in 0..5 {
            let mut inputs = known.clone();
            match source {
                0 => inputs.nb.stale = Some("lost".into()),
                1 => inputs.nb = View::unknown("not loaded"),
                2 => {
                    inputs.api.balancers = known
                        .balancers()
                        .into_iter()
                        .map(|lb| (lb, OctaviaState::Unreadable("503".into())))
                        .collect()
                }
                3 => (inputs.api.listed, inputs.api.balancers) = Default::default(),
                _ => (inputs.api.listed, inputs.api.vip_ports, inputs.api.subnets) = Default::default(),
            }
            let plan = plan_all(&inputs);
            assert_eq!(plan.actions, []);
            assert_eq!(plan.waiting.len(), inputs.balancers().len());
        }
    });
}

#[test]
fn a_malformed_object_holds_back_only_its_own_balancer() {
    let spoiled = Reached::new("spoil a member", 80);
    let has_neighbour = Reached::new("have rows to write for another load balancer", 15);
    for_seeds(|rng| {
        let mut world = after(&events(rng));
        let sound = world.inputs();
        let Some(member) = choose(&world, "members", rng.usize(..720)) else { return };
        let letters = Vec::from_iter("0123456789abcdef_:,.{}[]é".chars());
        let junk = String::from_iter((0..rng.usize(..=30)).map(|_| letters[rng.usize(..letters.len())]));
        let pool = id(&world.at(member)["parent"]);
        let lb = id(&world.at(pool)["parent"]);
        world.at(member)["address"] = json!(format!("bad{junk}"));
        for row in world.rows_of(lb).into_iter().filter(|row| !is_foreign(&world, *row)).collect::<Vec<_>>() {
            ["neutron:member_status", "pool_x", "listener_x"]
                .into_iter()
                .for_each(|key| world.set_entry(row, key, Some(&junk)));
        }
        let inputs = world.inputs();
        let held = plan_one(&inputs, lb);
        assert!(held.actions.is_empty() && held.waiting[0].why.to_string().contains(&member.to_string()));
        let rows = |inputs, lb| {
            let actions = plan_one(inputs, lb).actions.into_iter().map(|action| action.change);
            Vec::from_iter(actions.filter(|change| {
                Backend::of(change.object()) != Backend::Neutron
                    && !matches!(change.object(), LbObject::Status(_))
            }))
        };
        for other in inputs.balancers().without(&lb) {
            assert_eq!(rows(&inputs, other), rows(&sound, other));
        }
        spoiled.count();
        has_neighbour
            .count_if(inputs.balancers().without(&lb).iter().any(|other| !rows(&sound, *other).is_empty()));
    });
}
