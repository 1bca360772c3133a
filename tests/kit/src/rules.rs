//! `[[announce]]` rules for the modelled cloud.

use std::collections::BTreeSet;
use std::sync::Arc;

use fastrand::Rng;
use reconcilers::net::Family;
use reconcilers::role::Role;
use reconcilers::rules::{Attributes, Rule, Rules, Selector};
use strum::VariantArray;

use crate::cloud::PROJECTS;
use crate::simulator::net;

pub fn names<const N: usize>(names: [&str; N]) -> BTreeSet<Arc<str>> {
    names.map(Arc::from).into()
}

pub fn refusing(name: &str, selector: Selector) -> Rule {
    Rule::new(name, selector, false, Attributes::default())
}

pub fn setting(name: &str, selector: Selector, set: Attributes) -> Rule {
    Rule::new(name, selector, true, set)
}

pub fn communities<const N: usize>(communities: [&str; N]) -> Attributes {
    Attributes { communities: communities.map(|it| it.parse().unwrap()).into(), ..Attributes::default() }
}

/// Picks a few of the values, or none, so that a key is in one rule out of `odds`.
fn some<T: Ord + Clone>(rng: &mut Rng, odds: u8, values: &[T]) -> BTreeSet<T> {
    let count = if rng.u8(..odds) == 0 { rng.usize(1..=values.len().div_ceil(2)) } else { 0 };
    (0..count).map(|_| rng.choice(values).unwrap().clone()).collect()
}

/// Generates one to four rules over the names and ranges of [`Cloud::random`](crate::cloud::Cloud::random).
pub fn random_rules(rng: &mut Rng) -> Rules {
    let ranges =
        ["100.64.0.0/23", "100.64.2.0/24", "100.64.0.0/28", "10.0.0.0/23", "10.0.1.16/28", "2001:db8::/47"];
    let texts = |texts: &[&str]| Vec::from_iter(texts.iter().copied().map(Arc::from));
    let count = rng.u8(1..=4);
    let rule = |number| {
        let selector = Selector {
            role: some(rng, 2, Role::VARIANTS),
            family: some(rng, 4, &Family::BOTH),
            prefix: some(rng, 4, &ranges.map(net)),
            physnet: some(rng, 5, &texts(&["physnet1", "physnet2", "physnet3"])),
            network: some(rng, 6, &texts(&["provider0", "provider1", "provider2", "tenant0", "tenant1"])),
            project: some(rng, 6, &texts(&PROJECTS)),
            address_scope: some(rng, 8, &texts(&["a", "b"])),
        };
        let name = format!("rule {number}");
        if selector != Selector::default() && rng.u8(..3) == 0 {
            return refusing(&name, selector);
        }
        let set = Attributes {
            communities: some(rng, 2, &["64999:1", "no-export", "64999:1:7"].map(|it| it.parse().unwrap())),
            local_preference: (rng.u8(..4) == 0).then_some(200),
            med: (rng.u8(..3) == 0).then(|| rng.u32(1..=2)),
            prepend: (rng.u8(..4) == 0).then(|| rng.u8(1..=2)),
        };
        setting(&name, selector, set)
    };
    Rules::new((0..count).map(rule).collect())
}
