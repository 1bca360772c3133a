//! Load balancers that OVN or Neutron has and Octavia does not know, as after Octavia's database was
//! restored. That Octavia lacks one is no request to delete it, so it stays until an operator prunes it.

use std::collections::BTreeSet;
use std::net::{IpAddr, SocketAddr};

use uuid::Uuid;

use super::{LbObject, Planner, UnknownObject, vips, write_floating_ips};
use crate::lb::believed::{Obstacle, is_failed_create, leftover_vip_ports};
use crate::lb::read::{BalancerRow, IdsWriter, Inputs, OvnRow, frontend_addresses};
use crate::openstack::{BalancerTree, ObjectKind};

impl Planner<'_> {
    /// Plans a load balancer that Octavia has not found, in two audits in a row if it is `confirmed`.
    pub(crate) fn unknown_balancer(&mut self, id: Uuid, confirmed: bool) {
        let inputs = self.inputs;
        let ports: Vec<_> = leftover_vip_ports(inputs, id).collect();
        if ports.is_empty() && !inputs.nb.rows.has_rows(id) {
            return;
        }
        let obstacle = inputs.reason_not_to_prune(id);
        let is_abandoned = is_failed_create(inputs, id, &ports);
        if self.prune && obstacle.is_none() || is_abandoned && confirmed {
            self.observe_rows(id);
            ports.into_iter().for_each(|port| self.observe(LbObject::Port(port.clone())));
            self.release_floating_ips(id, inputs.nb.rows.members_of(id), &[]);
        } else if is_abandoned {
            self.wait(id, "everything", Obstacle::AwaitsSecondAudit);
        } else {
            self.follow_floating_ips(id);
            let frontends =
                inputs.nb.rows.rows_of(id).flat_map(|ovn_row| frontend_addresses(&ovn_row.row.external_ids));
            let held = ports.iter().flat_map(|port| &port.fixed_ips).filter_map(|ip| ip.ip_address);
            let addresses: BTreeSet<_> = frontends.chain(held).collect();
            let place = format!("at {}", Vec::from_iter(addresses.iter().map(IpAddr::to_string)).join(", "));
            self.unknown.push(UnknownObject { balancer: id, of: ObjectKind::Balancer, id, place, obstacle });
        }
    }

    /// Lists the children of `served` that are not in `known`, which is the tree as Octavia has it.
    pub(crate) fn unknown_children(&mut self, known: &BalancerTree, served: &BalancerTree) {
        let ids: BTreeSet<_> = known.objects().map(|(_, object)| object.id).collect();
        for (of, object) in served.objects().filter(|(_, object)| !ids.contains(&object.id)) {
            let listener = served.listeners.iter().find(|listener| listener.common.id == object.id);
            let member = served.members().find(|member| member.common.id == object.id);
            let at = (listener.map(|it| format!("on {} port {} ", it.protocol, it.protocol_port)))
                .or(member.map(|it| format!("at {} ", SocketAddr::new(it.address, it.protocol_port))));
            let place = format!("{}of load balancer {}", at.unwrap_or_default(), known.id());
            self.unknown.push(UnknownObject {
                balancer: known.id(),
                of,
                id: object.id,
                place,
                obstacle: None,
            });
        }
    }

    /// Keeps the rows' floating IPs up to date, since their owners can still move them. A router answers for
    /// each address in its load balancers, so a row that kept one would take the traffic of its next owner.
    fn follow_floating_ips(&mut self, id: Uuid) {
        let nb = &self.inputs.nb.rows;
        for OvnRow { row, .. } in nb.rows_of(id) {
            let mut ids = IdsWriter { old: &row.external_ids, new: row.external_ids.clone() };
            write_floating_ips(&mut ids, nb);
            if BTreeSet::from_iter(frontend_addresses(&ids.new))
                != BTreeSet::from_iter(frontend_addresses(ids.old))
            {
                self.observe(LbObject::Row(row.clone()));
                self.want(
                    LbObject::Row(BalancerRow { vips: vips(&ids.new), external_ids: ids.new, ..row.clone() }),
                    &[],
                );
            }
        }
    }

    /// Finds a load balancer that Octavia does not know and whose rows have a VIP port of this one. A user can
    /// give their own port to one load balancer after another, and a backup brings back the earlier one.
    pub(crate) fn unknown_holder_of_vip(&self, tree: &BalancerTree) -> Option<Uuid> {
        let Inputs { nb, api, .. } = self.inputs;
        let rows = nb.rows.rows.pick(tree.vip_ports().flat_map(|port| nb.rows.rows_by_vip_port.get(port)));
        let is_unknown = |id: &Uuid| api.balancers.contains_key(id) && api.tree(*id).is_none();
        rows.map(|ovn_row| ovn_row.row.balancer)
            .find(|id| is_unknown(id) && !(self.prune && self.inputs.may_prune(*id)))
    }
}
