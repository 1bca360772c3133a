//! What a pass reads of Neutron for one load balancer: what is not known yet, what OVN contradicts, and for a
//! request also what may have changed.

use uuid::Uuid;

use super::additional_ports::read_unmarked_additional_ports;
use super::{Answers, Query, Reading, monitor_port_name, vip_device_id};
use crate::lb::read::{ApiState, Inputs, Subnets};
use crate::openstack::{BalancerTree, Port};

fn needs_reading(inputs: &Inputs, tree: &BalancerTree, known: Option<&Vec<Port>>) -> bool {
    let is_lost = |port: &Port| port.id.is_some_and(|id| !inputs.nb.rows.has_port(id));
    tree.is_pending() || known.is_none_or(|ports| ports.iter().any(is_lost))
}

/// Returns those of `ids` that are not among `ports`.
fn not_among(ports: &[Port], ids: impl Iterator<Item = Uuid>) -> impl Iterator<Item = Uuid> {
    ids.filter(|id| ports.iter().all(|port| port.id != Some(*id)))
}

/// Reads the ports that the load balancer names and those made for it, unless what is known will do.
pub fn read_vip_ports(inputs: &Inputs, tree: &BalancerTree, answers: &Answers) -> Reading<Option<Vec<Port>>> {
    if !needs_reading(inputs, tree, inputs.api.vip_ports.get(&tree.id())) {
        return Ok(None);
    }
    let mut ports = answers.ports(Query::PortsWith("device_id", vec![vip_device_id(tree.id())]))?.to_vec();
    ports.retain(|port| port.made_for() == Some(tree.id()));
    ports.extend(answers.ports(Query::Ports(not_among(&ports, tree.vip_ports()).collect()))?.to_vec());
    let mut own = [(tree, ports)];
    read_unmarked_additional_ports(&mut own, &inputs.nb.rows, answers)?;
    let [(_, ports)] = own;
    if let Some(vip) = tree.vips_without_port(&ports).next() {
        answers.confirm_absence(format!("the port of the additional VIP on subnet {}", vip.subnet_id))?;
    }
    // A port that OVN lacks too is gone, unless it is so new that OVN has yet to hear of it.
    let is_doubted = |port: &Uuid| inputs.nb.rows.has_port(*port) || tree.remaining().is_some();
    if let Some(port) = not_among(&ports, tree.vip_ports()).find(is_doubted) {
        answers.confirm_absence(format!("port {port}"))?;
    }
    Ok(Some(ports))
}

/// Reads those subnets of the VIPs and members that are not known for sure.
pub fn read_subnets(inputs: &Inputs, tree: &BalancerTree, answers: &Answers) -> Reading<Subnets> {
    let mut ids = inputs.with_unknown_children(tree).subnets();
    ids.retain(|id| match inputs.api.subnets.get(id) {
        // A network that OVN lacks may have been deleted since it was read.
        Some(Some(subnet)) => !subnet.is_in(&inputs.nb.rows),
        Some(None) => tree.is_pending(),
        None => true,
    });
    let subnets = answers.subnets(ids, &inputs.nb.rows)?;
    if let Some((subnet, _)) = subnets.iter().find(|(_, found)| found.is_none()) {
        answers.confirm_absence(format!("subnet {subnet}"))?;
    }
    Ok(subnets)
}

/// Returns the subnets on which the pass must read the monitor ports.
pub fn stale_monitor_subnets(inputs: &Inputs, tree: &BalancerTree) -> impl Iterator<Item = Uuid> {
    let subnets = inputs.with_unknown_children(tree).monitored_subnets().into_iter();
    subnets.filter(|subnet| needs_reading(inputs, tree, inputs.api.monitor_ports.get(subnet)))
}

/// Reads a subnet's monitor ports. Neutron drops from a list what its policy hides, as it may just after a
/// restart, so a known port that is not listed is asked for by id.
pub fn read_monitor_ports(known: &ApiState, subnet: Uuid, answers: &Answers) -> Reading<Vec<Port>> {
    let mut ports = answers.ports(Query::PortsWith("name", vec![monitor_port_name(subnet)]))?.to_vec();
    ports.retain(|port| port.monitored_subnet() == Some(subnet));
    let before = known.monitor_ports.get(&subnet).into_iter().flatten().filter_map(|port| port.id);
    ports.extend(answers.ports(Query::Ports(not_among(&ports, before).collect()))?.to_vec());
    Ok(ports)
}
