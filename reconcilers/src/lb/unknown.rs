//! Load balancers that OVN or Neutron has and Octavia does not know, as after Octavia's database was
//! restored. That Octavia lacks one is no request to delete it, so it stays until an operator prunes it.

use std::collections::BTreeSet;
use std::net::{IpAddr, SocketAddr};

use uuid::Uuid;

use super::layout::Writer;
use super::ports::{UNCLAIMED, leftover_vip_ports};
use super::rows::write_floating_ips;
use super::stored::Stored;
use super::{Backend, Draft, Inputs, Kind, LbObject, Port, Row, Tree, vips};
use crate::plan::Change;

const ADVICE: &str = "it is kept; restore Octavia's record, or remove it with apply --prune";

/// The changes that carry out a request to prune one load balancer, rows first. They need no lock: the
/// leader leaves these objects alone, and the transaction is guarded. Probe ports are shared, so they are
/// left to the leader's next audit.
pub fn removals(inputs: &Inputs, balancer: Uuid) -> Vec<Change<LbObject>> {
    let mut draft = Draft::new(inputs).pruning(true);
    draft.balancer(balancer);
    let is_known = inputs.cloud.tree(balancer).is_some();
    let is_ours_to_do = |change: &Change<LbObject>| match change.object() {
        LbObject::Port(port) => !is_known && port.made_for() == Some(balancer),
        object => Backend::of(object) != Backend::Octavia,
    };
    draft.plan().actions.into_iter().map(|action| action.change).filter(is_ours_to_do).collect()
}

impl Draft<'_> {
    /// `confirmed` is whether two audits in a row have not found it.
    pub(super) fn unknown_balancer(&mut self, id: Uuid, confirmed: bool) {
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
            let why = "Octavia does not know it; its port is removed if the next audit finds the same";
            self.wait(id, "everything", why.to_owned());
        } else {
            self.follow_floating_ips(id);
            let fronts = inputs.nb.rows.rows_of(id).flat_map(|stored| vips::fronts(&stored.row.external_ids));
            let held = ports.iter().flat_map(|port| &port.fixed_ips).filter_map(|ip| ip.ip_address);
            let addresses: BTreeSet<_> = fronts.chain(held).collect();
            let place = format!("at {}", Vec::from_iter(addresses.iter().map(IpAddr::to_string)).join(", "));
            let advice =
                obstacle.map_or(ADVICE.to_owned(), |why| format!("it cannot be pruned, because {why}"));
            self.keep(id, Kind::Balancer, id, place, &advice);
        }
    }

    /// Lists the children of `served` that are not in `known`, which is the tree as Octavia has it.
    pub(super) fn unknown_children(&mut self, known: &Tree, served: &Tree) {
        let ids: BTreeSet<_> = known.objects().map(|(_, object)| object.id).collect();
        for (kind, object) in served.objects().filter(|(_, object)| !ids.contains(&object.id)) {
            let listener = served.listeners.iter().find(|listener| listener.common.id == object.id);
            let member = served.members().find(|member| member.common.id == object.id);
            let at = (listener.map(|it| format!("on {} port {} ", it.protocol, it.protocol_port)))
                .or(member.map(|it| format!("at {} ", SocketAddr::new(it.address, it.protocol_port))));
            let place = format!("{}of load balancer {}", at.unwrap_or_default(), known.id());
            self.keep(known.id(), kind, object.id, place, ADVICE);
        }
    }

    /// Floating IPs are Neutron's, and their owners can still move them. A router answers for each address
    /// in its load balancers, so a row that kept one would take the traffic of its next owner.
    fn follow_floating_ips(&mut self, id: Uuid) {
        let nb = &self.inputs.nb.rows;
        for Stored { row, .. } in nb.rows_of(id) {
            let mut ids = Writer { old: &row.external_ids, new: row.external_ids.clone() };
            write_floating_ips(&mut ids, nb);
            if BTreeSet::from_iter(vips::fronts(&ids.new)) != BTreeSet::from_iter(vips::fronts(ids.old)) {
                self.observe(LbObject::Row(row.clone()));
                self.want(
                    LbObject::Row(Row { vips: vips(&ids.new), external_ids: ids.new, ..row.clone() }),
                    &[],
                );
            }
        }
    }

    /// A load balancer that Octavia does not know and whose rows have a VIP port of this one. A user can
    /// give their own port to one load balancer after another, and a backup brings back the earlier one.
    pub(super) fn holder_of_vip(&self, tree: &Tree) -> Option<Uuid> {
        let Inputs { nb, cloud, .. } = self.inputs;
        let rows = nb.rows.rows.pick(tree.vip_ports().flat_map(|port| nb.rows.rows_by_vip_port.get(port)));
        let is_unknown = |id: &Uuid| cloud.balancers.contains_key(id) && cloud.tree(*id).is_none();
        rows.map(|stored| stored.row.balancer).find(|id| is_unknown(id) && !self.prunes(*id))
    }
}

/// Whether these ports were made for a request that Octavia never committed. Rows can be lost, so their
/// absence does not show that; the mark that the plug-in sets, and that no daemon has removed, does.
fn is_failed_create(inputs: &Inputs, id: Uuid, ports: &[&Port]) -> bool {
    let nb = &inputs.nb.rows;
    let has_floating_ip = |port: &Port| {
        port.id.and_then(|id| nb.port(id)).is_some_and(|it| nb.floating_ips_of(it).next().is_some())
    };
    !nb.has_rows(id)
        && ports.iter().all(|port| port.description == UNCLAIMED && !has_floating_ip(port))
        && inputs.is_one_cloud()
}
