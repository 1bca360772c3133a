//! The members of a gateway's chassis group, which both databases have.

use std::sync::Arc;

use crate::db::Row;

/// A chassis that a gateway can be active on.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct GroupMember {
    pub chassis: Arc<str>,
    pub priority: i64,
}

impl GroupMember {
    pub(super) fn parse(chassis: Option<&Arc<str>>, row: &Row) -> Option<Self> {
        Some(Self { chassis: chassis?.clone(), priority: row.integer("priority").unwrap_or(0) })
    }
}
