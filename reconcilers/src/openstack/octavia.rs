//! A load balancer and its children, as Octavia's API shows them.

use std::collections::BTreeSet;
use std::net::{IpAddr, SocketAddr};
use std::ops::Not;
use std::sync::Arc;

use itertools::Itertools;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;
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

/// One load balancer with every child that it names.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct BalancerTree {
    pub balancer: Balancer,
    pub listeners: Vec<Listener>,
    pub pools: Vec<PoolTree>,
    /// The seconds for which the load balancer had been unchanged when it was read.
    pub age: Option<u64>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PoolTree {
    pub pool: Pool,
    pub members: Vec<Member>,
    pub monitor: Option<Monitor>,
}

/// The result of asking Octavia for one load balancer.
#[derive(Clone, Debug, PartialEq)]
pub enum Lookup {
    Found(Arc<BalancerTree>),
    /// Octavia itself says that it has no load balancer with this id.
    NotFound,
    OtherProvider,
    Unreadable(String),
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

/// Returns whether no request fell between two readings. A request sets a pending status, and only a report
/// clears it.
pub fn is_unchanged(before: &Value, after: &Value) -> bool {
    ["provisioning_status", "updated_at"].iter().all(|field| before[field] == after[field])
}

fn parse<T: DeserializeOwned>((kind, id, found): (ObjectKind, Uuid, Option<&Value>)) -> Result<T, String> {
    let found = found.ok_or_else(|| format!("Octavia names {kind} {id} but did not list it"))?;
    T::deserialize(found).map_err(|error| format!("Octavia's {kind} {id} is malformed: {error}"))
}

impl BalancerTree {
    /// Builds the tree by following the references of `balancer` through `find`, which returns an object as the
    /// API does. A child that is named and not found is an error: a list that was cut short must not read as a
    /// deletion.
    pub fn assemble<'a>(
        balancer: Balancer,
        find: impl Fn(ObjectKind, Uuid) -> Option<&'a Value>,
    ) -> Result<Self, String> {
        let named = |kind, id| (kind, id, find(kind, id));
        let is_https = |kind, id| find(kind, id).is_some_and(|found| found["protocol"] == "HTTPS");
        let branch = |reference: &Reference| {
            let mut pool: Pool = parse(named(ObjectKind::Pool, reference.id))?;
            pool.is_https = is_https(ObjectKind::Pool, reference.id);
            let members = pool.members.iter().map(|member| parse(named(ObjectKind::Member, member.id)));
            let mut members: Vec<Member> = members.try_collect()?;
            members.sort_by(|a, b| a.common.creation_order().cmp(&b.common.creation_order()));
            let monitor =
                pool.healthmonitor_id.map(|id| parse(named(ObjectKind::Monitor, id))).transpose()?;
            Ok(PoolTree { pool, members, monitor })
        };
        let mut pools = balancer.pools.iter().map(branch).collect::<Result<Vec<_>, String>>()?;
        pools.sort_by(|a, b| a.pool.common.creation_order().cmp(&b.pool.common.creation_order()));
        let listeners = balancer.listeners.iter().map(|it| parse(named(ObjectKind::Listener, it.id)));
        let mut listeners: Vec<Listener> = listeners.try_collect()?;
        listeners.iter_mut().for_each(|it| it.is_https = is_https(ObjectKind::Listener, it.common.id));
        listeners.sort_by(|a, b| a.common.creation_order().cmp(&b.common.creation_order()));
        Ok(Self { balancer, listeners, pools, age: None })
    }

    pub fn id(&self) -> Uuid {
        self.balancer.common.id
    }

    pub fn objects(&self) -> impl Iterator<Item = (ObjectKind, &CommonFields)> {
        let branches = self.pools.iter().flat_map(|branch| {
            (branch.members.iter().map(|member| (ObjectKind::Member, &member.common)))
                .chain(branch.monitor.iter().map(|monitor| (ObjectKind::Monitor, &monitor.common)))
                .chain([(ObjectKind::Pool, &branch.pool.common)])
        });
        let listeners = self.listeners.iter().map(|listener| (ObjectKind::Listener, &listener.common));
        branches.chain(listeners).chain([(ObjectKind::Balancer, &self.balancer.common)])
    }

