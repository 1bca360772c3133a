//! The parts of FRR's policy: our route maps, and the options of a `redistribute` line.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::net::{Family, IfName};

/// Returns the name of a family's route map, which is also that of its prefix list.
pub fn policy_name(family: Family) -> &'static str {
    match family {
        Family::Ipv4 => "ovn-reconciler-ipv4",
        Family::Ipv6 => "ovn-reconciler-ipv6",
    }
}

/// Returns the word by which FRR's commands name a family.
pub(super) fn keyword(family: Family) -> &'static str {
    match family {
        Family::Ipv4 => "ip",
        Family::Ipv6 => "ipv6",
    }
}

/// A line in an entry of our route map.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, strum::EnumDiscriminants)]
#[serde(rename_all = "snake_case")]
#[strum_discriminants(name(ClauseKind), derive(PartialOrd, Ord))]
pub enum MapClause {
    MatchInterface(IfName),
    /// It matches our prefix list.
    MatchPrefixList,
    SetMetric(u32),
    Call(Arc<str>),
}

impl MapClause {
    pub(super) fn line(&self, family: Family) -> String {
        match self {
            Self::MatchInterface(device) => format!("match interface {device}"),
            Self::MatchPrefixList => {
                format!("match {} address prefix-list {}", keyword(family), policy_name(family))
            }
            Self::SetMetric(metric) => format!("set metric {metric}"),
            Self::Call(map) => format!("call {map}"),
        }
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

/// What follows the source in a `redistribute` line.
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
    /// Observed only, and only of the operator's route map.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub map_quirk: Option<MapQuirk>,
}

impl RedistributeOptions {
    pub fn with_our_map(family: Family) -> Self {
        Self { route_map: Some(policy_name(family).into()), ..Self::default() }
    }

    /// Returns the route map, if it is ours.
    pub fn our_map(&self) -> Option<&str> {
        self.route_map.as_deref().filter(|_| !self.customised)
    }
}
