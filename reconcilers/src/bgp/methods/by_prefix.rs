//! An index of a plan's actions, for ordering them.

use std::collections::{BTreeMap, BTreeSet};

use ipnet::IpNet;

use crate::net::Family;
use crate::plan::Edges;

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

    pub fn all(&self) -> impl Iterator<Item = usize> {
        self.positions.values().flatten().copied()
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

    /// Lists the actions whose prefix is this one or lies inside it.
    pub fn inside(&self, prefix: IpNet) -> impl Iterator<Item = usize> {
        let later = self.positions.range(prefix.trunc()..);
        later.take_while(move |(other, _)| prefix.contains(*other)).flat_map(|(_, all)| all).copied()
    }

    /// Puts each action before those of `later` that have the same prefix. Any number of VRFs can have one prefix.
    pub fn precede(&self, later: &Self, edges: &mut Edges) {
        for (prefix, first) in &self.positions {
            edges.all_before(first.iter().copied(), later.exactly(*prefix));
        }
    }

    /// Puts each action before those of `later` whose prefix is the same or contains it.
    pub fn precede_covering(&self, later: &Self, edges: &mut Edges) {
        for (prefix, then) in &later.positions {
            edges.all_before(self.inside(*prefix), then.iter().copied());
        }
    }
}
