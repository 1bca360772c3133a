//! Decides which Neutron ports are ours, which are in use, and which may be removed. A monitor port is the port
//! that a subnet's probes come from, and load balancers share it.

use std::collections::BTreeSet;
use std::net::IpAddr;

use itertools::{Either, Itertools};
use uuid::Uuid;

use crate::lb::read::{BalancerRow, Inputs, Tag, all_members, parse_address, parse_id, parse_mapping};
use crate::neutron::{self, owner};
use crate::openstack::{BalancerTree, PoolTree, Port};

/// The description that the Octavia plug-in gives a new VIP port. It is removed once Octavia is seen to
/// have the load balancer, so a port that still has it never belonged to one that was reported.
pub const UNCLAIMED: &str = "ovn-reconciler:unclaimed";
/// Every `device_owner` that a port of ours can have. Neutron's metadata ports have the last one too.
pub(crate) const OUR_PORT_OWNERS: [&str; 3] = [owner::VIP, owner::MONITOR, owner::DISTRIBUTED];

pub(crate) fn monitor_port_name(subnet: Uuid) -> String {
    format!("{}{subnet}", neutron::MONITOR_PORT_PREFIX)
}

pub(crate) fn vip_device_id(balancer: Uuid) -> String {
    format!("lb-{balancer}")
}

impl Port {
    /// Returns whether this port was made for a load balancer or for probes.
    pub fn is_ours(&self) -> bool {
        self.made_for().is_some() || self.monitored_subnet().is_some()
    }

    /// Returns the load balancer that this port was made for. A port that a user supplied has none.
    pub fn made_for(&self) -> Option<Uuid> {
        let by_name = neutron::balancer_in_port_name(&self.name).and_then(parse_id);
        let by_device = self.device_id.strip_prefix("lb-").filter(|_| self.device_owner == owner::VIP);
        by_name.or(by_device.and_then(parse_id))
    }

    /// Returns the subnet whose members this port probes.
    pub fn monitored_subnet(&self) -> Option<Uuid> {
        let subnet = parse_id(self.name.strip_prefix(neutron::MONITOR_PORT_PREFIX)?)?;
        let ours = [owner::MONITOR, owner::DISTRIBUTED].contains(&self.device_owner.as_str());
        (ours && self.fixed_ips.iter().any(|ip| ip.subnet_id == subnet)).then_some(subnet)
    }
}

impl Inputs {
    pub(crate) fn ports_made_for(&self, balancer: Uuid) -> impl Iterator<Item = &Port> {
        let ports = self.api.vip_ports.get(&balancer).into_iter().flatten();
        ports.filter(move |port| port.made_for() == Some(balancer))
    }

    pub(crate) fn is_vip_of_another(&self, port: &Port, balancer: Uuid) -> bool {
        port.id.is_some_and(|id| self.api.balancers.with(Tag::Port(id)).any(|other| other != balancer))
    }

    /// Returns the VIP ports that were made for a load balancer which Octavia does not know, and that nothing
    /// else uses.
    pub(crate) fn leftover_vip_ports(&self, id: Uuid) -> impl Iterator<Item = &Port> {
        let is_leftover = move |port: &&Port| {
            let is_marked = port.device_owner == owner::VIP && port.device_id == vip_device_id(id);
            if self.nb.rows.vip_ports_of(id).any(|named| port.id == Some(named)) {
                // Older releases of ovn-octavia-provider set no owner.
                is_marked || port.device_owner.is_empty() && port.device_id.is_empty()
            } else {
                // Octavia also says "not found" while the request that made the port is running.
                is_marked && !port.recent && self.ovn_knows(port)
            }
        };
        self.ports_made_for(id).filter(move |port| !self.is_vip_of_another(port, id)).filter(is_leftover)
    }

    /// Returns whether these ports were made for a request that Octavia never committed. Rows can be lost, so
    /// their absence does not show that; the mark that the plug-in sets, and that no daemon has removed, does.
    pub(crate) fn is_failed_create(&self, id: Uuid, ports: &[&Port]) -> bool {
        let nb = &self.nb.rows;
        let has_floating_ip = |port: &Port| {
            port.id.and_then(|id| nb.port(id)).is_some_and(|it| nb.floating_ips_of(it).next().is_some())
        };
        !nb.has_rows(id)
            && ports.iter().all(|port| port.description == UNCLAIMED && !has_floating_ip(port))
            && self.is_one_cloud()
    }

    pub(crate) fn monitor_ports(&self, subnet: Uuid) -> impl Iterator<Item = &Port> {
        let ports = self.api.monitor_ports.get(&subnet).into_iter().flatten();
        ports.filter(move |port| port.monitored_subnet() == Some(subnet))
    }

