//! Finds the subnet of an address for which Octavia names none: that of a member without `subnet_id`, and any
//! `monitor_address`. It is looked for on the routers of the VIP's network.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::net::IpAddr;

use itertools::Itertools;
use uuid::Uuid;

use crate::lb::read::{Inputs, Tag};
use crate::openstack::{BalancerTree, Member};

impl Inputs {
    /// Returns the tree with the subnets that can be found. A member for which there is none stays on the VIP's.
    pub(crate) fn with_member_subnets<'a>(&self, known: &'a BalancerTree) -> Cow<'a, BalancerTree> {
        if !known.members().any(Member::has_unplaced_address) {
            return Cow::Borrowed(known);
        }
        let (mut tree, noted) = (known.clone(), BTreeSet::from_iter(self.nb.rows.members_of(known.id())));
        // A second router with the same range must not move a member that serves.
        let choose = |address| {
            let found = self.subnets_holding(known, address);
            found.iter().find(|subnet| noted.contains(&(**subnet, address))).or(found.first()).copied()
        };
        for member in tree.pools.iter_mut().flat_map(|branch| &mut branch.members) {
            member.subnet_id = member.subnet_id.or_else(|| choose(member.address));
            member.monitor_subnet_id = member.monitor_address.and_then(|address| {
                let found = self.subnets_holding(known, address);
                member.subnet_id.filter(|own| found.contains(own)).or_else(|| choose(address))
            });
        }
        Cow::Owned(tree)
    }

    /// Returns at least the load balancers that have this among their subnets, once their members are placed and the
    /// children that only their rows know are added. One may come several times, and one that is being deleted may
    /// be left out.
    pub(crate) fn trees_near(&self, subnet: Uuid) -> impl Iterator<Item = &BalancerTree> {
        let (nb, balancers) = (&self.nb.rows, &self.api.balancers);
        let ports = nb.router_ports_by_subnet.get(subnet);
        let routers = ports.flat_map(|port| nb.datapaths.find(&nb.datapaths_by_port, port));
        let networks = routers.flat_map(|router| nb.networks_behind(router));
        let routed = networks.flat_map(|network| balancers.with(Tag::Routed(network)));
        let near = balancers.with(Tag::Subnet(subnet)).chain(nb.owners(nb.rows_on(subnet))).chain(routed);
        near.filter_map(|id| self.api.tree(id).map(AsRef::as_ref))
    }

    /// Returns the subnets that hold the address, among those of the routers on the VIP's network. A subnet of a
    /// VIP hides all others.
    pub(crate) fn subnets_holding(&self, tree: &BalancerTree, address: IpAddr) -> BTreeSet<Uuid> {
        let nb = &self.nb.rows;
        let switches = tree.balancer.vip_network_id.into_iter().flat_map(|network| nb.switches(network));
        let routers = switches.flat_map(|switch| nb.interfaces_on(switch)).map(|link| link.router);
        let mut found = BTreeSet::new();
        for link in routers.flat_map(|router| nb.links_of(router)).filter(|link| !link.is_gateway) {
            let Some(cidr) = link.port.subnets.iter().find(|cidr| cidr.contains(&address)) else { continue };
            let own = nb.switch_ports.get(link.switch_port).into_iter().flat_map(|port| &port.addresses);
            let at = own.unique().position(|own| cidr.contains(own)).unwrap_or_default();
            found.extend(link.port.subnet_ids.get(at));
        }
        tree.vip_subnets().find(|subnet| found.contains(subnet)).map_or(found, |own| BTreeSet::from([own]))
    }
}
