//! The `Load_Balancer` rows of a load balancer: one for each protocol, with its checks and attachments.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::{Attachment, Health, HealthCheck, LbKey, LbObject, LbWarning, Planner, health_checks, placement};
use crate::lb::read::{
    AFFINITY_OPTION, BalancerRow, Datapath, ENABLED_KEY, IdsWriter, Inputs, LISTENER_PREFIX, MONITORS_KEY,
    Northbound, OVERRIDDEN_PREFIX, OvnRow, POOL_PREFIX, RowId, SWITCHES_KEY, StringMap, bracketed, child_key,
    frontend_addresses, json_at, keep_order, list_at, parse_address, pool_keys, pool_members, vips,
    vips_and_ports,
};
use crate::neutron::key;
use crate::openstack::{BalancerTree, PoolTree, Protocol};

const DEFAULT_AFFINITY: i64 = 360;
const MAX_AFFINITY: i64 = 65535;

impl Planner<'_> {
    /// Plans one row for each protocol, and returns their keys.
    pub(crate) fn rows(&mut self, tree: &BalancerTree, health: &Health, needs: &[LbKey]) -> Vec<LbKey> {
        let matched = match_rows(self.inputs, tree);
        matched.into_iter().map(|(protocol, old)| self.row(tree, health, protocol, old, needs)).collect()
    }

    fn row(
        &mut self,
        tree: &BalancerTree,
        health: &Health,
        protocol: Option<Protocol>,
        old: Option<&OvnRow>,
        needs: &[LbKey],
    ) -> LbKey {
        let (inputs, nb) = (self.inputs, &self.inputs.nb.rows);
        let (balancer, row_id) = (tree.id(), old.map_or(RowId::New(protocol), |old| old.row.row_id));
        let pools: Vec<_> =
            tree.pools.iter().filter(|branch| Some(branch.pool.protocol) == protocol).collect();
        let members: Vec<_> = pools.iter().flat_map(|branch| &branch.members).collect();
        let placement = placement(inputs, tree, &members);

        let none = StringMap::new();
        let mut ids = IdsWriter::new(old.map_or(&none, |old| &old.row.external_ids));
        write_frontends(&mut ids, inputs, tree);
        write_children(&mut ids, tree, health, protocol, &pools);
        ids.json(SWITCHES_KEY, json!(placement.switch_counts));
        ids.set(key::ROUTERS, &placement.routers);

        let mut options = old.map(|old| old.row.options.clone()).unwrap_or_default();
        options.remove(AFFINITY_OPTION);
        options.extend(self.affinity(&pools).map(|seconds| (AFFINITY_OPTION.into(), seconds.to_string())));
        // Reversed, so that the oldest of the members that share an address decides.
        let mappings = members.iter().rev().filter_map(|member| {
            Some((bracketed(member.address), health.mappings.get(&member.common.id)?.clone()))
        });
        let row = BalancerRow {
            balancer,
            row_id,
            protocol,
            vips: vips(&ids.new),
            selection_fields: self.selection_fields(&pools),
            options,
            external_ids: ids.new,
            ip_port_mappings: mappings.collect(),
        };

        let frontends = frontend_addresses(&row.external_ids);
        if let Some(protocol) = protocol.filter(|_| !row.vips.is_empty()) {
            self.unreachable_parts(tree, protocol, &members, &placement);
        }
        let key = self.want(LbObject::Row(row), needs);
        let needs = [needs, std::slice::from_ref(&key)].concat();
        let check = |uuid, row| LbObject::Check(HealthCheck { balancer, row_id, uuid, row });
        let attachment = |to: &Datapath| {
            let (datapath, name) = (to.uuid, to.name.clone());
            LbObject::Attachment(Attachment { balancer, row_id, protocol, to: to.kind, datapath, name })
        };
        for (branch, monitor) in pools.iter().filter_map(|it| Some((it, health.monitor(it)?))) {
            for wanted in health_checks(tree, branch, monitor, &frontends) {
                self.want(check(None, wanted), &needs);
            }
        }
        for to in placement.datapaths.values() {
            self.want(attachment(to), &needs);
        }

        // A row that is removed takes these with it, so they are observed only for one that stays.
        let Some(old) = old else { return key };
        for to in nb.attached(old.uuid) {
            self.observe(attachment(to));
            if placement.skipped_providers.contains(&to.uuid) {
                self.warn(LbWarning::ProviderNotOptedIn(to.name.clone()));
            } else if nb.is_provider(to) && !placement.datapaths.contains_key(&to.uuid) {
                self.warn(LbWarning::ProviderWithoutRouter(to.name.clone()));
            }
        }
        for (uuid, found) in old.checks.iter().filter_map(|uuid| Some((*uuid, nb.checks.get(*uuid)?))) {
            self.observe(check(Some(uuid), found.clone()));
        }
        key
    }

    fn selection_fields(&mut self, pools: &[&PoolTree]) -> BTreeSet<String> {
        let newest = pools.last().map(|branch| &branch.pool);
        if let Some(newest) = newest.filter(|n| pools.iter().any(|b| b.pool.lb_algorithm != n.lb_algorithm)) {
            let algorithm = newest.lb_algorithm.clone();
            self.warn(LbWarning::AlgorithmsDiffer(newest.protocol, algorithm, newest.common.id));
        }
        let by_address = newest.is_some_and(|pool| pool.lb_algorithm == "SOURCE_IP");
        let fields = ["ip_src", "ip_dst", "tp_src", "tp_dst"].into_iter();
        fields.take(if by_address { 2 } else { 4 }).map(str::to_owned).collect()
    }

    fn affinity(&mut self, pools: &[&PoolTree]) -> Option<i64> {
        let timeout = |branch: &&PoolTree| {
            let persistence = branch.pool.session_persistence.as_ref().filter(|p| p.kind == "SOURCE_IP")?;
            Some(persistence.persistence_timeout.unwrap_or(DEFAULT_AFFINITY).clamp(0, MAX_AFFINITY))
        };
        let longest = pools.iter().filter_map(timeout).max()?;
        if let Some(other) = pools.iter().find(|branch| timeout(branch) != Some(longest)) {
            self.warn(LbWarning::PersistenceDiffers(other.pool.protocol, longest));
        }
        Some(longest)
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
    let mut spare: Vec<_> = inputs.nb.rows.rows_of(tree.id()).collect();
    spare.sort_by_key(|ovn_row| std::cmp::Reverse(ovn_row.row.vips.len()));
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

fn write_frontends(ids: &mut IdsWriter, inputs: &Inputs, tree: &BalancerTree) {
    let balancer = &tree.balancer;
    ids.text(ENABLED_KEY, if balancer.common.admin_state_up { "True" } else { "False" });
    if let (Some(address), Some(port)) = (balancer.vip_address, balancer.vip_port_id) {
        ids.text(key::VIP, address);
        ids.text(key::VIP_PORT, port);
    }
    let mut additional: Vec<_> =
        balancer.additional_vips.iter().filter_map(|v| v.ip_address.zip(v.port_id)).collect();
    // The ports are numbered in the order of the request, which Octavia does not keep.
    additional.sort_by_key(|(_, port)| inputs.api.vip_port(tree.id(), *port).map(|port| &port.name));
    keep_order(&mut additional, list_at(ids.old, key::ADDITIONAL_VIPS), |(ip, _)| ip.to_string());
    ids.list(key::ADDITIONAL_VIPS, additional.iter().map(|(address, _)| address));
    ids.list(key::ADDITIONAL_VIP_PORTS, additional.iter().map(|(_, port)| port));

    write_floating_ips(ids, &inputs.nb.rows);
}

/// Writes the floating IPs that lead to the VIPs which `ids` already has.
pub(crate) fn write_floating_ips(ids: &mut IdsWriter, nb: &Northbound) {
    let of_vip = |(vip, port)| nb.floating_ips_at(port, vip).filter_map(|fip| parse_address(&fip.address));
    // The primary VIP's key holds one address, and a router with several gateways can give it more.
    let primary = vips_and_ports(&ids.new).take(1).flat_map(of_vip).min();
    let others: BTreeSet<_> =
        vips_and_ports(&ids.new).flat_map(of_vip).filter(|it| Some(*it) != primary).collect();
    ids.list(key::VIP_FIP, primary);
    ids.set(key::ADDITIONAL_VIP_FIPS, others);
}

fn write_children(
    ids: &mut IdsWriter,
    tree: &BalancerTree,
    health: &Health,
    protocol: Option<Protocol>,
    pools: &[&PoolTree],
) {
    for listener in tree.listeners.iter().filter(|listener| Some(listener.protocol) == protocol) {
        let pool = listener.default_pool_id.map(|id| format!("{POOL_PREFIX}{id}")).unwrap_or_default();
        ids.text(&child_key(LISTENER_PREFIX, &listener.common), format!("{}:{pool}", listener.protocol_port));
        ids.list(&format!("{OVERRIDDEN_PREFIX}{}", listener.common.id), listener.overridden_pool_id);
    }
    for PoolTree { pool, members, .. } in pools {
        let keys = pool_keys(pool.common.id);
        let before = keys.iter().flat_map(|key| pool_members(ids.old, key)).map(|member| member.id);
        let mut members: Vec<_> = members.iter().collect();
        keep_order(&mut members, before, |member| member.common.id.to_string());
        let entries = members.iter().map(|member| {
            let subnet = tree.subnet_of(member).unwrap_or_default();
            format!("member_{}_{}:{}_{subnet}", member.common.id, member.address, member.protocol_port)
        });
        ids.text(&child_key(POOL_PREFIX, &pool.common), entries.collect::<Vec<_>>().join(","));
    }

    let members = pools.iter().flat_map(|branch| &branch.members).map(|member| member.common.id);
    let statuses = members.filter_map(|id| Some((id.to_string(), json!(health.status_in_row(id)?))));
    ids.json(key::MEMBER_STATUS, Value::Object(statuses.collect()));

    let mut monitors: Vec<_> =
        pools.iter().filter_map(|branch| Some(&branch.monitor.as_ref()?.common)).collect();
    monitors.sort_by_key(|monitor| monitor.creation_order());
    let before = json_at(ids.old, MONITORS_KEY).unwrap_or_default();
    let before = before.as_array().into_iter().flatten().filter_map(Value::as_str);
    keep_order(&mut monitors, before, |monitor| monitor.id.to_string());
    ids.json(MONITORS_KEY, monitors.iter().map(|monitor| monitor.id.to_string()).collect());
}
