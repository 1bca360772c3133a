//! A line of iproute2's `rt_tables`.

use std::fmt;

use serde::{Deserialize, Serialize};

/// Observed from `rt_tables` and `rt_tables.d`. When a name has several lines, only its first is
/// observed under that name: the later ones have an empty name, and just keep their numbers taken.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TableName {
    pub table: u32,
    pub name: String,
}

impl fmt::Display for TableName {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "rt_tables line \"{} {}\"", self.table, self.name)
    }
}
