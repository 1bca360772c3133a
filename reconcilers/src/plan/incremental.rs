//! Spares the differ the keys at which nothing has been wrong, or changed, since its last run.

use std::collections::BTreeSet;

use super::diff::diff_at;
use super::{Comparison, Context, Inventory, Object, Plan, Wanted};

/// A differ that remembers the keys at which `observed` holds anything but exactly what is `wanted`.
pub struct IncrementalDiff<O: Object> {
    wanted: Wanted<O>,
    observed: Inventory<O>,
    keys: BTreeSet<O::Key>,
}

impl<O: Object> Default for IncrementalDiff<O> {
    fn default() -> Self {
        Self { wanted: Wanted::default(), observed: Inventory::default(), keys: BTreeSet::new() }
    }
}

impl<O: Object> IncrementalDiff<O> {
    /// Returns the same plan as [`diff`](super::diff()). What has not changed since the last call costs nothing.
    pub fn diff(
        &mut self,
        wanted: &Wanted<O>,
        observed: &Inventory<O>,
        context: &impl Context<O>,
    ) -> Plan<O> {
        for key in wanted.changes_since(&self.wanted).chain(observed.changes_since(&self.observed)) {
            let is_settled = match (wanted.get(key), observed.get(key)) {
                (None, []) => true,
                (Some(want), [only]) => want.object.compare(only) == Comparison::Satisfied,
                _ => false,
            };
            if is_settled {
                self.keys.remove(key);
            } else {
                self.keys.insert(key.clone());
            }
        }
        (self.wanted, self.observed) = (wanted.clone(), observed.clone());
        diff_at(self.keys.iter().map(|key| (key, wanted.get(key), observed.get(key))), wanted, context)
    }
}
