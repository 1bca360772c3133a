//! Decides which objects are this method's, and in which order they go. It can serve a node that has an underlay too,
//! so it takes only the kinds of object that it would make itself.

use ipnet::IpNet;

use crate::bgp::methods::by_prefix::ByPrefix;
use crate::bgp::methods::method::{Edges, Rules};
use crate::bgp::methods::underlay::UnderlayRules;
use crate::plan::{Action, Change, Owner};
use crate::state::{HostObject, Route};

pub(super) struct StretchedRules<'a>(pub UnderlayRules<'a>);

impl Rules for StretchedRules<'_> {
    fn owner(&self, object: &HostObject) -> Owner {
        match object {
            HostObject::Link(_) | HostObject::Route(_) | HostObject::Statement(_) => self.0.owner(object),
            _ => Owner::Foreign,
        }
    }

    fn announces(&self, object: &HostObject) -> Option<IpNet> {
        self.0.announces(object)
    }

    /// Also withdraws each subnet before the route to its next hop, which it would otherwise outlive.
    fn order(&self, actions: &[Action<HostObject>]) -> Edges {
        let (mut segments, mut subnets) = (ByPrefix::default(), Vec::new());
        for (at, action) in actions.iter().enumerate() {
            match action.change {
                Change::Remove(HostObject::Route(Route { via: Some(via), .. })) => subnets.push((at, via)),
                Change::Remove(HostObject::Route(route)) => segments.insert(route.to, at),
                _ => {}
            }
        }
        let mut edges = self.0.order(actions);
        for (at, via) in subnets {
            edges.extend(segments.covering(via.into()).map(|then| (at, then)));
        }
        edges
    }

    fn routes_provider_subnets(&self) -> bool {
        true
    }
}
