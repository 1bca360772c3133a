//! Load balancers, listeners, pools, members and health monitors, as Octavia's API shows them.

use std::net::{IpAddr, SocketAddr};
use std::ops::Not;

use serde::{Deserialize, Serialize};
use strum::Display;
use uuid::Uuid;

/// The names of this provider in Octavia. The first is that of ovn-octavia-provider.
pub const PROVIDERS: [&str; 2] = ["ovn", "ovn-reconciler"];
/// Octavia accepts no greater weight.
const MAX_WEIGHT: i64 = 256;

#[derive(Clone, Copy, Debug, Display, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
#[strum(serialize_all = "SCREAMING_SNAKE_CASE")]
pub enum Provisioning {
    Active,
    PendingCreate,
    PendingUpdate,
    PendingDelete,
    Deleted,
    Error,
}

#[derive(Clone, Copy, Debug, Display, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
#[strum(serialize_all = "SCREAMING_SNAKE_CASE")]
pub enum Operating {
    Online,
    Offline,
    Degraded,
    Draining,
    NoMonitor,
    Error,
}

#[derive(Clone, Copy, Debug, Display, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
#[strum(serialize_all = "SCREAMING_SNAKE_CASE")]
pub enum Protocol {
    /// Octavia's `HTTPS` passes TLS through, so it is plain TCP.
    #[serde(alias = "HTTPS")]
    Tcp,
    Udp,
    Sctp,
    #[serde(other)]
    Unsupported,
}

/// The kinds of object, in the order in which Octavia applies a report.
#[derive(Clone, Copy, Debug, Display, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum ObjectKind {
    Member,
    #[serde(rename = "healthmonitor")]
    #[strum(serialize = "healthmonitor")]
    Monitor,
    Pool,
    Listener,
    #[serde(rename = "loadbalancer")]
    #[strum(serialize = "loadbalancer")]
    Balancer,
}

impl Provisioning {
    pub const PENDING: [Self; 3] = [Self::PendingCreate, Self::PendingUpdate, Self::PendingDelete];

    pub fn is_pending(self) -> bool {
        Self::PENDING.contains(&self)
    }
}

impl Protocol {
    /// Returns the protocol as OVN spells it.
    pub fn column(self) -> String {
        self.to_string().to_lowercase()
    }

    pub(crate) fn from_column(text: &str) -> Self {
        match text {
            "tcp" => Self::Tcp,
            "udp" => Self::Udp,
            "sctp" => Self::Sctp,
            _ => Self::Unsupported,
        }
    }
}

/// What every Octavia object has.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CommonFields {
    pub id: Uuid,
    pub admin_state_up: bool,
    pub provisioning_status: Provisioning,
    pub operating_status: Operating,
    /// This is ISO 8601 in UTC, so text order is time order.
    pub created_at: Option<String>,
}

impl CommonFields {
    pub fn is_being_deleted(&self) -> bool {
        matches!(self.provisioning_status, Provisioning::PendingDelete | Provisioning::Deleted)
    }

    pub(crate) fn creation_order(&self) -> (Option<&str>, Uuid) {
        (self.created_at.as_deref(), self.id)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Reference {
    pub id: Uuid,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Balancer {
    #[serde(flatten)]
    pub common: CommonFields,
    pub provider: String,
    pub updated_at: Option<String>,
    pub vip_address: Option<IpAddr>,
    pub vip_port_id: Option<Uuid>,
    pub vip_subnet_id: Option<Uuid>,
    pub vip_network_id: Option<Uuid>,
    #[serde(default)]
    pub additional_vips: Vec<AdditionalVip>,
    pub vip_qos_policy_id: Option<String>,
    pub vip_sg_ids: Option<Vec<String>>,
    pub listeners: Vec<Reference>,
    pub pools: Vec<Reference>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct AdditionalVip {
    pub subnet_id: Uuid,
    pub ip_address: Option<IpAddr>,
    pub port_id: Option<Uuid>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Listener {
    #[serde(flatten)]
    pub common: CommonFields,
    pub protocol: Protocol,
    /// True if Octavia calls the protocol `HTTPS`.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub is_https: bool,
    pub protocol_port: u16,
    pub default_pool_id: Option<Uuid>,
    /// Octavia shows -1 for no limit.
    pub connection_limit: Option<i64>,
    pub allowed_cidrs: Option<Vec<String>>,
    /// Octavia's default pool, where `default_pool_id` has been set to one that only the rows know.
    #[serde(skip)]
    pub overridden_pool_id: Option<Uuid>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Pool {
    #[serde(flatten)]
    pub common: CommonFields,
    pub protocol: Protocol,
    /// True if Octavia calls the protocol `HTTPS`.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub is_https: bool,
    pub lb_algorithm: String,
    pub session_persistence: Option<Persistence>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tls_enabled: Option<bool>,
    pub healthmonitor_id: Option<Uuid>,
    pub members: Vec<Reference>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Persistence {
    #[serde(rename = "type")]
    pub kind: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub persistence_granularity: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Member {
    #[serde(flatten)]
    pub common: CommonFields,
    pub address: IpAddr,
    pub protocol_port: u16,
    pub subnet_id: Option<Uuid>,
    pub weight: Option<i64>,
    pub backup: Option<bool>,
    pub monitor_address: Option<IpAddr>,
    pub monitor_port: Option<u16>,
    /// The subnet of `monitor_address`, once it has been looked up.
    #[serde(skip)]
    pub monitor_subnet_id: Option<Uuid>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Monitor {
    #[serde(flatten)]
    pub common: CommonFields,
    #[serde(rename = "type", default, skip_serializing_if = "Option::is_none")]
    pub kind: Option<String>,
    pub delay: i64,
    pub timeout: i64,
    pub max_retries: i64,
    pub max_retries_down: i64,
}

/// The statuses of one object, for a report to Octavia. A status that is `None` is left as it is.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct StatusUpdate {
    pub balancer: Uuid,
    pub of: ObjectKind,
    pub id: Uuid,
    pub provisioning: Option<Provisioning>,
    pub operating: Option<Operating>,
}

impl Balancer {
    /// Returns whether no request fell between an earlier reading and this one. A request sets a pending status, and
    /// only a report clears it.
    pub fn is_unchanged_since(&self, before: &Self) -> bool {
        self.common.provisioning_status == before.common.provisioning_status
            && self.updated_at == before.updated_at
    }
}

impl Member {
    pub(crate) fn backend(&self) -> SocketAddr {
        SocketAddr::new(self.address, self.protocol_port)
    }

    pub(crate) fn weight(&self) -> u64 {
        self.weight.unwrap_or(1).clamp(0, MAX_WEIGHT).unsigned_abs()
    }

    pub(crate) fn is_backup(&self) -> bool {
        self.backup == Some(true)
    }

    /// Returns where a monitor is to probe the member, if that is not where it serves.
    pub(crate) fn diverted_probe(&self) -> Option<SocketAddr> {
        let address = self.monitor_address.unwrap_or(self.address);
        Some(SocketAddr::new(address, self.monitor_port.unwrap_or(self.protocol_port)))
            .filter(|target| *target != self.backend())
    }
}

impl Pool {
    /// Returns whether a client's address alone chooses its member.
    pub(crate) fn hashes_by_source(&self) -> bool {
        self.lb_algorithm == "SOURCE_IP"
            || self.session_persistence.as_ref().is_some_and(|it| it.kind == "SOURCE_IP")
    }
}
