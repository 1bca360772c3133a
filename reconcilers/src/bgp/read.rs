//! Runs a reader for a node, and notes in the desired state how far the rows that it read can be trusted.

use super::desired::Desired;
use super::node::Node;
use super::notice::{Doubt, Notice};
use super::select::nb::NorthboundReader;
use super::select::sb::SouthboundReader;
use super::select::{Reader, Selection, conditions};
use crate::db::Clause;
use crate::snapshot::{Ovn, Southbound, nb};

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
    let conditions = conditions(&view.rows, node.profile, std::mem::take(&mut found.clauses));
    if !view.conditions.covers(&conditions) {
        desired.doubt.get_or_insert(Doubt::Fetching);
    }
    desired.conditions = Some(conditions);
    (found, more)
}

/// Asks the Southbound server for these rows of `Port_Binding` too, and notes a doubt until it has sent them.
pub(super) fn ask_for(node: &Node, more: impl IntoIterator<Item = Clause>, desired: &mut Desired) {
    let (Ovn::Southbound(view), Some(wanted)) = (&node.snapshot.ovn, &mut desired.conditions) else { return };
    let mut bindings = wanted.0.remove("Port_Binding").unwrap_or_default();
    bindings.extend(more);
    *wanted = conditions(&view.rows, node.profile, bindings);
    if !view.conditions.covers(wanted) {
        desired.doubt.get_or_insert(Doubt::Fetching);
    }
}

/// Hands the reader of the node's ports and gateways to `read`. Returns `None` if the node does not know its names.
pub(super) fn ports_and_gateways(
    node: &Node,
    desired: &mut Desired,
    read: impl FnOnce(&mut dyn Reader) -> Selection,
) -> Option<Selection> {
    let (chassis, tenants) = (node.chassis, &node.settings.tenants);
    let Ovn::Northbound(view) = &node.snapshot.ovn else {
        let (found, was_read) =
            southbound(node, desired, |db| (read(&mut SouthboundReader::new(db, chassis, tenants)), true));
        return was_read.then_some(found);
    };
    if chassis.name.is_empty() || chassis.host.is_empty() {
        let doubt = if chassis.name.is_empty() { Doubt::NoSystemId } else { Doubt::NoHostName };
        desired.doubt.get_or_insert(doubt);
        return None;
    }
    if view.missing.contains(nb::GATEWAY_STATUS) {
        desired.notices.push(Notice::OldNorthbound);
    }
    Some(read(&mut NorthboundReader::new(&view.rows, chassis, tenants)))
}
