//! The order of a plan's actions.

use crate::things::{World, expect};

#[test]
fn an_action_follows_all_that_it_needs_and_otherwise_the_order_of_keys() {
    expect(
        "a < d c, b, c < d, d, e",
        "",
        &["add b", "add d", "add c after [1]", "add a after [1, 2]", "add e"],
    );
}

#[test]
fn the_context_orders_removals_and_a_pair_given_twice_counts_once() {
    let order = &[("x", "y"), ("y", "a"), ("x", "y"), ("z", "z")];
    World { order, ..World::default() }.expect(
        "a",
        "x, y, z",
        &["remove z", "remove x", "remove y after [1]", "add a after [2]"],
    );
}

#[test]
fn a_cycle_holds_back_its_members_and_what_follows_them() {
    let plan = World::default().diff("a < b, b < a, c < b, d", "");
    assert_eq!(Vec::from_iter(plan.actions.iter().map(|action| action.change.to_string())), ["+ d"]);
    assert_eq!(Vec::from_iter(plan.waiting.iter().map(|it| it.object.to_string())), ["a", "b", "c"]);
    assert!(plan.waiting.iter().all(|waiting| waiting.why.to_string().contains("form a cycle")));
}
