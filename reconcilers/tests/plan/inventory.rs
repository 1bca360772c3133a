//! The collections that the differ compares.

use reconcilers::plan::{Change, Extension, Inventory, Subject, Union, Wanted};

use crate::things::{Thing, thing};

fn inventory<const N: usize>(things: [&str; N]) -> Inventory<Thing> {
    things.map(thing).into_iter().collect()
}

fn texts<'a>(things: impl IntoIterator<Item = &'a Thing>) -> Vec<String> {
    things.into_iter().map(Thing::to_string).collect()
}

#[test]
fn objects_are_sorted_by_key_and_twins_keep_their_order() {
    let all = inventory(["c", "b 2", "a", "b 1"]);
    assert_eq!(texts(all.iter()), ["a", "b 2", "b 1", "c"]);
    assert_eq!(texts(all.get(&"b".into())), ["b 2", "b 1"]);
    assert_eq!(texts(all.starting_at("b".into())), ["b 2", "b 1", "c"]);
}

#[test]
fn a_removal_takes_one_equal_object_and_leaves_no_empty_slot() {
    let mut all = inventory(["a 1", "a 2", "a 2", "b"]);
    assert_eq!(["a 2", "a 3", "b", "b"].map(|text| all.remove(&thing(text))), [true, false, true, false]);
    assert_eq!(all, inventory(["a 1", "a 2"]));
    all.set("a".into(), vec![thing("a 4")]);
    assert_eq!(all, inventory(["a 4"]));
}

#[test]
fn recorded_changes_show_in_the_inventory() {
    let mut all = inventory(["a", "b old"]);
    all.record(&Change::Remove(thing("a")));
    all.record(&Change::Update { from: thing("b old"), to: thing("b new") });
    all.record(&Change::Add(thing("c")));
    assert_eq!(texts(all.iter()), ["b new", "c"]);
}

#[test]
fn a_union_has_what_its_parts_have_now() {
    let mut union = Union::default();
    assert_eq!(
        union.of([&inventory(["a", "b 1"]), &inventory(["b 2", "c"])]),
        inventory(["a", "b 1", "b 2", "c"])
    );
    assert_eq!(
        union.of([&inventory(["a", "d"]), &inventory(["b 2", "c 2"])]),
        inventory(["a", "b 2", "c 2", "d"])
    );
}

#[test]
fn an_extension_follows_both_its_base_and_its_list() {
    let mut extension = Extension::default();
    let steps = [
        (["a", "d"], ["b", "c"], true),
        (["a", "d"], ["b", "c"], false),
        (["a 2", "d"], ["b", "c"], false),
        (["a 2", "b 2"], ["b", "c"], false),
        (["a 2", "b 3"], ["b", "c"], false),
        (["a 2", "b 3"], ["c", "e"], true),
        (["a 2", "f"], ["c", "e"], false),
    ];
    for (base, added, is_new) in steps {
        let mut was_listed = false;
        let whole = extension.of(inventory(base), added, |added| {
            was_listed = true;
            added.map(thing).into()
        });
        assert_eq!((whole, was_listed), (inventory([base[0], base[1], added[0], added[1]]), is_new));
    }
}

#[test]
fn an_inventory_is_stored_as_a_list() {
    let (all, text) = (inventory(["b", "a", "a"]), r#"["a","a","b"]"#);
    assert_eq!(serde_json::to_string(&all).unwrap(), text);
    assert_eq!(serde_json::from_str::<Inventory<Thing>>(text).unwrap(), all);
}

#[test]
fn the_first_request_for_a_key_stands() {
    let mut wanted = Wanted::<Thing>::default();
    let keys = ["b first", "a", "b second"].map(|text| wanted.add(thing(text), &Subject::Node, &[]));
    assert_eq!(keys, ["b", "a", "b"]);
    assert_eq!(texts(wanted.objects()), ["a", "b first"]);
}
