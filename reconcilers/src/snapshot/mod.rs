//! The inputs of one pass as an immutable value: typed rows, parsed on arrival, and their indexes.

mod annotation;
mod group;
pub(crate) mod nb;
pub(crate) mod ovs;
mod port;
pub(crate) mod sb;

pub(crate) use group::GroupMember;
pub use nb::Northbound;
pub use ovs::{Ovs, TunnelBfd};
pub(crate) use port::{PortDetails, PortKind, Scopes, items};
pub use sb::Southbound;

use std::collections::BTreeSet;
use std::sync::Arc;

use uuid::Uuid;

use crate::db::{Conditions, Rows, View, trace};

/// The OVN database that the driver reads.
#[derive(Clone, Debug, PartialEq)]
#[allow(clippy::large_enum_variant, reason = "a snapshot has one, so a box would save nothing")]
pub enum Ovn {
    Southbound(View<Southbound>),
    Northbound(View<Northbound>),
}

impl Ovn {
    /// Returns the conditions that the rows answer.
    pub fn conditions(&self) -> &Conditions {
        match self {
            Self::Southbound(view) => &view.conditions,
            Self::Northbound(view) => &view.conditions,
        }
    }

    /// Lists the switches that have a localnet port.
    pub(crate) fn provider_switches(&self) -> BTreeSet<Uuid> {
        match self {
            Self::Southbound(view) => view.rows.localnets().map(|port| port.datapath).collect(),
            Self::Northbound(View { rows: db, .. }) => {
                db.localnets().filter_map(|port| Some(db.switch_of(port)?.uuid)).collect()
            }
        }
    }

    /// Lists what differs from `old`, unless that is the other database.
    pub(crate) fn changes_since(&self, old: &Self) -> Option<trace::Changes> {
        match (old, self) {
            (Self::Southbound(old), Self::Southbound(new)) => Some(new.rows.changes_since(&old.rows)),
            (Self::Northbound(old), Self::Northbound(new)) => Some(new.rows.changes_since(&old.rows)),
            _ => None,
        }
    }

    /// Returns the keys of those of these rows that are ports, and differ from `old` only in where they are or whether
    /// they are up.
    pub(crate) fn moves_since(&self, old: &Self, rows: &[Uuid]) -> BTreeSet<trace::ReadKey> {
        let key_if_moved = |&row: &Uuid| match (old, self) {
            (Self::Southbound(old), Self::Southbound(new)) => {
                let (old, new) = (old.rows.bindings.get(row)?, new.rows.bindings.get(row)?);
                let mut moved_back = new.clone();
                (moved_back.chassis, moved_back.up, moved_back.requested) =
                    (old.chassis, old.up, old.requested.clone());
                (moved_back == *old).then(|| Rows::<sb::Binding>::key_of(row))
            }
            (Self::Northbound(old), Self::Northbound(new)) => {
                let (old, new) = (old.rows.ports.get(row)?, new.rows.ports.get(row)?);
                let mut moved_back = new.clone();
                (moved_back.hosts, moved_back.up, moved_back.is_settled) =
                    (old.hosts.clone(), old.up, old.is_settled);
                (moved_back == *old).then(|| Rows::<nb::SwitchPort>::key_of(row))
            }
            _ => None,
        };
        rows.iter().filter_map(key_if_moved).collect()
    }
}

/// Says how far the databases may be believed when they lack something that the node has.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Provenance {
    /// They are believed as far as the node's own state agrees with them.
    #[default]
    Current,
    /// They are not believed, because one of them is a copy of unknown age.
    Saved,
    /// They are fully believed, because the operator says so.
    Vouched,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Snapshot {
    pub ovs: View<Ovs>,
    pub ovn: Ovn,
    /// OVN has been out of reach for longer than `max_stale_age`.
    pub expired: bool,
    /// No member of OVN's cluster has answered since the node's tunnels went down, although one had time to.
    pub is_unconfirmed: bool,
    /// The chassis that the node had tunnels to, if those had BFD and have all been removed without a word from OVN.
    pub lost_peers: BTreeSet<Arc<str>>,
    pub provenance: Provenance,
}

impl Snapshot {
    pub fn new(ovs: View<Ovs>, ovn: Ovn) -> Self {
        let (lost_peers, provenance) = Default::default();
        Self { ovs, ovn, expired: false, is_unconfirmed: false, lost_peers, provenance }
    }

    /// Returns all but OVN's rows.
    pub(crate) fn without_ovn_rows(&self) -> Self {
        let mut rest = self.clone();
        match &mut rest.ovn {
            Ovn::Southbound(view) => view.rows = Southbound::default(),
            Ovn::Northbound(view) => view.rows = Northbound::default(),
        }
        rest
    }

    pub fn ovn_staleness(&self) -> Option<&str> {
        match &self.ovn {
            Ovn::Southbound(view) => view.stale.as_deref(),
            Ovn::Northbound(view) => view.stale.as_deref(),
        }
    }
}
