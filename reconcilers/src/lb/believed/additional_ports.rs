//! Finds the port of an additional VIP for which Octavia names none, as its API does before 15.1.0 and 16.0.1.
//! The port is the one that holds the VIP's address on its subnet.

use std::sync::Arc;

use uuid::Uuid;

use super::{Answers, Query, Reading};
use crate::lb::read::{ApiState, Northbound, OctaviaState};
use crate::openstack::{AdditionalVip, BalancerTree, Port};

impl AdditionalVip {
    fn is_on(&self, port: &Port) -> bool {
        let mut on_subnet = port.fixed_ips.iter().filter(|ip| ip.subnet_id == self.subnet_id);
        self.ip_address.is_some() && on_subnet.any(|ip| ip.ip_address == self.ip_address)
    }
}

impl BalancerTree {
    /// Returns the additional VIPs whose port is neither named nor among `ports`.
    pub(crate) fn vips_without_port(&self, ports: &[Port]) -> impl Iterator<Item = &AdditionalVip> {
        let unnamed = self.balancer.additional_vips.iter().filter(|vip| vip.port_id.is_none());
        unnamed.filter(|vip| !ports.iter().any(|port| vip.is_on(port)))
    }
}

impl ApiState {
    /// Writes into the load balancer the ids of those ports that Octavia left out and that have been read.
    pub(crate) fn name_additional_ports(&mut self, id: Uuid) {
        let lacking = self.tree(id).filter(|tree| tree.vips_without_port(&[]).next().is_some());
        let Some((tree, ports)) = lacking.zip(self.vip_ports.get(&id)) else { return };
        let mut tree = BalancerTree::clone(tree);
        for vip in &mut tree.balancer.additional_vips {
            vip.port_id = vip.port_id.or_else(|| ports.iter().find(|port| vip.is_on(port))?.id);
        }
        self.balancers.insert(id, OctaviaState::Found(Arc::new(tree)));
    }
}

/// Adds to each load balancer's ports those of its additional VIPs that are not among them. Older releases of
/// ovn-octavia-provider give a port no owner, so it is looked for by the id in the rows, and then by its name.
pub(super) fn read_unmarked_additional_ports(
    balancers: &mut [(&BalancerTree, Vec<Port>)],
    nb: &Northbound,
    answers: &Answers,
) -> Reading<()> {
    let noted = incomplete(balancers).flat_map(|tree| nb.vip_ports_of(tree.id())).collect();
    add_holders(balancers, answers.ports(Query::Ports(noted))?);
    let names = Vec::from_iter(incomplete(balancers).flat_map(|tree| {
        let numbers = 1..=tree.balancer.additional_vips.len();
        numbers.map(|number| format!("ovn-lb-vip-additional-{number}-{}", tree.id()))
    }));
    if !names.is_empty() {
        add_holders(balancers, answers.ports(Query::PortsWith("name", names))?);
    }
    Ok(())
}

fn incomplete<'a>(balancers: &'a [(&BalancerTree, Vec<Port>)]) -> impl Iterator<Item = &'a BalancerTree> {
    balancers.iter().filter_map(|(tree, ports)| tree.vips_without_port(ports).next().map(|_| *tree))
}

fn add_holders(balancers: &mut [(&BalancerTree, Vec<Port>)], found: &[Port]) {
    for (tree, ports) in balancers {
        let holders = tree.vips_without_port(ports).filter_map(|vip| found.iter().find(|it| vip.is_on(it)));
        ports.extend(Vec::from_iter(holders.cloned()));
    }
}