    pub(crate) fn ids(&self) -> BTreeSet<Uuid> {
        self.objects().map(|(_, object)| object.id).collect()
    }

    /// Returns whether Octavia waits for a report on any object.
    pub fn is_pending(&self) -> bool {
        self.objects().any(|(_, object)| object.provisioning_status.is_pending())
    }

    /// Returns the tree less whatever is being deleted, or is under something that is.
    pub fn remaining(&self) -> Option<Self> {
        if self.balancer.common.is_being_deleted() {
            return None;
        }
        let mut tree = self.clone();
        tree.listeners.retain(|listener| !listener.common.is_being_deleted());
        tree.pools.retain(|branch| !branch.pool.common.is_being_deleted());
        for branch in &mut tree.pools {
            branch.members.retain(|member| !member.common.is_being_deleted());
            branch.monitor.take_if(|monitor| monitor.common.is_being_deleted());
        }
        for listener in &mut tree.listeners {
            listener.default_pool_id.take_if(|id| !tree.pools.iter().any(|b| b.pool.common.id == *id));
        }
        Some(tree)
    }

    pub fn members(&self) -> impl Iterator<Item = &Member> {
        self.pools.iter().flat_map(|branch| &branch.members)
    }

    pub fn subnet_of(&self, member: &Member) -> Option<Uuid> {
        member.subnet_id.or(self.balancer.vip_subnet_id)
    }

    /// Returns the subnet and address of each member.
    pub(crate) fn member_addresses(&self) -> impl Iterator<Item = (Uuid, IpAddr)> {
        self.members().filter_map(|member| Some((self.subnet_of(member)?, member.address)))
    }

    pub(crate) fn vip_subnets(&self) -> impl Iterator<Item = Uuid> {
        let additional = self.balancer.additional_vips.iter().map(|vip| vip.subnet_id);
        self.balancer.vip_subnet_id.into_iter().chain(additional)
    }

    pub fn vip_ports(&self) -> impl Iterator<Item = Uuid> {
        let additional = self.balancer.additional_vips.iter().filter_map(|vip| vip.port_id);
        self.balancer.vip_port_id.into_iter().chain(additional)
    }

    /// Returns each VIP with its port, the primary one first.
    pub fn vips(&self) -> impl Iterator<Item = (IpAddr, Uuid)> {
        let additional =
            self.balancer.additional_vips.iter().filter_map(|vip| vip.ip_address.zip(vip.port_id));
        self.balancer.vip_address.zip(self.balancer.vip_port_id).into_iter().chain(additional)
    }

    pub fn pool(&self, id: Uuid) -> Option<&PoolTree> {
        self.pools.iter().find(|branch| branch.pool.common.id == id)
    }

    pub fn subnets(&self) -> BTreeSet<Uuid> {
        let of_members = self.members().flat_map(|member| [member.subnet_id, member.monitor_subnet_id]);
        self.vip_subnets().chain(of_members.flatten()).collect()
    }

    /// Returns the subnets on which a monitor's monitor port may have to be made or removed.
    pub(crate) fn monitored_subnets(&self) -> BTreeSet<Uuid> {
        let monitored = self.pools.iter().filter(|branch| branch.monitor.is_some());
        monitored.flat_map(|branch| &branch.members).flat_map(|member| self.probed_subnets(member)).collect()
    }

    /// Returns the subnets on which a monitor probes this member.
    pub(crate) fn probed_subnets(&self, member: &Member) -> impl Iterator<Item = Uuid> + use<> {
        self.subnet_of(member).into_iter().chain(member.monitor_subnet_id)
    }

    /// Returns the listeners that have this pool as their default.
    pub(crate) fn listeners_of(&self, branch: &PoolTree) -> impl Iterator<Item = &Listener> + use<'_> {
        let pool = Some(branch.pool.common.id);
        self.listeners.iter().filter(move |listener| listener.default_pool_id == pool)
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

impl PoolTree {
    pub(crate) fn enabled_members(&self) -> impl Iterator<Item = &Member> {
        self.members.iter().filter(|member| member.common.admin_state_up)
    }

    pub(crate) fn enabled_monitor(&self) -> Option<&Monitor> {
        self.monitor.as_ref().filter(|monitor| monitor.common.admin_state_up)
    }
}
