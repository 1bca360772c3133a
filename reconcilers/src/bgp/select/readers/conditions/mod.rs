//! Says which rows a server must send.
//!
//! A reader collects clauses on the table of ports, and all else follows from those. Each row that arrives can call
//! for more: the chassis for its ports, a gateway for its router, the router for its tenant networks. Until the server
//! has answered the conditions, the addresses may be too few.
//!
//! A server answers each change of a table's conditions by going through all of that table. So the conditions name
//! kinds of rows where they can, and stay the same as VMs come and go and as gateways fail over.

pub(crate) mod nb;
pub(crate) mod sb;

use crate::bgp::profile::Profile;
use crate::bgp::select::chassis::Chassis;
use crate::db::{Clauses, Conditions};
use crate::snapshot::Ovn;

/// Returns the conditions under which a reader finds the same as with every row present. `ports` are the clauses that
/// it has collected.
pub(crate) fn conditions(ovn: &Ovn, profile: &Profile, chassis: &Chassis, ports: Clauses) -> Conditions {
    match ovn {
        Ovn::Southbound(view) => sb::conditions(&view.rows, profile, chassis, ports),
        Ovn::Northbound(view) => nb::conditions(view, profile, chassis, ports),
    }
}

/// Returns the name of the table that a reader's clauses are on.
pub(crate) fn table_of_ports(ovn: &Ovn) -> &'static str {
    if matches!(ovn, Ovn::Southbound(_)) { sb::PORTS } else { nb::PORTS }
}

/// Adds `more` to the conditions that are `wanted`.
pub(crate) fn widen(wanted: &mut Conditions, more: Conditions) {
    wanted.add(more);
    sb::simplify(wanted);
    nb::simplify(wanted);
}

/// Tells whether the server has sent every row that is `needed`.
pub(crate) fn are_answered(ovn: &Ovn, needed: &Conditions) -> bool {
    ovn.conditions().covers_with(needed, sb::is_implied)
}
