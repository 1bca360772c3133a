//! A policy routing rule.

use std::fmt;

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use crate::net::Family;
use crate::plan::Comparison;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Rule {
    pub priority: u32,
    /// The destination as the kernel stores it, host bits included. A rule without `to` has its family's /0.
    pub to: IpNet,
    pub table: u32,
    /// Observed only: the rule has a selector besides `to`, or does something other than look up `table`.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub special: bool,
    /// The rule sends all packets to `table`, ignores that table's default route, and carries [`Self::PROTOCOL`].
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub whole_table: bool,
}

impl Rule {
    /// The priority that all our rules have.
    pub(crate) const PRIORITY: u32 = 32000;

    /// Marks our rules for a whole table. Without `to`, nothing else would tell one from an operator's, either to
    /// us or to the kernel when it picks the rule to delete. iproute2 has no name for this number.
    pub const PROTOCOL: u8 = 209;

    pub fn new(to: IpNet, table: u32) -> Self {
        Self { priority: Self::PRIORITY, to: to.trunc(), table, special: false, whole_table: false }
    }

    pub fn for_table(family: Family, table: u32) -> Self {
        Self { whole_table: true, ..Self::new(family.everything(), table) }
    }

    /// Compares two rules that have the same key. Host bits make no difference.
    pub(super) fn compare(&self, found: &Self) -> Comparison {
        let is_same = !found.special && found.whole_table == self.whole_table;
        if is_same { Comparison::Satisfied } else { Comparison::Unrelated }
    }

    /// Tells whether the rule has the priority and the form that ours have.
    pub fn is_plain(&self) -> bool {
        self.priority == Self::PRIORITY && !self.special && (self.whole_table || self.to.prefix_len() > 0)
    }
}

impl fmt::Display for Rule {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let more = if self.special { " (and other selectors)" } else { "" };
        write!(f, "rule {} to {}{more} lookup {}", self.priority, self.to, self.table)?;
        if self.whole_table {
            write!(f, " suppress_prefixlength 0 proto {}", Self::PROTOCOL)?;
        }
        Ok(())
    }
}
