//! The order in which the rows of the node's own OVN are removed.

use std::net::IpAddr;

use ipnet::IpNet;

use super::rows::prefix_of;
use crate::bgp::methods::by_prefix::ByPrefix;
use crate::bgp::methods::method::Edges;
use crate::plan::{Action, Change};
use crate::state::{HostObject, LocalTable};

/// Puts a withdrawal before the removal of the rows that served it, and a row before the one that holds it.
pub(super) fn order(
    actions: &[Action<HostObject>],
    announces: impl Fn(&HostObject) -> Option<IpNet>,
) -> Edges {
    let (mut by_prefix, mut shared) = (ByPrefix::default(), Vec::new());
    for (at, action) in actions.iter().enumerate() {
        let Change::Remove(HostObject::LocalRow(row)) = &action.change else { continue };
        match prefix_of(row) {
            Some(prefix) => by_prefix.insert(prefix, at),
            None => shared.push((row.table, at)),
        }
    }
    let mut edges = Vec::new();
    for (at, action) in actions.iter().enumerate() {
        if let Change::Add(HostObject::LocalRow(new)) = &action.change {
            // A port that moves to another switch cannot have its name twice.
            let is_namesake = |first: &usize| matches!(actions[*first].change.object(), HostObject::LocalRow(old) if (old.table, old.id()) == (new.table, new.id()));
            edges.extend(shared.iter().map(|(_, first)| *first).filter(is_namesake).map(|first| (first, at)));
        }
        let Change::Remove(old) = &action.change else { continue };
        let mut then: Vec<_> = match (announces(old), old) {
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
