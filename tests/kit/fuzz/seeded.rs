//! The quick, seeded run of each target, and hostile text in each field of a node's rows.

mod targets;

use std::collections::BTreeMap;
use std::panic::catch_unwind;

use fastrand::Rng;

use targets::fields::{NODES, node_pass};
use targets::{INTRUDER, TARGETS, assert_inert, nodes};

/// Returns the seed with a few bytes changed, lost or added.
fn damaged(seed: &[u8], random: &mut Rng) -> Vec<u8> {
    let mut bytes = seed.to_vec();
    for _ in 0..random.usize(1..4) {
        let at = random.usize(..bytes.len());
        match random.u8(..12) {
            0 => bytes.truncate(at + 1),
            1 | 2 => bytes.insert(at, seed[random.usize(..seed.len())]),
            3 | 4 if at > 0 => drop(bytes.remove(at)),
            5 | 6 => bytes[at] = random.choice(*b"\0\xff\x1b \n\"$9").unwrap(),
            _ => bytes[at] ^= 1 << random.u8(..8),
        }
    }
    bytes
}

fn run(name: &str) {
    let random = &mut Rng::with_seed(1);
    for parser in TARGETS.iter().find(|target| target.name == name).unwrap().parsers {
        let accepts = |input: &[u8]| {
            catch_unwind(|| (parser.accepts)(input))
                .unwrap_or_else(|_| panic!("{}: on \"{}\"", parser.name, input.escape_ascii()))
        };
        let seeds = (parser.seeds)();
        for seed in seeds.iter().step_by(seeds.len().div_ceil(20)) {
            assert!(accepts(seed), "{}: the seed \"{}\" is refused", parser.name, seed.escape_ascii());
        }
        let rounds = (0..parser.rounds).map(|_| damaged(&seeds[random.usize(..seeds.len())], random));
        assert!(
            rounds.filter(|input| accepts(input)).count() > 0,
            "{}: the damage is too heavy",
            parser.name
        );
    }
}

macro_rules! quick {
    ($($target:ident),*) => {
        $(#[test]
        fn $target() {
            run(&stringify!($target).replace('_', "-"));
        })*

        #[test]
        fn no_target_is_left_out() {
            assert_eq!([$(stringify!($target)),*].len(), TARGETS.len());
        }
    };
}

quick!(ovsdb, openflow, frr, config, external_ids, snapshot, fabric, host);

/// Returns a text that ends a string of OVN, Graphviz or a shell, then a line, and then gives commands to FRR
/// and to a terminal.
fn hostile() -> String {
    format!("\" || 1 '];\\\n{INTRUDER}\nexit\nno router bgp\r\u{1b}[2J\u{9b}31m\u{202e}\u{2028},actions=drop")
}

/// Each column and key in turn gets the text, in all rows at once: once added to the value, and once as a
/// further word of it.
#[test]
fn hostile_text_in_any_field_of_a_row_stays_text() {
    let mut shown = 0;
    for (fields, cloud) in NODES.iter().zip(0..) {
        let mut inputs = BTreeMap::<_, Vec<u8>>::new();
        for (at, field) in fields.iter().enumerate() {
            for glue in ["", " "] {
                let input =
                    inputs.entry((field.table, field.column, &field.key, glue)).or_insert(vec![cloud]);
                input.extend(field.edit(at, &format!("{}{glue}{}", field.value, hostile())));
                input.push(0xff);
            }
        }
        for (place, input) in inputs {
            let (node, pass) = node_pass(&input).unwrap();
            nodes::check(&pass, &node.settings, &["203.0.113.2", "192.0.2.132"]);
            for object in pass.desired.objects.objects() {
                let json = serde_json::to_string(object).unwrap();
                assert!(!json.contains(INTRUDER), "{place:?} reaches {json}");
            }
            shown += usize::from(pass.desired.to_text().contains(INTRUDER));
        }
    }
    assert!(shown > 50, "the text is printed for only {shown} fields");
}

#[test]
fn the_check_for_hostile_text_can_fail() {
    for text in [hostile(), format!("a\n{INTRUDER}"), "\u{9b}".into()] {
        assert!(catch_unwind(|| assert_inert(&text)).is_err(), "{text:?}");
    }
}
