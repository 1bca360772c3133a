//! Observed objects, sorted by key.

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::{Change, Object};
use crate::persistent::{Shared, changed_keys};

/// The observed objects. Several can share a key, as equal rules do in the kernel. It is cheap to clone.
#[derive(Clone, Debug, PartialEq)]
pub struct Inventory<O: Object>(im::OrdMap<O::Key, Shared<[O]>>);

impl<O: Object> Default for Inventory<O> {
    fn default() -> Self {
        Self(im::OrdMap::new())
    }
}

impl<O: Object> Inventory<O> {
    pub fn get(&self, key: &O::Key) -> &[O] {
        self.0.get(key).map_or(&[], |slot| &slot.0)
    }

    /// Adds the object beside any others at its key, equal ones included.
    pub fn insert(&mut self, object: O) {
        let key = object.key();
        let slot = self.get(&key).iter().cloned().chain([object]).collect();
        self.0.insert(key, Shared(slot));
    }

    /// Removes one equal object, and says whether there was one.
    pub fn remove(&mut self, object: &O) -> bool {
        let key = object.key();
        let mut slot = self.get(&key).to_vec();
        let found = slot.iter().position(|other| other == object).map(|at| slot.remove(at)).is_some();
        self.set(key, slot);
        found
    }

    /// Replaces all that is at `key`.
    pub fn set(&mut self, key: O::Key, slot: Vec<O>) {
        if slot.is_empty() {
            self.0.remove(&key);
        } else {
            self.0.insert(key, Shared(slot.into()));
        }
    }

    /// Records a change as made.
    pub fn record(&mut self, change: &Change<O>) {
        if let Change::Update { from: old, .. } | Change::Remove(old) = change {
            self.remove(old);
        }
        if let Change::Update { to: new, .. } | Change::Add(new) = change {
            self.insert(new.clone());
        }
    }

    pub fn slots(&self) -> impl Iterator<Item = (&O::Key, &[O])> {
        self.0.iter().map(|(key, slot)| (key, &*slot.0))
    }

    pub fn iter(&self) -> impl Iterator<Item = &O> {
        self.0.values().flat_map(|slot| &*slot.0)
    }

    pub(crate) fn backwards(&self) -> impl Iterator<Item = &O> {
        self.0.values().rev().flat_map(|slot| &*slot.0)
    }

    pub(crate) fn changes_since<'a>(&'a self, old: &'a Self) -> impl Iterator<Item = &'a O::Key> {
        changed_keys(&old.0, &self.0)
    }

    /// Lists the objects at `key` and after it.
    pub fn starting_at(&self, key: O::Key) -> impl Iterator<Item = &O> {
        self.0.range(key..).flat_map(|(_, slot)| &*slot.0)
    }
}

/// Joins two large inventories again and again, at the cost of what has changed in them.
pub struct Union<O: Object> {
    parts: [Inventory<O>; 2],
    whole: Inventory<O>,
}

impl<O: Object> Default for Union<O> {
    fn default() -> Self {
        Self { parts: Default::default(), whole: Inventory::default() }
    }
}

impl<O: Object> Union<O> {
    pub fn of(&mut self, parts: [&Inventory<O>; 2]) -> Inventory<O> {
        for key in parts.iter().zip(&self.parts).flat_map(|(new, old)| new.changes_since(old)) {
            self.whole.set(key.clone(), parts.map(|part| part.get(key)).concat());
        }
        self.parts = parts.map(Inventory::clone);
        self.whole.clone()
    }
}

/// Adds a list of objects to an inventory again and again. While the list's source, of type `S`, stays the same, that
/// costs what has changed in the inventory.
pub struct Extension<O: Object, S> {
    source: Option<S>,
    list: Vec<O>,
    added: Inventory<O>,
    base: Inventory<O>,
    whole: Inventory<O>,
    /// This many more keys may be changed in `whole` before it is made anew. Each makes it share less memory with `base`.
    allowance: usize,
}

impl<O: Object, S> Default for Extension<O, S> {
    fn default() -> Self {
        let (source, list, added, base, whole, allowance) = Default::default();
        Self { source, list, added, base, whole, allowance }
    }
}

impl<O: Object, S: PartialEq> Extension<O, S> {
    /// Returns `base` with the objects that `list` finds in `source`.
    pub fn of(&mut self, base: Inventory<O>, source: S, list: impl FnOnce(&S) -> Vec<O>) -> Inventory<O> {
        let list = (self.source.as_ref() != Some(&source)).then(|| list(&source));
        let list = list.filter(|list| *list != self.list);
        let changed = Vec::from_iter(base.changes_since(&self.base).take(self.allowance + 1));
        if list.is_none() && changed.len() <= self.allowance {
            self.allowance -= changed.len();
            for key in changed {
                self.whole.set(key.clone(), [base.get(key), self.added.get(key)].concat());
            }
        } else {
            if let Some(list) = list {
                (self.added, self.list) = (list.iter().cloned().collect(), list);
            }
            (self.whole, self.allowance) = (base.clone(), self.list.len());
            for (key, slot) in &self.added.0 {
                if let Some(first) = self.whole.0.insert(key.clone(), slot.clone()) {
                    self.whole.set(key.clone(), [&*first.0, &*slot.0].concat());
                }
            }
        }
        (self.source, self.base) = (Some(source), base);
        self.whole.clone()
    }
}

impl<O: Object> Extend<O> for Inventory<O> {
    fn extend<I: IntoIterator<Item = O>>(&mut self, objects: I) {
        objects.into_iter().for_each(|object| self.insert(object));
    }
}

impl<O: Object> FromIterator<O> for Inventory<O> {
    fn from_iter<I: IntoIterator<Item = O>>(objects: I) -> Self {
        let mut inventory = Self::default();
        inventory.extend(objects);
        inventory
    }
}

impl<O: Object> Serialize for Inventory<O> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.iter())
    }
}

impl<'de, O: Object + Deserialize<'de>> Deserialize<'de> for Inventory<O> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Ok(Vec::deserialize(deserializer)?.into_iter().collect())
    }
}
