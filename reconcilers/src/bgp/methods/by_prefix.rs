//! An index of a plan's actions, for ordering them.

use std::collections::{BTreeMap, BTreeSet};

use ipnet::IpNet;

use crate::net::Family;

/// Holds the positions of actions, each under the prefix that it concerns.
#[derive(Default)]
pub(super) struct ByPrefix {
    positions: BTreeMap<IpNet, Vec<usize>>,
    lengths: BTreeSet<u8>,
}

impl ByPrefix {
    pub fn insert(&mut self, prefix: IpNet, at: usize) {
        self.lengths.insert(prefix.prefix_len());
        self.positions.entry(prefix.trunc()).or_default().push(at);
    }

    pub fn exactly(&self, prefix: IpNet) -> impl Iterator<Item = usize> {
        self.positions.get(&prefix.trunc()).into_iter().flatten().copied()
    }

    pub fn ipv6(&self) -> impl Iterator<Item = usize> {
        self.positions.range(Family::Ipv6.everything()..).flat_map(|(_, positions)| positions).copied()
    }

    /// Lists the actions whose prefix is this one or contains it.
    pub fn covering(&self, prefix: IpNet) -> impl Iterator<Item = usize> {
        let wider =
            self.lengths.range(..=prefix.prefix_len()).flat_map(move |&n| IpNet::new(prefix.addr(), n));
        wider.flat_map(|wider| self.exactly(wider))
    }
}
