//! The Neutron ports that health checks are sent from: one for each subnet, shared by load balancers.
//! One is removed only if Octavia and OVN, each read in full, have no use for it.

use std::net::IpAddr;

use uuid::Uuid;

use super::health::Health;
use super::ports::leftover_vip_ports;
use super::{Draft, Inputs, Intent, Key, LbObject, Port, Row, Tree, layout};
use crate::plan::Subject;

pub(super) fn address_on(port: &Port, subnet: Uuid) -> Option<IpAddr> {
    port.fixed_ips.iter().find(|ip| ip.subnet_id == subnet)?.ip_address
}

fn monitor_ports(inputs: &Inputs, subnet: Uuid) -> impl Iterator<Item = &Port> {
    inputs.cloud.monitor_ports.get(&subnet).into_iter().flatten().filter(move |p| p.probes() == Some(subnet))
}

/// The load balancers whose rows probe from this port. Tenants reuse addresses, so the subnet counts too.
fn users<'a>(inputs: &'a Inputs, port: &'a Port, subnet: Uuid) -> impl Iterator<Item = Uuid> {
    let nb = &inputs.nb.rows;
    let source = address_on(port, subnet);
    let is_on_subnet = move |row: &Row, backend: &str, member_port: &str| {
        let mut switches = nb.owners_of(member_port.into());
        switches.any(|switch| nb.networks_on(switch).any(|network| network == port.network_id))
            || layout::all_members(&row.external_ids).any(|member| {
                layout::id(member.subnet) == Some(subnet)
                    && layout::address(member.address) == layout::address(backend)
            })
    };
    let probes = move |row: &&Row| {
        row.ip_port_mappings.iter().any(|(backend, value)| {
            layout::mapping(value)
                .is_some_and(|(to, from)| Some(from) == source && is_on_subnet(row, backend, to))
        })
    };
    let rows = nb.rows.pick(source.into_iter().flat_map(|source| nb.rows_by_probe_source.get(source)));
    rows.map(|stored| &stored.row).filter(probes).map(|row| row.balancer)
}

/// Among duplicates, the one in use.
pub(super) fn chosen(inputs: &Inputs, subnet: Uuid) -> Option<&Port> {
    monitor_ports(inputs, subnet).min_by_key(|port| (users(inputs, port, subnet).next().is_none(), port.id))
}

/// Whether Octavia has a member on this subnet that is to be probed, be its port in OVN or not.
fn is_monitored(tree: &Tree, subnet: Uuid) -> bool {
    let probes = |tree: &Tree| {
        let monitored = tree.pools.iter().filter(|branch| branch.enabled_monitor().is_some());
        let mut members = monitored.flat_map(|branch| &branch.members);
        members.any(|member| member.common.admin_state_up && tree.subnet_of(member) == Some(subnet))
    };
    probes(tree) && tree.remaining().is_some_and(|tree| probes(&tree))
}

impl Draft<'_> {
    /// Whether this plan removes all that the load balancer's rows have and Octavia lacks.
    pub(super) fn prunes(&self, id: Uuid) -> bool {
        self.prune && (self.inputs.cloud.tree(id).is_some() || self.inputs.reason_not_to_prune(id).is_none())
    }

    /// `rewritten` is a load balancer whose rows this plan brings up to date first.
    fn is_unused(&self, port: &Port, subnet: Uuid, rewritten: Option<Uuid>) -> bool {
        let inputs = self.inputs;
        let is_chosen = chosen(inputs, subnet) == Some(port);
        let may_want = |(id, intent): (&Uuid, &Intent)| match intent {
            Intent::Known(tree) => is_chosen && is_monitored(tree, subnet),
            Intent::Unknown(_) => true,
            // Only a VIP port is left to say where this one was.
            Intent::Gone { .. } if !inputs.nb.rows.has_rows(*id) && !self.prunes(*id) => {
                leftover_vip_ports(inputs, *id).any(|vip| vip.network_id == port.network_id)
            }
            Intent::Gone { .. } => false,
        };
        inputs.cloud.listed
            && inputs.ovn_knows(port)
            && users(inputs, port, subnet).all(|user| Some(user) == rewritten || self.prunes(user))
            && !inputs.cloud.balancers.iter().any(may_want)
    }

    /// Gives what the rows must wait for, if a source port has no address yet.
    pub(super) fn monitor_ports(&mut self, tree: &Tree, health: &Health) -> Option<Key> {
        for subnet in tree.monitored_subnets() {
            let wanted = health.ports.get(&subnet).and_then(|port| port.id);
            for port in monitor_ports(self.inputs, subnet) {
                if port.id == wanted || self.is_unused(port, subnet, Some(tree.id())) {
                    self.observe(LbObject::Port(port.clone()));
                }
            }
        }
        health.ports.values().for_each(|port| drop(self.want(LbObject::Port(port.clone()), &[])));
        let new = health.ports.values().find(|port| port.id.is_none())?;
        self.freeze();
        Some(self.wait(tree.id(), "probe address", format!("Neutron has yet to make port {}", new.name)))
    }

    /// Source ports on a subnet that no monitor in Octavia has to do with.
    pub fn spare_monitor_ports(&mut self, subnet: Uuid) {
        let inputs = self.inputs;
        let spare: Vec<_> =
            monitor_ports(inputs, subnet).filter(|port| self.is_unused(port, subnet, None)).collect();
        if spare.is_empty()
            || inputs.nb.stale.is_some()
            || inputs.cloud.trees().any(|tree| tree.monitored_subnets().contains(&subnet))
        {
            return;
        }
        self.begin(Subject::named("subnet", subnet), "no health monitor probes it".to_owned());
        spare.into_iter().for_each(|port| self.observe(LbObject::Port(port.clone())));
    }
}
