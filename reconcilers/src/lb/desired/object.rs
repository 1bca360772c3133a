//! The objects that make up a load balancer, with their keys and what satisfies each.

use std::collections::BTreeSet;
use std::fmt;
use std::sync::Arc;

use itertools::Itertools;
use serde::Serialize;
use uuid::Uuid;

use super::UnknownObject;
use crate::lb::believed::{Obstacle, UNCLAIMED};
use crate::lb::read::{
    Acl, BalancerRow, CHECK_MONITOR_KEY, CHECK_VIP_KEY, CheckRow, DatapathKind, Role, RowId, Side, StringMap,
};
use crate::openstack::{ObjectKind, Port, Protocol, StatusUpdate};
use crate::plan::{Comparison, Object};

#[derive(Clone, Debug, PartialEq, Serialize, strum::EnumTryAs)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum LbObject {
    /// Something that must be known first. It is never observed, so whatever needs it waits.
    #[serde(rename = "input")]
    Prerequisite {
        balancer: Uuid,
        name: &'static str,
        why: Obstacle,
    },
    Port(Port),
    Row(BalancerRow),
    Check(HealthCheck),
    Attachment(Attachment),
    PortGroup(PortGroup),
    Nat(Nat),
    /// A request that Neutron work out a floating IP's NAT row again.
    Refresh {
        floating_ip: Uuid,
        address: Arc<str>,
    },
    Status(StatusUpdate),
    /// A load balancer, or a child of one, that Octavia does not know. It is only ever listed as held.
    Unknown(UnknownObject),
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct HealthCheck {
    pub balancer: Uuid,
    #[serde(rename = "slot")]
    pub row_id: RowId,
    /// Only an observed check has a UUID.
    pub uuid: Option<Uuid>,
    #[serde(flatten)]
    pub row: CheckRow,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Attachment {
    pub balancer: Uuid,
    #[serde(rename = "slot")]
    pub row_id: RowId,
    #[serde(skip_serializing_if = "Role::is_main")]
    pub role: Role,
    pub protocol: Option<Protocol>,
    pub to: DatapathKind,
    pub datapath: Uuid,
    pub name: Arc<str>,
}

/// A port group with its ACLs.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct PortGroup {
    pub balancer: Uuid,
    pub side: Side,
    /// Only an observed group has a UUID.
    pub uuid: Option<Uuid>,
    pub ports: BTreeSet<Uuid>,
    pub acls: BTreeSet<Acl>,
    /// True if it also has an ACL that is not ours, or one twice.
    #[serde(skip)]
    pub has_other_acls: bool,
}

