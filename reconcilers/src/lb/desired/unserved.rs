//! Finds what a load balancer asks for and OVN does not do, and warns of each with its cause.

use std::collections::BTreeSet;

use super::{LbWarning, MAX_WEIGHTED_ENTRIES, Placement, Planner, weighted_entries};
use crate::lb::read::{Datapath, DatapathKind, FloatingIp, Northbound, RouterPort, parse_address};
use crate::openstack::{BalancerTree, Listener, Member, PoolTree, Protocol};

/// OVN can only hash, so it spreads connections evenly for `ROUND_ROBIN`, and not in turn.
const ALGORITHMS: [&str; 3] = ["ROUND_ROBIN", "SOURCE_IP_PORT", "SOURCE_IP"];
const HOST_MASKS: [&str; 2] = ["255.255.255.255", "ffff:ffff:ffff:ffff:ffff:ffff:ffff:ffff"];

impl Planner<'_> {
    /// Reports the clients and members that the topology cuts off from a row that has backends.
    pub(crate) fn unreachable_parts(
        &mut self,
        tree: &BalancerTree,
        protocol: Protocol,
        members: &[&Member],
        placement: &Placement,
    ) {
        let inputs = self.inputs;
        let nb = &inputs.nb.rows;
        let routers = placement.datapaths.values().copied().filter(|it| it.kind == DatapathKind::Router);
        let (enabled, disabled): (Vec<_>, Vec<_>) = routers.partition(|router| router.enabled);
        for router in &disabled {
            self.warn(LbWarning::RouterDisabled(router.name.clone()));
        }
        // A switch balances packets that are sent to the VIP, but only a router answers ARP for it.
        if enabled.is_empty() {
            self.unreachable.insert((tree.id(), protocol));
            let is_segmented =
                tree.balancer.vip_network_id.is_some_and(|network| nb.switch(network).is_none());
            let warning = if is_segmented { LbWarning::NoRouterOnSegments } else { LbWarning::NoRouter };
            return self.warn(warning(protocol));
        }
        enabled.iter().for_each(|router| self.split_gateways(router));
        self.dead_floating_ips(tree, placement);

        let Some(network) = tree.balancer.vip_network_id else { return };
        let is_on_vip_network = |router: &&Datapath| {
            nb.links_of(router).any(|link| nb.networks_on(link.switch).any(|on| on == network))
        };
        let facing: Vec<_> =
            enabled.into_iter().filter(is_on_vip_network).flat_map(|router| nb.links_of(router)).collect();
        if facing.is_empty() {
            return self.warn(LbWarning::NoRouterOnVipNetwork(network, protocol));
        }
        for member in members.iter().filter(|member| member.common.admin_state_up) {
            let Some(subnet) = tree.subnet_of(member).and_then(|id| inputs.api.subnet(id)) else { continue };
            // Routers outside OVN can lead to a provider network.
            let is_outside = nb.switches(subnet.network_id).any(|switch| nb.is_provider(switch));
            let is_joined = facing.iter().any(|link| {
                link.port.subnets.contains(&subnet.cidr.trunc())
                    && nb.networks_on(link.switch).any(|on| on == subnet.network_id)
            });
            if !is_outside && !is_joined {
                self.warn(LbWarning::MemberNotRouted(member.common.id));
            }
        }
    }

    /// Warns if the router's gateways can be on several chassis: each tracks only its own connections.
    fn split_gateways(&mut self, router: &Datapath) {
        let links = self.inputs.nb.rows.links_of(router);
        let groups: BTreeSet<_> = links.map(|link| &link.port.chassis).filter(|it| !it.is_empty()).collect();
        if groups.len() > 1 && !router.is_pinned {
            self.warn(LbWarning::SplitGateways(router.name.clone()));
        }
    }

    fn dead_floating_ips(&mut self, tree: &BalancerTree, placement: &Placement) {
        let nb = &self.inputs.nb.rows;
        for fip in nb.vip_floating_ips(tree) {
            let routers = nb.datapaths.find(&nb.routers_by_nat, fip.uuid);
            let Some(router) = routers.min_by_key(|it| !placement.datapaths.contains_key(&it.uuid)) else {
                continue;
            };
            let warning = if !placement.datapaths.contains_key(&router.uuid) {
                LbWarning::FloatingIpOnOtherRouter
            } else if !router.is_pinned && nb.links_of(router).all(|link| link.port.chassis.is_empty()) {
                LbWarning::FloatingIpWithoutChassis
            } else if is_on_other_gateway(nb, fip, router) {
                LbWarning::FloatingIpOnOtherGateway
            } else {
                continue;
            };
            self.warn(warning(fip.address.clone(), router.name.clone()));
        }
    }

    /// Reports the settings that Octavia has accepted and that have no effect.
    pub(crate) fn ignored_settings(&mut self, tree: &BalancerTree) {
        let balancer = &tree.balancer;
        let mut warn_if = |is_asked: bool, warning| is_asked.then(|| self.warn(warning));
        warn_if(balancer.vip_qos_policy_id.is_some(), LbWarning::QosIgnored);
        warn_if(balancer.vip_sg_ids.iter().any(|ids| !ids.is_empty()), LbWarning::SecurityGroupsIgnored);
        let entries = weighted_entries(tree);
        warn_if(entries > MAX_WEIGHTED_ENTRIES, LbWarning::WeightsRounded(entries));
        for Listener { common, connection_limit, .. } in &tree.listeners {
            let is_limited = connection_limit.is_some_and(|limit| limit >= 0);
            warn_if(is_limited, LbWarning::ConnectionLimitIgnored(common.id));
        }
        let families: BTreeSet<_> = tree.vips().map(|(address, _)| address.is_ipv4()).collect();
        for branch @ PoolTree { pool, .. } in &tree.pools {
            let id = pool.common.id;
            warn_if(!ALGORITHMS.contains(&pool.lb_algorithm.as_str()), LbWarning::AlgorithmIgnored(id));
            let persistence = pool.session_persistence.as_ref();
            warn_if(persistence.is_some_and(|it| it.kind != "SOURCE_IP"), LbWarning::PersistenceIgnored(id));
            let mask = persistence.and_then(|it| it.persistence_granularity.as_deref());
            warn_if(mask.is_some_and(|mask| !HOST_MASKS.contains(&mask)), LbWarning::GranularityIgnored(id));
            warn_if(pool.tls_enabled == Some(true), LbWarning::TlsIgnored(id));
            let is_unprobed = pool.protocol == Protocol::Sctp && branch.enabled_monitor().is_some();
            warn_if(is_unprobed, LbWarning::SctpMonitorIgnored(id));
            let kind = branch.enabled_monitor().and_then(|monitor| monitor.kind.as_deref());
            let is_other =
                !is_unprobed && kind.is_some_and(|kind| !kind.starts_with(&pool.protocol.to_string()));
            warn_if(is_other, LbWarning::MonitorTypeIgnored(id, pool.protocol));
            for Member { common, address, .. } in branch.enabled_members() {
                warn_if(!families.contains(&address.is_ipv4()), LbWarning::MemberOfOtherFamily(common.id));
            }
        }
    }

    /// Reports the members for which Octavia names no subnet, and none or several can be found.
    pub(crate) fn unplaced_members(&mut self, known: &BalancerTree) {
        let inputs = self.inputs;
        let own: Vec<_> = known.vip_subnets().filter_map(|id| inputs.api.subnet(id)).collect();
        for member in known.members().filter(|it| it.subnet_id.is_none() && !it.common.is_being_deleted()) {
            let count = inputs.subnets_holding(known, member.address).len();
            if count != 1 && !own.iter().any(|subnet| subnet.cidr.contains(&member.address)) {
                self.warn(LbWarning::MemberSubnetUnclear(member.common.id, count));
            }
        }
    }
}

/// Returns whether the NAT row names the wrong gateway port. Neutron names a router's first gateway in every NAT
/// row, also in those of another gateway's network.
fn is_on_other_gateway(nb: &Northbound, fip: &FloatingIp, router: &Datapath) -> bool {
    let address = parse_address(&fip.address);
    let holds =
        |port: &RouterPort| address.is_some_and(|it| port.subnets.iter().any(|cidr| cidr.contains(&it)));
    fip.gateway_port.and_then(|port| nb.router_ports.get(port)).is_some_and(|named| !holds(named))
        && nb.links_of(router).any(|link| link.is_gateway && holds(link.port))
}
