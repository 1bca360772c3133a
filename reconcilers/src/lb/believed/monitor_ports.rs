//! Decides which monitor port of a subnet is used, and which may be removed. A monitor port is the Neutron port
//! that a subnet's probes come from, and load balancers share it.

use std::net::IpAddr;

use uuid::Uuid;

use super::leftover_vip_ports;
use crate::lb::read::{
    BalancerRow, Inputs, OctaviaState, all_members, parse_address, parse_id, parse_mapping,
};
use crate::openstack::{BalancerTree, Port};

pub(crate) fn address_on(port: &Port, subnet: Uuid) -> Option<IpAddr> {
    port.fixed_ips.iter().find(|ip| ip.subnet_id == subnet)?.ip_address
}

pub(crate) fn monitor_ports(inputs: &Inputs, subnet: Uuid) -> impl Iterator<Item = &Port> {
    inputs
        .api
        .monitor_ports
        .get(&subnet)
        .into_iter()
        .flatten()
        .filter(move |p| p.monitored_subnet() == Some(subnet))
}

/// Returns the load balancers whose rows probe from this port. Tenants reuse addresses, so the subnet counts
/// too.
fn monitor_port_users<'a>(inputs: &'a Inputs, port: &'a Port, subnet: Uuid) -> impl Iterator<Item = Uuid> {
    let nb = &inputs.nb.rows;
    let source = address_on(port, subnet);
    let is_on_subnet = move |row: &BalancerRow, backend: &str, member_port: &str| {
        let mut switches = nb.datapaths_with_port(member_port.into());
        switches.any(|switch| nb.networks_on(switch).any(|network| network == port.network_id))
            || all_members(&row.external_ids).any(|member| {
                parse_id(member.subnet) == Some(subnet)
                    && parse_address(member.address) == parse_address(backend)
            })
    };
    let probes = move |row: &&BalancerRow| {
        row.ip_port_mappings.iter().any(|(backend, value)| {
            parse_mapping(value)
                .is_some_and(|(to, from)| Some(from) == source && is_on_subnet(row, backend, to))
        })
    };
    let rows = nb.rows.pick(source.into_iter().flat_map(|source| nb.rows_by_probe_source.get(source)));
    rows.map(|ovn_row| &ovn_row.row).filter(probes).map(|row| row.balancer)
}

/// Returns the subnet's monitor port. Among duplicates, one that is in use comes first.
pub(crate) fn preferred_monitor_port(inputs: &Inputs, subnet: Uuid) -> Option<&Port> {
    monitor_ports(inputs, subnet)
        .min_by_key(|port| (monitor_port_users(inputs, port, subnet).next().is_none(), port.id))
}

/// Returns whether the tree has a member on this subnet that is to be probed, even if OVN lacks its port.
fn is_monitored(tree: &BalancerTree, subnet: Uuid) -> bool {
    let probes = |tree: &BalancerTree| {
        let monitored = tree.pools.iter().filter(|branch| branch.enabled_monitor().is_some());
        let mut members = monitored.flat_map(|branch| &branch.members);
        members.any(|member| member.common.admin_state_up && tree.subnet_of(member) == Some(subnet))
    };
    probes(tree) && tree.remaining().is_some_and(|tree| probes(&tree))
}

/// Returns whether Octavia and OVN, each read in full, have no use for this port. The plan in question first
/// brings the rows of `rewritten` up to date and, with `prune`, removes what Octavia does not know.
pub(crate) fn is_unused(
    inputs: &Inputs,
    port: &Port,
    subnet: Uuid,
    rewritten: Option<Uuid>,
    prune: bool,
) -> bool {
    let is_preferred = preferred_monitor_port(inputs, subnet) == Some(port);
    let is_pruned = |id| prune && inputs.may_prune(id);
    let may_want = |(id, state): (&Uuid, &OctaviaState)| match state {
        OctaviaState::Found(tree) if prune => is_preferred && is_monitored(tree, subnet),
        // A monitor or a member that only the rows know is probed too.
        OctaviaState::Found(tree) => {
            is_preferred && is_monitored(&inputs.with_unknown_children(tree), subnet)
        }
        OctaviaState::Unreadable(_) => true,
        // Only a VIP port is left to say where this one was.
        OctaviaState::NotFound { .. } if !inputs.nb.rows.has_rows(*id) && !is_pruned(*id) => {
            leftover_vip_ports(inputs, *id).any(|vip| vip.network_id == port.network_id)
        }
        OctaviaState::NotFound { .. } => false,
    };
    inputs.api.listed
        && inputs.ovn_knows(port)
        && monitor_port_users(inputs, port, subnet).all(|user| Some(user) == rewritten || is_pruned(user))
        && !inputs.api.balancers.iter().any(may_want)
}
