//! A persistent map from a key to the rows that have it.

use std::net::IpAddr;
use std::ops::Bound;

use uuid::Uuid;

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Index<K: Ord + Clone>(pub im::OrdSet<(K, Uuid)>);

impl<K: Ord + Clone> Default for Index<K> {
    fn default() -> Self {
        Self(im::OrdSet::new())
    }
}

impl<K: Ord + Clone> Index<K> {
    pub fn set(&mut self, key: K, row: Uuid, present: bool) {
        if present {
            self.0.insert((key, row));
        } else {
            self.0.remove(&(key, row));
        }
    }

    pub fn get(&self, key: K) -> impl Iterator<Item = Uuid> {
        self.0.range((key.clone(), Uuid::nil())..=(key, Uuid::max())).map(|(_, row)| *row)
    }
}

impl Index<(Uuid, Uuid)> {
    /// Each value that follows `first` in some key, once. It costs nothing for the rows that repeat a key.
    pub fn paired_with(&self, first: Uuid) -> impl Iterator<Item = Uuid> {
        let next = move |from| {
            let ((found, second), _) = self.0.range((from, Bound::Unbounded)).next()?;
            (*found == first).then_some(*second)
        };
        let start = next(Bound::Included(((first, Uuid::nil()), Uuid::nil())));
        std::iter::successors(start, move |last| next(Bound::Excluded(((first, *last), Uuid::max()))))
    }
}

impl Index<(Uuid, IpAddr)> {
    /// The rows under `first`, whatever their address.
    pub fn at_any_address(&self, first: Uuid) -> impl Iterator<Item = Uuid> {
        let start = ((first, IpAddr::from([0; 4])), Uuid::nil());
        self.0.range(start..).take_while(move |((found, _), _)| *found == first).map(|(_, row)| *row)
    }
}

/// What is in one set only, and whether that is the new one. Shared structure is skipped.
pub(super) fn changes<'a, T: Ord + Clone>(
    old: &'a im::OrdSet<T>,
    new: &'a im::OrdSet<T>,
) -> impl Iterator<Item = (&'a T, bool)> {
    old.diff(new).map(|item| match item {
        im::ordset::DiffItem::Add(added) => (added, true),
        im::ordset::DiffItem::Remove(removed) => (removed, false),
    })
}
