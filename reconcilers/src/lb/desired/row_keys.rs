//! Writes the `external_ids` of a main row: ovn-octavia-provider's keys, and our notes beside them.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::Health;
use crate::lb::read::{
    ENABLED_KEY, IdsWriter, Inputs, LISTENER_PREFIX, MONITORS_KEY, Northbound, OVERRIDDEN_PREFIX,
    POOL_PREFIX, Settings, StringMap, child_key, json_at, keep_order, list_at, parse_address, pool_keys,
    pool_members, vips_and_ports,
};
use crate::neutron::key;
use crate::openstack::{AdditionalVip, BalancerTree, Member, PoolTree, Protocol};

/// Returns the pool's members in the order that the row has them in, so that adoption does not shuffle backends.
pub(crate) fn members_in_order<'a>(old: &StringMap, branch: &'a PoolTree) -> Vec<&'a Member> {
    let keys = pool_keys(branch.pool.common.id);
    let before = keys.iter().flat_map(|key| pool_members(old, key)).map(|member| member.id);
    let mut members: Vec<_> = branch.members.iter().collect();
    keep_order(&mut members, before, |member| member.common.id.to_string());
    members
}

pub(crate) fn write_frontends(ids: &mut IdsWriter, inputs: &Inputs, tree: &BalancerTree) {
    let balancer = &tree.balancer;
    ids.text(ENABLED_KEY, if balancer.common.admin_state_up { "True" } else { "False" });
    if let (Some(address), Some(port)) = (balancer.vip_address, balancer.vip_port_id) {
        ids.text(key::VIP, address);
        ids.text(key::VIP_PORT, port);
    }
    // A VIP whose port is gone goes on serving, whether or not Octavia names that port.
    let noted = |address| {
        let mut pairs =
            inputs.nb.rows.main_rows_of(tree.id()).flat_map(|it| vips_and_ports(&it.row.external_ids));
        pairs.find(|(vip, _)| *vip == address).map(|(_, port)| port)
    };
    let with_port = |vip: &AdditionalVip| vip.ip_address.zip(vip.port_id.or_else(|| noted(vip.ip_address?)));
    let mut additional: Vec<_> = balancer.additional_vips.iter().filter_map(with_port).collect();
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

pub(crate) fn write_children(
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
    for branch @ PoolTree { pool, .. } in pools {
        let entries = members_in_order(ids.old, branch).into_iter().map(|member| {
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

/// Notes the settings that are not the usual ones. `by_source` says how the main row hashes.
pub(crate) fn write_settings(
    ids: &mut IdsWriter,
    tree: &BalancerTree,
    protocol: Option<Protocol>,
    pools: &[&PoolTree],
    by_source: bool,
) {
    for listener in tree.listeners.iter().filter(|listener| Some(listener.protocol) == protocol) {
        let mut allowed_cidrs = listener.allowed_cidrs.clone().filter(|ranges| !ranges.is_empty());
        allowed_cidrs.iter_mut().for_each(|ranges| ranges.sort());
        Settings { allowed_cidrs, ..Settings::default() }.write(ids, listener.common.id);
    }
    for PoolTree { pool, members, .. } in pools {
        let by_source = Some(pool.hashes_by_source()).filter(|own| *own != by_source);
        Settings { by_source, ..Settings::default() }.write(ids, pool.common.id);
        for member @ &Member { weight, backup, monitor_address, monitor_port, .. } in members {
            let (weight, backup) = (weight.filter(|weight| *weight != 1), backup.filter(|backup| *backup));
            let settings = Settings { weight, backup, monitor_address, monitor_port, ..Settings::default() };
            settings.write(ids, member.common.id);
        }
    }
}
