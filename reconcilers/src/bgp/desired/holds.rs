//! The removals that are held because a database does not match the node.

use std::collections::BTreeSet;

use ipnet::IpNet;

use super::Desired;
use crate::bgp::notice::Doubt;
use crate::plan::{Plan, Subject};
use crate::state::HostObject;

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Mismatch {
    pub why: String,
    pub holds: Holds,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Holds {
    Everything,
    /// The objects of these addresses, and all objects that are not for one address.
    SharedAnd(BTreeSet<IpNet>),
    Only(BTreeSet<IpNet>),
}

impl Desired {
    /// Says why a database is not believed, if that keeps the node from following it.
    pub fn mismatch(&self, plan: &Plan<HostObject>) -> Option<&str> {
        let Mismatch { why, holds } = self.mismatch.as_ref()?;
        let matters =
            *holds == Holds::Everything || plan.held.iter().any(|it| self.hold(&it.subject).is_some());
        matters.then_some(why)
    }

    /// Says why the undesired objects of this subject must stay.
    pub(crate) fn hold(&self, subject: &Subject) -> Option<&str> {
        let Mismatch { why, holds } = self.mismatch.as_ref()?;
        let is_held = match (holds, subject) {
            // That is a doubt, which the differ knows of already.
            (Holds::Everything, _) => false,
            (Holds::SharedAnd(prefixes) | Holds::Only(prefixes), Subject::Prefix(prefix)) => {
                prefixes.contains(prefix)
            }
            (Holds::SharedAnd(_), _) => true,
            (Holds::Only(_), _) => false,
        };
        is_held.then_some(why)
    }

    pub(crate) fn distrust(&mut self, why: String) {
        self.doubt = Some(Doubt::Mismatch(why.clone()));
        self.mismatch = Some(Mismatch { why, holds: Holds::Everything });
    }
}
