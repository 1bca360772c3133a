//! Decides which objects are this method's, and in which order they go: its rows and flows, and whatever the underlay
//! has left on the node.

use std::collections::BTreeSet;
use std::net::IpAddr;

use ipnet::IpNet;

use super::bridges::mappings_key;
use super::rows::{self, PROVIDER_PORT};
use crate::bgp::desired::Desired;
use crate::bgp::methods::by_prefix::ByPrefix;
use crate::bgp::methods::method::{Edges, Rules, ours_if};
use crate::bgp::methods::underlay::UnderlayRules;
use crate::bgp::node::Node;
use crate::net::IfName;
use crate::plan::{Action, Change, Owner, Subject};
use crate::state::{Flow, HostObject, Key, LocalRow, LocalTable, Observed};

/// Returns the bridges that either OVN has mapped, or that have one of `external_nics`.
pub(super) fn own_bridges(node: &Node) -> BTreeSet<IfName> {
    let local = node.snapshot.ovs.rows.mappings(&mappings_key(node.settings)).0;
    let node = Node { mappings: &[node.mappings, &local].concat(), ..*node };
    node.bridges_mapped_or_with(|port| node.settings.local_ovn.external_nics.contains(&port))
}

pub(super) struct LocalOvnRules<'a> {
    pub underlay: UnderlayRules<'a>,
    /// The result of [`own_bridges`].
    pub bridges: BTreeSet<IfName>,
}

impl Rules for LocalOvnRules<'_> {
    fn owner(&self, object: &HostObject) -> Owner {
        match object {
            HostObject::LocalRow(row) => row_owner(row, self.underlay.desired, self.underlay.node.host),
            HostObject::Flow(flow)
                if flow.cookie == Flow::COOKIE && self.bridges.contains(&flow.key.bridge) =>
            {
                Owner::Ours
            }
            _ => self.underlay.owner(object),
        }
    }

    fn announces(&self, object: &HostObject) -> Option<IpNet> {
        self.underlay.announces(object)
    }

    /// Also puts a withdrawal before the removal of the rows that served it, and a row before the one that holds it.
    fn order(&self, actions: &[Action<HostObject>]) -> Edges {
        let (mut by_prefix, mut shared) = (ByPrefix::default(), Vec::new());
        for (at, action) in actions.iter().enumerate() {
            let Change::Remove(HostObject::LocalRow(row)) = &action.change else { continue };
            match rows::prefix_of(row) {
                Some(prefix) => by_prefix.insert(prefix, at),
                None => shared.push((row.table, at)),
            }
        }
        let mut edges = self.underlay.order(actions);
        for (at, action) in actions.iter().enumerate() {
            if let Change::Add(HostObject::LocalRow(new)) = &action.change {
                // A port that moves to another switch cannot have its name twice.
                let is_namesake = |first: &usize| matches!(actions[*first].change.object(), HostObject::LocalRow(old) if (old.table, old.id()) == (new.table, new.id()));
                let namesakes = shared.iter().map(|(_, first)| *first).filter(is_namesake);
                edges.extend(namesakes.map(|first| (first, at)));
            }
            let Change::Remove(old) = &action.change else { continue };
            let mut then: Vec<_> = match (self.announces(old), old) {
                (Some(prefix), _) => by_prefix.covering(prefix).collect(),
                (None, HostObject::LocalRow(row)) if row.table == LocalTable::StaticRoute => row
                    .values("nexthop")
                    .flat_map(str::parse::<IpAddr>)
                    .flat_map(|via| by_prefix.exactly(via.into()))
                    .collect(),
                (None, HostObject::LocalRow(_)) => Vec::new(),
                _ => continue,
            };
            let holds = |table: &LocalTable| !matches!(old, HostObject::LocalRow(row) if row.table <= *table);
            then.extend(shared.iter().filter(|(table, _)| holds(table)).map(|(_, then)| then));
            edges.extend(then.into_iter().map(|then| (at, then)));
        }
        edges
    }

    fn subject(&self, object: &HostObject) -> Option<Subject> {
        let HostObject::LocalRow(row) = object else { return None };
        Some(rows::prefix_of(row).map_or_else(rows::subject, Subject::Prefix))
    }

    fn is_repair(&self, observed: &HostObject, desired: &HostObject) -> bool {
        match desired {
            HostObject::LocalRow(row) => row.table != LocalTable::MacBinding,
            _ => self.underlay.is_repair(observed, desired),
        }
    }

    fn steered_by(&self, flow: &Flow) -> Option<IpNet> {
        flow.key.matches.ip_dst
    }
}

/// Decides whose a row is. One that has our mark is ours, and one that has a name which we want is shared.
fn row_owner(row: &LocalRow, desired: &Desired, host: &Observed) -> Owner {
    if row.table == LocalTable::MacBinding {
        // The table has no place for a mark.
        return ours_if(row.values("logical_port").eq([PROVIDER_PORT]), Owner::Foreign);
    }
    if desired.objects.get(&Key::LocalRow(row.key().into())).is_some() {
        return Owner::Shared;
    }
    if row.values(LocalRow::MARK).next().is_none() {
        return Owner::Foreign;
    }
    let id = row.id();
    let is_held = |other: &LocalRow| {
        other.table.parent().is_some_and(|(table, _)| table == row.table)
            && other.parent.as_ref() == Some(&id)
    };
    let is_lost = |object: &HostObject| matches!(object, HostObject::LocalRow(other) if is_held(other) && row_owner(other, desired, host) != Owner::Ours);
    let is_holder = matches!(row.table, LocalTable::Router | LocalTable::Switch | LocalTable::RouterPort);
    let remark = "it is not needed, but holds rows that are not ours";
    ours_if(!is_holder || !host.objects.iter().any(is_lost), Owner::ForeignReported(remark.into()))
}
