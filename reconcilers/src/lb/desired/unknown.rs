//! Load balancers that OVN or Neutron has and Octavia does not know, as after Octavia's database was
//! restored. That Octavia lacks one is no request to delete it, so it stays until an operator prunes it.

use std::collections::BTreeSet;
use std::net::{IpAddr, SocketAddr};

use itertools::Itertools;
use uuid::Uuid;

use super::{
    Backend, Job, LbObject, Planner, SourceRanges, UnknownObject, plan_all, unknown_to_octavia,
    write_floating_ips,
};
use crate::lb::believed::{Obstacle, listeners_in};
use crate::lb::read::{BalancerRow, IdsWriter, Inputs, OvnRow, Role, StringMap, frontend_addresses};
use crate::openstack::{BalancerTree, CommonFields, ObjectKind};
use crate::plan::Change;

impl Planner<'_> {
    /// Plans a load balancer that Octavia has not found, in two audits in a row if it is `confirmed`.
    pub(crate) fn unknown_balancer(&mut self, id: Uuid, confirmed: bool) {
        let inputs = self.inputs;
        let ports: Vec<_> = inputs.leftover_vip_ports(id).collect();
        if ports.is_empty() && !inputs.nb.rows.has_rows(id) {
            return;
        }
        let obstacle = inputs.reason_not_to_prune(id);
        let is_abandoned = inputs.is_failed_create(id, &ports);
        if self.prunes() && obstacle.is_none() || is_abandoned && confirmed {
            self.observe_rows(id);
            ports.into_iter().for_each(|port| self.observe(LbObject::Port(port.clone())));
            self.release_floating_ips(id, inputs.nb.rows.members_of(id), &[]);
        } else if is_abandoned {
            self.wait(id, "everything", Obstacle::AwaitsSecondAudit);
        } else {
            self.follow_floating_ips(id);
            let frontends =
                inputs.nb.rows.rows_of(id).flat_map(|it| frontend_addresses(&it.row.external_ids));
            let held = ports.iter().flat_map(|port| &port.fixed_ips).filter_map(|ip| ip.ip_address);
            let addresses: BTreeSet<_> = frontends.chain(held).collect();
            let place = format!("at {}", addresses.iter().join(", "));
            self.unknown.push(UnknownObject { balancer: id, of: ObjectKind::Balancer, id, place, obstacle });
        }
    }

    /// Lists the children of `served` that are not in `known`, which is the tree as Octavia has it.
    pub(crate) fn unknown_children(&mut self, known: &BalancerTree, served: &BalancerTree) {
        let (balancer, ids) = (known.id(), known.ids());
        for (of, &CommonFields { id, .. }) in served.objects().filter(|(_, it)| !ids.contains(&it.id)) {
            let listener = served.listeners.iter().find(|listener| listener.common.id == id);
            let member = served.members().find(|member| member.common.id == id);
            let at = (listener.map(|it| format!("on {} port {} ", it.protocol, it.protocol_port)))
                .or(member.map(|it| format!("at {} ", it.backend())));
            let place = format!("{}of load balancer {balancer}", at.unwrap_or_default());
            self.unknown.push(UnknownObject { balancer, of, id, place, obstacle: None });
        }
    }

    /// Keeps the rows' floating IPs up to date, since their owners can still move them. A router answers for
    /// each address in its load balancers, so a row that kept one would take the traffic of its next owner.
    fn follow_floating_ips(&mut self, id: Uuid) {
        let nb = &self.inputs.nb.rows;
        let (mut listeners, mut frontends, mut datapaths) = (Vec::new(), Vec::new(), Vec::new());
        for OvnRow { uuid, row: main, .. } in nb.main_rows_of(id) {
            let mut ids = IdsWriter { old: &main.external_ids, new: main.external_ids.clone() };
            write_floating_ips(&mut ids, nb);
            let (before, now) = (frontend_addresses(ids.old), frontend_addresses(&ids.new));
            let is_moved = BTreeSet::from_iter(&before) != BTreeSet::from_iter(&now);
            let is_second = |it: &&BalancerRow| it.role == Role::BySource && it.protocol == main.protocol;
            for row in nb.rows_of(id).map(|it| &it.row).filter(is_second).chain([main]).filter(|_| is_moved) {
                let external_ids = if row.role.is_main() { &ids.new } else { &row.external_ids }.clone();
                let followed =
                    BalancerRow { vips: with_frontends(&row.vips, &now), external_ids, ..row.clone() };
                self.observe(LbObject::Row(row.clone()));
                self.want(LbObject::Row(followed), &[]);
            }
            listeners.extend(listeners_in(main).map(|(listener, _)| listener));
            datapaths.extend(nb.attached(*uuid));
            frontends.extend(now);
        }
        // The source ranges must close a new floating IP, and must not hit the next owner of an old one.
        if !frontends.is_empty() {
            self.observe_port_groups(id);
            self.port_groups(id, (&SourceRanges::of(&listeners), &frontends), datapaths, &[]);
        }
    }

    /// Finds a load balancer that Octavia does not know and whose rows have a VIP port of this one. A user can
    /// give their own port to one load balancer after another, and a backup brings back the earlier one.
    pub(crate) fn unknown_holder_of_vip(&self, tree: &BalancerTree) -> Option<Uuid> {
        let Inputs { nb, api, .. } = self.inputs;
        let rows = tree.vip_ports().flat_map(|port| nb.rows.rows_by_vip_port.get(port));
        let is_unknown = |id: &Uuid| api.balancers.contains_key(id) && api.tree(*id).is_none();
        nb.rows.owners(rows).find(|id| is_unknown(id) && !(self.prunes() && self.inputs.may_prune(*id)))
    }
}

