//! Persistent tables and the indexes over them.

use std::hash::Hash;
use std::sync::Arc;

use uuid::Uuid;

use super::trace::{Changes, ReadKey, WHOLE, note};
use crate::persistent::{Shared, changed_keys, changed_members, differences};

/// The entries that a tree is yet to be given, while a whole database is loaded. Filling a large tree in the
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

    pub(crate) fn begin_load(&mut self) {
        self.backlog = Some(Vec::new());
    }

    pub(crate) fn end_load(&mut self) {
        let mut backlog = self.backlog.take().unwrap_or_default();
        backlog.sort_unstable_by_key(|(uuid, _)| uuid.as_u128());
        self.tree.extend(backlog);
    }

    pub fn get(&self, uuid: Uuid) -> Option<&T> {
        note::<Self>(uuid);
        self.tree.get(&uuid).map(|row| &*row.0)
    }

    /// Returns the key under which [`Self::get`] is traced.
    pub(crate) fn key_of(uuid: Uuid) -> ReadKey {
        ReadKey::of::<Self>(uuid)
    }

    /// Walks the whole table. That costs what the cloud holds, so a pass should use an index.
    pub fn iter(&self) -> impl Iterator<Item = &T> {
        note::<Self>(WHOLE);
        self.tree.values().map(|row| &*row.0)
    }

    /// Returns the rows that `index` lists under `key`, in UUID order.
    pub fn find<'a, K: IndexKey>(&'a self, index: &'a Index<K>, key: K) -> impl Iterator<Item = &'a T> {
        self.pick(index.get(key))
    }

    /// Returns those of the given rows that exist.
    pub fn pick(&self, uuids: impl IntoIterator<Item = Uuid>) -> impl Iterator<Item = &T> {
        uuids.into_iter().filter_map(|uuid| self.get(uuid))
    }

    /// Returns the rows that were added, changed or deleted since `old`.
    pub fn changed_since<'a>(&'a self, old: &'a Self) -> impl Iterator<Item = Uuid> {
        changed_keys(&old.tree, &self.tree).copied()
    }

    pub(crate) fn changes_since(&self, old: &Self, changes: &mut Changes) {
        for uuid in self.changed_since(old) {
            changes.rows.push(uuid);
            changes.at::<Self>(uuid);
        }
    }
}

/// One row's change, from which each index of its table is brought up to date.
pub struct Swap<T> {
    uuid: Uuid,
    pub old: Option<Arc<T>>,
    pub new: Option<Arc<T>>,
}

impl<T> Swap<T> {
    /// Returns the version that left, with `false`, and then the one that came, with `true`.
    pub fn versions(&self) -> impl Iterator<Item = (&T, bool)> {
        let (old, new) = (self.old.as_deref(), self.new.as_deref());
        old.map(|old| (old, false)).into_iter().chain(new.map(|new| (new, true)))
    }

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
        for (key, present) in differences(&old, &new) {
            index.set(key.clone(), self.uuid, present);
        }
    }

    /// Indexes the row under each member of a set of references, at the cost of the difference alone.
    pub fn index_members(&self, index: &mut Index<Uuid>, members: impl Fn(&T) -> &im::OrdSet<Uuid>) {
        let none = im::OrdSet::new();
        let old = self.old.as_deref().map_or(&none, &members);
        for (member, present) in changed_members(old, self.new.as_deref().map_or(&none, &members)) {
            index.set(*member, self.uuid, present);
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
    /// Lists the row under `key`, or takes it off that list.
    pub fn set(&mut self, key: K, uuid: Uuid, present: bool) {
        match &mut self.backlog {
            _ if !present => drop(self.tree.remove(&(key, uuid))),
            Some(backlog) => backlog.push((key, uuid)),
            None => drop(self.tree.insert((key, uuid))),
        }
    }

    pub(crate) fn begin_load(&mut self) {
        self.backlog = Some(Vec::new());
    }

    pub(crate) fn end_load(&mut self) {
        let mut backlog = self.backlog.take().unwrap_or_default();
        backlog.sort_unstable();
        self.tree.extend(backlog);
    }

    pub fn get(&self, key: K) -> impl Iterator<Item = Uuid> {
        note::<Self>(&key);
        self.tree.range((key.clone(), Uuid::nil())..=(key, Uuid::max())).map(|(_, uuid)| *uuid)
    }

    /// Counts the pairs of a key and a row.
    pub fn count(&self) -> usize {
        note::<Self>(WHOLE);
        self.tree.len()
    }

    /// Returns each key that is not below `key`, in order, once for each of its rows.
    pub fn entries_from(&self, key: K) -> impl Iterator<Item = &(K, Uuid)> {
        note::<Self>(WHOLE);
        self.tree.range((key, Uuid::nil())..)
    }

    /// Returns the lowest key that is not below `key`.
    pub fn first_from(&self, key: K) -> Option<&K> {
        self.entries_from(key).next().map(|(key, _)| key)
    }

    /// Returns the keys that have gained or lost a row since `old`.
    pub fn changed_since<'a>(&'a self, old: &'a Self) -> impl Iterator<Item = &'a K> {
        changed_members(&old.tree, &self.tree).map(|((key, _), _)| key)
    }

    pub(crate) fn changes_since(&self, old: &Self, changes: &mut Changes) {
        self.changed_since(old).for_each(|key| changes.at::<Self>(key));
    }
}

impl Index<(Uuid, Uuid)> {
    /// Returns each value that follows `first` in some key, once. Rows that repeat a key cost nothing.
    pub fn paired_with(&self, first: Uuid) -> impl Iterator<Item = Uuid> {
        let next = move |from: u128| {
            let (found, second) = self.first_from((first, Uuid::from_u128(from)))?;
            (*found == first).then_some(*second)
        };
        std::iter::successors(next(0), move |last| next(last.as_u128().checked_add(1)?))
    }
}
