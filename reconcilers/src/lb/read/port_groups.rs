//! The port groups and ACLs with which a load balancer keeps out the clients that `allowed_cidrs` does not admit.

use std::sync::Arc;

use im::OrdSet;
use serde::Serialize;
use uuid::Uuid;

use super::parse_id;
use crate::db::Row;

/// This pair in `external_ids` marks a port group or an ACL as ours.
pub(crate) const GROUP_MARK: (&str, &str) = ("ovn-reconciler:purpose", "allowed_cidrs");
const NAME_PREFIX: &str = "ovn_reconciler_";

/// Where clients meet a load balancer.
#[derive(Clone, Copy, Debug, strum::Display, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Side {
    /// On a switch that has its rows.
    Inside,
    /// At a port of one of its routers, on any other switch.
    Outside,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct GroupRow {
    pub uuid: Uuid,
    pub balancer: Uuid,
    pub side: Side,
    pub ports: OrdSet<Uuid>,
    pub acls: OrdSet<Uuid>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Acl {
    pub direction: Arc<str>,
    pub priority: i64,
    #[serde(rename = "match")]
    pub condition: Arc<str>,
    pub action: Arc<str>,
}

fn is_marked(row: &Row) -> bool {
    row.external_id(GROUP_MARK.0).is_some_and(|value| &**value == GROUP_MARK.1)
}

impl Side {
    /// Returns the name of the load balancer's port group. A name in a match cannot have hyphens.
    pub(crate) fn group_name(self, balancer: Uuid) -> String {
        format!("{NAME_PREFIX}{}_{self}", balancer.to_string().replace('-', "_"))
    }
}

impl GroupRow {
    pub fn parse(uuid: Uuid, row: &Row) -> Option<Self> {
        let name = row.text("name").filter(|_| is_marked(row))?;
        let (id, side) = name.strip_prefix(NAME_PREFIX)?.rsplit_once('_')?;
        Some(Self {
            uuid,
            balancer: parse_id(&id.replace('_', "-"))?,
            side: [Side::Inside, Side::Outside].into_iter().find(|it| it.to_string() == side)?,
            ports: row.uuids("ports"),
            acls: row.uuids("acls"),
        })
    }
}

impl Acl {
    pub(crate) fn parse(row: &Row) -> Option<Self> {
        let text = |column| row.text(column).cloned().unwrap_or_default();
        is_marked(row).then(|| Self {
            direction: text("direction"),
            priority: row.integer("priority").unwrap_or_default(),
            condition: text("match"),
            action: text("action"),
        })
    }
}
