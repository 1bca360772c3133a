//! The port or gateway that an address goes with, and where OVN has it.

use std::sync::Arc;

use super::announcement::Origin;
use crate::snapshot::{Ovs, Snapshot};

/// The port or gateway whose place decides which chassis announces an address.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Carrier {
    Port(Arc<str>),
    /// It has the Neutron id of the gateway port.
    Gateway(Arc<str>),
}

/// Where a carrier is, as seen from one chassis.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Site {
    Here,
    /// No chassis has claimed it, and this one may.
    Unclaimed,
    /// This other chassis or host has it, or is to have it.
    Elsewhere(Arc<str>),
    /// It is disabled, or this chassis is not one of those that may claim it.
    Barred,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Place {
    pub site: Site,
    /// This chassis has claimed the gateway, and has not marked it as up. A gateway that is disabled has no row at all.
    pub is_starting: bool,
    /// For a port, the ports whose interface it is behind: itself, or its parents.
    pub interfaces: Vec<Arc<str>>,
    /// For a gateway, the other chassis that it can be active on. A pinned router has none.
    pub standbys: Vec<Arc<str>>,
    /// Those of them that have a higher priority than this chassis.
    pub preferred: Vec<Arc<str>>,
}

impl Carrier {
    pub fn of(origin: &Origin) -> Self {
        origin.gateway.clone().map_or_else(|| Self::Port(origin.name.clone()), Self::Gateway)
    }
}

impl Place {
    /// Tells whether BFD is up with a chassis that OVN prefers. Every node's flows then lead to that one, even if it
    /// cannot reach the database to claim the gateway.
    pub fn is_outranked(&self, ovs: &Ovs) -> bool {
        self.preferred.iter().any(|name| ovs.has_bfd_with(name))
    }

    /// Tells whether another chassis that is registered can take the gateway over.
    pub fn has_standby(&self, Snapshot { ovs, lost_peers, .. }: &Snapshot) -> bool {
        self.standbys.iter().any(|name| ovs.rows.has_tunnel_to(name) || lost_peers.contains(name))
    }
}
