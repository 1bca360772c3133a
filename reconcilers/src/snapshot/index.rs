//! Persistent tables and the indexes over them.

use std::hash::Hash;
use std::sync::Arc;

use im::ordset::DiffItem;
use uuid::Uuid;

use super::trace::{Changes, WHOLE, note};
use crate::persistent::{Shared, changed_keys};

/// While a whole database is loaded, what a tree is yet to be given. Filling a large tree in the
/// order of its keys spares a cache miss at each of its lower levels.
type Backlog<E> = Option<Vec<E>>;

/// Typed rows by UUID.
#[derive(Clone, Debug, PartialEq)]
pub struct Rows<T> {
    tree: im::OrdMap<Uuid, Shared<T>>,
    backlog: Backlog<(Uuid, Shared<T>)>,
}

impl<T> Default for Rows<T> {
    fn default() -> Self {
        Self { tree: im::OrdMap::new(), backlog: None }
    }
}

impl<T: PartialEq + 'static> Rows<T> {
    /// Returns the row that was there and the one that is there now.
    pub fn set(&mut self, uuid: Uuid, row: Option<T>) -> Swap<T> {
        let new = row.map(Arc::new);
        let old = match (new.clone().map(Shared), &mut self.backlog) {
            (Some(row), Some(backlog)) => {
                backlog.push((uuid, row));
                None
            }
            (Some(row), None) => self.tree.insert(uuid, row),
            (None, _) => self.tree.remove(&uuid),
        };
        Swap { uuid, old: old.map(|row| row.0), new }
    }

    pub(super) fn begin_load(&mut self) {
        self.backlog = Some(Vec::new());
    }

    pub(super) fn end_load(&mut self) {
        let mut backlog = self.backlog.take().unwrap_or_default();
        backlog.sort_unstable_by_key(|(uuid, _)| uuid.as_u128());
        self.tree.extend(backlog);
    }

    pub fn get(&self, uuid: Uuid) -> Option<&T> {
        note::<Self>(uuid);
        self.tree.get(&uuid).map(|row| &*row.0)
    }

    pub fn iter(&self) -> impl Iterator<Item = &T> {
        note::<Self>(WHOLE);
        self.tree.values().map(|row| &*row.0)
    }

    /// The rows that `index` lists under `key`, in UUID order.
    pub fn find<'a, K: IndexKey>(&'a self, index: &'a Index<K>, key: K) -> impl Iterator<Item = &'a T> {
        index.get(key).filter_map(|uuid| self.get(uuid))
    }

    pub(super) fn changes_since(&self, old: &Self, changes: &mut Changes) {
        for uuid in changed_keys(&old.tree, &self.tree) {
            changes.rows.push(*uuid);
            changes.at::<Self>(uuid);
        }
    }
}

/// One row's change, from which each index of its table is brought up to date.
pub struct Swap<T> {
    uuid: Uuid,
    old: Option<Arc<T>>,
    new: Option<Arc<T>>,
}

impl<T> Swap<T> {
    pub fn index<'a, K, I>(&'a self, index: &mut Index<K>, keys: impl Fn(&'a T) -> I)
    where
        K: IndexKey,
        I: IntoIterator<Item = K>,
    {
        let sorted = |row: &'a Option<Arc<T>>| {
            let mut keys: Vec<K> = row.as_deref().into_iter().flat_map(&keys).collect();
            keys.sort();
            keys
        };
        let (old, new) = (sorted(&self.old), sorted(&self.new));
        for key in old.iter().filter(|key| new.binary_search(key).is_err()) {
            index.tree.remove(&(key.clone(), self.uuid));
        }
        for key in new.iter().filter(|key| old.binary_search(key).is_err()) {
            index.insert(key.clone(), self.uuid);
        }
    }

    /// Indexes the row under each member of a set of references, at the cost of the difference alone.
    pub fn index_members(&self, index: &mut Index<Uuid>, members: impl Fn(&T) -> &im::OrdSet<Uuid>) {
        let none = im::OrdSet::new();
        let old = self.old.as_deref().map_or(&none, &members);
        for change in old.diff(self.new.as_deref().map_or(&none, &members)) {
            match change {
                DiffItem::Add(member) => index.insert(*member, self.uuid),
                DiffItem::Remove(member) => drop(index.tree.remove(&(*member, self.uuid))),
            }
        }
    }
}

pub trait IndexKey: Clone + Hash + Ord + 'static {}

impl<K: Clone + Hash + Ord + 'static> IndexKey for K {}

/// Finds the rows that have a key.
#[derive(Clone, Debug, PartialEq)]
pub struct Index<K: Ord> {
    tree: im::OrdSet<(K, Uuid)>,
    backlog: Backlog<(K, Uuid)>,
}

impl<K: Ord> Default for Index<K> {
    fn default() -> Self {
        Self { tree: im::OrdSet::new(), backlog: None }
    }
}

impl<K: IndexKey> Index<K> {
    fn insert(&mut self, key: K, uuid: Uuid) {
        match &mut self.backlog {
            Some(backlog) => backlog.push((key, uuid)),
            None => drop(self.tree.insert((key, uuid))),
        }
    }

    pub(super) fn begin_load(&mut self) {
        self.backlog = Some(Vec::new());
    }

    pub(super) fn end_load(&mut self) {
        let mut backlog = self.backlog.take().unwrap_or_default();
        backlog.sort_unstable();
        self.tree.extend(backlog);
    }

    pub fn get(&self, key: K) -> impl Iterator<Item = Uuid> {
        note::<Self>(&key);
        self.tree.range((key.clone(), Uuid::nil())..=(key, Uuid::max())).map(|(_, uuid)| *uuid)
    }

    /// The lowest key that is not below `key`.
    pub fn first_from(&self, key: K) -> Option<&K> {
        note::<Self>(WHOLE);
        self.tree.range((key, Uuid::nil())..).next().map(|(key, _)| key)
    }

    pub(super) fn changes_since(&self, old: &Self, changes: &mut Changes) {
        for DiffItem::Add((key, _)) | DiffItem::Remove((key, _)) in old.tree.diff(&self.tree) {
            changes.at::<Self>(key);
        }
    }
}
