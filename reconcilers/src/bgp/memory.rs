//! What only a daemon knows about a pass, in a form that a snapshot file can keep. With it, the file gives the
//! daemon's plan again, and not that of a program which has just started.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use ipnet::IpNet;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::desired::{AddressKey, Departure, Desired};
use super::history::History;
use super::select::{HoldCause, Origin, Verdict};
use crate::snapshot::Snapshot;
use crate::vpn::Vni;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Memory {
    expired: bool,
    is_unconfirmed: bool,
    lost_peers: BTreeSet<Arc<str>>,
    unplugged: BTreeSet<Arc<str>>,
    departures: Option<Vec<SavedDeparture>>,
}

/// A [`Departure`], without the cause of a withdrawal, which each pass works out anew.
#[derive(Clone, Debug, Serialize, Deserialize)]
struct SavedDeparture {
    prefix: IpNet,
    vni: Option<Vni>,
    origin: Option<Origin>,
    hold: Option<HoldCause>,
    /// It is `None` if the address was never held.
    held_for: Option<Duration>,
    interfaces: Vec<Arc<str>>,
    has_standby: bool,
    chassis_row: Option<Uuid>,
    was_unbound: bool,
    was_listed: bool,
}

impl SavedDeparture {
    fn new(&(prefix, vni): &AddressKey, departure: &Departure) -> Self {
        let Departure { origin, interfaces, has_standby, chassis_row, was_unbound, was_listed, .. } =
            departure.clone();
        let (hold, held_for) = (departure.hold(), departure.held_since.map(|_| departure.held_for));
        Self {
            prefix,
            vni,
            origin,
            hold,
            held_for,
            interfaces,
            has_standby,
            chassis_row,
            was_unbound,
            was_listed,
        }
    }

    fn restore(self, now: Duration) -> (AddressKey, Departure) {
        let Self {
            prefix,
            vni,
            origin,
            hold,
            held_for,
            interfaces,
            has_standby,
            chassis_row,
            was_unbound,
            was_listed,
        } = self;
        let departure = Departure {
            origin,
            verdict: hold.map_or(Verdict::Undecided, Verdict::Hold),
            held_since: held_for.map(|age| now.saturating_sub(age)),
            held_for: held_for.unwrap_or_default(),
            interfaces,
            has_standby,
            chassis_row,
            was_unbound,
            was_listed,
        };
        ((prefix, vni), departure)
    }
}

impl Memory {
    pub fn of(snapshot: &Snapshot, desired: &Desired) -> Self {
        let save =
            |all: &im::OrdMap<_, _>| all.iter().map(|(key, it)| SavedDeparture::new(key, it)).collect();
        Self {
            expired: snapshot.expired,
            is_unconfirmed: snapshot.is_unconfirmed,
            lost_peers: snapshot.lost_peers.clone(),
            unplugged: desired.unplugged.clone(),
            departures: desired.departures.as_ref().map(save),
        }
    }

    /// Notes in `snapshot` which times had run out, and returns the history after which the same pass is made again.
    pub fn restore(&self, snapshot: &mut Snapshot) -> History {
        (snapshot.expired, snapshot.is_unconfirmed) = (self.expired, self.is_unconfirmed);
        snapshot.lost_peers.clone_from(&self.lost_peers);
        let now = self.departures.iter().flatten().filter_map(|it| it.held_for).max().unwrap_or_default();
        let departures =
            self.departures.clone().map(|all| all.into_iter().map(|it| it.restore(now)).collect());
        let mut history = History { now, ..History::default() };
        history.record(
            snapshot,
            &Desired { departures, unplugged: self.unplugged.clone(), ..Desired::default() },
        );
        history
    }
}
