//! The operator's `[[announce]]` rules, which choose the addresses to announce and their BGP attributes.

mod attributes;
mod selector;

pub use attributes::{Attributes, Class, Community};
pub use selector::Selector;
pub(crate) use selector::{Fact, Facts};

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use itertools::Itertools;

use self::selector::Fit;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Rule {
    pub name: Arc<str>,
    pub selector: Selector,
    pub announce: bool,
    pub set: Attributes,
    /// [`Rules::new`] gives one to each rule that sets an attribute.
    class: Option<Class>,
}

impl Rule {
    pub fn new(name: &str, selector: Selector, announce: bool, set: Attributes) -> Self {
        Self { name: name.into(), selector, announce, set, class: None }
    }

    pub fn class(&self) -> Option<Class> {
        self.class
    }
}

impl fmt::Display for Rule {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "rule {:?}", self.name)
    }
}

/// The rules in their order. It is cheap to clone.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Rules(Arc<[Arc<Rule>]>);

/// What the rules make of one address.
#[derive(Default)]
pub(crate) struct Ruling<'a> {
    pub rule: Option<&'a Arc<Rule>>,
    /// The rules up to that one which may or may not match, each with a key that is not known.
    pub guesses: Vec<(&'a Rule, &'static str)>,
}

impl Rules {
    pub const MAX: usize = 256;
    /// Each class costs a device and an entry in a route map.
    pub const MAX_CLASSES: usize = 64;

    pub fn new(mut rules: Vec<Rule>) -> Self {
        let mut classes = BTreeMap::from_iter(rules.iter().map(|rule| (rule.set.clone(), None)));
        let first_choice = |set: &Attributes| Class::choices(set).next().filter(|_| !set.is_empty());
        let mut taken = Vec::from_iter(classes.keys().filter_map(first_choice));
        // Where two sets have one hash, neither gets that number, as addresses may still carry it for the other.
        let contested = Vec::from_iter(taken.iter().copied().duplicates());
        for (set, class) in &mut classes {
            *class = first_choice(set);
            if class.is_some_and(|it| contested.contains(&it)) {
                *class = Class::choices(set).find(|it| !taken.contains(it));
                taken.extend(*class);
            }
        }
        rules.iter_mut().for_each(|rule| rule.class = classes[&rule.set].filter(|_| rule.announce));
        Self(rules.into_iter().map(Arc::new).collect())
    }

    pub fn iter(&self) -> impl Iterator<Item = &Rule> + Clone {
        self.0.iter().map(|rule| &**rule)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Returns each class with the rules that have it.
    pub fn classes(&self) -> BTreeMap<Class, Vec<&Rule>> {
        let mut classes = BTreeMap::<_, Vec<_>>::new();
        for (class, rule) in self.iter().filter_map(|rule| Some((rule.class?, rule))) {
            classes.entry(class).or_default().push(rule);
        }
        classes
    }

    pub fn reads_projects(&self) -> bool {
        self.iter().any(|rule| !rule.selector.project.is_empty())
    }

    pub fn reads_networks(&self) -> bool {
        self.iter().any(|rule| !rule.selector.network.is_empty())
    }

    /// Finds the first rule that matches. In doubt, a rule that leaves addresses out matches, and any other does not.
    pub(crate) fn decide(&self, facts: &Facts) -> Ruling<'_> {
        let mut guesses = Vec::new();
        let rule = self.0.iter().find(|rule| match rule.selector.fit(facts) {
            Fit::No => false,
            Fit::Yes => true,
            Fit::Perhaps(key) => {
                guesses.push((&***rule, key));
                !rule.announce
            }
        });
        Ruling { rule, guesses }
    }
}
