//! Plans that are made while an earlier plan's actions are in flight.

use reconcilers::plan::{Plan, Subject};

use crate::things::{Thing, World};

fn lines(plan: &Plan<Thing>) -> Vec<String> {
    plan.actions.iter().map(|action| format!("{} {:?}", action.change, action.after)).collect()
}

#[test]
fn what_is_being_removed_does_not_count_as_present() {
    let in_flight = World::default().diff("", "flow").actions;
    let plan = World::default().diff_during(&in_flight, "address < flow, flow", "flow");
    assert_eq!(lines(&plan), ["+ flow []", "+ address [0]"]);
}

#[test]
fn what_is_being_added_does_not_count_as_absent() {
    let in_flight = World::default().diff("device, vni", "device").actions;
    let world = World { order: &[("vni", "device")], ..World::default() };
    for observed in ["device", "device, vni"] {
        assert_eq!(lines(&world.diff_during(&in_flight, "", observed)), ["- vni []", "- device [0]"]);
    }
}

#[test]
fn a_change_that_is_still_wanted_does_not_count_as_made() {
    let (wanted, observed) = ("address < flow, flow", "old");
    let first = World::default().diff(wanted, observed);
    let second = World::default().diff_during(&first.actions, wanted, observed);
    assert_eq!(second, first);
    assert!(second.interrupted_teardowns(&first.actions).is_empty());
}

#[test]
fn a_teardown_is_interrupted_once_the_plan_would_not_make_its_last_step() {
    let in_flight = World::default().diff("", "vrf-block").actions;
    for (wanted, observed) in [("vrf-block, vrf-device", "vrf-block"), ("vrf-device", "vrf-block shared")] {
        let plan = World::default().diff_during(&in_flight, wanted, observed);
        assert_eq!(Vec::from_iter(plan.interrupted_teardowns(&in_flight)), [&Subject::named("group", "v")]);
    }
}
