//! Monitor conditions: which rows of each table a server is asked for.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::Datum;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Test {
    #[serde(rename = "==")]
    Equals,
    #[serde(rename = "!=")]
    Differs,
    /// The column is a map that has all the given pairs.
    #[serde(rename = "includes")]
    Includes,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Clause {
    pub column: &'static str,
    pub test: Test,
    pub value: Datum,
}

impl Clause {
    pub fn equals(column: &'static str, value: impl Into<Datum>) -> Self {
        Self { column, test: Test::Equals, value: value.into() }
    }

    pub fn differs(column: &'static str, value: impl Into<Datum>) -> Self {
        Self { column, test: Test::Differs, value: value.into() }
    }

    /// Matches an optional column, a set or a map that has a value. A required string is never empty: it holds
    /// `""`.
    pub fn not_empty(column: &'static str) -> Self {
        Self::differs(column, Datum::Empty)
    }

    pub fn holds(&self, value: &Datum) -> bool {
        match self.test {
            Test::Equals => *value == self.value,
            Test::Differs => *value != self.value,
            Test::Includes => self.value.pairs().iter().all(|pair| value.pairs().contains(pair)),
        }
    }
}

/// A row is sent if any clause of its table holds. A table without an entry is sent whole, and one
/// with no clauses not at all.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Conditions(pub BTreeMap<&'static str, BTreeSet<Clause>>);

impl Conditions {
    /// Returns whether every row that `wanted` asks for is asked for here too.
    pub fn covers(&self, wanted: &Self) -> bool {
        self.0.iter().all(|(table, have)| wanted.0.get(table).is_some_and(|want| want.is_subset(have)))
    }
}
