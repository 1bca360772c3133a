//! Health monitors: which members are probed from which address, and what the probes say.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, SocketAddr};

use uuid::Uuid;

use super::ChildFailure;
use crate::lb::believed::monitor_port_name;
use crate::lb::read::{
    CHECK_MONITOR_KEY, CHECK_POOL_KEY, CHECK_VIP_KEY, CheckRow, Inputs, ProbeTarget, StringMap, SwitchPort,
    bracketed,
};
use crate::neutron::owner;
use crate::openstack::{BalancerTree, FixedIp, Member, Monitor, Operating, PoolTree, Port, Protocol};

/// How long a new check may take to get through ovn-northd to the member's chassis.
const FIRST_PROBE_SECONDS: i64 = 5;

#[derive(Default)]
pub(crate) struct Health {
    /// The desired monitor port of each subnet.
    pub ports: BTreeMap<Uuid, Port>,
    /// Each member's value in `ip_port_mappings`.
    pub mappings: BTreeMap<Uuid, String>,
    pub members: BTreeMap<Uuid, MemberState>,
    /// The members and monitors that cannot work.
    pub failed: BTreeMap<Uuid, ChildFailure>,
}

/// The reason for a member's operating status.
#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
pub(crate) enum MemberState {
    #[error("it is disabled")]
    Disabled,
    #[error("its pool has no monitor in force")]
    Unmonitored,
    #[error("OVN does not probe SCTP")]
    Sctp,
    #[error("no port on its subnet has its address, so OVN cannot probe it")]
    NoPort,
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
    #[error("it fails its health check")]
    Failing,
}

impl MemberState {
    /// Returns the member's operating status, unless that is not known.
    pub fn operating(self) -> Option<Operating> {
        Some(match self {
            Self::Disabled | Self::Starting => Operating::Offline,
            Self::Unmonitored | Self::Sctp => Operating::NoMonitor,
            Self::NoPort | Self::PortDisabled | Self::NoMonitorPort | Self::Failing => Operating::Error,
            Self::Passing => Operating::Online,
            Self::LastReported(last @ (Operating::Online | Operating::Error)) => last,
            Self::LastReported(_) => return None,
        })
    }
}

impl Health {
    pub fn of(inputs: &Inputs, tree: &BalancerTree) -> Self {
        let mut health = Self::default();
        for branch in &tree.pools {
            health.map_members(inputs, tree, branch);
            for member in &branch.members {
                let state = health.member_state(inputs, tree, branch, member);
                health.members.insert(member.common.id, state);
            }
        }
        health
    }

    /// Returns the status that the row notes for a member. `OFFLINE` there takes the member out of `vips`, where
    /// a starting one must be to get its probes.
    pub fn status_in_row(&self, member: Uuid) -> Option<Operating> {
        match self.members.get(&member)? {
            MemberState::Starting => Some(Operating::Online),
            other => other.operating(),
        }
    }

    /// Returns the monitor that is in force on this pool.
    pub fn monitor<'a>(&self, branch: &'a PoolTree) -> Option<&'a Monitor> {
        branch.enabled_monitor().filter(|monitor| !self.failed.contains_key(&monitor.common.id))
    }

    fn map_members(&mut self, inputs: &Inputs, tree: &BalancerTree, branch: &PoolTree) {
        let Some(monitor) = branch.enabled_monitor() else { return };
        let nb = &inputs.nb.rows;
        let (mut mappings, mut unmapped) = (Vec::new(), Vec::new());
        let mut sources = BTreeMap::new();
        for member in branch.enabled_members() {
            let Some(subnet) = tree.subnet_of(member) else { continue };
            let Some(switch_port) = inputs.port_at(subnet, member.address) else { continue };
            match sources.entry(subnet).or_insert_with(|| monitor_port(inputs, subnet, switch_port)) {
                Ok(port) => mappings.extend(port.address_on(subnet).map(|address| {
                    (member.common.id, format!("{}:{}", switch_port.name, bracketed(address)))
                })),
                // An old mapping still lets OVN probe, and without one the member gets no traffic.
                Err(why) => {
                    let key = bracketed(member.address);
                    match nb.rows_of(tree.id()).find_map(|ovn_row| ovn_row.row.ip_port_mappings.get(&key)) {
                        Some(old) => mappings.push((member.common.id, old.clone())),
                        None => unmapped.push((member.common.id, why.clone())),
                    }
                }
            }
        }
        let id = monitor.common.id.to_string();
        let checks = nb.rows_of(tree.id()).flat_map(|ovn_row| nb.checks.pick(ovn_row.checks.iter().copied()));
        let in_force = { checks }.any(|check| check.external_ids.get(CHECK_MONITOR_KEY) == Some(&id));
        match unmapped.first() {
            // A new monitor must not take members out of service for want of a port.
            Some((_, why)) if !in_force => drop(self.failed.insert(monitor.common.id, why.clone())),
            _ => {
                self.mappings.extend(mappings);
                self.failed.extend(unmapped);
            }
        }
        self.ports.extend(sources.into_iter().filter_map(|(subnet, port)| Some((subnet, port.ok()?))));
    }

    fn member_state(
        &self,
        inputs: &Inputs,
        tree: &BalancerTree,
        branch: &PoolTree,
        member: &Member,
    ) -> MemberState {
        let protocol = branch.pool.protocol;
        if !member.common.admin_state_up {
            return MemberState::Disabled;
        } else if self.monitor(branch).is_none() {
            return MemberState::Unmonitored;
        } else if protocol == Protocol::Sctp {
            return MemberState::Sctp;
        }
        let Some(switch_port) = inputs.port_of(tree, member) else { return MemberState::NoPort };
        let (address, port) = (member.address, member.protocol_port);
        let target = ProbeTarget { switch_port: switch_port.name.clone(), address, port, protocol };
        if !switch_port.enabled {
            MemberState::PortDisabled
        } else if self.failed.contains_key(&member.common.id) {
            MemberState::NoMonitorPort
        } else if inputs.sb.stale.is_some() {
            MemberState::LastReported(member.common.operating_status)
        } else if inputs.sb.rows.failing.get(target).next().is_none() {
            MemberState::Passing
        } else if may_be_unprobed(inputs, tree, branch, member) {
            MemberState::Starting
        } else {
            MemberState::Failing
        }
    }
}

