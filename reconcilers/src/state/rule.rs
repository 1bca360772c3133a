//! A policy routing rule.

use std::fmt;

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use crate::plan::Fit;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Rule {
    pub priority: u32,
    /// As the kernel stores it, host bits included. A rule without `to` has its family's /0.
    pub to: IpNet,
    pub table: u32,
    /// Observed only: the rule has a selector besides `to`, or does something other than look up `table`.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub special: bool,
}

impl Rule {
    /// The priority that all our rules have.
    pub const PRIORITY: u32 = 32000;

    pub fn new(to: IpNet, table: u32) -> Self {
        Self { priority: Self::PRIORITY, to: to.trunc(), table, special: false }
    }

    /// How an observed rule fits the desired one at its key. Host bits make no difference.
    pub(super) fn fit(&self) -> Fit {
        if self.special { Fit::Unrelated } else { Fit::Satisfied }
    }

    /// Whether it is made as ours are.
    pub fn is_plain(&self) -> bool {
        self.priority == Self::PRIORITY && !self.special && self.to.prefix_len() > 0
    }
}

impl fmt::Display for Rule {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let more = if self.special { " (and other selectors)" } else { "" };
        write!(f, "rule {} to {}{more} lookup {}", self.priority, self.to, self.table)
    }
}
