//! The routers and switches on which a row must be.

use std::collections::{BTreeMap, BTreeSet};

use uuid::Uuid;

use crate::lb::read::{Datapath, Inputs};
use crate::openstack::{Member, Tree};

#[derive(Default)]
pub(crate) struct Reach<'a> {
    /// By name: how many VIPs and members are on each tenant switch.
    pub switch_counts: BTreeMap<&'a str, u32>,
    pub routers: BTreeSet<&'a str>,
    pub datapaths: BTreeMap<Uuid, &'a Datapath>,
    /// The routers' provider networks that the row stays off.
    pub spared: BTreeSet<Uuid>,
}

/// A disabled router is included, so that it serves as soon as it is enabled.
pub(crate) fn reach<'a>(inputs: &'a Inputs, tree: &Tree, members: &[&Member]) -> Reach<'a> {
    let (nb, balancer) = (&inputs.nb.rows, &tree.balancer);
    let mut reach = Reach::default();

    let member_subnets = || members.iter().filter_map(|member| tree.subnet_of(member));
    let vip_networks = (0..=balancer.additional_vips.len()).filter_map(|_| balancer.vip_network_id);
    let member_networks = member_subnets().filter_map(|id| Some(inputs.cloud.subnet(id)?.network_id));
    for switch in vip_networks.chain(member_networks).flat_map(|network| nb.switches(network)) {
        if !nb.is_provider(switch) {
            *reach.switch_counts.entry(&switch.name).or_default() += 1;
            reach.datapaths.insert(switch.uuid, switch);
        }
    }

    let additional = balancer.additional_vips.iter().filter_map(|vip| vip.ip_address);
    let families: BTreeSet<_> = additional.chain(balancer.vip_address).map(|vip| vip.is_ipv4()).collect();
    let subnets: BTreeSet<_> = tree.vip_subnets().chain(member_subnets()).collect();
    for subnet in subnets.into_iter().filter_map(|id| inputs.cloud.subnet(id)) {
        for router in nb.routers_on(subnet) {
            if reach.datapaths.insert(router.uuid, router).is_some() {
                continue;
            }
            reach.routers.insert(&router.name);
            let inner = nb.links_of(router).filter(|link| {
                !link.is_gateway
                    && link.port.subnets.iter().any(|cidr| families.contains(&cidr.addr().is_ipv4()))
            });
            for switch in inner.map(|link| link.switch) {
                // With any load balancer on its switch, a localnet port tracks connections. Routed ones
                // pass it in one direction only, and are dropped, whether they are balanced or not.
                if nb.is_provider(switch) && !switch.invites_rows {
                    reach.spared.insert(switch.uuid);
                } else {
                    reach.datapaths.insert(switch.uuid, switch);
                }
            }
        }
    }
    reach
}
