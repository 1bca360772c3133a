//! Says which rows a Northbound server must send.
//!
//! Switches, routers, their ports and NAT rows are always whole, so neither a floating IP nor a failover waits for
//! them. Most of a database is the ports of VMs, and a node asks only for its own.
//!
//! A condition can test a map for an exact pair, and cannot find a host in the list that a migrating port has. Such a
//! port is found by its activation strategy, by the host that Neutron notes while it is up, or by the name that its
//! interface has in Open vSwitch. From then on it is asked for by name.

use std::sync::Arc;

use crate::bgp::profile::Profile;
use crate::bgp::select::chassis::Chassis;
use crate::db::{Clause, Clauses, Conditions, View};
use crate::neutron::{key, owner};
use crate::snapshot::nb::SwitchPort;
use crate::snapshot::{Northbound, PortKind};

pub(crate) const PORTS: &str = "Logical_Switch_Port";
/// The server tries every clause on every port. With more clauses than this, it costs less to send them all.
const MAX_CLAUSES: usize = 512;
/// A cloud with more subports than this is asked only for those of the node's own ports.
const MAX_SUBPORTS: usize = 2000;

/// Selects the ports that a gateway reads besides its routers' own, unless it exposes tenant networks.
pub(crate) fn gateway_ports() -> [Clause; 2] {
    [Clause::equals("type", "external"), Clause::has_entry("external_ids", key::DEVICE_OWNER, owner::VIP)]
}

/// Returns the clause for a VIP's port, if that lacks the owner by which [`gateway_ports`] finds it. A user's port does,
/// and so do those of older releases of ovn-octavia-provider.
fn to_find_vip(db: &Northbound, port: &str) -> Option<Clause> {
    db.port(port).is_none_or(|row| !row.is_vip).then(|| named(port))
}

pub(crate) fn every_port() -> Clause {
    Clause::differs("name", "")
}

pub(crate) fn named(port: &str) -> Clause {
    Clause::equals("name", port)
}

pub(crate) fn subports_of(parent: &str) -> Clause {
    Clause::equals("parent_name", parent)
}

fn every_subport() -> Clause {
    Clause::not_empty("parent_name")
}

/// Returns the clauses that tell where a port is, or that it does not exist. A port that is on the chassis needs none,
/// since the reader keeps it in sight.
pub(crate) fn to_locate(db: &Northbound, chassis: &Chassis, name: &str) -> Vec<Clause> {
    let port = db.port(name);
    let is_here = |port| db.hosts_of(port).iter().any(|host| chassis.is_called(host));
    if port.is_some_and(|port| port.kind == PortKind::Localport || is_here(port)) {
        return Vec::new();
    }
    match port.and_then(|port| port.parent.as_deref()) {
        // A node has these already when a trunk has migrated, so the withdrawal does not wait.
        Some(parent) => vec![named(parent), subports_of(parent)],
        None => vec![named(name)],
    }
}

/// Returns the clause that keeps one of the chassis's ports in sight, if it needs one. A virtual port moves with no
/// warning, and its withdrawal must not wait for its row.
pub(crate) fn to_follow(port: &SwitchPort) -> Option<Clause> {
    (!port.is_settled).then(|| named(&port.name))
}

/// Drops the clauses that others imply, or all of them if the server would do better without.
pub(super) fn simplify(conditions: &mut Conditions) {
    let Some(ports) = conditions.0.get_mut(PORTS) else { return };
    let subports = every_subport();
    if ports.contains(&subports) {
        *ports =
            ports.iter().filter(|it| it.column != subports.column || **it == subports).cloned().collect();
    }
    if ports.len() > MAX_CLAUSES || ports.contains(&every_port()) {
        conditions.0.remove(PORTS);
    }
}

/// Selects the ports that are placed on a host, in each of the ways that [`SwitchPort::hosts`] is read.
fn placed_on(host: &Arc<str>) -> [Clause; 3] {
    [("options", "requested-chassis"), ("external_ids", key::HOST_ID), ("external_ids", key::PARENT_HOSTNAME)]
        .map(|(column, key)| Clause::has_entry(column, key, host))
}

/// Selects the subports of the chassis's ports. A clause for each port would have the server go through its table
/// whenever a VM starts, so that is done only once the cloud has been seen to have many subports.
fn subports(view: &View<Northbound>, names: &[&Arc<str>]) -> Vec<Clause> {
    let has_given_up = view.conditions.0.get(PORTS).is_some_and(|asked| !asked.contains(&every_subport()));
    if !has_given_up && view.rows.subport_count() <= MAX_SUBPORTS {
        return vec![every_subport()];
    }
    names.iter().flat_map(|name| view.rows.ports_on(name)).map(|port| subports_of(&port.name)).collect()
}

pub(super) fn conditions(
    view: &View<Northbound>,
    profile: &Profile,
    chassis: &Chassis,
    mut ports: Clauses,
) -> Conditions {
    let mut tables = Conditions::default().0;
    let is_gateway =
        view.rows.may_have_gateways(&chassis.name) || gateway_ports().iter().all(|it| ports.contains(it));
    if is_gateway {
        ports.extend(gateway_ports());
    } else {
        let own = Clauses::from_iter([Clause::equals("chassis_name", &*chassis.name)]);
        tables.extend([("HA_Chassis", own.clone()), ("Gateway_Chassis", own)]);
        tables.extend([("HA_Chassis_Group", Clauses::new()), ("Load_Balancer", Clauses::new())]);
    }
    // Tenant subnets call for their hosts, and for the ports of the provider networks. No column names a port's switch.
    if profile.reads_every_port || is_gateway && profile.gateways_read_other_ports() {
        return Conditions(tables);
    }
    if is_gateway {
        let vips = view.rows.balancers.iter().flat_map(|balancer| &balancer.vips);
        ports.extend(vips.filter_map(|(_, port)| to_find_vip(&view.rows, port)).take(MAX_CLAUSES + 1));
    }
    let names: Vec<_> = [&chassis.host, &chassis.name].into_iter().filter(|it| !it.is_empty()).collect();
    // The metadata agent plugs in a network's localport when the first VM of that network arrives.
    ports.extend(["localnet", "localport", "router"].map(|kind| Clause::equals("type", kind)));
    ports.extend(names.iter().copied().flat_map(placed_on));
    ports.insert(Clause::has_entry("options", "activation-strategy", "rarp"));
    ports.extend(subports(view, &names));
    tables.insert(PORTS, ports);
    let mut conditions = Conditions(tables);
    simplify(&mut conditions);
    conditions
}
