//! The `Load_Balancer` rows that serve: a main one for each protocol, and a second where its pools hash differently.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use serde_json::json;
use uuid::Uuid;

use super::{
    Attachment, HealthCheck, LbKey, LbObject, LbWarning, Mode, Placement, Planner, Serving, placement,
    write_children, write_frontends, write_settings,
};
use crate::lb::read::{
    AFFINITY_OPTION, BalancerRow, CheckRow, Datapath, DatapathKind, IdsWriter, Inputs, OvnRow, Role, RowId,
    SWITCHES_KEY, StringMap, frontend_addresses,
};
use crate::neutron::key;
use crate::openstack::{BalancerTree, Protocol};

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
