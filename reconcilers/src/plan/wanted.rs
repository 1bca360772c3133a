//! Desired objects, each with what it needs.

use std::collections::BTreeMap;

use super::{Object, Subject};

#[derive(Clone, Debug, PartialEq)]
pub struct Want<O: Object> {
    pub object: O,
    pub subject: Subject,
    /// Desired objects that must be right before this one is written.
    pub needs: Vec<O::Key>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Wanted<O: Object>(BTreeMap<O::Key, Want<O>>);

impl<O: Object> Default for Wanted<O> {
    fn default() -> Self {
        Self(BTreeMap::new())
    }
}

impl<O: Object> Wanted<O> {
    /// Asks for an object and returns its key. The first request for a key stands.
    pub fn add(&mut self, object: impl Into<O>, subject: &Subject, needs: &[O::Key]) -> O::Key {
        let object = object.into();
        let key = object.key();
        let want = || Want { object, subject: subject.clone(), needs: needs.to_vec() };
        self.0.entry(key.clone()).or_insert_with(want);
        key
    }

    pub fn get(&self, key: &O::Key) -> Option<&Want<O>> {
        self.0.get(key)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&O::Key, &Want<O>)> {
        self.0.iter()
    }

    pub fn objects(&self) -> impl Iterator<Item = &O> {
        self.0.values().map(|want| &want.object)
    }
}
