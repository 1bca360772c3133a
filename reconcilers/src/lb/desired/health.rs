//! Health monitors: which members are probed from which address, and the checks that do it.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, SocketAddr};
use std::rc::Rc;

use uuid::Uuid;

use super::{Admission, ChildFailure, MemberProbes, MemberState, Verdict};
use crate::lb::believed::monitor_port_name;
use crate::lb::read::{
    CHECK_MONITOR_KEY, CHECK_POOL_KEY, CHECK_VIP_KEY, CheckRow, Inputs, ListedBackends, Role, Service,
    StringMap, SwitchPort, bracketed,
};
use crate::neutron::owner;
use crate::openstack::{BalancerTree, FixedIp, Member, Monitor, Operating, PoolTree, Port, Protocol};

#[derive(Default)]
pub(crate) struct Health<'a> {
    /// The desired monitor port of each subnet.
    pub ports: BTreeMap<Uuid, Port>,
    /// The probes of each member that has a port and a monitor in force.
    pub probes: BTreeMap<Uuid, MemberProbes<'a>>,
    pub members: BTreeMap<Uuid, Verdict>,
    /// The members and monitors that cannot work.
    pub failed: BTreeMap<Uuid, ChildFailure>,
    /// Each member's value in `ip_port_mappings`.
    pub mappings: BTreeMap<Uuid, String>,
    /// The present values of `ip_port_mappings`. One still lets OVN probe if its subnet can get no monitor port.
    old_mappings: StringMap,
    /// The backends that the serving rows list now.
    pub listed: Rc<BTreeMap<Service, ListedBackends<'a>>>,
    /// The monitored pools whose serving rows must have no check.
    pub unchecked_pools: BTreeSet<Uuid>,
}

impl<'a> Health<'a> {
    pub fn of(inputs: &'a Inputs, tree: &BalancerTree) -> Self {
        let rows = inputs.nb.rows.rows_of(tree.id());
        let old_mappings = rows.flat_map(|it| it.row.ip_port_mappings.clone()).collect();
        let listed = Rc::new(inputs.nb.rows.listed_backends(tree.id(), Role::serves));
        let mut health = Self { old_mappings, listed: listed.clone(), ..Self::default() };
        let admission = Admission { inputs, tree, listed: &listed };
        for branch in &tree.pools {
            health.map_members(inputs, tree, branch);
            let verdicts = admission.judge(&health, branch);
            health.members.extend(verdicts);
        }
        health
    }

    /// Returns the status that the row notes for a member. ovn-octavia-provider takes `OFFLINE` there for
    /// disabled, which a starting member is not.
    pub fn status_in_row(&self, member: Uuid) -> Option<Operating> {
        match self.members.get(&member)?.state {
            MemberState::Starting => Some(Operating::Online),
            other => other.operating(),
        }
    }

    /// Returns the monitor that is in force on this pool.
    pub fn monitor<'b>(&self, branch: &'b PoolTree) -> Option<&'b Monitor> {
        branch.enabled_monitor().filter(|monitor| !self.failed.contains_key(&monitor.common.id))
    }

    /// Returns whether OVN itself keeps traffic from the members of this monitored pool that fail.
    pub fn has_own_check(&self, branch: &PoolTree) -> bool {
        !self.unchecked_pools.contains(&branch.pool.common.id)
    }

    /// Returns the value in `ip_port_mappings` that makes OVN probe this address through this port.
    pub fn mapping(&self, port: &SwitchPort, subnet: Uuid, address: IpAddr) -> Option<String> {
        match self.ports.get(&subnet) {
            Some(source) => Some(format!("{}:{}", port.name, bracketed(source.address_on(subnet)?))),
            None => self.old_mappings.get(&bracketed(address)).cloned(),
        }
    }

    fn map_members(&mut self, inputs: &'a Inputs, tree: &BalancerTree, branch: &PoolTree) {
        let Some(monitor) = branch.enabled_monitor() else { return };
        let (mut found, mut unmapped): (Vec<(&Member, _)>, _) = (Vec::new(), Vec::new());
        for member in branch.enabled_members() {
            let Some(probes) = MemberProbes::of(inputs, tree, branch, member) else { continue };
            let probed = probes.all().map(|probe| (probe.port, probe.subnet, probe.target.address));
            for (port, subnet, address) in probed.chain([(probes.port, probes.subnet, member.address)]) {
                if self.ports.contains_key(&subnet) {
                    continue;
                }
                match monitor_port(inputs, subnet, port) {
                    Ok(source) => drop(self.ports.insert(subnet, source)),
                    Err(_) if self.mapping(port, subnet, address).is_some() => {}
                    Err(why) => unmapped.push((member.common.id, why)),
                }
            }
            found.push((member, probes));
        }
        let (nb, id) = (&inputs.nb.rows, monitor.common.id.to_string());
        let checks = nb.rows_of(tree.id()).flat_map(|ovn_row| nb.checks.pick(ovn_row.checks.iter().copied()));
        let in_force = { checks }.any(|check| check.external_ids.get(CHECK_MONITOR_KEY) == Some(&id));
        // A new monitor must not take members out of service for want of a port.
        if let Some((_, why)) = unmapped.first().filter(|_| !in_force) {
            return drop(self.failed.insert(monitor.common.id, why.clone()));
        }
        self.failed.extend(unmapped);
        for (member, probes) in found {
            let mapping = self.mapping(probes.port, probes.subnet, member.address);
            self.mappings.extend(mapping.map(|mapping| (member.common.id, mapping)));
            if branch.pool.protocol != Protocol::Sctp {
                self.unchecked_pools
                    .extend(probes.is_hurt_by_a_check(inputs).then_some(branch.pool.common.id));
                self.probes.insert(member.common.id, probes);
            }
        }
    }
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

/// Returns the check of one key of `vips`.
pub(crate) fn check_row(branch: &PoolTree, monitor: &Monitor, vip: String) -> CheckRow {
    let options = [
        ("interval", monitor.delay),
        ("timeout", monitor.timeout),
        ("success_count", monitor.max_retries),
        ("failure_count", monitor.max_retries_down),
    ];
    CheckRow {
        vip,
        options: options.iter().map(|(name, value)| (name.to_string(), value.to_string())).collect(),
        external_ids: StringMap::from([
            (CHECK_MONITOR_KEY.to_owned(), monitor.common.id.to_string()),
            (CHECK_POOL_KEY.to_owned(), branch.pool.common.id.to_string()),
        ]),
    }
}

/// Returns one check for each frontend address and each listener of the pool.
pub(crate) fn health_checks(
    tree: &BalancerTree,
    branch: &PoolTree,
    monitor: &Monitor,
    frontends: &[IpAddr],
) -> Vec<CheckRow> {
    let mut ports: BTreeSet<_> = tree.listeners_of(branch).map(|it| Some(it.protocol_port)).collect();
    if ports.is_empty() {
        ports.insert(None);
    }
    let check = |frontend: IpAddr, port: Option<u16>| {
        let vip = port.map(|port| SocketAddr::new(frontend, port).to_string()).unwrap_or_default();
        let mut check = check_row(branch, monitor, vip);
        check.external_ids.insert(CHECK_VIP_KEY.to_owned(), frontend.to_string());
        check
    };
    frontends.iter().flat_map(|frontend| ports.iter().map(|port| check(*frontend, *port))).collect()
}
