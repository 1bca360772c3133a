//! Decides which objects are this method's. It can serve a node that has an underlay too, so it takes only the kinds
//! of object that it would make itself.

use ipnet::IpNet;

use super::order::order;
use crate::bgp::methods::method::{Edges, Rules};
use crate::bgp::methods::underlay::UnderlayRules;
use crate::plan::{Action, Owner};
use crate::state::{HostObject, Statement};

pub(super) struct StretchedRules<'a>(pub UnderlayRules<'a>);

impl Rules for StretchedRules<'_> {
    fn owner(&self, object: &HostObject) -> Owner {
        match object {
            HostObject::Link(_)
            | HostObject::Route(_)
            | HostObject::Statement(Statement::RouterId { .. }) => self.0.owner(object),
            _ => Owner::Foreign,
        }
    }

    fn announces(&self, object: &HostObject) -> Option<IpNet> {
        self.0.announces(object)
    }

    fn order(&self, actions: &[Action<HostObject>]) -> Edges {
        [self.0.order(actions), order(actions)].concat()
    }

    fn routes_provider_subnets(&self) -> bool {
        true
    }
}
