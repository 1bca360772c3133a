//! Which rows of the node's own OVN are ours: those with our mark, and those that have a name we want.

use crate::bgp::desired::Desired;
use crate::bgp::methods::local_ovn::INNER_PORT;
use crate::plan::Owner;
use crate::state::{HostObject, Key, LocalRow, LocalTable, Observed};

pub(super) fn of(row: &LocalRow, desired: &Desired, host: &Observed) -> Owner {
    if row.table == LocalTable::MacBinding {
        // The table has no place for a mark.
        return super::ours_if(row.values("logical_port").eq([INNER_PORT]), Owner::Foreign);
    }
    if desired.objects.get(&Key::LocalRow(row.key().into())).is_some() {
        return Owner::Shared;
    }
    if row.values(LocalRow::MARK).next().is_none() {
        return Owner::Foreign;
    }
    let id = row.id();
    let is_held = |other: &LocalRow| {
        other.table.parent().is_some_and(|(table, _)| table == row.table)
            && other.parent.as_ref() == Some(&id)
    };
    let is_lost = |object: &HostObject| matches!(object, HostObject::LocalRow(other) if is_held(other) && of(other, desired, host) != Owner::Ours);
    let is_holder = matches!(row.table, LocalTable::Router | LocalTable::Switch | LocalTable::RouterPort);
    super::ours_if(
        !is_holder || !host.objects.iter().any(is_lost),
        Owner::ForeignReported("it is not needed, but holds rows that are not ours"),
    )
}
