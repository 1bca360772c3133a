//! What a daemon remembers of its last pass. It ties each announced address to its owner and its interface, which a
//! database that has been wiped can no longer do.
//!
//! It decides only how long an announcement that is there goes on. Nothing is ever built from it.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use ipnet::IpNet;

use super::desired::{AddressKey, Departure, Desired};
use super::select::{Carrier, Chassis, Outcome, Reason, Site};
use crate::persistent::changed_keys;
use crate::snapshot::Snapshot;
use crate::vpn::Vni;

/// The default is the history of a program that has just started.
#[derive(Clone, Debug, Default)]
pub struct History {
    /// The time of the coming pass, since any fixed moment.
    pub now: Duration,
    pub(super) last: Option<LastPass>,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) struct LastPass {
    pub snapshot: Snapshot,
    addresses: im::OrdMap<IpNet, Reason>,
    overlapping: im::OrdMap<(IpNet, Vni), Reason>,
    pub departures: im::OrdMap<AddressKey, Departure>,
    pub unplugged: BTreeSet<Arc<str>>,
}

impl History {
    /// Takes note of a pass. One that could not tell what the node announces leaves the history as it is.
    pub fn record(&mut self, snapshot: &Snapshot, desired: &Desired) {
        let Some(departures) = desired.departures.clone() else { return };
        let (addresses, overlapping) = (desired.addresses.clone(), desired.overlapping.clone());
        let unplugged = desired.unplugged.clone();
        self.last =
            Some(LastPass { snapshot: snapshot.clone(), addresses, overlapping, departures, unplugged });
    }

    /// Lists the ports whose interfaces were seen to leave Open vSwitch, for as long as OVN has them on this chassis.
    pub(super) fn unplugged(&self, snapshot: &Snapshot, chassis: &Chassis) -> BTreeSet<Arc<str>> {
        let Some(last) = &self.last else { return BTreeSet::new() };
        let ovs = &snapshot.ovs.rows;
        let is_here = |port: &Arc<str>| {
            let place = Carrier::Port(port.clone()).place(&snapshot.ovn, chassis);
            place.is_some_and(|place| place.site == Site::Here)
        };
        let ports = ovs.plugged.changed_since(&last.snapshot.ovs.rows.plugged).chain(&last.unplugged);
        ports.filter(|port| !ovs.is_plugged(port) && is_here(port)).cloned().collect()
    }

    pub(super) fn knew_unplugged(&self, port: &Arc<str>) -> bool {
        self.last.as_ref().is_some_and(|last| last.unplugged.contains(port))
    }
}

impl LastPass {
    /// Lists the addresses that were to be announced then, and that may not be now. It costs only the difference.
    pub fn changed_in<'a>(&'a self, desired: &'a Desired) -> impl Iterator<Item = (AddressKey, &'a Reason)> {
        let changed = changed_keys(&self.addresses, &desired.addresses);
        let first = changed.filter_map(|prefix| self.addresses.get_key_value(prefix));
        let more = changed_keys(&self.overlapping, &desired.overlapping);
        let all = first.chain(more.filter_map(|key| Some((&key.0, self.overlapping.get(key)?))));
        all.filter(|(_, it)| it.status == Outcome::Announced).map(|(prefix, it)| ((*prefix, it.vni()), it))
    }
}
