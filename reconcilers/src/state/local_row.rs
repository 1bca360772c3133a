//! A row in the Northbound database of the node's own OVN.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use itertools::Itertools;
use serde::{Deserialize, Serialize};
use strum::EnumIter;

use crate::plan::Comparison;

#[derive(Clone, Copy, Debug, EnumIter, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum LocalTable {
    Router,
    Switch,
    RouterPort,
    GatewayChassis,
    SwitchPort,
    Bfd,
    StaticRoute,
    Policy,
    MacBinding,
}

impl LocalTable {
    pub const fn name(self) -> &'static str {
        match self {
            Self::Router => "Logical_Router",
            Self::Switch => "Logical_Switch",
            Self::RouterPort => "Logical_Router_Port",
            Self::GatewayChassis => "Gateway_Chassis",
            Self::SwitchPort => "Logical_Switch_Port",
            Self::Bfd => "BFD",
            Self::StaticRoute => "Logical_Router_Static_Route",
            Self::Policy => "Logical_Router_Policy",
            Self::MacBinding => "Static_MAC_Binding",
        }
    }

    /// Returns the columns that tell the table's rows apart.
    pub fn identity(self) -> &'static [&'static str] {
        match self {
            Self::Bfd => &["logical_port", "dst_ip"],
            Self::StaticRoute => &["ip_prefix", "nexthop"],
            Self::Policy => &["priority", "match"],
            Self::MacBinding => &["logical_port", "ip"],
            _ => &["name"],
        }
    }

    /// Returns the table and column that must refer to a row to keep it alive. A root table has none.
    pub fn parent(self) -> Option<(Self, &'static str)> {
        match self {
            Self::RouterPort => Some((Self::Router, "ports")),
            Self::GatewayChassis => Some((Self::RouterPort, "gateway_chassis")),
            Self::SwitchPort => Some((Self::Switch, "ports")),
            Self::StaticRoute => Some((Self::Router, "static_routes")),
            Self::Policy => Some((Self::Router, "policies")),
            Self::Router | Self::Switch | Self::Bfd | Self::MacBinding => None,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct LocalRowKey {
    pub table: LocalTable,
    pub parent: Option<String>,
    pub id: String,
}

/// A row whose values are all text. `COLUMN:KEY` names a key of a map, and a reference to a BFD row is that row's id.
/// A desired row leaves the columns that it does not name as they are.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct LocalRow {
    pub table: LocalTable,
    /// The name of the row that holds it.
    pub parent: Option<String>,
    pub columns: BTreeMap<String, BTreeSet<String>>,
}

impl LocalRow {
    /// The key that marks a row as ours.
    pub const MARK: &str = "external_ids:ovn-reconciler";

    pub fn new(table: LocalTable, parent: Option<&str>) -> Self {
        Self { table, parent: parent.map(str::to_owned), columns: BTreeMap::new() }
    }

    pub fn with(self, column: &str, value: impl ToString) -> Self {
        self.with_all(column, [value])
    }

    pub fn with_all(mut self, column: &str, values: impl IntoIterator<Item: ToString>) -> Self {
        self.columns.insert(column.to_owned(), values.into_iter().map(|value| value.to_string()).collect());
        self
    }

    pub fn values(&self, column: &str) -> impl Iterator<Item = &str> + use<'_> {
        self.columns.get(column).into_iter().flatten().map(String::as_str)
    }

    pub fn id(&self) -> String {
        self.table.identity().iter().flat_map(|column| self.values(column)).join(" ")
    }

    pub fn key(&self) -> LocalRowKey {
        LocalRowKey { table: self.table, parent: self.parent.clone(), id: self.id() }
    }

    pub(super) fn compare(&self, found: &Self) -> Comparison {
        let is_same = |column: &String| self.values(column).eq(found.values(column));
        Comparison::update_unless(self.columns.keys().all(is_same))
    }
}

impl fmt::Display for LocalRow {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "local {} {}", self.table.name(), self.id())?;
        self.parent.iter().try_for_each(|parent| write!(f, " in {parent}"))?;
        for (column, values) in self.columns.iter().filter(|(_, values)| !values.is_empty()) {
            if column != Self::MARK && !self.table.identity().contains(&column.as_str()) {
                write!(f, " {column}={}", values.iter().format(","))?;
            }
        }
        Ok(())
    }
}
