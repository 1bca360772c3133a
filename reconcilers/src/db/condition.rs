//! Monitor conditions: which rows of each table a server is asked for.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::Datum;
use crate::persistent::changed_members;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Test {
    #[serde(rename = "==")]
    Equals,
    #[serde(rename = "!=")]
    Differs,
    /// The column is a map that has all the given pairs.
    #[serde(rename = "includes")]
    Includes,
    /// The column has a word that is also in a row which the table's other clauses select. No server can tell that. It
    /// sends each row in which the column has a value, and the client sets the rest aside.
    #[serde(rename = "mentions")]
    Mentions,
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

    pub fn has_entry(column: &'static str, key: &str, value: &str) -> Self {
        Self { column, test: Test::Includes, value: Datum::map([(key.into(), value.into())]) }
    }

    pub fn mentions(column: &'static str) -> Self {
        Self { column, test: Test::Mentions, value: Datum::Empty }
    }

    /// Tells whether a server sends a row that has this value in the column.
    pub fn holds(&self, value: &Datum) -> bool {
        match self.test {
            Test::Equals => *value == self.value,
            Test::Differs | Test::Mentions => *value != self.value,
            Test::Includes => self.value.pairs().iter().all(|pair| value.pairs().contains(pair)),
        }
    }
}

/// A gateway has a clause for each tenant network, so a set of them is cheap to copy, and to compare with its copy.
pub type Clauses = im::OrdSet<Clause>;

/// A row is sent if any clause of its table holds. A table without an entry is sent whole, and one
/// with no clauses not at all.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Conditions(pub BTreeMap<&'static str, Clauses>);

impl Conditions {
    /// Returns whether every row that `wanted` asks for is asked for here too.
    pub fn covers(&self, wanted: &Self) -> bool {
        self.covers_with(wanted, |_, _| false)
    }

    /// Does the same, for a caller who knows when a clause is implied by the others of its table.
    pub(crate) fn covers_with(&self, wanted: &Self, is_implied: fn(&Clause, &Clauses) -> bool) -> bool {
        self.0.iter().all(|(table, have)| {
            wanted.0.get(table).is_some_and(|want| {
                changed_members(have, want)
                    .all(|(clause, is_missing)| !is_missing || is_implied(clause, have))
            })
        })
    }

    /// Asks for the rows of `more` too.
    pub(crate) fn add(&mut self, mut more: Self) {
        self.0.retain(|table, clauses| {
            more.0.remove(table).map(|more| *clauses = std::mem::take(clauses).union(more)).is_some()
        });
    }
}