/// Returns `vips` with the same ports and backends, on these addresses of each family.
fn with_frontends(vips: &StringMap, frontends: &[IpAddr]) -> StringMap {
    let services =
        vips.iter().filter_map(|(key, backends)| Some((key.parse::<SocketAddr>().ok()?, backends)));
    let pairs =
        services.cartesian_product(frontends).filter(|((old, _), new)| old.is_ipv6() == new.is_ipv6());
    pairs
        .map(|((old, backends), new)| (SocketAddr::new(*new, old.port()).to_string(), backends.clone()))
        .collect()
}

/// The changes that remove what Octavia does not know of one load balancer. They need no lock, because the
/// leader leaves these objects alone and the transaction is guarded.
pub struct Pruning {
    pub balancer: Uuid,
    /// These come first, in one transaction.
    pub northbound: Vec<Change<LbObject>>,
    /// Monitor ports are not among these. They are shared, so they are left to the leader's next audit.
    pub neutron: Vec<Change<LbObject>>,
}

/// Returns the changes for each load balancer of which Octavia does not know all or a part. The rows must have
/// been read before Octavia was, or a child that was made in between would seem unknown.
pub fn prunings(inputs: &Inputs) -> impl Iterator<Item = Pruning> {
    let balancers: BTreeSet<_> = unknown_to_octavia(&plan_all(inputs)).map(|it| it.balancer).collect();
    balancers.into_iter().map(|balancer| {
        let planner = Planner::new(inputs, [Job::Balancer(balancer)], true);
        let is_included = |change: &Change<LbObject>| match change.object() {
            LbObject::Port(port) => inputs.api.tree(balancer).is_none() && port.made_for() == Some(balancer),
            object => Backend::of(object) != Backend::Octavia,
        };
        let changes = planner.plan().actions.into_iter().map(|action| action.change).filter(is_included);
        let (northbound, neutron) = changes.partition(|it| Backend::of(it.object()) == Backend::Northbound);
        Pruning { balancer, northbound, neutron }
    })
}
