//! Finds what a load balancer asks for and OVN does not do, and warns of each with its cause.

use std::collections::BTreeSet;

use super::{LbWarning, Placement, Planner};
use crate::lb::read::{Datapath, DatapathKind, FloatingIp, Northbound, RouterPort, parse_address};
use crate::openstack::{BalancerTree, Listener, Member, PoolTree, Protocol};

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
            let mut all = placement.datapaths.values().copied().chain(nb.datapaths.iter());
            let Some(router) = all.find(|router| router.nat.contains(&fip.uuid)) else { continue };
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
        let is_set = |list: &Option<Vec<String>>| list.as_ref().is_some_and(|list| !list.is_empty());
        let mut warn_if = |is_asked: bool, warning| is_asked.then(|| self.warn(warning));
        warn_if(balancer.vip_qos_policy_id.is_some(), LbWarning::QosIgnored);
        warn_if(is_set(&balancer.vip_sg_ids), LbWarning::SecurityGroupsIgnored);
        for Listener { common, connection_limit, allowed_cidrs, .. } in &tree.listeners {
            let is_limited = connection_limit.is_some_and(|limit| limit >= 0);
            warn_if(is_limited, LbWarning::ConnectionLimitIgnored(common.id));
            warn_if(is_set(allowed_cidrs), LbWarning::AllowedCidrsIgnored(common.id));
        }
        let families: BTreeSet<_> = tree.vips().map(|(address, _)| address.is_ipv4()).collect();
        for branch @ PoolTree { pool, monitor, .. } in &tree.pools {
            let id = pool.common.id;
            let is_other_algorithm = !["SOURCE_IP_PORT", "SOURCE_IP"].contains(&pool.lb_algorithm.as_str());
            warn_if(is_other_algorithm, LbWarning::AlgorithmIgnored(id));
            let persistence = pool.session_persistence.as_ref();
            warn_if(persistence.is_some_and(|it| it.kind != "SOURCE_IP"), LbWarning::PersistenceIgnored(id));
            let weights: BTreeSet<_> = branch.enabled_members().filter_map(|member| member.weight).collect();
            warn_if(weights.len() > 1 || weights.contains(&0), LbWarning::WeightsIgnored(id));
            for member in branch.enabled_members() {
                let id = member.common.id;
                warn_if(member.backup == Some(true), LbWarning::BackupIgnored(id));
                let is_diverted = member.monitor_address.is_some() || member.monitor_port.is_some();
                warn_if(is_diverted && monitor.is_some(), LbWarning::MonitorAddressIgnored(id));
                warn_if(!families.contains(&member.address.is_ipv4()), LbWarning::MemberOfOtherFamily(id));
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
