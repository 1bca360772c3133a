//! The statuses that Octavia should show once the rows and ports are right.

use std::collections::BTreeMap;

use uuid::Uuid;

use super::{ChildFailure, Health, LbKey, LbObject, LbWarning, Planner, SourceRanges};
use crate::lb::believed::Obstacle;
use crate::openstack::Operating::{self, Degraded, Draining, Error, Offline, Online};
use crate::openstack::{
    BalancerTree, CommonFields, ObjectKind, PoolTree, Protocol, Provisioning, StatusUpdate,
};

impl Planner<'_> {
    /// Plans the status of each object of `whole`, of which `served` is the part that has rows.
    pub(crate) fn statuses(
        &mut self,
        whole: &BalancerTree,
        served: Option<&BalancerTree>,
        (health, ranges): (&Health, &SourceRanges),
        has_port: bool,
        mut needs: Vec<LbKey>,
    ) {
        let balancer = whole.id();
        self.member_states.extend(health.members.iter().map(|(id, verdict)| (*id, verdict.state)));
        if health.members.values().any(|verdict| verdict.state.operating().is_none()) {
            let why = Obstacle::SouthboundStale(self.inputs.sb.stale.clone().unwrap_or_default());
            needs.push(self.wait(balancer, "health of the members", why));
        }
        let failed = served.map(|tree| self.failures(whole, tree, health, ranges)).unwrap_or_default();
        let operating = served.map(|tree| self.operating(tree, health, ranges)).unwrap_or_default();
        let staying = whole.remaining().map(|tree| tree.ids()).unwrap_or_default();
        let is_locked = whole.balancer.common.provisioning_status.is_pending();

        for (of, object) in whole.objects() {
            let (id, now) = (object.id, object.provisioning_status);
            let status = |provisioning, operating| {
                LbObject::Status(StatusUpdate { balancer, of, id, provisioning, operating })
            };
            self.observe(status(Some(now), Some(object.operating_status)));
            let fails =
                served.is_none() || failed.contains_key(&id) || of == ObjectKind::Balancer && !has_port;
            // A provisioning status that is not asked for could unlock a request that has just begun.
            let is_asked = now.is_pending() || now == Provisioning::Error && is_locked;
            let wanted = match (is_asked, fails) {
                _ if !staying.contains(&id) => status(Some(Provisioning::Deleted), None),
                (true, true) => status(Some(Provisioning::Error), Some(Error)),
                (true, false) => status(Some(Provisioning::Active), operating.get(&id).copied()),
                (false, _) if now == Provisioning::Error && (fails || of == ObjectKind::Balancer) => continue,
                (false, _) if served.is_some() => status(None, operating.get(&id).copied()),
                (false, _) if of == ObjectKind::Balancer => status(None, Some(Error)),
                (false, _) => continue,
            };
            self.want(wanted, &needs);
        }
    }

    /// Returns the children that cannot work whatever is tried, and warns of each.
    fn failures(
        &mut self,
        whole: &BalancerTree,
        tree: &BalancerTree,
        health: &Health,
        ranges: &SourceRanges,
    ) -> BTreeMap<Uuid, ChildFailure> {
        let mut failed = health.failed.clone();
        failed.extend(ranges.failed.clone());
        let unhashed =
            tree.pools.iter().filter(|it| it.pool.hashes_by_source() && !self.inputs.hashes_ipv6());
        let unhashed = unhashed.flat_map(|branch| without_ipv6_hashing(whole, branch));
        failed.extend(unhashed.map(|id| (id, ChildFailure::NoIpv6Hashing)));
        let listeners = tree.listeners.iter().map(|listener| (listener.common.id, listener.protocol));
        let pools = tree.pools.iter().map(|branch| (branch.pool.common.id, branch.pool.protocol));
        for (id, _) in listeners.chain(pools).filter(|(_, protocol)| *protocol == Protocol::Unsupported) {
            failed.insert(id, ChildFailure::UnsupportedProtocol);
        }
        for member in tree.members() {
            if let Some(subnet) = tree.subnet_of(member).filter(|id| self.inputs.api.subnet(*id).is_none()) {
                failed.insert(member.common.id, ChildFailure::SubnetGone(subnet));
            }
        }
        for (kind, object) in tree.objects() {
            if let Some(why) = failed.get(&object.id) {
                self.warn(LbWarning::ChildFails(kind, object.id, why.clone()));
            }
        }
        failed
    }

    fn operating(
        &self,
        tree: &BalancerTree,
        health: &Health,
        ranges: &SourceRanges,
    ) -> BTreeMap<Uuid, Operating> {
        let mut all: BTreeMap<_, _> =
            health.members.iter().filter_map(|(id, it)| Some((*id, it.state.operating()?))).collect();
        let unless_disabled =
            |object: &CommonFields, status| (object.id, if object.admin_state_up { status } else { Offline });
        for branch in &tree.pools {
            let id = branch.pool.common.id;
            let count = |status| {
                branch.enabled_members().filter(|it| all.get(&it.common.id) == Some(&status)).count()
            };
            let failing = count(Error);
            let is_empty =
                branch.members.is_empty() && !tree.listeners.iter().any(|l| l.default_pool_id == Some(id));
            let status = match failing {
                0 if is_empty => Offline,
                0 => Online,
                _ if failing + count(Draining) == branch.enabled_members().count() => Error,
                _ => Degraded,
            };
            all.extend([unless_disabled(&branch.pool.common, status)]);
            all.extend(branch.monitor.iter().map(|monitor| unless_disabled(&monitor.common, Online)));
        }
        let worst = |all: &BTreeMap<Uuid, Operating>, ids: &[Uuid]| {
            let is_shown = |bad: &Operating| ids.iter().any(|id| all.get(id) == Some(bad));
            [Error, Degraded].into_iter().find(is_shown).unwrap_or(Online)
        };
        for listener in &tree.listeners {
            let is_cut_off = self.unreachable.contains(&(tree.id(), listener.protocol))
                || ranges.failed.contains_key(&listener.common.id);
            let has_ranges = listener.allowed_cidrs.iter().any(|ranges| !ranges.is_empty());
            let status = match worst(&all, listener.default_pool_id.as_slice()) {
                _ if is_cut_off => Error,
                Online if has_ranges && self.closed_ranges.contains(&tree.id()) => Degraded,
                of_pool => of_pool,
            };
            all.extend([unless_disabled(&listener.common, status)]);
        }
        let listeners: Vec<_> = tree.listeners.iter().map(|listener| listener.common.id).collect();
        all.extend([unless_disabled(&tree.balancer.common, worst(&all, &listeners))]);
        all
    }
}

/// Returns what fails in a pool that needs IPv6 sources hashed, on an OVN that cannot: the IPv6 members that a
/// request adds, or else the pool. A pool in `ERROR` would block its members' requests, so those never fail it.
fn without_ipv6_hashing(whole: &BalancerTree, branch: &PoolTree) -> Vec<Uuid> {
    let id = branch.pool.common.id;
    let children = whole.pool(id).into_iter().flat_map(|it| {
        it.members.iter().map(|member| &member.common).chain(it.monitor.iter().map(|monitor| &monitor.common))
    });
    let is_about_a_child = { children }.any(|child| child.provisioning_status.is_pending());
    let mut members = branch.members.iter().filter(|member| member.address.is_ipv6()).map(|it| &it.common);
    if !is_about_a_child {
        return Vec::from_iter(members.next().map(|_| id));
    }
    let is_new = |it: &&CommonFields| {
        matches!(it.provisioning_status, Provisioning::PendingCreate | Provisioning::Error)
    };
    members.filter(is_new).map(|member| member.id).collect()
}