/// Returns whether it is too early to call the member failed. OVN after 26.03 shows a backend that it has not
/// probed yet like one that fails. Only the time since the load balancer's last change tells them apart.
fn may_be_unprobed(inputs: &Inputs, tree: &BalancerTree, branch: &PoolTree, member: &Member) -> bool {
    let is_early = |monitor: &Monitor| {
        let round = monitor.delay.saturating_add(monitor.timeout);
        let needed = round.saturating_mul(monitor.max_retries).saturating_add(FIRST_PROBE_SECONDS);
        tree.is_pending() || tree.age.is_some_and(|age| age < needed.unsigned_abs())
    };
    inputs.nb.rows.checks_start_offline
        && member.common.operating_status != Operating::Error
        && branch.monitor.as_ref().is_some_and(is_early)
}

/// Returns the port that probes on `subnet` come from, as it should be.
fn monitor_port(inputs: &Inputs, subnet: Uuid, member_port: &SwitchPort) -> Result<Port, ChildFailure> {
    let name = monitor_port_name(subnet);
    let (device_owner, device_id) = (owner::MONITOR.to_owned(), name.clone());
    if let Some(port) = inputs.preferred_monitor_port(subnet) {
        return Ok(Port { device_owner, device_id, ..port.clone() });
    }
    match (inputs.api.refused.get(&subnet), inputs.api.subnet(subnet)) {
        (None, Some(found)) => Ok(Port {
            id: None,
            name,
            network_id: found.network_id,
            project_id: member_port.project.as_deref().unwrap_or_default().to_owned(),
            device_owner,
            device_id,
            fixed_ips: vec![FixedIp { subnet_id: subnet, ip_address: None }],
            description: String::new(),
            recent: false,
        }),
        (why, _) => Err(ChildFailure::NoMonitorPort(name, why.map_or("no such subnet", |why| why).into())),
    }
}

/// Returns one check for each frontend address and each listener of the pool.
pub(crate) fn health_checks(
    tree: &BalancerTree,
    branch: &PoolTree,
    monitor: &Monitor,
    frontends: &[IpAddr],
) -> Vec<CheckRow> {
    let pool = branch.pool.common.id;
    let listeners = tree.listeners.iter().filter(|listener| listener.default_pool_id == Some(pool));
    let mut ports: BTreeSet<_> = listeners.map(|listener| Some(listener.protocol_port)).collect();
    if ports.is_empty() {
        ports.insert(None);
    }
    let options = [
        ("interval", monitor.delay),
        ("timeout", monitor.timeout),
        ("success_count", monitor.max_retries),
        ("failure_count", monitor.max_retries_down),
    ];
    let check = |frontend: IpAddr, port: Option<u16>| CheckRow {
        vip: port.map(|port| SocketAddr::new(frontend, port).to_string()).unwrap_or_default(),
        options: options.iter().map(|(name, value)| (name.to_string(), value.to_string())).collect(),
        external_ids: StringMap::from([
            (CHECK_MONITOR_KEY.to_owned(), monitor.common.id.to_string()),
            (CHECK_POOL_KEY.to_owned(), pool.to_string()),
            (CHECK_VIP_KEY.to_owned(), frontend.to_string()),
        ]),
    };
    frontends.iter().flat_map(|frontend| ports.iter().map(|port| check(*frontend, *port))).collect()
}
