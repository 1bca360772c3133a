//! `allowed_cidrs`: ACLs that drop the connections of all other clients before OVN balances them.
//!
//! The ACLs are in port groups, because Neutron's repair tool deletes those of a switch. They can only drop, since
//! one that allowed would override the client's own security groups. Each lists the complement of the ranges:
//! ovn-controller takes minutes to work out a `!=` of ten ranges.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use ipnet::IpNet;
use itertools::Itertools;
use uuid::Uuid;

use super::{ChildFailure, LbKey, LbObject, LbWarning, Planner, PortGroup};
use crate::lb::read::{Acl, Datapath, DatapathKind, Side};
use crate::openstack::{Listener, Protocol};

/// The most ranges that a load balancer may have. The plug-in refuses a request for more.
pub(crate) const MAX_RANGES: usize = 50;
/// A chassis gets two flows for each denied prefix and each switch of a port group. This bounds their product.
pub(crate) const MAX_PREFIXES_ON_SWITCHES: usize = 50_000;
/// This is above the priorities of Neutron's security groups.
const PRIORITY: i64 = 2000;

/// The source ranges of a load balancer.
#[derive(Default)]
pub(crate) struct SourceRanges {
    /// The ports, by their protocol and the ranges that they admit.
    ports: BTreeMap<(Protocol, BTreeSet<IpNet>), BTreeSet<u16>>,
    /// The listeners whose ranges cannot be applied. They serve nobody.
    pub failed: BTreeMap<Uuid, ChildFailure>,
}

impl SourceRanges {
    pub fn of<'a>(listeners: impl IntoIterator<Item = &'a Listener>) -> Self {
        let mut all = Self::default();
        for listener in listeners.into_iter().filter(|it| it.protocol != Protocol::Unsupported) {
            if let Err(why) = all.add(listener) {
                all.failed.insert(listener.common.id, why);
            }
        }
        all
    }

    fn add(&mut self, listener: &Listener) -> Result<(), ChildFailure> {
        let parse = |text: &String| {
            let range = text.parse().ok().or_else(|| Some(IpNet::from(text.parse::<IpAddr>().ok()?)));
            range.map(|range| range.trunc()).ok_or_else(|| ChildFailure::BadRange(format!("{text:.60}")))
        };
        let ranges: BTreeSet<_> = listener.allowed_cidrs.iter().flatten().map(parse).try_collect()?;
        let key = (listener.protocol, ranges);
        let count = self.ports.keys().filter(|other| **other != key).chain([&key]).map(|it| it.1.len()).sum();
        if count > MAX_RANGES {
            return Err(ChildFailure::TooManyRanges(count));
        } else if !key.1.is_empty() {
            self.ports.entry(key).or_default().insert(listener.protocol_port);
        }
        Ok(())
    }

    /// Returns whether any client of these addresses is kept out.
    pub fn denies_any(&self, frontends: &[IpAddr]) -> bool {
        !self.denied(frontends, &self.all()).0.is_empty()
    }

    fn all(&self) -> Vec<IpNet> {
        self.ports.keys().flat_map(|(_, ranges)| ranges).copied().unique().collect()
    }

    /// Returns a match for each set of packets to these addresses that must be dropped, and the number of prefixes in
    /// them. Only ranges that are `in_force` admit anyone. As with Octavia's own provider, a family in which a
    /// listener has no range is closed.
    fn denied(&self, frontends: &[IpAddr], in_force: &[IpNet]) -> (Vec<String>, usize) {
        let (mut matches, mut prefixes) = (Vec::new(), 0);
        let families = [("ip4", IpAddr::from(Ipv4Addr::UNSPECIFIED)), ("ip6", Ipv6Addr::UNSPECIFIED.into())];
        for (((protocol, ranges), ports), (ip, zero)) in self.ports.iter().cartesian_product(families) {
            let addresses: BTreeSet<_> =
                frontends.iter().filter(|it| it.is_ipv4() == zero.is_ipv4()).collect();
            let (everyone, mut denied) = (IpNet::new_assert(zero, 0), Vec::new());
            complement(
                everyone,
                &Vec::from_iter(in_force.iter().filter(|it| ranges.contains(it))),
                &mut denied,
            );
            if addresses.is_empty() || denied.is_empty() {
                continue;
            }
            // Open vSwitch shows every fragment with port 0, and a router reassembles them before it balances.
            let (addresses, ports) = (addresses.iter().join(", "), [&0].into_iter().chain(ports).join(", "));
            let to = format!("{ip}.dst == {{{addresses}}} && {}.dst == {{{ports}}}", protocol.column());
            let from = format!(" && {ip}.src == {{{}}}", denied.iter().join(", "));
            matches.push(if denied == [everyone] { to } else { to + &from });
            prefixes += denied.len();
        }
        (matches, prefixes)
    }

    /// Returns the matches for a group on this many switches, and the ranges that had to be closed to stay within
    /// [`MAX_PREFIXES_ON_SWITCHES`]. Those that overlap the `near` subnets, where the clients are, go last.
    fn denied_on(&self, frontends: &[IpAddr], switches: usize, near: &[IpNet]) -> (Vec<String>, Vec<IpNet>) {
        let mut ranges = self.all();
        let is_near =
            |range: &IpNet| near.iter().any(|subnet| subnet.contains(range) || range.contains(subnet));
        ranges.sort_by_key(|range| (!is_near(range), range.prefix_len()));
        let mut count = ranges.len();
        loop {
            let (matches, prefixes) = self.denied(frontends, &ranges[..count]);
            if prefixes * switches <= MAX_PREFIXES_ON_SWITCHES || count == 0 {
                return (matches, ranges.split_off(count));
            }
            count = count * MAX_PREFIXES_ON_SWITCHES / (prefixes * switches);
        }
    }
}

