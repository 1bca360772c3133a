//! The members of one group in order of priority, and the record of who was moved down from where.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::sync::Arc;

use itertools::Itertools;
use serde::Serialize;
use uuid::Uuid;

use crate::db::Row;
use crate::plan::{Comparison, Object};

/// Neutron adds a chassis at the lowest priority less one, and the schema has no negative ones.
const LOWEST_PRIORITY: i64 = 1;
const HIGHEST_PRIORITY: i64 = 32767;

/// The table that holds a group's members.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub(super) enum Scheme {
    /// The group is a row of `HA_Chassis_Group`, which holds the record.
    #[serde(rename = "HA_Chassis")]
    HaChassis,
    /// The group is a router port. Neutron replaces a port's `external_ids` whenever it updates the port, so each
    /// member holds a copy of the record.
    #[serde(rename = "Gateway_Chassis")]
    GatewayChassis,
}

impl Scheme {
    /// Returns the group's table, its column of members, and the members' table.
    pub fn tables(self) -> (&'static str, &'static str, &'static str) {
        match self {
            Self::HaChassis => ("HA_Chassis_Group", "ha_chassis", "HA_Chassis"),
            Self::GatewayChassis => ("Logical_Router_Port", "gateway_chassis", "Gateway_Chassis"),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub(super) struct Member {
    #[serde(skip)]
    pub row: Uuid,
    pub chassis: Arc<str>,
    pub priority: i64,
}

/// Why a member is below its rank. Members are sorted in this order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Cause {
    /// It was next in line when another member was drained, and could not take over.
    PassedOver,
    Drained,
}

impl Cause {
    /// A key of `external_ids` is this and the name of a chassis.
    fn prefix(self) -> &'static str {
        match self {
            Self::PassedOver => "ovn-reconciler:passed-over:",
            Self::Drained => "ovn-reconciler:drained:",
        }
    }

    pub fn key(self, chassis: &str) -> String {
        format!("{}{chassis}", self.prefix())
    }

    /// Splits a key of a record into its cause and its chassis.
    pub fn of_key(key: &str) -> Option<(Self, &str)> {
        [Self::PassedOver, Self::Drained]
            .into_iter()
            .find_map(|it| Some((it, key.strip_prefix(it.prefix())?)))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub(super) struct Demotion {
    pub cause: Cause,
    /// The member's place, from 1, in the order that the group has when nobody is drained.
    pub rank: usize,
}

pub(super) type Record = BTreeMap<Arc<str>, Demotion>;

/// Reads the entries of a record. A rank that is no number puts its member last.
pub(super) fn record_in(row: &Row) -> impl Iterator<Item = (Arc<str>, Demotion)> {
    row.entries("external_ids").filter_map(|(key, value)| {
        let (cause, chassis) = Cause::of_key(key)?;
        Some((chassis.into(), Demotion { cause, rank: value.parse().unwrap_or(usize::MAX) }))
    })
}

/// Selects the keys that [`drained_in`] needs, in a [`Column`](crate::db::Column).
pub(crate) const ANY_DRAINED: &str = "ovn-reconciler:drained:*";

/// Lists the chassis that a row's record has as drained.
pub(crate) fn drained_in(row: &Row) -> impl Iterator<Item = Arc<str>> {
    record_in(row).filter(|(_, it)| it.cause == Cause::Drained).map(|(chassis, _)| chassis)
}

/// The object of a drain's plan.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Ranking {
    pub(super) uuid: Uuid,
    pub(super) name: Arc<str>,
    #[serde(rename = "table")]
    pub(super) scheme: Scheme,
    /// The one that OVN prefers comes first.
    pub(super) members: Vec<Member>,
    pub(super) record: Record,
}

impl Ranking {
    pub(super) fn chassis(&self) -> impl Iterator<Item = &Arc<str>> {
        self.members.iter().map(|member| &member.chassis)
    }

    pub(super) fn has(&self, chassis: &str) -> bool {
        self.chassis().any(|member| **member == *chassis)
    }

    pub(super) fn cause(&self, chassis: &str) -> Option<Cause> {
        self.record.get(chassis).map(|demotion| demotion.cause)
    }

    pub(super) fn is_drained(&self, chassis: &str) -> bool {
        self.cause(chassis) == Some(Cause::Drained)
    }

    /// Returns the order that the group has when nobody is drained. A recorded chassis keeps its place in it even
    /// while it is no member, so that ranks mean the same in whatever order drains begin and end.
    fn usual_order(&self) -> Vec<Arc<str>> {
        let mut order =
            self.chassis().filter(|it| !self.record.contains_key(*it)).unique().cloned().collect_vec();
        for (chassis, demotion) in self.record.iter().sorted_by_key(|(_, demotion)| demotion.rank) {
            order.insert(demotion.rank.saturating_sub(1).min(order.len()), chassis.clone());
        }
        order
    }

    /// Records a member's usual rank, before it is moved down.
    fn note(&mut self, chassis: &Arc<str>, cause: Cause) {
        let rank = self.usual_order().iter().take_while(|other| *other != chassis).count() + 1;
        let entry = self.record.entry(chassis.clone()).or_insert(Demotion { cause, rank });
        entry.cause = entry.cause.max(cause);
    }

    /// Moves a standby behind every member that is not drained. The order of the others stays.
    pub(super) fn without_standby(mut self, chassis: &Arc<str>) -> Self {
        self.note(chassis, Cause::Drained);
        let last = self.members.iter().rposition(|member| !self.is_drained(&member.chassis)).unwrap_or(0);
        let places = self.members.iter().enumerate();
        let order = places.sorted_by_key(|(at, member)| match member.chassis == *chassis {
            true => (last.max(*at), true),
            false => (*at, false),
        });
        let order = order.map(|(_, member)| member.clone()).collect();
        self.in_order(order)
    }

    /// Moves `chassis` down, and with it those of `unfit` that OVN would prefer to `heir`.
    pub(super) fn handed_over(
        mut self,
        chassis: &Arc<str>,
        heir: &Arc<str>,
        unfit: &BTreeSet<Arc<str>>,
    ) -> Self {
        self.note(chassis, Cause::Drained);
        let line = self.chassis().sorted_by_key(|member| self.cause(member));
        let ahead = line.take_while(|member| *member != heir).filter(|it| unfit.contains(*it)).cloned();
        ahead.collect_vec().iter().for_each(|member| self.note(member, Cause::PassedOver));
        let place =
            |member: &Member| self.cause(&member.chassis).map(|cause| (cause, member.chassis != *heir));
        let order = self.members.iter().cloned().sorted_by_key(place).collect();
        self.in_order(order)
    }

    /// Gives a chassis that is no member the row of the last one that is not recorded.
    pub(super) fn seat(&mut self, chassis: &Arc<str>) {
        let last = self.members.iter().rposition(|member| !self.record.contains_key(&member.chassis));
        if let Some(at) = last.filter(|_| !self.has(chassis)) {
            self.members[at].chassis = chassis.clone();
        }
    }

    /// Gives a drained chassis its rank. Those that were passed over get theirs with the last one.
    pub(super) fn restored(mut self, chassis: &str) -> Self {
        let usual = self.usual_order();
        self.record.remove(chassis);
        if !self.record.values().any(|demotion| demotion.cause == Cause::Drained) {
            self.record.clear();
        }
        let place =
            |it: &Member| (self.cause(&it.chassis), usual.iter().position(|name| *name == it.chassis));
        let order = self.members.iter().cloned().sorted_by_key(place).collect();
        self.in_order(order)
    }

    /// Hands the present priorities out in a new order. A tie cannot express an order, and 0 leaves Neutron no room,
    /// so those are changed by as little as will do.
    fn in_order(self, mut order: Vec<Member>) -> Self {
        if order == self.members {
            return self;
        }
        let mut floor = LOWEST_PRIORITY;
        for (member, place) in order.iter_mut().zip(&self.members).rev() {
            member.priority = place.priority.max(floor);
            floor = member.priority.saturating_add(1);
        }
        let mut ceiling = HIGHEST_PRIORITY;
        for member in &mut order {
            member.priority = member.priority.min(ceiling);
            ceiling = member.priority - 1;
        }
        Self { members: order, ..self }
    }

    fn priorities(&self) -> String {
        self.members.iter().map(|member| format!("{}={}", member.chassis, member.priority)).join(" ")
    }
}

impl fmt::Display for Ranking {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "priorities of {}: {}", self.name, self.priorities())?;
        for (chassis, Demotion { cause, rank }) in &self.record {
            let what = if *cause == Cause::Drained { "drained" } else { "passed over" };
            write!(f, ", {chassis} {what} at rank {rank}")?;
        }
        Ok(())
    }
}

impl Object for Ranking {
    type Key = Uuid;

    fn key(&self) -> Uuid {
        self.uuid
    }

    fn compare(&self, observed: &Self) -> Comparison {
        Comparison::update_unless(self == observed)
    }

    fn difference(&self, observed: &Self) -> Option<String> {
        let before = if self.members == observed.members { "the same".into() } else { observed.priorities() };
        Some(format!("{self}  (was: {before})"))
    }
}
