//! Decides the state of each member, and whether it may get new connections.
//!
//! OVN sends traffic to a backend that it has not probed yet, so a new member enters `vips` only when a probe has
//! passed. From then on `vips` is the record of that, and a status that is merely absent does not take it out.

use std::collections::BTreeMap;

use uuid::Uuid;

use super::{Health, MemberProbes, Probe};
use crate::lb::read::{Inputs, ListedBackends, Service, bracketed, parse_mapping};
use crate::openstack::{BalancerTree, Member, Monitor, Operating, PoolTree, Protocol};

/// How long a new check may take to get through ovn-northd to the member's chassis.
const FIRST_PROBE_SECONDS: i64 = 5;

/// The reason for a member's operating status.
#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
pub(crate) enum MemberState {
    #[error("it is disabled")]
    Disabled,
    #[error("its weight is 0, so it keeps its connections and gets no new ones")]
    Draining,
    #[error("its pool has no monitor in force")]
    Unmonitored,
    #[error("OVN does not probe SCTP")]
    Sctp,
    #[error("no port on its subnet has its address, so OVN cannot probe it")]
    NoPort,
    #[error("no port on a subnet of its routers has its monitor_address, so OVN cannot probe it")]
    NoMonitorAddress,
    #[error("its port is disabled")]
    PortDisabled,
    #[error("its subnet has no port to probe from")]
    NoMonitorPort,
    #[error("as last reported; the southbound database is not known")]
    LastReported(Operating),
    #[error("it has not failed its health check")]
    Passing,
    #[error("it has yet to pass its first health checks")]
    Starting,
    #[error("OVN has no result of its health check, as for a port that is not bound or not up")]
    Unanswered,
    #[error("it fails its health check")]
    Failing,
}

impl MemberState {
    /// Returns the member's operating status, unless that is not known.
    pub fn operating(self) -> Option<Operating> {
        Some(match self {
            Self::Disabled | Self::Starting => Operating::Offline,
            Self::Draining => Operating::Draining,
            Self::Unmonitored | Self::Sctp => Operating::NoMonitor,
            Self::NoPort | Self::NoMonitorAddress | Self::PortDisabled | Self::NoMonitorPort => {
                Operating::Error
            }
            Self::Unanswered | Self::Failing => Operating::Error,
            Self::Passing => Operating::Online,
            Self::LastReported(last @ (Operating::Online | Operating::Error)) => last,
            Self::LastReported(_) => return None,
        })
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Verdict {
    pub state: MemberState,
    /// True if the member may be in `vips`. One that fails may be, if OVN itself avoids it. It then comes back
    /// without a daemon.
    pub is_admitted: bool,
}

impl Verdict {
    /// Returns whether the member takes its share of new connections.
    pub fn serves(self) -> bool {
        self.is_admitted && matches!(self.state.operating(), Some(Operating::Online | Operating::NoMonitor))
    }
}

#[derive(Clone, Copy)]
struct PoolChecks {
    has_own_check: bool,
    /// True if OVN has a result for some member. A southbound database that was just wiped has none, and shows every
    /// port as down.
    has_results: bool,
}

pub(crate) struct Admission<'a> {
    pub inputs: &'a Inputs,
    pub tree: &'a BalancerTree,
    pub listed: &'a BTreeMap<Service, ListedBackends<'a>>,
}

impl Admission<'_> {
    pub fn judge(&self, health: &Health, branch: &PoolTree) -> Vec<(Uuid, Verdict)> {
        let probed = branch.members.iter().filter_map(|member| health.probes.get(&member.common.id));
        let has_results =
            probed.flat_map(MemberProbes::all).any(|it| self.inputs.sb.rows.passes(&it.target).is_some());
        let pool = PoolChecks { has_own_check: health.has_own_check(branch), has_results };
        branch.members.iter().map(|it| (it.common.id, self.judge_member(health, branch, pool, it))).collect()
    }

    fn judge_member(&self, health: &Health, branch: &PoolTree, pool: PoolChecks, member: &Member) -> Verdict {
        let id = member.common.id;
        // Under a check, a backend without a mapping gets no traffic. It is listed as ovn-octavia-provider does.
        let is_harmless = pool.has_own_check && !health.mappings.contains_key(&id);
        let (state, is_admitted) = match (health.monitor(branch), health.probes.get(&id)) {
            _ if !member.common.admin_state_up => (MemberState::Disabled, false),
            _ if member.weight() == 0 => (MemberState::Draining, false),
            (None, _) => (MemberState::Unmonitored, true),
            _ if branch.pool.protocol == Protocol::Sctp => (MemberState::Sctp, true),
            (_, None) => (MemberState::NoPort, is_harmless),
            _ if health.failed.contains_key(&id) => (MemberState::NoMonitorPort, is_harmless),
            (Some(monitor), Some(probes)) => self.by_probes(branch, monitor, member, probes, pool),
        };
        Verdict { state, is_admitted }
    }

