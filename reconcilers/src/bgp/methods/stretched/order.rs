//! The order of this method's removals.

use crate::bgp::methods::by_prefix::ByPrefix;
use crate::bgp::methods::method::Edges;
use crate::plan::{Action, Change};
use crate::state::{HostObject, Route};

/// Withdraws each subnet before the route to its next hop, which it would otherwise outlive.
pub(super) fn order(actions: &[Action<HostObject>]) -> Edges {
    let (mut segments, mut subnets) = (ByPrefix::default(), Vec::new());
    for (at, action) in actions.iter().enumerate() {
        match action.change {
            Change::Remove(HostObject::Route(Route { via: Some(via), .. })) => subnets.push((at, via)),
            Change::Remove(HostObject::Route(route)) => segments.insert(route.to, at),
            _ => {}
        }
    }
    subnets
        .into_iter()
        .flat_map(|(at, via)| segments.covering(via.into()).map(move |then| (at, then)))
        .collect()
}
