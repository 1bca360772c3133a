//! Asks what a port or gateway would bring if it were on a sound chassis.
//!
//! A reader walks from a chassis, so it never meets what is on none, and it stops at a network that the chassis does
//! not map. Whether such an address is meant to be announced depends on every option and rule. So its rows are moved,
//! in a copy of the snapshot, to a chassis that maps every network, and the usual selection is run for that.

use std::collections::BTreeSet;
use std::sync::Arc;

use uuid::Uuid;

use super::databases::Databases;
use super::gateways::{Gateways, physnets};
use crate::bgp::select::{Carrier, Chassis};
use crate::db::{Atom, Datum, Replica, Row};
use crate::net::IfName;
use crate::neutron::key;
use crate::snapshot::ovs::Mapping;
use crate::snapshot::{Northbound, Ovn, PortKind, Snapshot, Southbound};

/// The space keeps this from being a host's name.
const NAME: &str = "the stand-in";
const ROW: Uuid = Uuid::max();

/// Returns the stand-in, and a snapshot in which it has these carriers. It knows the same tunnels as `model`.
pub(super) fn adopt<'a>(
    carriers: impl Iterator<Item = &'a Carrier>,
    snapshot: &Snapshot,
    databases: &Databases,
    gateways: &Gateways,
    model: Chassis,
) -> (Chassis, Snapshot) {
    let physnets: BTreeSet<_> = physnets(&snapshot.ovn).into_values().flatten().collect();
    let mapping = |(number, physnet): (usize, Arc<str>)| {
        let bridge = IfName::observed(&format!("br-{number}"))?;
        Some(Mapping { position: number.try_into().unwrap_or(u8::MAX), physnet, bridge })
    };
    let mappings = (1..).zip(physnets).filter_map(mapping).collect();
    let mut snapshot = snapshot.clone();
    match &mut snapshot.ovn {
        Ovn::Southbound(view) => {
            view.rows.set("Chassis", ROW, Some(&Row::default().with("name", NAME)));
            carriers.for_each(|it| _ = claim(&mut view.rows, it, databases, gateways));
        }
        Ovn::Northbound(view) => carriers.for_each(|it| _ = place(&mut view.rows, it, databases, gateways)),
    }
    (Chassis { name: NAME.into(), host: NAME.into(), mappings, ..model }, snapshot)
}

/// Does what the stand-in's ovn-controller would.
fn claim(db: &mut Southbound, carrier: &Carrier, databases: &Databases, gateways: &Gateways) -> Option<()> {
    let mut uuid = match carrier {
        Carrier::Port(name) => db.binding(name)?.uuid,
        Carrier::Gateway(id) => gateways.get(id)?.anchor,
    };
    let mut row = databases.row("Port_Binding", uuid)?.clone().with("chassis", ROW).with("up", true);
    let binding = db.bindings.get(uuid)?;
    // A gateway that was never given a chassis lacks the row that a chassis claims.
    if binding.kind == PortKind::Patch {
        row = row.with("type", "chassisredirect").with("logical_port", &*format!("cr-{}", binding.name));
        uuid = Uuid::from_u128(!uuid.as_u128());
    }
    db.set("Port_Binding", uuid, Some(&row));
    Some(())
}

/// Does what Neutron and northd would.
fn place(db: &mut Northbound, carrier: &Carrier, databases: &Databases, gateways: &Gateways) -> Option<()> {
    let (table, uuid, column, key) = match carrier {
        Carrier::Port(name) => {
            let port = db.port(name)?;
            let port = port.parent.as_ref().map_or(Some(port), |parent| db.port(parent))?;
            match port.kind {
                PortKind::Virtual => ("Logical_Switch_Port", port.uuid, "external_ids", key::PARENT_HOSTNAME),
                _ => ("Logical_Switch_Port", port.uuid, "options", "requested-chassis"),
            }
        }
        Carrier::Gateway(id) => match gateways.get(id)? {
            it if it.is_pinned => ("Logical_Router", it.anchor, "options", "chassis"),
            it => ("Logical_Router_Port", it.anchor, "status", "hosting-chassis"),
        },
    };
    let row = databases.row(table, uuid)?;
    let others = row.get(column).pairs().iter().filter(|(other, _)| *other != Atom::from(key)).cloned();
    let entries = Datum::map(others.chain([(key.into(), NAME.into())]));
    db.set(table, uuid, Some(&row.clone().with(column, entries)));
    Some(())
}
