//! Says which rows a Southbound server must send.

use crate::bgp::profile::{Profile, ReaderKind};
use crate::bgp::select::chassis::Chassis;
use crate::db::{Clause, Clauses, Conditions};
use crate::snapshot::Southbound;

pub(super) const PORTS: &str = "Port_Binding";
/// The key under which a member of a chassis group names its chassis.
const MEMBER_NAME: &str = "chassis-name";
const NAT: &str = "nat_addresses";

/// Selects both ends of every router's links, and the ports that say where each gateway is active.
pub(crate) fn router_ports() -> [Clause; 3] {
    [Clause::equals("type", "patch"), Clause::equals("type", "l3gateway"), gateway_anchors()]
}

/// Selects only the ports that say where each distributed gateway is active.
pub(crate) fn gateway_anchors() -> Clause {
    Clause::equals("type", "chassisredirect")
}

/// Selects the port that each gateway has on its provider network.
pub(crate) fn nat_carriers() -> Clause {
    Clause::not_empty(NAT)
}

fn has_routers(ports: &Clauses) -> bool {
    router_ports().iter().all(|clause| ports.contains(clause))
}

/// Tells whether a state is whole without `clause`, given the rows of `others`. Only a router's link has NAT addresses,
/// and the chassis's place in a group only tells which rows to fetch ahead.
pub(super) fn is_implied(clause: &Clause, others: &Clauses) -> bool {
    clause.column == NAT && (has_routers(others) || others.contains(&nat_carriers()))
        || clause.value.pairs().iter().any(|(key, _)| *key == MEMBER_NAME.into())
}

/// Leaves a gateway, whose clauses can be many, with only those that test for equality. A server looks these up in a
/// hash table, but with a single one of another kind it tries every clause on every row.
pub(super) fn simplify(conditions: &mut Conditions) {
    if let Some(ports) = conditions.0.get_mut(PORTS).filter(|ports| has_routers(ports)) {
        ports.remove(&nat_carriers());
        ports.remove(&Clause::mentions(NAT));
    }
}

pub(super) fn conditions(
    db: &Southbound,
    profile: &Profile,
    chassis: &Chassis,
    mut ports: Clauses,
) -> Conditions {
    ports.insert(Clause::equals("type", "localnet"));
    match profile.reader {
        // A port's floating IP is listed with the port's name, and its own address may be another's floating IP.
        ReaderKind::Southbound => ports.extend([Clause::mentions(NAT)]),
        ReaderKind::RoutedSubnets => ports.extend(router_ports()),
        ReaderKind::AnnotatedRouters | ReaderKind::Northbound => {}
    }
    let reads_routers = has_routers(&ports);
    let mut tables = Conditions::default().0;
    if !reads_routers || profile.reader != ReaderKind::Southbound {
        tables.extend([("Load_Balancer", Clauses::new()), ("Logical_DP_Group", Clauses::new())]);
    }
    if !ports.contains(&gateway_anchors()) || profile.is_cloud_wide {
        let own =
            (!profile.is_cloud_wide).then(|| Clause::has_entry("external_ids", MEMBER_NAME, &chassis.name));
        tables.extend([("HA_Chassis_Group", Clauses::new()), ("HA_Chassis", Clauses::from_iter(own))]);
    }
    // The ports of provider networks and the tunnel endpoints show what tenant subnets must not overlap.
    if reads_routers && profile.exposes_tenants() {
        ports.extend(db.localnets().map(|port| Clause::equals("datapath", port.datapath)));
    } else {
        tables.insert("Encap", Clauses::new());
    }
    // These ports come with the routers' own, so that no floating IP is seen before its project is.
    if !(reads_routers && profile.reads_projects && profile.reader == ReaderKind::Southbound) {
        tables.insert(PORTS, ports);
    }
    let mut conditions = Conditions(tables);
    simplify(&mut conditions);
    conditions
}
