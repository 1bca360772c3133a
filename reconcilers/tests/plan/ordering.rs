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

#[test]
fn small_groups_are_joined_pair_by_pair() {
    World { groups: &[('b', 'a')], ..World::default() }.expect(
        "a1, a2, b1, b2",
        "",
        &["add b1", "add b2", "add a1 after [0, 1]", "add a2 after [0, 1]"],
    );
}

#[test]
fn large_groups_keep_their_order_through_one_action_which_may_be_any() {
    let keys = |letter: char| (10..50).map(move |n| format!("{letter}{n}"));
    let wanted = Vec::from_iter("abc".chars().flat_map(keys)).join(", ");
    let world = World { groups: &[('b', 'a')], order: &[("a11", "a10")], ..World::default() };
    let plan = world.diff(&wanted, "");
    let mut expected = Vec::from_iter("bac".chars().flat_map(keys));
    expected.swap(40, 41);
    assert_eq!(Vec::from_iter(plan.actions.iter().map(|it| it.change.object().to_string())), expected);
    for (at, action) in plan.actions.iter().enumerate() {
        let expected = match at {
            40 => 0..40,
            41..80 => 40..41,
            _ => 0..0,
        };
        assert_eq!(action.after, Vec::from_iter(expected), "at {at}");
    }
}
