//! Says where OVN has the port or gateway that an address goes with, in the same terms for both databases.
//!
//! The readers walk only what is on a chassis. These look-ups are for what has left it, or is not bound at all.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use ipnet::IpNet;

use super::Reader;
use super::conditions::nb::{gateway_ports, named, subports_of, to_locate};
use super::conditions::sb::{gateway_anchors, router_ports};
use super::nb::NorthboundReader;
use super::sb::SouthboundReader;
use crate::bgp::select::announcement::Origin;
use crate::bgp::select::chassis::Chassis;
use crate::bgp::select::exclusion::Exclusion;
use crate::bgp::select::place::{Carrier, Place, Site};
use crate::bgp::select::selection::Selection;
use crate::db::{Clause, Clauses, View};
use crate::rules::Rules;
use crate::settings::Tenants;
use crate::snapshot::{GroupMember, Northbound, Ovn, PortKind, Southbound, items, nb, sb};

/// The addresses that a carrier would bring to a chassis, each with all that is in its way.
pub(crate) type Cargo = BTreeMap<IpNet, (Origin, BTreeSet<Exclusion>)>;

impl Place {
    fn of_port(site: Site, name: &Arc<str>, parents: Option<&Arc<str>>) -> Self {
        Self {
            site,
            is_starting: false,
            interfaces: items(parents.or(Some(name))).map(Arc::from).collect(),
            standbys: Vec::new(),
            preferred: Vec::new(),
        }
    }

    /// `group` has the chassis that the gateway can be active on.
    fn of_gateway<'a>(
        active: Option<&Arc<str>>,
        group: impl Iterator<Item = &'a GroupMember>,
        chassis: &Chassis,
    ) -> Self {
        let (own, others): (Vec<_>, Vec<_>) = group.partition(|it| it.chassis == chassis.name);
        let site = match active {
            Some(name) if *name == chassis.name => Site::Here,
            Some(name) => Site::Elsewhere(name.clone()),
            None if own.is_empty() => Site::Barred,
            None => Site::Unclaimed,
        };
        let standbys = others.iter().map(|it| it.chassis.clone()).collect();
        let preferred = others.iter().filter(|it| own.iter().all(|own| it.priority > own.priority));
        Self {
            site,
            is_starting: false,
            interfaces: Vec::new(),
            standbys,
            preferred: preferred.map(|it| it.chassis.clone()).collect(),
        }
    }
}

/// Returns the site of a port that is not bound, given the hosts that Neutron has asked for.
fn unbound<'a>(requested: impl Iterator<Item = &'a str>, chassis: &Chassis) -> Site {
    let hosts: Vec<Arc<str>> = requested.map(Arc::from).collect();
    let other = hosts.first().filter(|_| !hosts.iter().any(|host| chassis.is_called(host)));
    other.cloned().map_or(Site::Unclaimed, Site::Elsewhere)
}

fn sb_gateway<'a>(db: &'a Southbound, id: &str) -> Option<(&'a sb::Binding, sb::RouterLink<'a>)> {
    let link = db.link_at(db.binding(id)?)?;
    let anchor = if link.is_pinned() { link.inner } else { db.binding(&format!("cr-{}", link.inner.name))? };
    Some((anchor, link))
}

fn nb_gateway<'a>(db: &'a Northbound, id: &str) -> Option<nb::RouterLink<'a>> {
    db.link_at(db.port(id)?).filter(|link| link.is_gateway)
}

impl Carrier {
    /// Returns the rows that [`Self::place`] needs, wherever the carrier is.
    pub fn clauses(&self, ovn: &Ovn, chassis: &Chassis) -> Vec<Clause> {
        match (ovn, self) {
            (Ovn::Southbound(_), Self::Port(name)) => vec![Clause::equals("logical_port", &**name)],
            (Ovn::Southbound(_), Self::Gateway(_)) => router_ports().into(),
            (Ovn::Northbound(view), Self::Port(name)) => to_locate(&view.rows, chassis, name),
            (Ovn::Northbound(_), Self::Gateway(_)) => gateway_ports().into(),
        }
    }

