//! Says what another configuration would change on each chassis.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use ipnet::IpNet;
use itertools::{EitherOrBoth, Itertools};

use super::databases::Databases;
use super::finding::Finding;
use super::share::Share;
use super::summary::Overview;
use crate::bgp::select::{Exclusion, Outcome, Reason};
use crate::settings::Settings;
use crate::vpn::Vni;

pub struct Preview {
    /// The chassis on which something would change, in the order of their names.
    pub chassis: Vec<ChassisChanges>,
    /// The findings that only the other configuration has.
    pub findings: Vec<Finding>,
    /// With both configurations, every chassis announces the same.
    pub is_cloud_wide: bool,
}

pub struct ChassisChanges {
    pub name: Arc<str>,
    /// They are in the order of their prefixes.
    pub changes: Arc<[(IpNet, Change)]>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Change {
    Announced(Reason),
    /// It has the reason for which the prefix is announced now, and the cause that would keep it out.
    Withdrawn(Reason, Option<Exclusion>),
    /// The prefix stays, with other attributes.
    Changed {
        from: Reason,
        to: Reason,
    },
}

impl Change {
    /// Returns the reason that the prefix would have, or for a withdrawal the one that it has.
    pub fn reason(&self) -> &Reason {
        let (Self::Announced(reason) | Self::Withdrawn(reason, _) | Self::Changed { to: reason, .. }) = self;
        reason
    }

    pub fn vni(&self) -> Option<Vni> {
        self.reason().vni()
    }
}

impl Overview {
    /// Compares this overview with the one that other settings give for the same databases.
    pub fn preview(&self, databases: &Databases, settings: &Settings, now: Duration) -> Preview {
        let other = self.with_settings(databases, settings, now);
        let is_cloud_wide = self.is_cloud_wide() && other.is_cloud_wide();
        let (mut chassis, mut last) = (Vec::new(), None);
        for (at, member) in self.survey.roster.members.iter().enumerate() {
            let same = last.take().filter(|_| is_cloud_wide);
            let changes =
                same.unwrap_or_else(|| changes(self.survey.share_at(at), other.survey.share_at(at)));
            if !changes.is_empty() {
                chassis.push(ChassisChanges { name: member.chassis.name.clone(), changes: changes.clone() });
            }
            last = Some(changes);
        }
        let known: BTreeSet<_> = self.findings.iter().map(Finding::rank).collect();
        let findings = other.findings.into_iter().filter(|it| !known.contains(&it.rank())).collect();
        Preview { chassis, findings, is_cloud_wide }
    }
}

fn changes(old: &Share, new: &Share) -> Arc<[(IpNet, Change)]> {
    let wired = new.wired.iter().filter_map(|(prefix, it)| match &it.status {
        Outcome::LeftOut(cause) => Some((*prefix, (&it.origin, cause))),
        _ => None,
    });
    let causes =
        new.left_out.iter().map(|it| (it.prefix, (&it.origin, &it.cause))).chain(wired).into_group_map();
    // A reader does not look at the hosts of a subnet that is refused, so theirs is the subnet's cause.
    let cause = |prefix, reason: &Reason| {
        let around = std::iter::successors(Some(prefix), IpNet::supernet).filter_map(|it| causes.get(&it));
        around
            .flatten()
            .find(|(it, _)| it.gateway == reason.origin.gateway)
            .map(|(_, cause)| (*cause).clone())
    };
    let key = |(prefix, reason): &(IpNet, Reason)| (*prefix, reason.vni());
    let change = |pair: EitherOrBoth<&(IpNet, Reason)>| match pair {
        EitherOrBoth::Left((prefix, old)) => {
            Some((*prefix, Change::Withdrawn(old.clone(), cause(*prefix, old))))
        }
        EitherOrBoth::Right((prefix, new)) => Some((*prefix, Change::Announced(new.clone()))),
        EitherOrBoth::Both((prefix, old), (_, new)) => (old.attributes() != new.attributes())
            .then(|| (*prefix, Change::Changed { from: old.clone(), to: new.clone() })),
    };
    old.announced
        .iter()
        .merge_join_by(&new.announced, |a, b| key(a).cmp(&key(b)))
        .filter_map(change)
        .collect()
}