    fn by_probes(
        &self,
        branch: &PoolTree,
        monitor: &Monitor,
        member: &Member,
        probes: &MemberProbes,
        pool: PoolChecks,
    ) -> (MemberState, bool) {
        let Inputs { nb, sb, .. } = self.inputs;
        let (last, is_listed) = (member.common.operating_status, self.is_listed(branch, member, probes));
        // Where `vips` cannot show that a member has passed, Octavia's status does.
        let has_no_record = member.is_backup() || nb.rows.main_rows_of(self.tree.id()).next().is_none();
        let has_passed = last == Operating::Online && has_no_record;
        if probes.others.as_ref().is_some_and(Vec::is_empty) {
            return (MemberState::NoMonitorAddress, false);
        } else if probes.all().all(|probe| !probe.port.enabled) {
            return (MemberState::PortDisabled, is_listed && pool.has_own_check);
        } else if sb.stale.is_some() {
            return (MemberState::LastReported(last), is_listed || has_passed);
        }
        let own = probes.own.as_ref().map_or(Some(true), |probe| self.result(std::slice::from_ref(probe)));
        let others = probes.others.as_ref().map_or(Some(true), |probes| self.result(probes));
        let is_early = last != Operating::Error && self.is_early(monitor);
        let is_down = probes.all().all(|probe| probe.port.is_down);
        match (own, others) {
            (Some(true), Some(true)) => (MemberState::Passing, true),
            (Some(false), _) | (_, Some(false)) => {
                // OVN after 26.03 shows a backend that it has not probed yet like one that fails.
                let may_be_unprobed = nb.rows.checks_start_offline && is_early;
                let state = if may_be_unprobed { MemberState::Starting } else { MemberState::Failing };
                // OVN avoids a backend by closing the gap, which would move the clients of all that follow it.
                let is_left_to_ovn =
                    pool.has_own_check && others != Some(false) && !branch.pool.hashes_by_source();
                (state, is_listed && (is_left_to_ovn || may_be_unprobed))
            }
            _ if last == Operating::Error => (MemberState::Unanswered, false),
            _ if (is_listed || has_passed) && !(is_down && pool.has_results) => (MemberState::Passing, true),
            _ if is_down && !is_early => (MemberState::Unanswered, false),
            _ => (MemberState::Starting, false),
        }
    }

    /// Returns whether any of the probes passes, or `None` if that is still open.
    fn result(&self, probes: &[Probe]) -> Option<bool> {
        let result =
            |it: &Probe| if it.port.enabled { self.inputs.sb.rows.passes(&it.target) } else { Some(false) };
        let results: Vec<_> = probes.iter().map(result).collect();
        if results.contains(&Some(true)) { Some(true) } else { (!results.contains(&None)).then_some(false) }
    }

    /// Returns whether the member is in `vips` now, with the port that it has now.
    fn is_listed(&self, branch: &PoolTree, member: &Member, probes: &MemberProbes) -> bool {
        let (protocol, is_ipv6) = (branch.pool.protocol, member.address.is_ipv6());
        let services =
            self.tree.listeners_of(branch).map(|it| Service { protocol, port: it.protocol_port, is_ipv6 });
        let mut lists = services.filter_map(|service| self.listed.get(&service));
        lists.any(|ListedBackends { row, backends, has_check }| {
            let mapped =
                row.ip_port_mappings.get(&bracketed(member.address)).and_then(|it| parse_mapping(it));
            let is_known = |port: &str| probes.port.name.as_ref() == port || probes.own.is_none();
            // A monitor that is added to a pool must not interrupt it. A port that is down would never be probed.
            let is_newly_monitored = !has_check && probes.all().any(|probe| !probe.port.is_down);
            backends.contains(&member.backend())
                && (mapped.is_some_and(|(port, _)| is_known(port)) || is_newly_monitored)
        })
    }

    /// Returns whether the load balancer changed so recently that the first probes may still be on their way.
    fn is_early(&self, monitor: &Monitor) -> bool {
        let round = monitor.delay.saturating_add(monitor.timeout);
        let needed = round.saturating_mul(monitor.max_retries).saturating_add(FIRST_PROBE_SECONDS);
        self.tree.is_pending() || self.tree.age.is_some_and(|age| age < needed.unsigned_abs())
    }
}
