//! Explains why a load balancer is, or is not, in service.

use std::collections::BTreeSet;
use std::fmt;
use std::net::IpAddr;

use serde::Serialize;
use uuid::Uuid;

use super::desired::{Job, LbObject, Planner};
use super::read::{Inputs, OctaviaState, OvnRow, frontend_addresses};
use crate::openstack::{BalancerTree, Listener};
use crate::text::printable;

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Explanation {
    pub id: Uuid,
    /// True if OVN now has a row that is attached and leads to a backend.
    pub in_service: bool,
    pub summary: String,
    /// The rows, checks, attachments and ports that are desired.
    pub desired: Vec<String>,
    /// What each listener and member does, and why.
    pub children: Vec<String>,
    /// The changes that are still to be made.
    pub changes: Vec<String>,
    pub waiting: BTreeSet<String>,
    pub warnings: Vec<String>,
}

impl Inputs {
    /// Returns the load balancers that have `address` as a VIP or as a VIP's floating IP.
    pub fn balancers_at(&self, address: IpAddr) -> Vec<Uuid> {
        let has_row =
            |id| self.nb.rows.rows_of(id).any(|s| frontend_addresses(&s.row.external_ids).contains(&address));
        let has_vip = |id| self.api.tree(id).is_some_and(|tree| tree.balancer.vip_address == Some(address));
        self.balancers().into_iter().filter(|id| has_row(*id) || has_vip(*id)).collect()
    }
}

pub fn explain(inputs: &Inputs, id: Uuid) -> Explanation {
    let planner = Planner::new(inputs, [Job::Balancer(id)], false);
    let plan = planner.plan();
    let nb = &inputs.nb.rows;
    let has_backend =
        |it: &&OvnRow| it.row.role.serves() && it.row.vips.values().any(|list| !list.is_empty());
    let in_service = nb.rows_of(id).filter(has_backend).any(|it| nb.attached(it.uuid).next().is_some())
        && planner.unreachable.len() < nb.main_rows_of(id).count();
    let summary = match inputs.api.balancers.get(&id) {
        Some(OctaviaState::Found(tree)) => {
            let common = &tree.balancer.common;
            let disabled = if common.admin_state_up { "" } else { ", and it is disabled" };
            format!("Octavia shows {} and {}{disabled}", common.provisioning_status, common.operating_status)
        }
        Some(OctaviaState::NotFound { .. }) => "Octavia does not have it".to_owned(),
        None if inputs.api.listed => "Octavia does not list it for this provider".to_owned(),
        Some(OctaviaState::Unreadable(_)) | None => "it could not be read from Octavia".to_owned(),
    };
    let is_part = |object: &&LbObject| !matches!(object, LbObject::Status(_) | LbObject::Prerequisite { .. });
    Explanation {
        id,
        in_service,
        summary,
        desired: planner.wanted.objects().filter(is_part).map(ToString::to_string).collect(),
        children: inputs.api.tree(id).map(|tree| children(&planner, tree)).unwrap_or_default(),
        changes: plan.actions.iter().map(|action| action.change.to_string()).collect(),
        waiting: plan.waiting.iter().map(|waiting| waiting.why.to_string()).collect(),
        warnings: planner.all_warnings().collect(),
    }
}

fn children(planner: &Planner, tree: &BalancerTree) -> Vec<String> {
    let listeners = tree.listeners.iter().map(|listener| {
        let Listener { common, protocol, protocol_port, .. } = listener;
        let state = match listener.default_pool_id.and_then(|id| tree.pool(id)) {
            _ if !common.admin_state_up => "it is disabled",
            None => "it has no pool",
            Some(branch) if !branch.pool.common.admin_state_up => "its pool is disabled",
            Some(branch) if branch.enabled_members().next().is_none() => "its pool has no enabled member",
            Some(_) => "it leads to its pool",
        };
        let ranges = listener.allowed_cidrs.as_ref().filter(|ranges| !ranges.is_empty());
        let clients = ranges.map(|it| format!(", for clients in {}", it.join(", "))).unwrap_or_default();
        format!("listener {} on {protocol} port {protocol_port}: {state}{clients}", common.id)
    });
    let members = tree.members().filter_map(|member| {
        let state = planner.member_states.get(&member.common.id)?;
        let share = match (member.is_backup(), planner.listed_members.contains(&member.common.id)) {
            (true, true) => ", a backup in service".to_owned(),
            (true, false) => ", a backup that stands by".to_owned(),
            (false, _) if member.weight() > 1 => format!(", weight {}", member.weight()),
            (false, _) => String::new(),
        };
        Some(format!("member {} at {}{share}: {state}", member.common.id, member.backend()))
    });
    listeners.chain(members).collect()
}

impl fmt::Display for Explanation {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let verdict = if self.in_service { "in service" } else { "not in service" };
        writeln!(f, "load balancer {} is {verdict}: {}", self.id, self.summary)?;
        let lines = self.children.iter().chain(&self.desired).map(|line| ("", line));
        let lines = lines.chain(self.changes.iter().map(|line| ("to do: ", line)));
        let lines = lines.chain(self.waiting.iter().map(|line| ("waiting: ", line)));
        let mut lines = lines.chain(self.warnings.iter().map(|line| ("warning: ", line)));
        lines.try_for_each(|(label, line)| writeln!(f, "  {label}{}", printable(line)))
    }
}
