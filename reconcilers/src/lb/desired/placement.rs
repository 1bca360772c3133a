//! The routers and switches on which a row must be.

use std::collections::{BTreeMap, BTreeSet};

use uuid::Uuid;

use crate::lb::read::{Datapath, Inputs, Place};
use crate::openstack::{BalancerTree, Member};

#[derive(Default)]
pub(crate) struct Placement<'a> {
    /// The number of VIPs and members on each tenant switch, by the switch's name.
    pub switch_counts: BTreeMap<&'a str, u32>,
    pub routers: BTreeSet<&'a str>,
    pub datapaths: BTreeMap<Uuid, &'a Datapath>,
    /// The routers' provider networks that the row stays off.
    pub skipped_providers: BTreeSet<Uuid>,
}

/// Finds where the row must be for these members, and for the former ones that are `draining`. A disabled router
/// counts, so that it serves once enabled.
pub(crate) fn placement<'a>(
    inputs: &'a Inputs,
    tree: &BalancerTree,
    members: &[&Member],
    draining: &BTreeSet<Place>,
) -> Placement<'a> {
    let (nb, balancer) = (&inputs.nb.rows, &tree.balancer);
    let mut placement = Placement::default();

    let member_subnets = || members.iter().filter_map(|member| tree.subnet_of(member));
    let vip_networks = (0..=balancer.additional_vips.len()).filter_map(|_| balancer.vip_network_id);
    let member_networks = member_subnets().filter_map(|id| Some(inputs.api.subnet(id)?.network_id));
    for switch in vip_networks.chain(member_networks).flat_map(|network| nb.switches(network)) {
        if !nb.is_provider(switch) {
            *placement.switch_counts.entry(&switch.name).or_default() += 1;
            placement.datapaths.insert(switch.uuid, switch);
        }
    }

    let additional = balancer.additional_vips.iter().filter_map(|vip| vip.ip_address);
    let families: BTreeSet<_> = additional.chain(balancer.vip_address).map(|vip| vip.is_ipv4()).collect();
    let subnets: BTreeSet<_> = tree
        .vip_subnets()
        .chain(member_subnets())
        .chain(draining.iter().map(|(subnet, _)| *subnet))
        .collect();
    for subnet in subnets.into_iter().filter_map(|id| inputs.api.subnet(id)) {
        for router in nb.routers_on(subnet) {
            if placement.datapaths.insert(router.uuid, router).is_some() {
                continue;
            }
            placement.routers.insert(&router.name);
            let inner = nb.links_of(router).filter(|link| {
                !link.is_gateway
                    && link.port.subnets.iter().any(|cidr| families.contains(&cidr.addr().is_ipv4()))
            });
            for switch in inner.map(|link| link.switch) {
                // With any load balancer on its switch, a localnet port tracks connections. Routed ones
                // pass it in one direction only, and are dropped, whether they are balanced or not.
                if nb.is_provider(switch) && !switch.is_opted_in {
                    placement.skipped_providers.insert(switch.uuid);
                } else {
                    placement.datapaths.insert(switch.uuid, switch);
                }
            }
        }
    }
    placement
}