    /// Returns `None` if the database lacks the carrier.
    pub fn place(&self, ovn: &Ovn, chassis: &Chassis) -> Option<Place> {
        Some(match (ovn, self) {
            (Ovn::Southbound(View { rows: db, .. }), Self::Port(name)) => {
                let port = db.binding(name)?;
                let site = match port.chassis.and_then(|row| db.chassis.get(row)) {
                    Some(claimer) if *claimer == chassis.name => Site::Here,
                    Some(claimer) => Site::Elsewhere(claimer.clone()),
                    None => unbound(items(port.requested.as_ref()), chassis),
                };
                Place::of_port(site, name, port.parents.as_ref())
            }
            (Ovn::Southbound(View { rows: db, .. }), Self::Gateway(id)) => {
                let (anchor, link) = sb_gateway(db, id)?;
                let pin = anchor.requested.as_ref().filter(|_| link.is_pinned());
                let active = anchor.chassis.and_then(|row| db.chassis.get(row));
                let other_pin = pin.filter(|pin| **pin != chassis.name);
                let pin = pin.map(|it| GroupMember { chassis: it.clone(), priority: 0 });
                let place = Place::of_gateway(active.or(other_pin), db.group_of(anchor).chain(&pin), chassis);
                Place { is_starting: place.site == Site::Here && !anchor.up && !link.is_pinned(), ..place }
            }
            (Ovn::Northbound(View { rows: db, .. }), Self::Port(name)) => {
                let port = db.port(name)?;
                let hosts = db.hosts_of(port);
                // This database shows only whether a port is up, and not who has claimed it.
                let site = match unbound(hosts.iter().map(|host| &**host), chassis) {
                    Site::Unclaimed if !port.enabled || port.up && hosts.is_empty() => Site::Barred,
                    Site::Unclaimed if port.up => Site::Here,
                    site => site,
                };
                Place::of_port(site, name, port.parent.as_ref().or(port.virtual_parents.as_ref()))
            }
            (Ovn::Northbound(View { rows: db, .. }), Self::Gateway(id)) => {
                let link = nb_gateway(db, id)?;
                let group = db.group_of(link.inner).filter(|_| link.router.pinned_to.is_none());
                Place::of_gateway(link.chassis(), group, chassis)
            }
        })
    }

    /// Reads the carrier as if it were on `chassis`. Returns its addresses, and the rows that they rest on.
    pub fn cargo(&self, ovn: &Ovn, chassis: &Chassis, tenants: &Tenants, rules: &Rules) -> (Cargo, Clauses) {
        let Selection { candidates, left_out, clauses, .. } = match ovn {
            Ovn::Southbound(View { rows: db, .. }) => {
                let mut reader = SouthboundReader::new(db, chassis, tenants, rules);
                reader.found().is_survey = true;
                match self {
                    Self::Port(name) => db.binding(name).map(|port| reader.read_port(port)),
                    Self::Gateway(id) => sb_gateway(db, id).map(|(at, link)| reader.read_gateway(at, link)),
                };
                std::mem::take(reader.found())
            }
            Ovn::Northbound(View { rows: db, .. }) => {
                let mut reader = NorthboundReader::new(db, chassis, tenants, rules);
                reader.found().is_survey = true;
                match self {
                    Self::Port(name) => db.port(name).map(|port| reader.read_port(port, db.hosts_of(port))),
                    Self::Gateway(id) => nb_gateway(db, id).map(|link| reader.read_gateway(link)),
                };
                std::mem::take(reader.found())
            }
        };
        let mut cargo = Cargo::new();
        cargo.extend(candidates.into_iter().map(|it| (it.prefix, (it.origin, BTreeSet::new()))));
        // A reader notes this cause beside whatever else it finds of the address.
        for it in left_out.into_iter().filter(|it| it.cause != Exclusion::VipOffGateway) {
            let (origin, obstacles) = cargo.entry(it.prefix).or_insert((it.origin.clone(), BTreeSet::new()));
            obstacles.extend((*origin == it.origin).then_some(it.cause));
        }
        (cargo, clauses)
    }
}

