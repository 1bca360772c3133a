//! The problems that no action can mend, and the sentence for each.

use std::fmt;
use std::sync::Arc;

use serde::Serialize;
use uuid::Uuid;

use super::{MAX_PREFIXES_ON_SWITCHES, MAX_RANGES, MAX_WEIGHTED_ENTRIES, Planner};
use crate::lb::believed::Obstacle;
use crate::lb::read::{Inputs, OPT_IN_KEY, Side};
use crate::openstack::{ObjectKind, Protocol};
use crate::plan::Subject;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, thiserror::Error)]
pub enum LbProblem {
    #[error("{0}: {cause}", cause = .0.cause())]
    UnknownToOctavia(UnknownObject),
    /// Neutron has a network or a VIP port that the northbound database lacks.
    #[error("load balancer {0}: {1}")]
    MissingFromOvn(Uuid, Obstacle),
    #[error("load balancer {0}: {1}")]
    Unreadable(Uuid, String),
    #[error("{0}: {1}")]
    Warning(Subject, LbWarning),
}

/// A load balancer, or a child of one, that is kept although Octavia does not know it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct UnknownObject {
    pub balancer: Uuid,
    pub of: ObjectKind,
    pub id: Uuid,
    /// Its addresses or its port, in words that follow the id.
    pub place: String,
    /// Why not even `apply --prune` would remove it.
    #[serde(skip)]
    pub obstacle: Option<Obstacle>,
}

/// Something that a load balancer asks for and does not get.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, thiserror::Error)]
pub enum LbWarning {
    #[error("its VIP port no longer exists; delete the load balancer and make a new one")]
    VipPortGone,
    #[error(
        "no port of its own holds its additional VIP on subnet {0}, which is served only if it was before; \
         delete the load balancer and make a new one"
    )]
    AdditionalVipPortGone(Uuid),
    #[error(
        "it gets no rows, because its VIP port serves load balancer {0}, which Octavia does not know; \
         delete this one, or prune that one"
    )]
    VipPortServesAnother(Uuid),
    #[error("port {0} is in use by {1} and is left alone")]
    VipPortInUse(String, String),
    #[error("{0} {1}: {2}")]
    ChildFails(ObjectKind, Uuid, ChildFailure),
    #[error(
        "clients on provider network {0} will no longer reach it; to keep it there, set \
         external_ids:{OPT_IN_KEY}=true on that switch"
    )]
    ProviderNotOptedIn(Arc<str>),
    #[error("it is taken off provider network {0}, where none of its routers has an interface")]
    ProviderWithoutRouter(Arc<str>),
    #[error("router {0} is disabled, so nothing is served through it")]
    RouterDisabled(Arc<str>),
    #[error(
        "no client can reach it over {0}, because only a router answers for a VIP; give the subnet of the VIP \
         or of a member an interface on an enabled router"
    )]
    NoRouter(Protocol),
    #[error(
        "no client can reach it over {0}, because only a router answers for a VIP; Neutron routes no network \
         that has a switch for each segment, so put the VIP on a network that has a router"
    )]
    NoRouterOnSegments(Protocol),
    #[error(
        "clients on the VIP's network {0} cannot reach it over {1}, because none of its enabled routers has a \
         port there"
    )]
    NoRouterOnVipNetwork(Uuid, Protocol),
    #[error(
        "member {0}: no enabled router joins its subnet to the VIP's network, so it gets that network's clients \
         only if static routes lead to it"
    )]
    MemberNotRouted(Uuid),
    #[error(
        "the gateways of router {0} are scheduled separately, and OVN balances connections through them only \
         while all are active on one chassis"
    )]
    SplitGateways(Arc<str>),
    #[error(
        "floating IP {0} is on router {1}, which has no interface on the subnet of the VIP or of a member"
    )]
    FloatingIpOnOtherRouter(Arc<str>, Arc<str>),
    #[error("floating IP {0} is on router {1}, which has no gateway chassis")]
    FloatingIpWithoutChassis(Arc<str>, Arc<str>),
    #[error("floating IP {0} is on router {1}, which has it on a gateway port of another network")]
    FloatingIpOnOtherGateway(Arc<str>, Arc<str>),
    #[error("vip_qos_policy_id is ignored: no rate is limited")]
    QosIgnored,
    #[error("vip_sg_ids is ignored: every client is served; clear it, and give the listeners allowed_cidrs")]
    SecurityGroupsIgnored,
    #[error("listener {0}: connection_limit is ignored: connections are not counted")]
    ConnectionLimitIgnored(Uuid),
    #[error("pool {0}: lb_algorithm is ignored: SOURCE_IP_PORT is used")]
    AlgorithmIgnored(Uuid),
    #[error("pool {0}: session_persistence is ignored: OVN has only SOURCE_IP")]
    PersistenceIgnored(Uuid),
    #[error("pool {0}: persistence_granularity is ignored: each client address has a member of its own")]
    GranularityIgnored(Uuid),
    #[error("pool {0}: tls_enabled is ignored: members get what the client sends")]
    TlsIgnored(Uuid),
    #[error("pool {0}: its health monitor is ignored: OVN does not probe SCTP, so every member gets traffic")]
    SctpMonitorIgnored(Uuid),
    #[error("pool {0}: the type of its health monitor is ignored: OVN probes with {1}")]
    MonitorTypeIgnored(Uuid, Protocol),
    #[error(
        "its weights need {0} entries and may have {MAX_WEIGHTED_ENTRIES}, so they are rounded; use smaller \
         weights, or ones with a common divisor"
    )]
    WeightsRounded(u64),
    #[error(
        "clients in {0} are not admitted from {1}: on {2} networks, its allowed_cidrs would need over \
         {MAX_PREFIXES_ON_SWITCHES} prefixes; use fewer ranges, or a router with fewer networks"
    )]
    RangesClosed(String, Side, usize),
    #[error(
        "member {0} has no subnet_id, and {1} subnets on the routers of the VIP's network hold its address; \
         replace it with one that names its subnet"
    )]
    MemberSubnetUnclear(Uuid, usize),
    #[error("member {0} is ignored: no VIP has the family of its address")]
    MemberOfOtherFamily(Uuid),
}

