//! The repeat of announcements that FRR has missed.

use reconcilers::bgp;
use reconcilers::plan::{Plan, Style, Subject};
use testkit::cases::{Case, Reached, for_seeds};

#[test]
fn a_repeat_touches_only_what_announces_a_missed_address_and_is_there() {
    let repeated = Reached::new("repeat something", 30);
    for_seeds(|rng| {
        let Case { mut node, snapshot, .. } = Case::random(rng);
        if rng.u8(..4) > 0 {
            node.apply(&snapshot);
        }
        let desired = node.desire(&snapshot);
        let missed: Vec<_> = desired.announced().filter(|_| rng.bool()).map(Subject::Prefix).collect();
        let repeats = bgp::repeats(&missed, &node.settings, &desired, &node.host);
        let text = Plan { repeats: repeats.clone(), ..Plan::default() }.to_text(Style::Plain);
        for object in &repeats {
            let announced = node.announces(object).map(Subject::Prefix);
            assert!(announced.is_some_and(|it| missed.contains(&it)) && node.has(object.clone()), "{object}");
            assert!(text.contains(&object.to_string()), "{text}");
        }
        repeated.count_if(!repeats.is_empty());
    });
}
