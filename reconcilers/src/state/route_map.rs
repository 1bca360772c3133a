//! The parts of FRR's policy: our route maps, and the options of a line that names a route map.

use std::collections::BTreeSet;
use std::sync::Arc;

use derive_more::Display;
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use crate::net::{Asn, Family, IfName};
use crate::rules::Community;
use crate::vpn::Vni;

/// One of our route maps.
#[derive(Clone, Copy, Debug, Display, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum MapName {
    /// Chooses among a family's kernel routes in `bgp_vrf`. Our prefix list has this name too.
    #[display("ovn-reconciler-{_0}")]
    Kernel(Family),
    /// Gives each class its attributes. It denies nothing.
    #[display("ovn-reconciler-attributes")]
    Attributes,
    /// Does the same in a VRF that has dummy devices of its own.
    #[display("ovn-reconciler-attributes-{_0}")]
    AttributesIn(Vni),
    /// Sets what can be set only as the default instance imports a route. It denies nothing.
    #[display("ovn-reconciler-import")]
    Import,
    /// Marks the `network` lines that stand in while a `redistribute` line changes.
    #[display("ovn-reconciler-stand-in")]
    StandIn,
}

impl MapName {
    pub fn parse(name: &str) -> Option<Self> {
        let of_vni = name.rsplit('-').next()?.parse().ok().map(Self::AttributesIn);
        let others =
            Family::BOTH.map(Self::Kernel).into_iter().chain([Self::Attributes, Self::Import, Self::StandIn]);
        others.chain(of_vni).find(|it| name.starts_with("ovn-reconciler-") && it.to_string() == name)
    }
}

/// Returns the word by which FRR's commands name a family.
pub(super) fn keyword(family: Family) -> &'static str {
    match family {
        Family::Ipv4 => "ip",
        Family::Ipv6 => "ipv6",
    }
}

/// A line in an entry of our route maps. The matches sort first.
#[derive(Clone, Debug, Display, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum MapClause {
    #[display("match interface {_0}")]
    MatchInterface(IfName),
    #[display("match {} address prefix-list {}", keyword(*_0), MapName::Kernel(*_0))]
    MatchPrefixList(Family),
    #[display("match metric {_0}")]
    MatchMetric(u32),
    #[display("match tag {_0}")]
    MatchTag(u32),
    #[display("set community {} additive", _0.iter().join(" "))]
    AddCommunities(BTreeSet<Community>),
    #[display("set large-community {} additive", _0.iter().join(" "))]
    AddLargeCommunities(BTreeSet<Community>),
    #[display("set local-preference {_0}")]
    SetLocalPreference(u32),
    #[display("set metric {_0}")]
    SetMetric(u32),
    #[display("set as-path prepend {}", _0.iter().join(" "))]
    Prepend(Vec<Asn>),
    #[display("set tag {_0}")]
    SetTag(u32),
    #[display("call {_0}")]
    Call(Arc<str>),
}

/// A `permit` entry of our route maps. It is written whole, because an entry that lacks its matches takes every route.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct MapEntry {
    pub map: MapName,
    pub sequence: u16,
    pub clauses: BTreeSet<MapClause>,
}

impl MapEntry {
    /// The entry that lets all remaining routes pass.
    pub const LAST: u16 = u16::MAX;

    pub fn new(map: MapName, sequence: u16, clauses: impl IntoIterator<Item = MapClause>) -> Self {
        Self { map, sequence, clauses: clauses.into_iter().collect() }
    }

    /// Tells whether this entry is made first and removed last, and so stands for its whole map.
    pub fn is_whole_map(&self) -> bool {
        self.sequence == Self::LAST && !matches!(self.map, MapName::Kernel(_))
    }
}

/// What keeps a route map from treating a kernel route that calls it as it treats a connected one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum MapQuirk {
    /// A `redistribute` line then denies every route, and a `call` permits each.
    Undefined,
    /// It has `match source-protocol`, or calls a map that has.
    MatchesSource,
}

/// What follows the source in a `redistribute` line, or `import vrf` in a line for its route map.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct RedistributeOptions {
    /// Observed only: the options are the operator's.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub customised: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub route_map: Option<Arc<str>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub metric: Option<u32>,
    /// Observed only, and only of the operator's route map, like the fields after it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub map_quirk: Option<MapQuirk>,
    /// Those of our maps that it calls, itself or through others.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub calls: BTreeSet<MapName>,
    /// Every route that it permits goes through one of those before its metric is changed.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub calls_first: bool,
    /// The sequence number of its first entry that permits a route and calls no other map.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub entry_without_call: Option<u16>,
    /// It has `match interface`, or calls a map of the operator's that has.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub matches_interface: bool,
    /// The same for `set metric`.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub sets_metric: bool,
}

impl RedistributeOptions {
    pub fn with_our_map(map: MapName) -> Self {
        Self { route_map: Some(map.to_string().into()), ..Self::default() }
    }

    /// Returns the route map, if the line is ours.
    pub fn our_map(&self) -> Option<MapName> {
        self.named_map().filter(|_| !self.customised)
    }

    /// Returns the route map if it is ours, whoever has written the line.
    pub fn named_map(&self) -> Option<MapName> {
        MapName::parse(self.route_map.as_deref()?)
    }
}
