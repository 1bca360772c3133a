//! A set of protected prefixes that can be searched for overlaps.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use ipnet::IpNet;

use crate::bgp::select::exclusion::Purpose;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Entry {
    pub purpose: Purpose,
    /// The router interface that may expose this prefix all the same, because it is the subnet's own gateway.
    pub own_router: Option<Arc<str>>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Ranges {
    entries: BTreeMap<IpNet, BTreeSet<Entry>>,
    /// The prefix lengths in use, which spare a search most of its look-ups.
    lengths: BTreeSet<u8>,
}

impl Ranges {
    pub fn insert(&mut self, prefix: IpNet, purpose: Purpose, own_router: Option<Arc<str>>) {
        self.lengths.insert(prefix.prefix_len());
        self.entries.entry(prefix.trunc()).or_default().insert(Entry { purpose, own_router });
    }

    /// Lists the entries that contain `prefix`, widest first, and then those that it contains.
    pub(super) fn overlapping(&self, prefix: IpNet) -> impl Iterator<Item = (IpNet, &Entry)> {
        let prefix = prefix.trunc();
        let wider = self.lengths.range(..prefix.prefix_len());
        let wider = wider.flat_map(move |&length| IpNet::new(prefix.addr(), length));
        let wider = wider.filter_map(|wider| self.entries.get_key_value(&wider.trunc()));
        let inside = self.entries.range(prefix..).take_while(move |(other, _)| prefix.contains(*other));
        wider.chain(inside).flat_map(|(range, entries)| entries.iter().map(|entry| (*range, entry)))
    }
}