/// Adds to `denied` the fewest prefixes that cover `within`, less the allowed ranges.
fn complement(within: IpNet, allowed: &[&IpNet], denied: &mut Vec<IpNet>) {
    if allowed.iter().any(|range| range.contains(&within)) {
        return;
    }
    let inner = Vec::from_iter(allowed.iter().copied().filter(|range| within.contains(*range)));
    if inner.is_empty() {
        return denied.push(within);
    }
    within
        .subnets(within.prefix_len() + 1)
        .into_iter()
        .flatten()
        .for_each(|half| complement(half, &inner, denied));
}

impl Planner<'_> {
    pub(crate) fn observe_port_groups(&mut self, balancer: Uuid) {
        let nb = &self.inputs.nb.rows;
        for group in nb.groups_of(balancer) {
            let acls: BTreeSet<_> = nb.acls.pick(group.acls.iter().copied()).cloned().collect();
            self.observe(LbObject::PortGroup(PortGroup {
                balancer,
                side: group.side,
                uuid: Some(group.uuid),
                ports: group.ports.iter().copied().collect(),
                has_other_acls: acls.len() != group.acls.len(),
                acls,
            }));
        }
    }

    /// Plans the port groups for rows that have these addresses, and are on these switches and routers.
    pub(crate) fn port_groups<'d>(
        &mut self,
        balancer: Uuid,
        (ranges, frontends): (&SourceRanges, &[IpAddr]),
        datapaths: impl IntoIterator<Item = &'d Datapath>,
        needs: &[LbKey],
    ) -> Vec<LbKey> {
        if !ranges.denies_any(frontends) {
            return Vec::new();
        }
        let nb = &self.inputs.nb.rows;
        let (routers, switches): (Vec<_>, Vec<_>) =
            datapaths.into_iter().partition(|it| it.kind == DatapathKind::Router);
        let links: Vec<_> = routers.into_iter().flat_map(|router| nb.links_of(router)).collect();
        // Any one port puts the group's ACLs on its whole switch. A router's port is the least likely to go.
        let inside = switches.iter().filter_map(|switch| {
            let of_routers = links.iter().filter(|link| link.switch.uuid == switch.uuid);
            of_routers.map(|link| link.switch_port).min().or(switch.ports.get_min().copied())
        });
        let outside = links.iter().filter(|link| switches.iter().all(|it| it.uuid != link.switch.uuid));
        // Other tenants use the same addresses on an external network, so only this router's packets are judged.
        let to_router = format!("outport == @{} && ", Side::Outside.group_name(balancer));
        let groups: [(_, BTreeSet<_>, _, _); 2] = [
            (Side::Inside, inside.collect(), "from-lport", ""),
            (Side::Outside, outside.map(|link| link.switch_port).collect(), "to-lport", &to_router),
        ];
        let near = Vec::from_iter(links.iter().flat_map(|link| link.port.subnets.iter().copied()));
        let mut keys = Vec::new();
        for (side, ports, direction, scope) in groups.into_iter().filter(|(_, ports, ..)| !ports.is_empty()) {
            let (denied, closed) = ranges.denied_on(frontends, ports.len(), &near);
            if !closed.is_empty() {
                self.closed_ranges.insert(balancer);
                self.warn(LbWarning::RangesClosed(closed.iter().join(", "), side, ports.len()));
            }
            let acl = |packets| Acl {
                direction: direction.into(),
                priority: PRIORITY,
                condition: format!("{scope}{packets}").into(),
                action: "drop".into(),
            };
            let acls = denied.iter().map(acl).collect();
            let group = PortGroup { balancer, side, uuid: None, ports, acls, has_other_acls: false };
            keys.push(self.want(LbObject::PortGroup(group), needs));
        }
        keys
    }
}
