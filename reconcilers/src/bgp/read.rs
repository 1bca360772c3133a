//! Runs a reader for a node, and notes in the desired state how far the rows that it read can be trusted.

use std::mem::take;

use super::desired::Desired;
use super::node::Node;
use super::notice::{Doubt, Notice};
use super::profile::ReaderKind;
use super::select::conditions::{self, are_answered, conditions, table_of_ports, widen};
use super::select::nb::NorthboundReader;
use super::select::sb::SouthboundReader;
use super::select::{Reader, Selection};
use crate::db::{Clause, Clauses, View};
use crate::settings::Settings;
use crate::snapshot::{Northbound, Ovn, Southbound, nb};
use crate::state::Key;

/// Runs a reader of the Southbound database. Records the rows that it needs, and a doubt while some are missing.
pub(super) fn southbound<T: Default>(
    node: &Node,
    desired: &mut Desired,
    read: impl FnOnce(&Southbound) -> (Selection, T),
) -> (Selection, T) {
    let (Ovn::Southbound(view), false) = (&node.snapshot.ovn, node.chassis.name.is_empty()) else {
        desired.doubt.get_or_insert(Doubt::SouthboundNotRead);
        return Default::default();
    };
    let (mut found, more) = read(&view.rows);
    require(node, take(&mut found.clauses), desired);
    (found, more)
}

/// Records that the state rests on these ports and on all that follows from them, and a doubt until those have come.
fn require(node: &Node, ports: Clauses, desired: &mut Desired) {
    let needed = conditions(&node.snapshot.ovn, node.profile, node.chassis, ports);
    if !are_answered(&node.snapshot.ovn, &needed) {
        desired.doubt.get_or_insert(Doubt::Fetching);
    }
    match &mut desired.conditions {
        Some(wanted) => widen(wanted, needed),
        none => *none = Some(needed),
    }
}

/// Asks the server for these ports too, and notes a doubt until it has sent them.
pub(super) fn ask_for(node: &Node, more: impl IntoIterator<Item = Clause>, desired: &mut Desired) {
    let Some(wanted) = &desired.conditions else { return };
    let (more, asked) = (Clauses::from_iter(more), wanted.0.get(table_of_ports(&node.snapshot.ovn)));
    if !more.iter().all(|clause| asked.is_some_and(|asked| asked.contains(clause))) {
        require(node, more, desired);
    }
}

/// Asks for the gateways' ports if the host has an NDP proxy that is not desired: their subnets show whether it is
/// ours. Until they come it counts as foreign, so no removal has to wait.
pub(super) fn ask_about_proxies(node: &Node, desired: &mut Desired) {
    let Desired { conditions: Some(wanted), objects, .. } = desired else { return };
    let mut proxies = node.host.ndp_proxies().map(|proxy| Key::NdpProxy(proxy.device, proxy.ip));
    if node.profile.reader == ReaderKind::Southbound && proxies.any(|key| objects.get(&key).is_none()) {
        let ports = Clauses::unit(conditions::sb::nat_carriers());
        widen(wanted, conditions(&node.snapshot.ovn, node.profile, node.chassis, ports));
    }
}

/// Hands the reader of the node's ports and gateways to `read`. Returns `None` if the node does not know its names,
/// or if what it would find is not safe to announce yet.
pub(super) fn ports_and_gateways(
    node: &Node,
    desired: &mut Desired,
    read: impl FnOnce(&mut dyn Reader) -> Selection,
) -> Option<Selection> {
    let (chassis, Settings { tenants, rules, .. }) = (node.chassis, node.settings);
    let Ovn::Northbound(view) = &node.snapshot.ovn else {
        let (found, was_read) = southbound(node, desired, |db| {
            (read(&mut SouthboundReader::new(db, chassis, tenants, rules)), true)
        });
        return was_read.then_some(found);
    };
    if chassis.name.is_empty() || chassis.host.is_empty() {
        let doubt = if chassis.name.is_empty() { Doubt::NoSystemId } else { Doubt::NoHostName };
        desired.doubt.get_or_insert(doubt);
        return None;
    }
    if lacks_other_ports(node, view) {
        require(node, Clauses::new(), desired);
        return None;
    }
    if view.missing.contains(nb::GATEWAY_STATUS) {
        desired.notices.push(Notice::OldNorthbound);
    }
    let mut found = read(&mut NorthboundReader::new(&view.rows, chassis, tenants, rules));
    let mut ports = take(&mut found.clauses);
    // Before any row has come, every interface would seem to need a clause.
    if !view.is_unread() && !node.profile.reads_every_port {
        let plugged = node.snapshot.ovs.rows.plugged_ports();
        ports.extend(plugged.flat_map(|port| conditions::nb::to_locate(&view.rows, chassis, port)));
    }
    require(node, ports, desired);
    Some(found)
}

/// Tells whether the reader could find a gateway's addresses, although the ports have yet to come that show their
/// projects, or what tenant subnets must not overlap.
fn lacks_other_ports(node: &Node, view: &View<Northbound>) -> bool {
    node.profile.gateways_read_other_ports()
        && view.conditions.0.contains_key(conditions::nb::PORTS)
        && view.rows.anchors_on(&node.chassis.name).next().is_some()
}
