//! Compares persistent maps and sets, and sorted lists.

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

/// A value of a persistent map. A change copies the values beside it and a comparison reads them, so both
/// must be cheap: two that share their allocation are equal unread.
#[derive(Debug)]
pub(crate) struct Shared<T: ?Sized>(pub Arc<T>);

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
