//! The `Load_Balancer` rows that serve: a main one for each protocol, and a second where its pools hash differently.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, SocketAddr};

use itertools::Itertools;
use serde_json::json;
use uuid::Uuid;

use super::{
    Attachment, Draining, Health, HealthCheck, LbKey, LbObject, LbWarning, Mode, Placement, Planner,
    SourceRanges, health_checks, in_service, keep_positions, members_in_order, placement, weighted,
    weighted_entries, write_children, write_frontends, write_settings,
};
use crate::lb::read::{
    AFFINITY_OPTION, BalancerRow, CheckRow, Datapath, DatapathKind, IdsWriter, Inputs, ListedBackends,
    OvnRow, Role, RowId, SWITCHES_KEY, Service, StringMap, bracketed, frontend_addresses,
};
use crate::neutron::key;
use crate::openstack::{BalancerTree, PoolTree, Protocol};

/// One load balancer while its rows are planned: what they all need, and what they leave for those that follow.
pub(crate) struct Serving<'a, 'b> {
    tree: &'b BalancerTree,
    health: &'b Health<'a>,
    ranges: &'b SourceRanges,
    listed: BTreeMap<Service, ListedBackends<'a>>,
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
            listed: planner.inputs.nb.rows.listed_backends(tree.id(), Role::serves),
            weighted_entries: weighted_entries(tree),
            hashes_ipv6: planner.inputs.hashes_ipv6(),
            draining: planner.draining(tree),
            members: BTreeSet::new(),
            frontends: Vec::new(),
            datapaths: BTreeMap::new(),
        }
    }

    /// Returns what the rows list now for the listeners of this pool.
    fn lists_of(&self, branch: &PoolTree) -> impl Iterator<Item = &ListedBackends<'a>> {
        let ports = self.tree.listeners_of(branch).cartesian_product([false, true]);
        ports.filter_map(|(it, is_ipv6)| {
            self.listed.get(&Service { protocol: it.protocol, port: it.protocol_port, is_ipv6 })
        })
    }

    /// Returns whether the pool's row hashes by source address. Where that would send all IPv6 clients to one member,
    /// the pool goes on as it is.
    fn hashes_by_source(&self, branch: &PoolTree) -> bool {
        let is_possible = self.hashes_ipv6 || branch.members.iter().all(|member| member.address.is_ipv4());
        branch.pool.hashes_by_source()
            && (is_possible || self.lists_of(branch).any(|it| it.row.hashes_by_source()))
    }

    /// Returns the entries of `vips` for one protocol, each with whether its pool hashes by source address.
    fn vips(&mut self, protocol: Protocol, old_ids: &StringMap, mode: Mode) -> Vec<(bool, (String, String))> {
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
    fn selection_fields(&self, protocol: Option<Protocol>, by_source: bool) -> BTreeSet<String> {
        let needs_addresses = by_source || protocol.is_some_and(|it| it != Protocol::Tcp);
        let has_ipv6 = needs_addresses && self.hashes_ipv6 && self.frontends.iter().any(IpAddr::is_ipv6);
        let pairs = [("ip", true), ("ipv6", has_ipv6), ("tp", !by_source)]
            .into_iter()
            .filter(|(_, is_used)| *is_used);
        pairs.flat_map(|(field, _)| [format!("{field}_src"), format!("{field}_dst")]).collect()
    }

    /// Gives the row these pools' mappings, and returns their checks.
    fn monitor(&self, row: &mut BalancerRow, pools: &[&PoolTree]) -> Vec<CheckRow> {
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

impl<'a> Planner<'a> {
    /// Plans the serving rows of every protocol, and returns their keys.
    pub(crate) fn serving_rows(&mut self, serving: &mut Serving<'a, '_>, needs: &[LbKey]) -> Vec<LbKey> {
        let matched = match_rows(self.inputs, serving.tree);
        matched.into_iter().flat_map(|(protocol, old)| self.rows_for(serving, protocol, old, needs)).collect()
    }

    fn rows_for(
        &mut self,
        serving: &mut Serving<'a, '_>,
        protocol: Option<Protocol>,
        old: Option<&OvnRow>,
        needs: &[LbKey],
    ) -> Vec<LbKey> {
        let (inputs, tree) = (self.inputs, serving.tree);
        let pools: Vec<_> =
            tree.pools.iter().filter(|branch| Some(branch.pool.protocol) == protocol).collect();
        let members: Vec<_> = pools.iter().flat_map(|branch| &branch.members).collect();
        let none = StringMap::new();
        let mut ids = IdsWriter::new(old.map_or(&none, |old| &old.row.external_ids));
        write_frontends(&mut ids, inputs, tree);
        write_children(&mut ids, tree, serving.health, protocol, &pools);

        serving.frontends = frontend_addresses(&ids.new);

        let vips = protocol.map(|it| serving.vips(it, ids.old, self.mode)).unwrap_or_default();
        let draining = protocol.map(|it| serving.draining.places(it)).unwrap_or_default();
        let placement = placement(inputs, tree, &members, &draining);
        let datapaths = || placement.datapaths.values().copied();
        serving.datapaths.extend(&placement.datapaths);
        ids.json(SWITCHES_KEY, json!(placement.switch_counts));
        ids.set(key::ROUTERS, &placement.routers);

        // The BGP drivers announce a load balancer whose main row has a key, so that row is never the empty one.
        let has = |kind| vips.iter().any(|(by_source, _)| *by_source == kind);
        let is_split = has(true) && has(false) && self.mode != Mode::HandBack;
        let newest = pools.last().filter(|_| vips.is_empty());
        let by_source = has(true) && !is_split || newest.is_some_and(|it| serving.hashes_by_source(it));
        if self.mode != Mode::HandBack {
            write_settings(&mut ids, tree, protocol, &pools, by_source);
        }
        if let Some(protocol) = protocol.filter(|_| !vips.is_empty()) {
            self.unreachable_parts(tree, protocol, &members, &placement);
            let routers = datapaths().filter(|it| it.kind == DatapathKind::Router);
            serving.draining.routers.insert(protocol, routers.collect());
        }
        let (second_vips, vips): (Vec<_>, Vec<_>) = vips.into_iter().partition(|(own, _)| is_split && *own);
        let (second_pools, pools): (Vec<_>, Vec<_>) =
            pools.into_iter().partition(|branch| is_split && serving.hashes_by_source(branch));

        let mut options = old.map(|old| old.row.options.clone()).unwrap_or_default();
        if pools.iter().all(|it| serving.hashes_by_source(it) == it.pool.hashes_by_source()) {
            options.remove(AFFINITY_OPTION);
        }
        let mut row = BalancerRow {
            balancer: tree.id(),
            row_id: old.map_or(RowId::New(protocol), |old| old.row.row_id),
            role: Role::Main,
            protocol,
            vips: vips.into_iter().map(|(_, entry)| entry).collect(),
            selection_fields: serving.selection_fields(protocol, by_source),
            options,
            external_ids: ids.new,
            ip_port_mappings: StringMap::new(),
        };
        let checks = serving.monitor(&mut row, &pools);
        let mut keys = vec![self.want_row(row, checks, datapaths(), needs)];
        if let Some(protocol) = protocol.filter(|_| is_split) {
            let mut row = self.helper_row(tree.id(), Role::BySource, protocol);
            row.vips = second_vips.into_iter().map(|(_, entry)| entry).collect();
            row.selection_fields = serving.selection_fields(Some(protocol), true);
            let checks = serving.monitor(&mut row, &second_pools);
            keys.push(self.want_row(row, checks, datapaths(), needs));
        }
        old.into_iter().for_each(|old| self.provider_networks_left(old, &placement));
        keys
    }

    fn provider_networks_left(&mut self, old: &OvnRow, placement: &Placement) {
        let nb = &self.inputs.nb.rows;
        for to in nb.attached(old.uuid) {
            if placement.skipped_providers.contains(&to.uuid) {
                self.warn(LbWarning::ProviderNotOptedIn(to.name.clone()));
            } else if nb.is_provider(to) && !placement.datapaths.contains_key(&to.uuid) {
                self.warn(LbWarning::ProviderWithoutRouter(to.name.clone()));
            }
        }
    }

    /// Returns an empty helper row, which takes the place of the one that exists.
    pub(crate) fn helper_row(&self, balancer: Uuid, role: Role, protocol: Protocol) -> BalancerRow {
        let mut rows = self.inputs.nb.rows.rows_of(balancer).map(|it| &it.row);
        let old = rows.find(|row| row.role == role && row.protocol == Some(protocol));
        BalancerRow::helper(balancer, role, protocol, old)
    }

    /// Plans a row with its checks and attachments, and returns its key.
    pub(crate) fn want_row<'d>(
        &mut self,
        row: BalancerRow,
        checks: Vec<CheckRow>,
        datapaths: impl IntoIterator<Item = &'d Datapath>,
        needs: &[LbKey],
    ) -> LbKey {
        let (nb, BalancerRow { balancer, row_id, role, protocol, .. }) = (&self.inputs.nb.rows, &row);
        let (balancer, row_id, role, protocol) = (*balancer, *row_id, *role, *protocol);
        let key = self.want(LbObject::Row(row), needs);
        let needs = [needs, std::slice::from_ref(&key)].concat();
        let check = |uuid, row| LbObject::Check(HealthCheck { balancer, row_id, uuid, row });
        let attachment = |to: &Datapath| {
            let (datapath, name) = (to.uuid, to.name.clone());
            LbObject::Attachment(Attachment { balancer, row_id, role, protocol, to: to.kind, datapath, name })
        };
        for wanted in
            checks.into_iter().map(|it| check(None, it)).chain(datapaths.into_iter().map(attachment))
        {
            self.want(wanted, &needs);
        }

        // A row that is removed takes these with it, so they are observed only for one that stays.
        let Some(old) = nb.rows_of(balancer).find(|it| it.row.row_id == row_id) else { return key };
        nb.attached(old.uuid).for_each(|to| self.observe(attachment(to)));
        for (uuid, found) in old.checks.iter().filter_map(|uuid| Some((*uuid, nb.checks.get(*uuid)?))) {
            self.observe(check(Some(uuid), found.clone()));
        }
        key
    }
}

/// Returns the protocols in use, each with the row that serves it. A row whose protocol is not in use is taken
/// over before a new one is made, so the first row lives as long as its load balancer.
fn match_rows<'a>(inputs: &'a Inputs, tree: &BalancerTree) -> Vec<(Option<Protocol>, Option<&'a OvnRow>)> {
    let used = tree.listeners.iter().map(|l| l.protocol).chain(tree.pools.iter().map(|b| b.pool.protocol));
    let mut protocols: BTreeSet<_> = used.filter(|used| *used != Protocol::Unsupported).map(Some).collect();
    if protocols.is_empty() {
        protocols.insert(None);
    }
    let mut spare: Vec<_> = inputs.nb.rows.main_rows_of(tree.id()).collect();
    spare.sort_by_key(|ovn_row| Reverse(ovn_row.row.vips.len()));
    let mut matched: Vec<_> = (protocols.into_iter())
        .map(|protocol| {
            let at = spare.iter().position(|ovn_row| ovn_row.row.protocol == protocol);
            (protocol, at.map(|at| spare.remove(at)))
        })
        .collect();
    for ((_, old), ovn_row) in matched.iter_mut().filter(|(_, old)| old.is_none()).zip(spare) {
        *old = Some(ovn_row);
    }
    matched
}
