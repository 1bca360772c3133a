//! Says which rows a Southbound server must send.

use std::collections::BTreeSet;

use crate::bgp::profile::{Profile, ReaderKind};
use crate::db::{Clause, Conditions};
use crate::snapshot::Southbound;

/// Selects both ends of every router's links, and the ports that say where each gateway is active.
pub(super) fn router_ports() -> [Clause; 3] {
    [Clause::equals("type", "patch"), Clause::equals("type", "l3gateway"), gateway_anchors()]
}

/// Selects only the ports that say where each distributed gateway is active.
pub(super) fn gateway_anchors() -> Clause {
    Clause::equals("type", "chassisredirect")
}

/// Returns the monitor conditions under which a reader finds the same as with every row present. `bindings` are
/// the clauses that it has collected.
///
/// Each row that arrives can call for more: the chassis for its ports, a gateway for its router, the router for
/// its tenant networks. Until the server has answered these conditions, the addresses may be too few.
pub(crate) fn conditions(db: &Southbound, profile: &Profile, mut bindings: BTreeSet<Clause>) -> Conditions {
    bindings.insert(Clause::equals("type", "localnet"));
    match profile.reader {
        ReaderKind::Southbound => bindings.extend([Clause::not_empty("nat_addresses")]),
        ReaderKind::RoutedSubnets => bindings.extend(router_ports()),
        ReaderKind::AnnotatedRouters | ReaderKind::Northbound => {}
    }
    let reads_routers = router_ports().iter().all(|clause| bindings.contains(clause));
    let mut tables = Conditions::default().0;
    if !reads_routers || profile.reader != ReaderKind::Southbound {
        tables.extend([("Load_Balancer", BTreeSet::new()), ("Logical_DP_Group", BTreeSet::new())]);
    }
    if !bindings.contains(&gateway_anchors()) || profile.is_cloud_wide {
        tables.extend([("HA_Chassis_Group", BTreeSet::new()), ("HA_Chassis", BTreeSet::new())]);
    }
    // The ports of provider networks and the tunnel endpoints show what tenant subnets must not overlap.
    if reads_routers && profile.exposes_tenants() {
        bindings.extend(db.localnets().map(|port| Clause::equals("datapath", port.datapath)));
    } else {
        tables.insert("Encap", BTreeSet::new());
    }
    tables.insert("Port_Binding", bindings);
    Conditions(tables)
}