/// The reason why a listener, pool, member or monitor cannot work, whatever is tried.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, thiserror::Error)]
pub enum ChildFailure {
    #[error("OVN balances only TCP, UDP and SCTP")]
    UnsupportedProtocol,
    #[error("its subnet {0} no longer exists")]
    SubnetGone(Uuid),
    #[error("port {0} cannot be made: {1}")]
    NoMonitorPort(String, String),
    #[error(
        "OVN before 25.03 cannot hash an IPv6 source address, so the pool hashes as it did before; use \
         ROUND_ROBIN or SOURCE_IP_PORT without session persistence, or upgrade OVN"
    )]
    NoIpv6Hashing,
    #[error("it serves nobody, because {0:?} in its allowed_cidrs is no range; correct that")]
    BadRange(String),
    #[error(
        "it serves nobody, because its allowed_cidrs would give the load balancer {0} ranges, and the limit is \
         {MAX_RANGES}; merge some"
    )]
    TooManyRanges(usize),
}

/// Returns every problem of every load balancer, the gravest kinds first.
pub fn all_problems(inputs: &Inputs) -> Vec<LbProblem> {
    let Planner { unknown, warnings, .. } = Planner::of_all(inputs);
    let missing = inputs.api.trees().filter_map(|tree| {
        let obstacle = inputs.missing_network(tree).or_else(|| inputs.reason_to_withhold_status(tree))?;
        Some(LbProblem::MissingFromOvn(tree.id(), obstacle))
    });
    let unreadable = inputs.api.unreadable().map(|(id, why)| LbProblem::Unreadable(id, why.to_owned()));
    let unknown = unknown.into_iter().map(LbProblem::UnknownToOctavia);
    unknown.chain(missing).chain(unreadable).chain(warnings).collect()
}

impl LbProblem {
    /// Returns whether this shows that Octavia, Neutron and OVN do not describe the same cloud.
    pub fn is_mismatch(&self) -> bool {
        matches!(self, Self::UnknownToOctavia(_) | Self::MissingFromOvn(..))
    }
}

impl UnknownObject {
    pub(crate) fn cause(&self) -> String {
        let advice = match &self.obstacle {
            Some(why) => &format!("it cannot be pruned, because {why}"),
            None => "it is kept; restore Octavia's record, or remove it with apply --prune",
        };
        format!("Octavia does not know it, and {advice}")
    }

    /// Returns the sentence that names the object and the way out.
    pub fn sentence(&self) -> String {
        LbProblem::UnknownToOctavia(self.clone()).to_string()
    }
}

impl fmt::Display for UnknownObject {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self { of: ObjectKind::Balancer, id, place, .. } => write!(f, "load balancer {id} {place}"),
            Self { of, id, place, .. } => write!(f, "{of} {id} {place}"),
        }
    }
}
