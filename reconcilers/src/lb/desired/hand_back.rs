//! Puts load balancers into the form that ovn-octavia-provider can manage, and says what each loses by that.
//!
//! That provider takes the first row of each protocol and builds `vips` again from its `external_ids`. It would
//! leave every other row behind, and an ACL that is left would hit the next owner of a floating IP.

use std::collections::BTreeSet;
use std::fmt;

use serde::Serialize;
use uuid::Uuid;

use super::{Backend, Health, Job, LbObject, Mode, Planner, SourceRanges};
use crate::lb::believed::{listeners_in, monitor_port_name};
use crate::lb::read::{Inputs, Role};
use crate::openstack::{BalancerTree, Member, PROVIDERS, PoolTree};
use crate::plan::Change;
use crate::text::printable;

/// What handing back means for one load balancer.
#[derive(Default, Serialize)]
pub struct HandBack {
    pub id: Uuid,
    /// What it does now, and will not do afterwards.
    pub losses: Vec<String>,
    /// Why it is left as it is.
    pub obstacle: Option<String>,
    /// Those of the northbound database make one transaction. The requests to Neutron follow it.
    #[serde(serialize_with = "as_text")]
    pub changes: Vec<Change<LbObject>>,
    /// The statements that take out of Octavia's database what ovn-octavia-provider does not accept.
    pub sql: Vec<String>,
}

fn as_text<S: serde::Serializer>(changes: &[Change<LbObject>], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_seq(changes.iter().map(ToString::to_string))
}

impl BalancerTree {
    /// Returns the tree as ovn-octavia-provider understands it.
    pub(crate) fn without_extensions(mut self) -> Self {
        self.listeners.iter_mut().for_each(|listener| listener.allowed_cidrs = None);
        for member in self.pools.iter_mut().flat_map(|branch| &mut branch.members) {
            (member.weight, member.backup) = (None, None);
            (member.monitor_address, member.monitor_port, member.monitor_subnet_id) = (None, None, None);
        }
        self
    }
}

/// Returns the load balancers that need anything done or said. Without `may_open`, one that has source ranges is
/// left as it is.
pub fn hand_back(inputs: &Inputs, may_open: bool) -> Vec<HandBack> {
    let all = inputs.balancers().into_iter().map(|id| HandBack::of(inputs, id, may_open));
    all.filter(|it| it.obstacle.is_some() || it.losses.len() + it.changes.len() + it.sql.len() > 0).collect()
}

impl HandBack {
    fn of(inputs: &Inputs, id: Uuid, may_open: bool) -> Self {
        let nb = &inputs.nb.rows;
        let plan = Planner::in_mode(inputs, [Job::Balancer(id)], Mode::HandBack).plan();
        let waits = plan.waiting.iter().find(|it| !matches!(it.object, LbObject::Status(_)));
        let waits = waits.map(|it| format!("{}; run apply first", it.why));
        let Some(known) = inputs.api.tree(id) else {
            let has_more =
                nb.groups_of(id).next().is_some() || nb.rows_of(id).any(|it| !it.row.role.is_main());
            let unknown = "Octavia does not know it; restore its record, or remove it with apply --prune";
            let is_unread = inputs.api.not_found().all(|other| other != id);
            let obstacle = waits.filter(|_| is_unread).or(has_more.then(|| unknown.to_owned()));
            return Self { id, obstacle, ..Self::default() };
        };
        let tree = inputs.with_unknown_children(known);
        let (ranges, vips) =
            (SourceRanges::of(&tree.listeners), Vec::from_iter(tree.vips().map(|(vip, _)| vip)));
        // Octavia still shows the ranges of a load balancer that has been handed back.
        let mut noted =
            nb.main_rows_of(id).flat_map(|it| listeners_in(&it.row)).map(|(it, _)| it.allowed_cidrs);
        let is_opened = nb.main_rows_of(id).next().is_some() && noted.all(|ranges| ranges.is_none());
        let is_closed = !is_opened && (!ranges.failed.is_empty() || ranges.denies_any(&vips));

        let mut losses =
            Vec::from_iter(is_closed.then(|| "its allowed_cidrs: every client is served".to_owned()));
        losses.extend(tree.pools.iter().flat_map(pool_losses));
        let health = Health::of(inputs, &tree);
        for (member, _) in health.probes.iter().filter(|(_, probes)| probes.own.is_none()) {
            losses.push(format!(
                "member {member}: its probes, as an allowed address pair; it may get no traffic"
            ));
        }
        for subnet in
            &tree.monitored_subnets() - &tree.as_ref().clone().without_extensions().monitored_subnets()
        {
            losses.push(format!(
                "its use of port {}: delete that unless another probes from it",
                monitor_port_name(subnet)
            ));
        }
        for row in nb.rows_of(id).map(|it| &it.row) {
            losses.extend(
                row_loss(row.role).zip(row.protocol).map(|(loss, protocol)| format!("{protocol}: {loss}")),
            );
        }
        let obstacle = if known.is_pending() {
            Some("a request for it is pending; run apply first".to_owned())
        } else if is_closed && !may_open {
            Some(
                "everyone could connect to it; remove its allowed_cidrs, or give --open-to-everyone"
                    .to_owned(),
            )
        } else {
            waits
        };
        let changes = plan.actions.into_iter().map(|action| action.change);
        let changes = changes.filter(|it| {
            let is_release = matches!(it.object(), LbObject::Refresh { .. });
            obstacle.is_none() && (is_release || Backend::of(it.object()) == Backend::Northbound)
        });
        let (changes, sql) =
            (changes.collect(), if obstacle.is_none() { sql(known, &tree) } else { Vec::new() });
        Self { id, losses, obstacle, changes, sql }
    }
}

