//! Decides when a node gives up its gateways without hearing from OVN.
//!
//! A standby takes a gateway over when its BFD session to the active chassis goes down, and ovn-controller deactivates
//! a gateway whose sessions are all down. If the database is out of reach too, only BFD tells of that.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use crate::bgp::select::place::Place;
use crate::snapshot::{Ovs, Snapshot, TunnelBfd};
use crate::state::Observed;

/// At a clean stop, ovn-controller gives up its gateways and its tunnels within this time of each other. Tunnels that go
/// later do so because it has found a rebuilt database before its peers have, and it is about to claim the gateways.
const CLEAN_STOP: Duration = Duration::from_secs(1);

/// Tells whether the node has BFD sessions, and its peers have lost them all. An ovs-vswitchd that hangs sends no BFD,
/// and leaves its sessions "up" in the database.
fn has_lost_bfd(ovs: &Ovs, host: &Observed) -> bool {
    match ovs.tunnel_bfd() {
        TunnelBfd::NoSession => false,
        TunnelBfd::SomeUp => host.switch_is_silent(),
        TunnelBfd::AllStarting | TunnelBfd::AllDown => true,
    }
}

/// Tells whether the standbys must have taken over. A stop of ovn-controller removes the tunnels with their sessions,
/// even while the database is out of reach.
pub fn is_isolated(snapshot: &Snapshot, host: &Observed) -> bool {
    has_lost_bfd(&snapshot.ovs.rows, host) || !snapshot.lost_peers.is_empty()
}

/// Tells whether the node is isolated, and no database that can be believed has spoken since.
pub(crate) fn is_cut_off(snapshot: &Snapshot, host: &Observed) -> bool {
    is_isolated(snapshot, host) && (snapshot.is_unconfirmed || snapshot.ovn_staleness().is_some())
}

/// Lists the gateways that a node which is cut off gives up. A sole or pinned one stays, as nobody takes it over.
pub(crate) fn fenced_gateways(active: Vec<(Arc<str>, Place)>, snapshot: &Snapshot) -> BTreeSet<Arc<str>> {
    active.into_iter().filter(|(_, place)| place.has_standby(snapshot)).map(|(id, _)| id).collect()
}

/// Tells whether the node could still forward for a gateway that no chassis has claimed, and that it has held for so
/// long. A sole gateway has no BFD, so there it is enough that ovn-controller has not taken the tunnels down.
pub(crate) fn can_carry_gateways(ovs: &Ovs, host: &Observed, held_for: Duration) -> bool {
    let has_tunnels = ovs.tunnel_bfd() == TunnelBfd::SomeUp || ovs.has_tunnels();
    // ovn-controller lets go of a gateway until the BFD of the tunnels that it has just made is up, and then claims it.
    let is_starting = ovs.tunnel_bfd() == TunnelBfd::AllStarting && !host.switch_is_silent();
    (is_starting || !has_lost_bfd(ovs, host)) && (has_tunnels || held_for >= CLEAN_STOP)
}
