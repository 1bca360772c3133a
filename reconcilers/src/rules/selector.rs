//! A rule's `match`, and the facts about an address that it is held against.

use std::collections::BTreeSet;
use std::sync::Arc;

use ipnet::IpNet;
use serde::Serialize;

use crate::net::Family;
use crate::role::Role;

type Names = BTreeSet<Arc<str>>;

/// Every key that has values must hold, and any of its values will do.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Selector {
    pub role: BTreeSet<Role>,
    pub family: BTreeSet<Family>,
    /// They have no host bits.
    pub prefix: BTreeSet<IpNet>,
    pub physnet: Names,
    pub network: Names,
    pub project: Names,
    pub address_scope: Names,
}

/// What OVN says of one key. It is `None` if OVN does not say. An address that has no such value has an empty list,
/// and one with several has any one of them.
pub(crate) type Fact<'a> = Option<&'a [Arc<str>]>;

pub(crate) struct Facts<'a> {
    pub prefix: IpNet,
    pub role: Role,
    pub physnet: Fact<'a>,
    pub network: Fact<'a>,
    pub project: Fact<'a>,
    pub address_scope: Fact<'a>,
}

pub(super) enum Fit {
    No,
    /// All else holds, and it is not known whether this key does.
    Perhaps(&'static str),
    Yes,
}

impl Selector {
    pub(super) fn fit(&self, facts: &Facts) -> Fit {
        if !self.may_match(facts.role, facts.prefix) {
            return Fit::No;
        }
        let mut fit = Fit::Yes;
        let known = [facts.physnet, facts.network, facts.project, facts.address_scope];
        for ((key, wanted), fact) in self.names().into_iter().zip(known).filter(|((_, it), _)| !it.is_empty())
        {
            match fact {
                Some(values) if !values.iter().any(|it| wanted.contains(it)) => return Fit::No,
                Some(values) if values.iter().all(|it| wanted.contains(it)) => {}
                _ => fit = Fit::Perhaps(key),
            }
        }
        fit
    }

    pub fn takes_role(&self, role: Role) -> bool {
        self.role.is_empty() || self.role.contains(&role)
    }

    fn may_match(&self, role: Role, prefix: IpNet) -> bool {
        self.takes_role(role)
            && (self.family.is_empty() || self.family.contains(&Family::of(prefix.addr())))
            && (self.prefix.is_empty() || self.prefix.iter().any(|range| range.contains(&prefix)))
    }

    fn names(&self) -> [(&'static str, &Names); 4] {
        let Self { physnet, network, project, address_scope, .. } = self;
        [("physnet", physnet), ("network", network), ("project", project), ("address_scope", address_scope)]
    }

    /// Lists the ranges that `prefix` and `family` leave between them.
    fn ranges(&self) -> Vec<IpNet> {
        let all = if self.prefix.is_empty() {
            Family::BOTH.map(Family::everything).to_vec()
        } else {
            self.prefix.iter().copied().collect()
        };
        let has_family = |it: &IpNet| self.family.is_empty() || self.family.contains(&Family::of(it.addr()));
        all.into_iter().filter(has_family).collect()
    }

    /// Tells whether `family` rules out every `prefix`.
    pub fn is_contradictory(&self) -> bool {
        self.ranges().is_empty()
    }

    /// Tells whether this matches every address that `other` does.
    pub fn covers(&self, other: &Self) -> bool {
        fn includes<T: Ord>(wide: &BTreeSet<T>, narrow: &BTreeSet<T>) -> bool {
            wide.is_empty() || !narrow.is_empty() && narrow.is_subset(wide)
        }
        let has_ranges = || {
            let own = BTreeSet::from_iter(self.ranges());
            let wider = |range| std::iter::successors(Some(range), IpNet::supernet);
            other.ranges().into_iter().all(|range| wider(range).any(|it| own.contains(&it)))
        };
        includes(&self.role, &other.role)
            && self
                .names()
                .into_iter()
                .zip(other.names())
                .all(|((_, wide), (_, narrow))| includes(wide, narrow))
            && has_ranges()
    }
}