    /// Returns at least the rows that probe from this address on this network. Many tenants may use the address, and
    /// the network may have many ports, so the search begins with the fewer.
    fn rows_near(&self, network: Uuid, subnet: Uuid, source: IpAddr) -> impl Iterator<Item = Uuid> {
        let nb = &self.nb.rows;
        let switches = move || {
            nb.datapaths
                .find(&nb.switches_by_network, network)
                .chain(nb.switches(network))
                .unique_by(|it| it.uuid)
        };
        let count: usize = switches().map(|switch| switch.ports.len()).sum();
        if nb.rows_by_probe_source.get(source).nth(count).is_none() {
            return Either::Left(nb.rows_by_probe_source.get(source));
        }
        let ports = nb.switch_ports.pick(switches().flat_map(|switch| switch.ports.iter().copied()));
        Either::Right(
            nb.rows_on(subnet)
                .chain(ports.flat_map(|port| nb.rows_by_probed_port.get((port.name.clone(), 0)))),
        )
    }

    /// Returns the load balancers whose rows probe from this port. Tenants reuse addresses, so the subnet counts
    /// too.
    fn users_of<'a>(&'a self, port: &'a Port, subnet: Uuid) -> impl Iterator<Item = Uuid> {
        let (nb, source) = (&self.nb.rows, port.address_on(subnet));
        let is_on_subnet = move |row: &BalancerRow, backend: &str, member_port: &str| {
            let mut switches = nb.datapaths_with_port(member_port.into());
            let members = all_members(&row.external_ids).filter(|it| parse_id(it.subnet) == Some(subnet));
            let mut addresses = members.filter_map(|member| parse_address(member.address));
            switches.any(|switch| nb.networks_on(switch).any(|network| network == port.network_id))
                || addresses.any(|address| Some(address) == parse_address(backend))
        };
        let probes = move |row: &&BalancerRow| {
            row.ip_port_mappings.iter().any(|(backend, value)| {
                parse_mapping(value)
                    .is_some_and(|(to, from)| Some(from) == source && is_on_subnet(row, backend, to))
            })
        };
        let users = move || {
            let rows =
                source.into_iter().flat_map(move |source| self.rows_near(port.network_id, subnet, source));
            nb.rows.pick(rows).map(|ovn_row| &ovn_row.row).filter(probes).map(|row| row.balancer)
        };
        // This makes every test of a debug build a test of the indexes too.
        debug_assert_eq!(
            BTreeSet::from_iter(users()),
            nb.rows.iter().map(|ovn_row| &ovn_row.row).filter(probes).map(|row| row.balancer).collect()
        );
        users()
    }

    /// Returns the subnet's monitor port. Among duplicates, one that is in use comes first.
    pub(crate) fn preferred_monitor_port(&self, subnet: Uuid) -> Option<&Port> {
        let is_idle = |port| self.users_of(port, subnet).next().is_none();
        let ports = self.monitor_ports(subnet).at_most_one();
        ports.unwrap_or_else(|several| several.min_by_key(|port| (is_idle(*port), port.id)))
    }

    /// Returns whether a load balancer of Octavia's is to probe on this subnet.
    fn is_probed_on(&self, subnet: Uuid, prune: bool) -> bool {
        let probes = |tree: &BalancerTree| match prune {
            true => is_probed(&self.with_member_subnets(tree), subnet),
            // A monitor or a member that only the rows know is probed too.
            false => is_probed(&self.with_unknown_children(tree), subnet),
        };
        let may_have_monitor = |tree: &&BalancerTree| {
            let mut monitors = tree.pools.iter().filter_map(PoolTree::enabled_monitor);
            monitors.any(|it| !it.common.is_being_deleted())
                || self.nb.rows.rows_of(tree.id()).any(|row| !row.checks.is_empty())
        };
        let found = self.trees_near(subnet).filter(may_have_monitor).any(probes);
        debug_assert_eq!(found, self.api.trees().any(|tree| probes(tree)));
        found
    }

    /// Returns whether Octavia and OVN, each read in full, have no use for this monitor port. The plan in question
    /// first brings the rows of `rewritten` up to date and, with `prune`, removes what Octavia does not know.
    pub(crate) fn is_unused(&self, port: &Port, subnet: Uuid, rewritten: Option<Uuid>, prune: bool) -> bool {
        let is_pruned = |id| prune && self.may_prune(id);
        // Only a VIP port is left to say where such a load balancer was.
        let was_here = |id| {
            !self.nb.rows.has_rows(id)
                && !is_pruned(id)
                && self.leftover_vip_ports(id).any(|vip| vip.network_id == port.network_id)
        };
        let mut unknown_here = self.api.not_found_on(port.network_id);
        self.api.listed
            && self.api.balancers.with(Tag::Unreadable).next().is_none()
            && self.ovn_knows(port)
            && self.users_of(port, subnet).all(|user| Some(user) == rewritten || is_pruned(user))
            && !(self.preferred_monitor_port(subnet) == Some(port) && self.is_probed_on(subnet, prune))
            && !unknown_here.any(was_here)
    }
}

/// Returns whether the tree has a member on this subnet that is to be probed, even if OVN lacks its port.
fn is_probed(tree: &BalancerTree, subnet: Uuid) -> bool {
    let probes = |tree: &BalancerTree| {
        let monitored = tree.pools.iter().filter(|branch| branch.enabled_monitor().is_some());
        monitored
            .flat_map(PoolTree::enabled_members)
            .flat_map(|member| tree.probed_subnets(member))
            .any(|probed| probed == subnet)
    };
    probes(tree) && tree.remaining().is_some_and(|tree| probes(&tree))
}
