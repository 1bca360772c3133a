//! Desired objects, each with what it needs.

use std::sync::Arc;

use super::{Object, Subject};
use crate::persistent::{Shared, changed_keys};

#[derive(Clone, Debug, PartialEq)]
pub struct Want<O: Object> {
    pub object: O,
    pub subject: Subject,
    /// The desired objects that must be right before this one is written.
    pub needs: Vec<O::Key>,
}

/// The desired objects, by key. It is cheap to clone.
#[derive(Clone, Debug, PartialEq)]
pub struct Wanted<O: Object>(im::OrdMap<O::Key, Shared<Want<O>>>);

impl<O: Object> Default for Wanted<O> {
    fn default() -> Self {
        Self(im::OrdMap::new())
    }
}

impl<O: Object> Wanted<O> {
    /// Asks for an object and returns its key. The first request for a key stands.
    pub fn add(&mut self, object: impl Into<O>, subject: &Subject, needs: &[O::Key]) -> O::Key {
        let object = object.into();
        let key = object.key();
        let want = Want { object, subject: subject.clone(), needs: needs.to_vec() };
        self.request(key.clone(), Shared(want.into()));
        key
    }

    /// Overrules any request for `key`.
    pub(crate) fn set(&mut self, key: O::Key, want: Option<Arc<Want<O>>>) {
        match want {
            Some(want) => self.0.insert(key, Shared(want)),
            None => self.0.remove(&key),
        };
    }

    /// Adds the requests of `later`, at the cost of whichever has fewer.
    pub(crate) fn join(&mut self, later: &Self) {
        if self.0.len() < later.0.len() {
            let first = std::mem::replace(&mut self.0, later.0.clone());
            self.0.extend(first);
        } else {
            later.0.iter().for_each(|(key, want)| self.request(key.clone(), want.clone()));
        }
    }

    fn request(&mut self, key: O::Key, want: Shared<Want<O>>) {
        // Most requests are the first, and so take one search.
        if let Some(first) = self.0.insert(key, want) {
            self.0.insert(first.0.object.key(), first);
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn get(&self, key: &O::Key) -> Option<&Want<O>> {
        self.0.get(key).map(|want| &*want.0)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&O::Key, &Want<O>)> {
        self.0.iter().map(|(key, want)| (key, &*want.0))
    }

    pub(crate) fn shared(&self) -> impl Iterator<Item = &Arc<Want<O>>> {
        self.0.values().map(|want| &want.0)
    }

    pub(super) fn changes_since<'a>(&'a self, old: &'a Self) -> impl Iterator<Item = &'a O::Key> {
        changed_keys(&old.0, &self.0)
    }

    pub fn objects(&self) -> impl Iterator<Item = &O> {
        self.0.values().map(|want| &want.0.object)
    }
}
