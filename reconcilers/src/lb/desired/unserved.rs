//! What a load balancer asks for and OVN does not do. Each is reported with its cause.

use std::collections::BTreeSet;

use super::{Placement, Planner};
use crate::lb::read::{Datapath, DatapathKind, FloatingIp, Northbound, RouterPort, external_ids};
use crate::openstack::{BalancerTree, Member, PoolTree, Protocol};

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
            self.warn(format_args!("router {} is disabled, so nothing is served through it", router.name));
        }
        // A switch balances packets that are sent to the VIP, but only a router answers ARP for it.
        if enabled.is_empty() {
            self.unreachable.insert((tree.id(), protocol));
            let is_segmented =
                tree.balancer.vip_network_id.is_some_and(|network| nb.switch(network).is_none());
            let advice = match is_segmented {
                true => {
                    "Neutron routes no network that has a switch for each segment, so put the VIP on a \
                         network that has a router"
                }
                false => "give the subnet of the VIP or of a member an interface on an enabled router",
            };
            return self.warn(format_args!(
                "no client can reach it over {protocol}, because only a router answers for a VIP; {advice}"
            ));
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
            return self.warn(format_args!(
                "clients on the VIP's network {network} cannot reach it over {protocol}, because none of its \
                 enabled routers has a port there"
            ));
        }
        for member in members.iter().filter(|member| member.common.admin_state_up) {
            let Some(subnet) = tree.subnet_of(member).and_then(|id| inputs.api.subnet(id)) else {
                continue;
            };
            // Routers outside OVN can lead to a provider network.
            let is_outside = nb.switches(subnet.network_id).any(|switch| nb.is_provider(switch));
            let is_joined = facing.iter().any(|link| {
                link.port.subnets.contains(&subnet.cidr.trunc())
                    && nb.networks_on(link.switch).any(|on| on == subnet.network_id)
            });
            if !is_outside && !is_joined {
                self.warn(format_args!(
                    "member {}: no enabled router joins its subnet to the VIP's network, so it gets that \
                     network's clients only if static routes lead to it",
                    member.common.id
                ));
            }
        }
    }

    /// Connections are tracked on the chassis of the gateway that they came in by.
    fn split_gateways(&mut self, router: &Datapath) {
        let links = self.inputs.nb.rows.links_of(router);
        let groups: BTreeSet<_> = links.map(|link| &link.port.chassis).filter(|it| !it.is_empty()).collect();
        if groups.len() > 1 && !router.is_pinned {
            self.warn(format_args!(
                "the gateways of router {} are scheduled separately, and OVN balances connections through \
                 them only while all are active on one chassis",
                router.name
            ));
        }
    }

    fn dead_floating_ips(&mut self, tree: &BalancerTree, placement: &Placement) {
        let nb = &self.inputs.nb.rows;
        for fip in nb.vip_floating_ips(tree) {
            let mut all = placement.datapaths.values().copied().chain(nb.datapaths.iter());
            let Some(router) = all.find(|router| router.nat.contains(&fip.uuid)) else { continue };
            let fault = if !placement.datapaths.contains_key(&router.uuid) {
                "has no interface on the subnet of the VIP or of a member"
            } else if !router.is_pinned && nb.links_of(router).all(|link| link.port.chassis.is_empty()) {
                "has no gateway chassis"
            } else if is_on_other_gateway(nb, fip, router) {
                "has it on a gateway port of another network"
            } else {
                continue;
            };
            self.warn(format_args!(
                "floating IP {} is on router {}, which {fault}",
                fip.address, router.name
            ));
        }
    }

    /// Reports the settings that Octavia has accepted and that have no effect.
    pub(crate) fn ignored_settings(&mut self, tree: &BalancerTree) {
        let balancer = &tree.balancer;
        let is_set = |list: &Option<Vec<String>>| list.as_ref().is_some_and(|list| !list.is_empty());
        let mut ignored = Vec::new();
        let mut ignore = |is_asked: bool, setting: std::fmt::Arguments, effect: &str| {
            ignored.extend(is_asked.then(|| format!("{setting} is ignored: {effect}")));
        };
        ignore(balancer.vip_qos_policy_id.is_some(), format_args!("vip_qos_policy_id"), "no rate is limited");
        ignore(is_set(&balancer.vip_sg_ids), format_args!("vip_sg_ids"), "every client is served");
        for listener in &tree.listeners {
            let (id, is_limited) =
                (listener.common.id, listener.connection_limit.is_some_and(|limit| limit >= 0));
            ignore(
                is_limited,
                format_args!("listener {id}: connection_limit"),
                "connections are not counted",
            );
            ignore(
                is_set(&listener.allowed_cidrs),
                format_args!("listener {id}: allowed_cidrs"),
                "every client is served",
            );
        }
        let families: BTreeSet<_> = tree.vips().map(|(address, _)| address.is_ipv4()).collect();
        for PoolTree { pool, members, monitor } in &tree.pools {
            let id = pool.common.id;
            let is_other_algorithm = !["SOURCE_IP_PORT", "SOURCE_IP"].contains(&pool.lb_algorithm.as_str());
            ignore(is_other_algorithm, format_args!("pool {id}: lb_algorithm"), "SOURCE_IP_PORT is used");
            let is_other_persistence =
                pool.session_persistence.as_ref().is_some_and(|it| it.kind != "SOURCE_IP");
            ignore(
                is_other_persistence,
                format_args!("pool {id}: session_persistence"),
                "OVN has only SOURCE_IP",
            );
            let enabled = || members.iter().filter(|member| member.common.admin_state_up);
            let weights: BTreeSet<_> = enabled().filter_map(|member| member.weight).collect();
            let is_weighted = weights.len() > 1 || weights.contains(&0);
            ignore(is_weighted, format_args!("pool {id}: the members' weight"), "they get equal shares");
            for member in enabled() {
                let id = member.common.id;
                ignore(
                    member.backup == Some(true),
                    format_args!("member {id}: backup"),
                    "it gets a full share",
                );
                let is_diverted = member.monitor_address.is_some() || member.monitor_port.is_some();
                ignore(
                    is_diverted && monitor.is_some(),
                    format_args!("member {id}: monitor_address or monitor_port"),
                    "its own address and port are probed",
                );
                let is_alone = !families.contains(&member.address.is_ipv4());
                ignore(is_alone, format_args!("member {id}"), "no VIP has the family of its address");
            }
        }
        ignored.into_iter().for_each(|text| self.warn(text));
    }
}

/// Neutron names a router's first gateway in every NAT row, also in those of another gateway's network.
fn is_on_other_gateway(nb: &Northbound, fip: &FloatingIp, router: &Datapath) -> bool {
    let address = external_ids::address(&fip.address);
    let holds =
        |port: &RouterPort| address.is_some_and(|it| port.subnets.iter().any(|cidr| cidr.contains(&it)));
    fip.gateway_port.and_then(|port| nb.router_ports.get(port)).is_some_and(|named| !holds(named))
        && nb.links_of(router).any(|link| link.is_gateway && holds(link.port))
}