/// Lists the ports that are behind one of these interfaces: their own, their subports and their virtual ports. It walks
/// through every port that is known, so it is not for an ordinary pass.
pub(crate) fn ports_behind(ovn: &Ovn, interfaces: &BTreeSet<Arc<str>>) -> BTreeSet<Arc<str>> {
    let is_behind = |parents: Option<&Arc<str>>| items(parents).any(|parent| interfaces.contains(parent));
    let mut ports = interfaces.clone();
    match ovn {
        _ if interfaces.is_empty() => {}
        Ovn::Southbound(view) => {
            let riders = view.rows.bindings.iter().filter(|port| is_behind(port.parents.as_ref()));
            ports.extend(riders.map(|port| port.name.clone()));
        }
        Ovn::Northbound(view) => {
            let riders = view.rows.ports.iter();
            let riders =
                riders.filter(|port| is_behind(port.parent.as_ref().or(port.virtual_parents.as_ref())));
            ports.extend(riders.map(|port| port.name.clone()));
        }
    }
    ports
}

/// Returns the rows that [`ports_behind`] needs.
pub(crate) fn clauses_behind(ovn: &Ovn, interfaces: &BTreeSet<Arc<str>>) -> impl Iterator<Item = Clause> {
    let behind = move |name: &Arc<str>| match ovn {
        Ovn::Southbound(_) => ["logical_port", "parent_port"].map(|column| Clause::equals(column, &**name)),
        Ovn::Northbound(_) => [named(name), subports_of(name)],
    };
    let virtual_ports = (!interfaces.is_empty()).then(|| Clause::equals("type", "virtual"));
    interfaces.iter().flat_map(behind).chain(virtual_ports)
}

/// Lists the gateways that are active on a chassis.
pub(crate) fn active_gateways(ovn: &Ovn, chassis: &Chassis) -> Vec<(Arc<str>, Place)> {
    let ids: Vec<Arc<str>> = match ovn {
        Ovn::Southbound(View { rows: db, .. }) => {
            let bound = db.chassis_named(&chassis.name).into_iter().flat_map(|row| db.bound_to(row));
            bound.filter_map(|anchor| Some(db.gateway_at(anchor)?.outer.name.clone())).collect()
        }
        Ovn::Northbound(View { rows: db, .. }) => {
            let links = db.anchors_on(&chassis.name).filter_map(|row| db.gateways_at(row, &chassis.name));
            links.flatten().map(|link| link.outer.name.clone()).collect()
        }
    };
    ids.into_iter().filter_map(|id| Some((id.clone(), Carrier::Gateway(id).place(ovn, chassis)?))).collect()
}

/// Lists the gateways that no chassis has claimed and that this one may claim, with the Southbound rows that show
/// them. It walks through every gateway of the cloud.
pub(crate) fn unclaimed_gateways(ovn: &Ovn, chassis: &Chassis) -> (Vec<Arc<str>>, Vec<Clause>) {
    let is_member = |member: &GroupMember| member.chassis == chassis.name;
    match ovn {
        Ovn::Southbound(View { rows: db, .. }) => {
            let anchors = db.bindings.iter().filter(|it| it.kind == PortKind::ChassisRedirect);
            let free: Vec<_> =
                anchors.filter(|it| it.chassis.is_none() && db.group_of(it).any(is_member)).collect();
            let clauses = if free.is_empty() { vec![gateway_anchors()] } else { router_ports().into() };
            (free.iter().filter_map(|it| Some(db.gateway_at(it)?.outer.name.clone())).collect(), clauses)
        }
        // There every gateway looks unclaimed, and a move would never show.
        Ovn::Northbound(view) if view.missing.contains(nb::GATEWAY_STATUS) => Default::default(),
        Ovn::Northbound(View { rows: db, .. }) => {
            let links = db.routers.iter().flat_map(|router| db.gateways_of(router));
            let free =
                links.filter(|link| link.chassis().is_none() && db.group_of(link.inner).any(is_member));
            (free.map(|link| link.outer.name.clone()).collect(), Vec::new())
        }
    }
}
