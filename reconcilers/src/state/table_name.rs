//! A line of iproute2's `rt_tables`.

use derive_more::Display;
use serde::{Deserialize, Serialize};

/// Observed from `rt_tables` and `rt_tables.d`. When a name has several lines, only its first is
/// observed under that name: the later ones have an empty name, and just keep their numbers taken.
#[derive(Clone, Debug, Display, PartialEq, Eq, Serialize, Deserialize)]
#[display("rt_tables line \"{table} {name}\"")]
pub struct TableName {
    pub table: u32,
    pub name: String,
}