/// The NAT row of a member's floating IP, or of a VIP's.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Nat {
    pub uuid: Uuid,
    pub address: Arc<str>,
    pub of_vip: bool,
    pub centralised: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum LbKey {
    Prerequisite(Uuid, &'static str),
    Port(Result<Uuid, String>),
    Row(Uuid, RowId),
    Check { balancer: Uuid, row_id: RowId, monitor: String, vip: String },
    Attachment(Uuid, RowId, DatapathKind, Arc<str>, Uuid),
    PortGroup(Uuid, Side),
    Nat(Uuid),
    Refresh(Uuid),
    Status(Uuid, ObjectKind, Uuid),
    Unknown(Uuid, Uuid),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Backend {
    Northbound,
    Neutron,
    Octavia,
}

impl Backend {
    pub const ALL: [Self; 3] = [Self::Northbound, Self::Neutron, Self::Octavia];

    pub fn of(object: &LbObject) -> Self {
        match object {
            LbObject::Row(_) | LbObject::Check(_) | LbObject::Attachment(_) => Self::Northbound,
            LbObject::PortGroup(_) | LbObject::Nat(_) => Self::Northbound,
            LbObject::Port(_) | LbObject::Refresh { .. } => Self::Neutron,
            LbObject::Status(_) | LbObject::Prerequisite { .. } | LbObject::Unknown { .. } => Self::Octavia,
        }
    }
}

impl CheckRow {
    fn id(&self, key: &str) -> &str {
        self.external_ids.get(key).map_or("", String::as_str)
    }

    /// Returns the address and port that the check is for, or only the address while the pool has no listener.
    fn frontend(&self) -> &str {
        if self.vip.is_empty() { self.id(CHECK_VIP_KEY) } else { &self.vip }
    }
}

impl Object for LbObject {
    type Key = LbKey;

    fn key(&self) -> LbKey {
        match self {
            Self::Prerequisite { balancer, name, .. } => LbKey::Prerequisite(*balancer, name),
            Self::Port(port) => LbKey::Port(port.id.ok_or_else(|| port.name.clone())),
            Self::Row(row) => LbKey::Row(row.balancer, row.row_id),
            Self::Check(HealthCheck { balancer, row_id, row, .. }) => {
                let (monitor, vip) = (row.id(CHECK_MONITOR_KEY).into(), row.frontend().into());
                LbKey::Check { balancer: *balancer, row_id: *row_id, monitor, vip }
            }
            Self::Attachment(a) => LbKey::Attachment(a.balancer, a.row_id, a.to, a.name.clone(), a.datapath),
            Self::PortGroup(group) => LbKey::PortGroup(group.balancer, group.side),
            Self::Nat(nat) => LbKey::Nat(nat.uuid),
            Self::Refresh { floating_ip, .. } => LbKey::Refresh(*floating_ip),
            Self::Status(status) => LbKey::Status(status.balancer, status.of, status.id),
            Self::Unknown(unknown) => LbKey::Unknown(unknown.balancer, unknown.id),
        }
    }

    fn compare(&self, observed: &Self) -> Comparison {
        let within = |wanted: &StringMap, found: &StringMap| {
            wanted.iter().all(|(key, value)| found.get(key) == Some(value))
        };
        Comparison::update_unless(match (self, observed) {
            (Self::Check(HealthCheck { row: wanted, .. }), Self::Check(HealthCheck { row: found, .. })) => {
                wanted.vip == found.vip
                    && within(&wanted.options, &found.options)
                    && within(&wanted.external_ids, &found.external_ids)
            }
            (Self::PortGroup(wanted), Self::PortGroup(found)) => {
                wanted.ports == found.ports && wanted.acls == found.acls && !found.has_other_acls
            }
            (Self::Status(wanted), Self::Status(found)) => {
                wanted.provisioning.is_none_or(|status| found.provisioning == Some(status))
                    && wanted.operating.is_none_or(|status| found.operating == Some(status))
            }
            _ => self == observed,
        })
    }

    fn awaited(&self) -> Option<String> {
        if let Self::Prerequisite { why, .. } = self { Some(why.to_string()) } else { None }
    }

    fn difference(&self, observed: &Self) -> Option<String> {
        match (self, observed) {
            (Self::Row(new), Self::Row(old)) => Some(format!(
                "{}: {}",
                row_name(new.role, new.protocol),
                differences(&old.cells(), &new.cells())
            )),
            (Self::PortGroup(_), _) => Some(self.to_string()),
            (Self::Status(_), Self::Status(old)) => Some(format!("{self}  (was: {})", old.summary())),
            _ => None,
        }
    }
}

impl BalancerRow {
    /// Returns every value of the row, under the name that `ovn-nbctl get` takes.
    fn cells(&self) -> StringMap {
        let maps = [
            ("vips", &self.vips),
            ("options", &self.options),
            ("external_ids", &self.external_ids),
            ("ip_port_mappings", &self.ip_port_mappings),
        ];
        let entries = maps.into_iter().flat_map(|(column, map)| {
            let shown = move |value: &String| if column == "vips" { counted(value) } else { value.clone() };
            map.iter().map(move |(key, value)| (format!("{column}:{key}"), shown(value)))
        });
        let fields = self.selection_fields.iter().join(",");
        let protocol = self.protocol.map(|protocol| ("protocol".to_owned(), protocol.column()));
        entries.chain(protocol).chain([("selection_fields".to_owned(), fields)]).collect()
    }
}

fn differences(old: &StringMap, new: &StringMap) -> String {
    let names: BTreeSet<_> = old.keys().chain(new.keys()).collect();
    let mut changed = names.into_iter().filter_map(|name| match (old.get(name), new.get(name)) {
        (Some(old), Some(new)) if old != new => Some(format!("set {name}={new} (was {old})")),
        (None, Some(new)) => Some(format!("set {name}={new}")),
        (Some(old), None) => Some(format!("drop {name}={old}")),
        _ => None,
    });
    changed.join("; ")
}

impl StatusUpdate {
    fn summary(&self) -> String {
        let parts = [self.provisioning.map(|s| s.to_string()), self.operating.map(|s| s.to_string())];
        parts.into_iter().flatten().join(", ")
    }
}

fn row_name(role: Role, protocol: Option<Protocol>) -> String {
    let row = match role {
        Role::Main => "row",
        Role::BySource => "source-hashing row",
        Role::Probes => "probing row",
        Role::Draining => "draining row",
    };
    protocol.map_or_else(|| format!("{row} without protocol"), |protocol| format!("{row} for {protocol}"))
}

/// Shortens a value of `vips`, in which weights repeat backends.
fn counted(backends: &str) -> String {
    let runs = backends.split(',').dedup_with_count();
    let text =
        runs.map(|(count, it)| if count > 1 { format!("{it}*{count}") } else { it.to_owned() }).join(",");
    if text.is_empty() { "no member".to_owned() } else { text }
}

impl fmt::Display for LbObject {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Prerequisite { name, .. } => f.write_str(name),
            Self::Port(port) => {
                write!(f, "port {}", port.name)?;
                port.fixed_ips.iter().filter_map(|ip| ip.ip_address).try_for_each(|ip| write!(f, " {ip}"))?;
                write!(f, ", owner {:?}, device {:?}", port.device_owner, port.device_id)?;
                f.write_str(if port.description == UNCLAIMED { ", unclaimed" } else { "" })
            }
            Self::Row(row) => {
                f.write_str(&row_name(row.role, row.protocol))?;
                if !row.role.serves() {
                    return row.vips.values().try_for_each(|backends| write!(f, ", {backends}"));
                } else if row.vips.is_empty() {
                    return f.write_str(", serving nothing");
                }
                row.vips
                    .iter()
                    .try_for_each(|(front, backends)| write!(f, ", {front} to {}", counted(backends)))
            }
            Self::Check(check) => {
                write!(f, "health check of {}", check.row.frontend())?;
                check.row.options.iter().try_for_each(|(name, value)| write!(f, " {name}={value}"))
            }
            Self::Attachment(Attachment { role, protocol, to, name, .. }) => {
                let kind = if *to == DatapathKind::Router { "router" } else { "switch" };
                write!(f, "attachment of the {} to {kind} {name}", row_name(*role, *protocol))
            }
            Self::PortGroup(PortGroup { balancer, side, ports, acls, .. }) => {
                write!(f, "port group {} of {} ports", side.group_name(*balancer), ports.len())?;
                acls.iter().try_for_each(|Acl { action, condition, .. }| {
                    // The complement of a few ranges has hundreds of prefixes.
                    match condition.rsplit_once(".src == ") {
                        Some((start, denied)) => {
                            write!(f, ", {action} {start}.src in {} prefixes", denied.split(',').count())
                        }
                        None => write!(f, ", {action} {condition}"),
                    }
                })
            }
            Self::Nat(Nat { address, of_vip, centralised, .. }) => {
                let mode = if *centralised { "centralised" } else { "distributed" };
                write!(f, "floating IP {address} of a {}, {mode}", if *of_vip { "VIP" } else { "member" })
            }
            Self::Refresh { address, .. } => {
                write!(f, "request that Neutron distribute floating IP {address}")
            }
            Self::Status(status) => write!(f, "status of {} {}: {}", status.of, status.id, status.summary()),
            Self::Unknown(unknown) => unknown.fmt(f),
        }
    }
}