fn pool_losses(branch: &PoolTree) -> Vec<String> {
    let (id, members) = (branch.pool.common.id, || branch.enabled_members());
    let weights: BTreeSet<_> = members().map(Member::weight).collect();
    let is_diverted = members().any(|member| member.diverted_probe().is_some());
    let has_disabled_monitor = branch.monitor.is_some() && branch.enabled_monitor().is_none();
    let losses = [
        (
            weights.len() > 1 || weights.contains(&0),
            "its weights: members get equal shares, also those of weight 0",
        ),
        (members().any(Member::is_backup), "its backups: they get a full share"),
        (
            is_diverted && branch.monitor.is_some(),
            "monitor_address and monitor_port: each member's service is probed",
        ),
        (has_disabled_monitor, "updates of its disabled monitor: enable or delete that first"),
    ];
    losses.into_iter().filter(|(is_lost, _)| *is_lost).map(|(_, loss)| format!("pool {id}: {loss}")).collect()
}

fn row_loss(role: Role) -> Option<&'static str> {
    match role {
        Role::Main => None,
        Role::BySource => Some("an algorithm for each pool: all hash by source address"),
        Role::Probes => Some("probes of members that do not serve: a member gets traffic until it fails one"),
        Role::Draining => Some("draining: connections from outside to disabled and removed members hang"),
    }
}

/// `placed` is `known` with its members' subnets. Only ids and fixed words go into a statement.
fn sql(known: &BalancerTree, placed: &BalancerTree) -> Vec<String> {
    let set = |table, column, value: &dyn fmt::Display, id: Uuid| {
        format!("UPDATE {table} SET {column} = '{value}' WHERE id = '{id}';")
    };
    let is_renamed = known.balancer.provider != PROVIDERS[0];
    let mut all =
        Vec::from_iter(is_renamed.then(|| set("load_balancer", "provider", &PROVIDERS[0], known.id())));
    let listeners = known.listeners.iter().filter(|it| it.is_https).map(|it| ("listener", it.common.id));
    let pools =
        known.pools.iter().map(|it| &it.pool).filter(|it| it.is_https).map(|it| ("pool", it.common.id));
    all.extend(listeners.chain(pools).map(|(table, id)| set(table, "protocol", &"TCP", id)));
    // That provider refuses each request that repeats one of these, and its sync tool stops at them.
    for pool in known.pools.iter().map(|it| &it.pool).filter(|it| it.lb_algorithm == "ROUND_ROBIN") {
        all.push(set("pool", "lb_algorithm", &"SOURCE_IP_PORT", pool.common.id));
    }
    for listener in
        known.listeners.iter().filter(|it| it.allowed_cidrs.iter().any(|ranges| !ranges.is_empty()))
    {
        all.push(format!("DELETE FROM listener_cidr WHERE listener_id = '{}';", listener.common.id));
    }
    for member in known.members().filter(|it| it.monitor_address.is_some() || it.monitor_port.is_some()) {
        let id = member.common.id;
        all.push(format!("UPDATE member SET monitor_address = NULL, monitor_port = NULL WHERE id = '{id}';"));
    }
    let unplaced: BTreeSet<_> =
        known.members().filter(|it| it.subnet_id.is_none()).map(|it| it.common.id).collect();
    for member in placed.members().filter(|member| unplaced.contains(&member.common.id)) {
        let elsewhere = member.subnet_id.filter(|subnet| Some(*subnet) != known.balancer.vip_subnet_id);
        all.extend(elsewhere.map(|subnet| set("member", "subnet_id", &subnet, member.common.id)));
    }
    all
}

impl fmt::Display for HandBack {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let verdict =
            self.obstacle.as_ref().map(|why| format!(" is left as it is: {why}")).unwrap_or_default();
        writeln!(f, "load balancer {}{}", self.id, printable(&verdict))?;
        let losses = self.losses.iter().map(|loss| format!("loses {loss}"));
        let mut lines = losses.chain(self.changes.iter().map(ToString::to_string));
        lines.try_for_each(|line| writeln!(f, "  {}", printable(&line)))
    }
}
