//! Decides which Neutron ports are ours, which are in use, and which may be removed. A monitor port is the port
//! that a subnet's probes come from, and load balancers share it.

use uuid::Uuid;

use crate::lb::read::{
    BalancerRow, Inputs, OctaviaState, all_members, parse_address, parse_id, parse_mapping,
};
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
        let mut others = self.api.trees().filter(|tree| tree.id() != balancer);
        others.any(|tree| tree.vip_ports().any(|id| port.id == Some(id)))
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

    /// Returns the load balancers whose rows probe from this port. Tenants reuse addresses, so the subnet counts
    /// too.
    fn users_of<'a>(&'a self, port: &'a Port, subnet: Uuid) -> impl Iterator<Item = Uuid> {
        let (nb, source) = (&self.nb.rows, port.address_on(subnet));
        let is_on_subnet = move |row: &BalancerRow, backend: &str, member_port: &str| {
            let mut switches = nb.datapaths_with_port(member_port.into());
            let mut members = all_members(&row.external_ids).filter(|it| parse_id(it.subnet) == Some(subnet));
            switches.any(|switch| nb.networks_on(switch).any(|network| network == port.network_id))
                || members.any(|member| parse_address(member.address) == parse_address(backend))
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
    pub(crate) fn preferred_monitor_port(&self, subnet: Uuid) -> Option<&Port> {
        self.monitor_ports(subnet).min_by_key(|port| (self.users_of(port, subnet).next().is_none(), port.id))
    }

    /// Returns whether Octavia and OVN, each read in full, have no use for this monitor port. The plan in question
    /// first brings the rows of `rewritten` up to date and, with `prune`, removes what Octavia does not know.
    pub(crate) fn is_unused(&self, port: &Port, subnet: Uuid, rewritten: Option<Uuid>, prune: bool) -> bool {
        let is_preferred = self.preferred_monitor_port(subnet) == Some(port);
        let is_pruned = |id| prune && self.may_prune(id);
        let may_want = |(id, state): (&Uuid, &OctaviaState)| match state {
            OctaviaState::Found(tree) if prune => {
                is_preferred && is_probed(&self.with_member_subnets(tree), subnet)
            }
            // A monitor or a member that only the rows know is probed too.
            OctaviaState::Found(tree) => is_preferred && is_probed(&self.with_unknown_children(tree), subnet),
            OctaviaState::Unreadable(_) => true,
            // Only a VIP port is left to say where this one was.
            OctaviaState::NotFound { .. } if !self.nb.rows.has_rows(*id) && !is_pruned(*id) => {
                self.leftover_vip_ports(*id).any(|vip| vip.network_id == port.network_id)
            }
            OctaviaState::NotFound { .. } => false,
        };
        self.api.listed
            && self.ovn_knows(port)
            && self.users_of(port, subnet).all(|user| Some(user) == rewritten || is_pruned(user))
            && !self.api.balancers.iter().any(may_want)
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
