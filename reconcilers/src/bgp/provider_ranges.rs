//! Finds the subnets of the provider networks, which no tenant subnet in the same address space may overlap.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use uuid::Uuid;

use super::node::Node;
use super::select::{Ranges, provider_subnets};
use crate::db::trace::{ReadKey, traced};

/// Keeps the ranges of each set of switches, since reading them costs what those hold, and many VRFs can have one set.
#[derive(Default)]
pub(super) struct ProviderRanges(BTreeMap<BTreeSet<Uuid>, Entry>);

struct Entry {
    ranges: Arc<Ranges>,
    /// The keys of the database that were read.
    keys: BTreeSet<ReadKey>,
    is_used: bool,
}

impl ProviderRanges {
    pub fn of(&mut self, node: &Node, switches: BTreeSet<Uuid>) -> Arc<Ranges> {
        let entry = self.0.entry(switches).or_insert_with_key(|switches| {
            let (ranges, keys) =
                traced(|| provider_subnets(&node.snapshot.ovn, &node.settings.tenants, switches));
            Entry { ranges: ranges.into(), keys: keys.into_iter().collect(), is_used: true }
        });
        entry.is_used = true;
        entry.ranges.clone()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Forgets the ranges that rest on one of these keys, and tells whether there were any.
    pub fn forget(&mut self, changed: &BTreeSet<ReadKey>) -> bool {
        let before = self.0.len();
        self.0.retain(|_, entry| entry.keys.is_disjoint(changed));
        self.0.len() < before
    }

    /// Forgets the ranges that nobody has asked for since the last call.
    pub fn forget_unused(&mut self) {
        self.0.retain(|_, entry| std::mem::take(&mut entry.is_used));
    }
}
