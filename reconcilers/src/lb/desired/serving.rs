//! The columns of a serving row that follow from its listeners and pools: `vips`, the hash fields and the checks.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, SocketAddr};

use itertools::Itertools;
use uuid::Uuid;

use super::{
    Draining, Health, Mode, Planner, SourceRanges, health_checks, in_service, keep_positions,
    members_in_order, weighted, weighted_entries,
};
use crate::lb::read::{BalancerRow, CheckRow, Datapath, ListedBackends, Service, StringMap, bracketed};
use crate::openstack::{BalancerTree, PoolTree, Protocol};

/// One load balancer while its rows are planned: what they all need, and what they leave for those that follow.
pub(crate) struct Serving<'a, 'b> {
    pub tree: &'b BalancerTree,
    pub health: &'b Health<'a>,
    ranges: &'b SourceRanges,
    weighted_entries: u64,
    hashes_ipv6: bool,
    pub draining: Draining<'a>,
    /// The members that are in `vips`.
    pub members: BTreeSet<Uuid>,
    pub frontends: Vec<IpAddr>,
    pub datapaths: BTreeMap<Uuid, &'a Datapath>,
}

impl<'a, 'b> Serving<'a, 'b> {
    pub fn new(
        planner: &Planner<'a>,
        tree: &'b BalancerTree,
        health: &'b Health<'a>,
        ranges: &'b SourceRanges,
    ) -> Self {
        Self {
            tree,
            health,
            ranges,
            weighted_entries: weighted_entries(tree),
            hashes_ipv6: planner.inputs.hashes_ipv6(),
            draining: planner.draining(tree, health),
            members: BTreeSet::new(),
            frontends: Vec::new(),
            datapaths: BTreeMap::new(),
        }
    }

    /// Returns what the rows list now for the listeners of this pool.
    fn lists_of(&self, branch: &PoolTree) -> impl Iterator<Item = &ListedBackends<'a>> {
        let ports = self.tree.listeners_of(branch).cartesian_product([false, true]);
        ports.filter_map(|(it, is_ipv6)| {
            self.health.listed.get(&Service { protocol: it.protocol, port: it.protocol_port, is_ipv6 })
        })
    }

    /// Returns whether the pool's row hashes by source address. Where that would send all IPv6 clients to one member,
    /// the pool goes on as it is.
    pub fn hashes_by_source(&self, branch: &PoolTree) -> bool {
        let is_possible = self.hashes_ipv6 || branch.members.iter().all(|member| member.address.is_ipv4());
        branch.pool.hashes_by_source()
            && (is_possible || self.lists_of(branch).any(|it| it.row.hashes_by_source()))
    }

    /// Returns the entries of `vips` for one protocol, each with whether its pool hashes by source address.
    pub fn vips(
        &mut self,
        protocol: Protocol,
        old_ids: &StringMap,
        mode: Mode,
    ) -> Vec<(bool, (String, String))> {
        let (tree, mut entries) = (self.tree, Vec::new());
        let listeners = tree.listeners.iter().filter(|it| {
            let is_enabled = it.common.admin_state_up && tree.balancer.common.admin_state_up;
            it.protocol == protocol && is_enabled && !self.ranges.failed.contains_key(&it.common.id)
        });
        let families: BTreeSet<_> = self.frontends.iter().map(IpAddr::is_ipv6).collect();
        for (listener, is_ipv6) in listeners.cartesian_product(families.iter().copied()) {
            let service = Service { protocol, port: listener.protocol_port, is_ipv6 };
            let branch = listener.default_pool_id.and_then(|id| tree.pool(id));
            let branch = branch.filter(|it| it.pool.common.admin_state_up && it.pool.protocol == protocol);
            let by_source = branch.is_some_and(|it| self.hashes_by_source(it));
            let mut members = branch.map(|branch| members_in_order(old_ids, branch)).unwrap_or_default();
            members.retain(|member| member.common.admin_state_up && member.address.is_ipv6() == is_ipv6);

            let chosen =
                if mode == Mode::HandBack { members.clone() } else { in_service(self.health, &members) };
            self.members.extend(chosen.iter().map(|member| member.common.id));
            let mut backends =
                branch.map(|it| weighted(it, &chosen, self.weighted_entries)).unwrap_or_default();
            // All listeners of a pool get one order, so that a client reaches the same member on each.
            let (lists, new) =
                (branch.into_iter().flat_map(|it| self.lists_of(it)), BTreeSet::from_iter(&backends));
            let shared =
                |old: &&ListedBackends| Reverse(old.backends.iter().filter(|it| new.contains(it)).count());
            if let Some(old) = lists.filter(|_| by_source).min_by_key(shared) {
                backends = keep_positions(&old.backends, &backends);
            }
            // A key without backends takes no new connection. It keeps the old ones, and the VIP's announcement.
            if self.draining.keep(service, &backends) || !members.is_empty() {
                let frontends = self.frontends.iter().filter(|it| it.is_ipv6() == is_ipv6);
                let keys = frontends.map(|it| SocketAddr::new(*it, service.port).to_string());
                entries.extend(keys.map(|key| (by_source, (key, backends.iter().join(",")))));
            }
        }
        entries
    }

    /// Returns the fields that OVN hashes to choose a backend. To OVN, `ip_src` is the IPv4 source alone. The random
    /// ports of TCP spread IPv6 clients without more, so such a row stays as ovn-octavia-provider has it.
    pub fn selection_fields(&self, protocol: Option<Protocol>, by_source: bool) -> BTreeSet<String> {
        let needs_addresses = by_source || protocol.is_some_and(|it| it != Protocol::Tcp);
        let has_ipv6 = needs_addresses && self.hashes_ipv6 && self.frontends.iter().any(IpAddr::is_ipv6);
        let pairs = [("ip", true), ("ipv6", has_ipv6), ("tp", !by_source)]
            .into_iter()
            .filter(|(_, is_used)| *is_used);
        pairs.flat_map(|(field, _)| [format!("{field}_src"), format!("{field}_dst")]).collect()
    }

    /// Gives the row these pools' mappings, and returns their checks.
    pub fn monitor(&self, row: &mut BalancerRow, pools: &[&PoolTree]) -> Vec<CheckRow> {
        // Reversed, so that the oldest of the members that share an address decides.
        let mappings = pools.iter().flat_map(|branch| &branch.members).rev().filter_map(|member| {
            Some((bracketed(member.address), self.health.mappings.get(&member.common.id)?.clone()))
        });
        row.ip_port_mappings = mappings.collect();
        let checked = pools.iter().filter(|branch| self.health.has_own_check(branch));
        let monitors = checked.filter_map(|branch| Some((branch, self.health.monitor(branch)?)));
        monitors.flat_map(|(branch, it)| health_checks(self.tree, branch, it, &self.frontends)).collect()
    }
}
