//! The backends of a listener: which members get new connections, in what shares and in what order.

use std::collections::BTreeMap;
use std::iter::repeat_n;
use std::net::SocketAddr;

use itertools::Itertools;

use super::Health;
use crate::openstack::{BalancerTree, Member, PoolTree};

/// The most entries that unequal weights may put into the `vips` of one VIP. The plug-in refuses a request for more.
pub(crate) const MAX_WEIGHTED_ENTRIES: u64 = 1000;

fn common_divisor(numbers: impl Iterator<Item = u64>) -> u64 {
    let of_two = |mut a, mut b| {
        while b != 0 {
            (a, b) = (b, a % b);
        }
        a
    };
    numbers.fold(0, of_two).max(1)
}

fn weights(branch: &PoolTree) -> impl Iterator<Item = u64> {
    branch.members.iter().map(Member::weight).filter(|weight| *weight > 0)
}

/// Counts the entries that the load balancer's unequal weights need.
pub(crate) fn weighted_entries(tree: &BalancerTree) -> u64 {
    let of_pool = |branch| {
        let entries = weights(branch).sum::<u64>() / common_divisor(weights(branch));
        entries * tree.listeners_of(branch).count().max(1) as u64
    };
    tree.pools.iter().filter(|branch| !weights(branch).all_equal()).map(of_pool).sum()
}

/// Returns those of `members` that are in `vips`. The backups are among them only while no other member serves.
pub(crate) fn in_service<'a>(health: &Health, members: &[&'a Member]) -> Vec<&'a Member> {
    let verdict = |member: &Member| health.members.get(&member.common.id).copied();
    let has_primary = members.iter().any(|it| !it.is_backup() && verdict(it).is_some_and(|it| it.serves()));
    let admitted = members.iter().copied().filter(|member| verdict(member).is_some_and(|it| it.is_admitted));
    admitted.filter(|member| !(member.is_backup() && has_primary)).collect()
}

/// Lists each member as often as its weight says, since OVN gives every entry the same share. If the load balancer
/// needs more `entries` than it may have, the weights are rounded.
pub(crate) fn weighted(branch: &PoolTree, members: &[&Member], entries: u64) -> Vec<SocketAddr> {
    let (unit, entries) = (common_divisor(weights(branch)), entries.max(MAX_WEIGHTED_ENTRIES));
    let share = |member: &Member| (member.weight() / unit * MAX_WEIGHTED_ENTRIES / entries).max(1);
    let divisor = common_divisor(members.iter().map(|member| share(member)));
    members.iter().flat_map(|member| repeat_n(member.backend(), (share(member) / divisor) as usize)).collect()
}

/// Reorders `new` so that as many entries as possible keep their position in `old`. Open vSwitch hashes a client to
/// a position, so closing a gap by shifting the rest would send nearly every client to another member.
pub(crate) fn keep_positions(old: &[SocketAddr], new: &[SocketAddr]) -> Vec<SocketAddr> {
    // From one backend, every order moves as many clients. The usual one gives a member that recovers its own back.
    if old.iter().all_equal() {
        return new.to_vec();
    }
    let mut unplaced: BTreeMap<_, _> = new.iter().counts().into_iter().collect();
    let mut take = |backend: &&SocketAddr| {
        unplaced.get_mut(*backend).filter(|count| **count > 0).map(|count| *count -= 1).is_some()
    };
    let kept: Vec<_> = (0..new.len()).map(|at| old.get(at).filter(&mut take)).collect();
    let mut rest = new.iter().filter(take);
    kept.into_iter().filter_map(|entry| entry.or_else(|| rest.next())).copied().collect()
}
