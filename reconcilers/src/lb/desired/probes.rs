//! What OVN must probe to judge a member, and the row that probes what no serving row does.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, SocketAddr};

use itertools::Itertools;
use uuid::Uuid;

use super::{Health, LbKey, Planner, check_row};
use crate::lb::read::{Inputs, ProbeTarget, Role, SwitchPort, bracketed, placeholder_key};
use crate::openstack::{BalancerTree, Member, PoolTree, Protocol};

#[derive(Clone)]
pub(crate) struct Probe<'a> {
    pub port: &'a SwitchPort,
    /// The subnet whose monitor port the probe comes from.
    pub subnet: Uuid,
    pub target: ProbeTarget,
}

/// The probes of one member.
pub(crate) struct MemberProbes<'a> {
    /// The port to which a serving row maps the member's address.
    pub port: &'a SwitchPort,
    pub subnet: Uuid,
    /// The probe that a serving row makes by itself. OVN makes none for an address that is only a pair of a port.
    pub own: Option<Probe<'a>>,
    /// The probes that only the daemon acts on. The member needs one of them to pass.
    pub others: Option<Vec<Probe<'a>>>,
}

impl<'a> MemberProbes<'a> {
    /// Returns `None` if no port has the member's address.
    pub fn of(inputs: &'a Inputs, tree: &BalancerTree, branch: &PoolTree, member: &Member) -> Option<Self> {
        let (subnet, protocol) = (tree.subnet_of(member)?, branch.pool.protocol);
        let service = probes_for(inputs, subnet, member.backend(), protocol);
        let port = service.iter().min_by_key(|it| !it.port.enabled)?.port;
        let own = service.first().filter(|it| it.target.address == member.address).cloned();
        let others = match member.diverted_probe() {
            Some(at) => Some(probes_for(inputs, member.monitor_subnet_id.unwrap_or(subnet), at, protocol)),
            None => own.is_none().then_some(service),
        };
        Some(Self { port, subnet, own, others })
    }

    pub fn all(&self) -> impl Iterator<Item = &Probe<'a>> {
        self.own.iter().chain(self.others.iter().flatten())
    }

    /// Returns whether a check on the serving row would keep all traffic from this member. OVN cannot probe its
    /// address, and takes that for a failure if the port has a second MAC, or if checks start offline.
    pub fn is_hurt_by_a_check(&self, inputs: &Inputs) -> bool {
        self.own.is_none() && (self.port.has_paired_mac || inputs.nb.rows.checks_start_offline)
    }
}

/// Returns one probe for each port that can hold this address. ovn-controller probes only a port's fixed
/// addresses, so for an allowed address pair it is the port's own address that is probed.
fn probes_for(inputs: &Inputs, subnet: Uuid, at: SocketAddr, protocol: Protocol) -> Vec<Probe<'_>> {
    let Some(found) = inputs.api.subnet(subnet) else { return Vec::new() };
    let probe = |port: &'_ SwitchPort, address: IpAddr| ProbeTarget {
        switch_port: port.name.clone(),
        address,
        port: at.port(),
        protocol,
    };
    let nb = &inputs.nb.rows;
    let (own, holders) =
        (nb.port_at(found.network_id, at.ip()), nb.ports_paired_with(found.network_id, at.ip()));
    let direct = match holders[..] {
        _ if own.is_some_and(|port| !port.is_virtual) => own,
        [] => own,
        [only] if only.has_paired_mac => Some(only),
        _ => None,
    };
    if let Some(port) = direct {
        return vec![Probe { port, subnet, target: probe(port, at.ip()) }];
    }
    let through = holders.into_iter().filter_map(|port| {
        let of_family = port.addresses.iter().filter(|address| address.is_ipv4() == at.is_ipv4());
        let address = of_family.min_by_key(|address| !found.cidr.contains(*address))?;
        Some(Probe { port, subnet, target: probe(port, *address) })
    });
    through.collect()
}

impl Planner<'_> {
    /// Plans the rows that probe the members which are not among `served`, and all that only the daemon acts on.
    pub(crate) fn probe_rows(
        &mut self,
        tree: &BalancerTree,
        health: &Health,
        served: &BTreeSet<Uuid>,
        needs: &[LbKey],
    ) -> Vec<LbKey> {
        let mut keys = Vec::new();
        for protocol in [Protocol::Tcp, Protocol::Udp] {
            let mut row = self.helper_row(tree.id(), Role::Probes, protocol);
            let (mut checks, mut places) = (Vec::new(), BTreeSet::new());
            let pools = tree.pools.iter().filter(|branch| branch.pool.protocol == protocol);
            let monitored = pools.filter_map(|branch| Some((branch, health.monitor(branch)?)));
            for ((branch, monitor), number) in monitored.zip(1..=u16::MAX) {
                let mut lists = BTreeMap::<_, BTreeSet<_>>::new();
                for Probe { port, subnet, target } in unmade_probes(health, branch, served) {
                    let Some(mapping) = health.mapping(port, *subnet, target.address) else { continue };
                    row.ip_port_mappings.entry(bracketed(target.address)).or_insert(mapping);
                    let key = placeholder_key(target.address.is_ipv6(), number);
                    lists.entry(key).or_default().insert(SocketAddr::new(target.address, target.port));
                }
                checks.extend(lists.keys().map(|key| check_row(branch, monitor, key.clone())));
                row.vips.extend(lists.into_iter().map(|(key, list)| (key, list.iter().join(","))));
                // The note makes a change on that subnet wake this load balancer.
                places.extend(
                    branch.enabled_members().filter_map(|it| it.monitor_subnet_id.zip(it.monitor_address)),
                );
            }
            row.note_places(&places);
            if !row.vips.is_empty() || !places.is_empty() {
                keys.push(self.want_row(row, checks, [], needs));
            }
        }
        keys
    }
}

/// Returns the pool's probes that no serving row makes.
fn unmade_probes<'a>(
    health: &'a Health,
    branch: &'a PoolTree,
    served: &'a BTreeSet<Uuid>,
) -> impl Iterator<Item = &'a Probe<'a>> {
    let probed =
        branch.members.iter().filter_map(|it| Some((it.common.id, health.probes.get(&it.common.id)?)));
    probed.flat_map(|(member, probes)| {
        let is_checked = served.contains(&member) && health.has_own_check(branch);
        probes.own.iter().filter(move |_| !is_checked).chain(probes.others.iter().flatten())
    })
}
