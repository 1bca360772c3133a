//! Runs a reader over the ports and gateways of every chassis, to learn what would bring an address to this one.

use std::sync::Arc;

use ipnet::IpNet;

use super::Reader;
use super::nb::NorthboundReader;
use super::sb::SouthboundReader;
use crate::bgp::select::announcement::Origin;
use crate::bgp::select::chassis::Chassis;
use crate::bgp::select::exclusion::Exclusion;
use crate::bgp::select::selection::Selection;
use crate::rules::Rules;
use crate::settings::Tenants;
use crate::snapshot::nb::SwitchPort;
use crate::snapshot::sb::Binding;
use crate::snapshot::{Northbound, Ovn, PortKind, Southbound};

/// Says where a port is.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct PortLocation {
    /// The words that name the port, such as "gateway port 1234".
    pub label: String,
    /// Its chassis or hosts. There are none if it is not bound, or if the database does not say where.
    pub places: Vec<Arc<str>>,
    pub up: bool,
}

impl PortLocation {
    pub fn of_binding(db: &Southbound, label: String, port: &Binding) -> Self {
        let places = Vec::from_iter(port.chassis.and_then(|uuid| db.chassis.get(uuid)).cloned());
        let is_never_up = matches!(port.kind, PortKind::External | PortKind::L3Gateway);
        Self { label, up: !places.is_empty() && (port.up || is_never_up), places }
    }

    pub fn of_switch_port(db: &Northbound, port: &SwitchPort) -> Self {
        let trunk =
            port.parent.as_ref().map(|parent| format!(", a subport of {parent},")).unwrap_or_default();
        // An external port's host has its machine, and is not the gateway node that has claimed it.
        let places = if port.kind == PortKind::External { Vec::new() } else { db.hosts_of(port).to_vec() };
        Self { label: format!("port {}{trunk}", port.name), places, up: port.up }
    }

    pub fn is_on(&self, chassis: &Chassis) -> bool {
        self.places.iter().any(|place| chassis.is_called(place))
    }
}

/// Says that an address goes with a port: the reader finds it on whichever chassis has that port.
pub(crate) struct Lead {
    pub prefix: IpNet,
    pub origin: Origin,
    pub port: PortLocation,
    /// What would keep the address out even if the port were on this chassis. Each cause has a lead of its own.
    pub cause: Option<Exclusion>,
}

/// Returns the leads of the `wanted` prefixes. Every port and gateway is read as if it were on `chassis`, with
/// that one's mappings. This costs what the cloud holds, so no pass does it.
pub(crate) fn survey(
    ovn: &Ovn,
    chassis: &Chassis,
    tenants: &Tenants,
    rules: &Rules,
    wanted: impl Fn(IpNet) -> bool,
) -> Vec<Lead> {
    let mut leads = Vec::new();
    let mut collect = |found: &mut Selection, port: &dyn Fn() -> PortLocation| {
        let open = found.candidates.drain(..).map(|it| (it.prefix, it.origin, None));
        let blocked = found.left_out.drain(..).map(|it| (it.prefix, it.origin, Some(it.cause)));
        let all = open.chain(blocked).filter(|(prefix, ..)| wanted(*prefix));
        leads.extend(all.map(|(prefix, origin, cause)| Lead { prefix, origin, port: port(), cause }));
    };
    match ovn {
        Ovn::Southbound(view) => {
            let (db, mut reader) = (&view.rows, SouthboundReader::new(&view.rows, chassis, tenants, rules));
            reader.found().is_survey = true;
            for port in db.bindings.iter().filter(|port| port.kind.is_host()) {
                reader.read_port(port);
                let label = || format!("port {}", port.name);
                collect(reader.found(), &|| PortLocation::of_binding(db, label(), port));
            }
            for (anchor, link) in db.all_gateways() {
                reader.read_gateway(anchor, link);
                let label = || format!("gateway port {}", link.outer.name);
                collect(reader.found(), &|| PortLocation::of_binding(db, label(), anchor));
            }
        }
        Ovn::Northbound(view) => {
            let (db, mut reader) = (&view.rows, NorthboundReader::new(&view.rows, chassis, tenants, rules));
            reader.found().is_survey = true;
            for port in db.ports.iter().filter(|port| port.kind.is_host()) {
                reader.read_port(port, db.hosts_of(port));
                collect(reader.found(), &|| PortLocation::of_switch_port(db, port));
            }
            for link in db.routers.iter().flat_map(|router| db.gateways_of(router)) {
                reader.read_gateway(link);
                collect(reader.found(), &|| PortLocation {
                    label: format!("gateway port {}", link.outer.name),
                    places: link.chassis().into_iter().cloned().collect(),
                    up: link.chassis().is_some(),
                });
            }
        }
    }
    leads
}
