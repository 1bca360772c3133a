//! The times that a node's passes go by: how long OVN has been silent, and how long the tunnels have been down.

use std::time::{Duration, Instant};

use reconcilers::bgp::{self, Desired};
use reconcilers::snapshot::{Ovs, Snapshot, TunnelBfd};
use reconcilers::state::Observed;

use super::inputs::{Inputs, Reading};
use crate::config::Config;

/// When the tunnels go down, OVN gets this long to answer before the node's gateways are fenced.
const CONFIRMATION_TIMEOUT: Duration = Duration::from_millis(400);
/// It gets longer if ovn-controller has removed them or has just made them, as it does while a rebuilt database is busy.
const TIMEOUT_WITHOUT_FAILURE: Duration = Duration::from_secs(2);

/// These outlive a reload.
pub(super) struct Clocks {
    started: Instant,
    /// When OVN's rows were last known to be right, or else when the program started.
    last_current: Instant,
    /// Since when the node is isolated, and how long OVN has to answer.
    isolation: Option<(Instant, Duration)>,
    /// The switch as it was when it last had tunnels, if those had BFD. It is kept until OVN has answered without them.
    with_bfd: Option<Ovs>,
    /// The next moment at which a pass would decide otherwise, although nothing has happened.
    deadline: Option<Instant>,
}

impl Clocks {
    pub fn start() -> Self {
        let started = Instant::now();
        Self { started, last_current: started, isolation: None, with_bfd: None, deadline: None }
    }

    /// Notes in the snapshot which times have run out. Returns the present time, on the clock of the history.
    pub fn stamp(
        &mut self,
        reading: &mut Reading,
        host: &Observed,
        inputs: &Inputs,
        config: &Config,
    ) -> Duration {
        // An answer that has come since the reading is not in it, so no time runs out after the reading was taken.
        let (now, taken) = (Instant::now(), reading.taken);
        let (snapshot, server) = (&mut reading.snapshot, reading.ovn_status.as_ref());
        let heard = server.and_then(|server| server.last_current);
        self.last_current = self.last_current.max(heard.unwrap_or(self.started));
        let age = config.max_stale_age.filter(|_| snapshot.ovn_staleness().is_some());
        let expiry = age.and_then(|age| self.last_current.checked_add(age));
        snapshot.expired = expiry.is_some_and(|expiry| expiry <= taken);

        let ovs = &snapshot.ovs.rows;
        if ovs.has_tunnels() {
            self.with_bfd = (ovs.tunnel_bfd() != TunnelBfd::NoSession).then(|| ovs.clone());
        } else {
            snapshot.lost_peers = self.with_bfd.iter().flat_map(Ovs::tunnel_peers).cloned().collect();
        }
        if !bgp::is_isolated(snapshot, host) {
            self.isolation = None;
        } else if self.isolation.is_none() {
            let has_failed = matches!(ovs.tunnel_bfd(), TunnelBfd::AllDown | TunnelBfd::SomeUp);
            let timeout = if has_failed { CONFIRMATION_TIMEOUT } else { TIMEOUT_WITHOUT_FAILURE };
            self.isolation = Some((now, timeout));
            inputs.sound_ovn();
        }
        let fence = self.isolation.zip(server).and_then(|((since, timeout), server)| match server.is_relay {
            // A relay that has lost its source still answers, so its answer is not worth waiting for.
            true => Some(since.min(taken)),
            false => (self.last_current < since).then(|| since + timeout),
        });
        snapshot.is_unconfirmed = fence.is_some_and(|fence| fence <= taken);

        self.deadline = [expiry, fence].into_iter().flatten().filter(|time| *time > taken).min();
        now - self.started
    }

    /// Forgets the tunnels that are gone, once a pass has believed a database that has answered since.
    pub fn note(&mut self, snapshot: &Snapshot, desired: &Desired) {
        let has_answered = self.isolation.is_some_and(|(since, _)| since <= self.last_current);
        if has_answered
            && !snapshot.is_unconfirmed
            && desired.doubt.is_none()
            && !snapshot.lost_peers.is_empty()
        {
            (self.with_bfd, self.isolation) = (None, None);
        }
    }

    /// Returns when the next pass is due, if nothing brings one on before.
    pub fn deadline(&self, desired: &Desired, config: &Config) -> Option<Instant> {
        let oldest_hold = desired.held().filter_map(|(_, departure)| departure.held_since).min();
        let hold_end = oldest_hold.and_then(|since| self.started.checked_add(since + config.max_hold_age));
        self.deadline.into_iter().chain(hold_end).min()
    }
}
