//! Lets a plan allow for the actions of an earlier one that are still being carried out.

use std::collections::{BTreeMap, BTreeSet};

use super::{Action, Change, Comparison, Inventory, Object, Plan, Subject, Wanted};

impl<O: Object> Inventory<O> {
    /// Records as made those changes in flight that the desired state has turned against since they were sent.
    ///
    /// What was read at their keys may look right, and is about to become wrong. A plan from the result undoes
    /// them, and orders all else after that.
    pub fn anticipate<'a>(&mut self, in_flight: impl IntoIterator<Item = &'a Action<O>>, wanted: &Wanted<O>)
    where
        O: 'a,
    {
        for Action { change, .. } in in_flight {
            let object = change.object();
            let is_wanted = (wanted.get(&object.key())).is_some_and(|want| {
                want.object == *object || want.object.compare(object) == Comparison::Satisfied
            });
            if is_wanted != change.is_removal() {
                continue;
            }
            if !change.is_removal() {
                // It may have been read back already.
                self.remove(object);
            }
            self.record(change);
        }
    }
}

impl<O: Object> Plan<O> {
    /// Returns the subjects with a removal in flight that this plan would not make. They must wait for its end.
    ///
    /// A late step of a teardown counts on the earlier ones. FRR's `no vrf`, for one, follows the deletion of
    /// the VRF's device, and would spoil a new device of that name.
    pub fn interrupted_teardowns<'a>(
        &'a self,
        in_flight: impl IntoIterator<Item = &'a Action<O>>,
    ) -> BTreeSet<&'a Subject> {
        let removals = in_flight.into_iter().filter(|action| action.change.is_removal());
        let mut removals: BTreeMap<_, _> =
            removals.map(|action| (action.change.object().key(), vec![&action.subject])).collect();
        if removals.is_empty() {
            return BTreeSet::new();
        }
        for Action { change, subject, .. } in &self.actions {
            match change {
                Change::Remove(object) => drop(removals.remove(&object.key())),
                _ => removals.get_mut(&change.object().key()).into_iter().for_each(|all| all.push(subject)),
            }
        }
        removals.into_values().flatten().collect()
    }
}
