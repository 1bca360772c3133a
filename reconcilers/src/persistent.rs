//! Compares persistent maps and sets, and sorted lists, and keeps count of their values.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::sync::Arc;

use im::ordmap::DiffItem;
use im::{OrdMap, OrdSet, ordset};

/// Returns the keys at which two maps differ. What they share is skipped unread.
pub(crate) fn changed_keys<'a, K: Ord, V: PartialEq>(
    old: &'a OrdMap<K, V>,
    new: &'a OrdMap<K, V>,
) -> impl Iterator<Item = &'a K> {
    old.diff(new).map(
        |(DiffItem::Add(key, _) | DiffItem::Update { new: (key, _), .. } | DiffItem::Remove(key, _))| key,
    )
}

/// Returns the members that only one set has, and for each whether that is the new set.
pub(crate) fn changed_members<'a, T: Ord + Clone>(
    old: &'a OrdSet<T>,
    new: &'a OrdSet<T>,
) -> impl Iterator<Item = (&'a T, bool)> {
    old.diff(new).map(|item| match item {
        ordset::DiffItem::Add(added) => (added, true),
        ordset::DiffItem::Remove(removed) => (removed, false),
    })
}

/// Does the same for two sorted lists. The values that are gone come first.
pub(crate) fn differences<'a, T: Ord>(old: &'a [T], new: &'a [T]) -> impl Iterator<Item = (&'a T, bool)> {
    let gone = old.iter().filter(|value| new.binary_search(value).is_err()).map(|value| (value, false));
    gone.chain(new.iter().filter(|value| old.binary_search(value).is_err()).map(|value| (value, true)))
}

/// Joins two large sets again and again, at the cost of what has changed in them.
pub(crate) struct SetUnion<T> {
    parts: [OrdSet<T>; 2],
    whole: OrdSet<T>,
}

impl<T> Default for SetUnion<T> {
    fn default() -> Self {
        Self { parts: Default::default(), whole: OrdSet::new() }
    }
}

impl<T: Ord + Clone> SetUnion<T> {
    pub fn of(&mut self, parts: [OrdSet<T>; 2]) -> OrdSet<T> {
        for (value, _) in self.parts.iter().zip(&parts).flat_map(|(old, new)| changed_members(old, new)) {
            set_member(&mut self.whole, value, parts.iter().any(|part| part.contains(value)));
        }
        self.parts = parts;
        self.whole.clone()
    }
}

/// Puts a value in a set or takes it out. A set that is right already keeps sharing all its memory with its copies.
pub(crate) fn set_member<T: Ord + Clone>(set: &mut OrdSet<T>, value: &T, is_member: bool) {
    match (set.contains(value), is_member) {
        (false, true) => drop(set.insert(value.clone())),
        (true, false) => drop(set.remove(value)),
        _ => {}
    }
}

/// A set that has each value for as long as it was added more often than it was removed.
pub(crate) struct Counts<T>(BTreeMap<T, usize>);

impl<T> Default for Counts<T> {
    fn default() -> Self {
        Self(BTreeMap::new())
    }
}

impl<T: Ord> Counts<T> {
    pub fn count(&mut self, value: T, is_new: bool) {
        match self.0.entry(value) {
            entry if is_new => *entry.or_default() += 1,
            Entry::Occupied(mut entry) if *entry.get() > 1 => *entry.get_mut() -= 1,
            Entry::Occupied(entry) => drop(entry.remove()),
            Entry::Vacant(_) => {}
        }
    }

    pub fn contains(&self, value: &T) -> bool {
        self.0.contains_key(value)
    }

    pub fn iter(&self) -> impl Iterator<Item = &T> {
        self.0.keys()
    }

    pub fn starting_at(&self, first: T) -> impl Iterator<Item = &T> {
        self.0.range(first..).map(|(value, _)| value)
    }
}

/// A value of a persistent map. A change copies the values beside it and a comparison reads them, so both
/// must be cheap: two that share their allocation are equal unread.
#[derive(Debug)]
pub struct Shared<T: ?Sized>(pub Arc<T>);

impl<T: ?Sized> Clone for Shared<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<T: ?Sized + PartialEq> PartialEq for Shared<T> {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0) || self.0 == other.0
    }
}

/// Keeps one result, with all that it was worked out from.
pub(crate) struct Memo<K, V>(Option<(K, V)>);

impl<K, V> Default for Memo<K, V> {
    fn default() -> Self {
        Self(None)
    }
}

impl<K: PartialEq, V> Memo<K, V> {
    /// Gives up the result, and returns it if it is for these inputs.
    pub fn take(&mut self, inputs: &K) -> Option<V> {
        self.0.take().filter(|(old, _)| old == inputs).map(|(_, result)| result)
    }

    pub fn keep(&mut self, inputs: K, result: V) {
        self.0 = Some((inputs, result));
    }
}
