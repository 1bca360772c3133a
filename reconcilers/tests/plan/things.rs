//! Objects that are written `KEY WORD...`. An observed one's words say how it fits and whose it is.

use std::fmt;

use reconcilers::plan::{
    self, Action, Comparison, Context, Edges, Inventory, Object, Owner, Plan, Skipped, Subject, Wanted,
};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Thing(String);

pub fn thing(text: &str) -> Thing {
    Thing(text.to_owned())
}

impl Thing {
    fn is(&self, word: &str) -> bool {
        self.0.split(' ').skip(1).any(|other| other == word)
    }

    /// Returns the key in a word such as `on:KEY`.
    fn names(&self, relation: &str) -> Option<String> {
        self.0.split(' ').find_map(|word| word.strip_prefix(relation)).map(str::to_owned)
    }

    /// Things whose keys start with the same letter are for the same purpose.
    fn subject(&self) -> Subject {
        Subject::named("group", &self.0[..1])
    }
}

impl fmt::Display for Thing {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl Object for Thing {
    type Key = String;

    fn key(&self) -> String {
        self.0.split(' ').next().unwrap().to_owned()
    }

    fn compare(&self, observed: &Self) -> Comparison {
        let fits = [
            ("update", Comparison::Update),
            ("reset", Comparison::Reset),
            ("recreate", Comparison::Recreate),
            ("unrelated", Comparison::Unrelated),
            ("conflict", Comparison::Conflict("it conflicts".into())),
        ];
        fits.into_iter().find(|(word, _)| observed.is(word)).map_or(Comparison::Satisfied, |(_, fit)| fit)
    }

    fn awaited(&self) -> Option<String> {
        self.is("awaited").then(|| "someone else makes it".into())
    }
}

#[derive(Clone, Copy, Default)]
pub struct World {
    pub doubt: Option<&'static str>,
    pub withdraws_in_doubt: bool,
    pub unreadable: &'static [&'static str],
    /// Pairs of keys, `(first, then)`.
    pub order: &'static [(&'static str, &'static str)],
    /// Pairs of letters. The keys that start with the first go before those that start with the second.
    pub groups: &'static [(char, char)],
}

impl World {
    /// Plans for two lists, in which commas separate the things. A wanted thing is `THING`, or `THING <
    /// KEY...` with what it needs.
    pub fn diff(self, wanted: &str, observed: &str) -> Plan<Thing> {
        self.diff_during(&[], wanted, observed)
    }

    /// Plans as [`Self::diff`] does, while earlier actions are in flight.
    pub fn diff_during(self, in_flight: &[Action<Thing>], wanted: &str, observed: &str) -> Plan<Thing> {
        let mut all = Wanted::default();
        for entry in wanted.split_terminator(", ") {
            let (object, needs) = entry.split_once(" < ").unwrap_or((entry, ""));
            let needs: Vec<_> = needs.split_whitespace().map(str::to_owned).collect();
            all.add(thing(object), &thing(object).subject(), &needs);
        }
        let mut observed: Inventory<_> = observed.split_terminator(", ").map(thing).collect();
        observed.anticipate(in_flight, &all);
        plan::diff(&all, &observed, &self)
    }

    /// Asserts that the plan is these lines. An action ends with the positions of those that it follows.
    #[track_caller]
    pub fn expect(self, wanted: &str, observed: &str, expected: &[&str]) {
        let plan = self.diff(wanted, observed);
        let actions = plan.actions.iter().map(|Action { change, after, .. }| {
            let line = format!("{} {}", change.verb(), change.object());
            if after.is_empty() { line } else { format!("{line} after {after:?}") }
        });
        let lists = [("waiting", &plan.waiting), ("held", &plan.held), ("foreign", &plan.foreign)];
        let skipped = lists.into_iter().flat_map(|(label, list)| {
            list.iter().map(move |Skipped { object, why, .. }| format!("{label} {object}: {why}"))
        });
        assert_eq!(actions.chain(skipped).collect::<Vec<_>>(), expected);
    }
}

#[track_caller]
pub fn expect(wanted: &str, observed: &str, expected: &[&str]) {
    World::default().expect(wanted, observed, expected);
}

impl Context<Thing> for World {
    fn owner(&self, observed: &Thing) -> Owner {
        let owners = [
            ("shared", Owner::Shared),
            ("foreign", Owner::Foreign),
            ("notable", Owner::ForeignReported("odd".into())),
        ];
        owners.into_iter().find(|(word, _)| observed.is(word)).map_or(Owner::Ours, |(_, owner)| owner)
    }

    fn unreadable(&self, key: &String) -> Option<String> {
        self.unreadable.contains(&key.as_str()).then(|| "it cannot be read".into())
    }

    fn doubt(&self) -> Option<&dyn std::fmt::Display> {
        self.doubt.as_ref().map(|doubt| doubt as _)
    }

    fn is_repair(&self, observed: &Thing, _: &Thing) -> bool {
        observed.is("repair")
    }

    fn is_withdrawal(&self, observed: &Thing) -> bool {
        observed.is("withdrawal")
    }

    fn relying_on(&self, observed: &Thing) -> Vec<String> {
        observed.names("serves:").into_iter().collect()
    }

    fn hold(&self, observed: &Thing, _: &Subject) -> Option<String> {
        let goes_anyway = self.withdraws_in_doubt && self.is_withdrawal(observed);
        self.doubt().filter(|_| !goes_anyway).map(ToString::to_string)
    }

    fn parent(&self, object: &Thing) -> Option<String> {
        object.names("on:")
    }

    fn subject(&self, observed: &Thing) -> Subject {
        observed.subject()
    }

    fn reason(&self, subject: &Subject) -> String {
        format!("for {subject}")
    }

    fn order(&self, actions: &[Action<Thing>]) -> Edges {
        let position = |key| actions.iter().position(|action| action.change.object().key() == key).unwrap();
        let mut edges = Edges::default();
        edges.extend(self.order.iter().map(|&(first, then)| (position(first), position(then))));
        let group =
            |letter| (0..actions.len()).filter(move |&at| actions[at].change.object().0.starts_with(letter));
        self.groups.iter().for_each(|&(first, then)| edges.all_before(group(first), group(then)));
        edges
    }
}
