//! What FRR says of its sessions and of a prefix. These facts are reported, and are no objects of a plan.

use derive_more::{Display, From};
use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use crate::net::IfName;

/// One address family of one neighbour.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct BgpSession {
    pub vrf: String,
    pub peer: String,
    /// It has FRR's spelling: `ipv4Unicast`, `ipv6Unicast`, `l2VpnEvpn`.
    pub family: String,
    pub state: String,
    pub prefixes_sent: u64,
    /// `bgp ebgp-requires-policy` is on, and the session is up without an outbound policy.
    pub lacks_policy: bool,
}

impl BgpSession {
    /// FRR's name for the EVPN address family.
    pub const EVPN: &str = "l2VpnEvpn";

    pub fn is_established(&self) -> bool {
        self.state == "Established"
    }

    pub fn carries_evpn(&self) -> bool {
        self.is_established() && self.family == Self::EVPN
    }

    /// Tells whether the session is up, and of the kind that such a prefix leaves by.
    pub fn can_carry(&self, prefix: IpNet, via: Via) -> bool {
        self.is_established() && self.is_for(prefix, via)
    }

    /// Tells whether the session is of the kind that such a prefix leaves by.
    pub fn is_for(&self, prefix: IpNet, via: Via) -> bool {
        self.family == via.address_family(prefix).0
    }
}

/// The VRF in which a prefix enters BGP, and how it gets from there to the peers.
#[derive(Clone, Copy, Debug, From, PartialEq, Eq)]
pub enum Via {
    /// The default VRF imports it.
    #[from]
    Leak(IfName),
    /// It leaves as an EVPN route of type 5.
    Evpn(IfName),
}

impl Via {
    /// Returns the address family's name in FRR's JSON, and in an operator's words.
    fn address_family(self, prefix: IpNet) -> (&'static str, &'static str) {
        match (self, prefix) {
            (Self::Evpn(_), _) => (BgpSession::EVPN, "EVPN"),
            (Self::Leak(_), IpNet::V4(_)) => ("ipv4Unicast", "IPv4"),
            (Self::Leak(_), IpNet::V6(_)) => ("ipv6Unicast", "IPv6"),
        }
    }

    pub fn vrf(self) -> IfName {
        let (Self::Leak(vrf) | Self::Evpn(vrf)) = self;
        vrf
    }

    pub fn without_peer(self, prefix: IpNet) -> Advertisement {
        Advertisement::NoPeer(self.address_family(prefix).1)
    }
}

/// How far a prefix of this node gets.
#[derive(Clone, Debug, Display, PartialEq, Eq, PartialOrd, Ord)]
pub enum Advertisement {
    /// It is sent to these peers, of which there is at least one.
    #[display("FRR advertises it to {}", _0.join(", "))]
    To(Vec<String>),
    /// The operator has FRR hold it back. This is no fault.
    Filtered(Filter),
    #[display("FRR has not learnt it from the kernel; check that zebra runs")]
    Missing,
    #[display("{_0} is not defined, so FRR lets nothing through it; define it, or correct its name")]
    UndefinedPolicy(PolicyName),
    #[display(
        "FRR has it in {_0}, but it does not leave that VRF; \
         check \"import vrf\", or for EVPN the VNI and \"advertise-all-vni\""
    )]
    NotLeaked(IfName),
    #[display("FRR prefers the route from {_0}; give that peer's routes a lower weight")]
    NotBestPath(String),
    #[display("FRR has no established {_0} session; see \"show bgp summary\" in vtysh")]
    NoPeer(&'static str),
    #[display(
        "FRR sends nothing to an eBGP peer without a policy; \
         give it an outbound route map, or set \"no bgp ebgp-requires-policy\""
    )]
    PolicyRequired,
    #[display("a policy keeps it from every peer but {_0}, whose session is down")]
    PeerDown(String),
    #[display(
        "FRR does not send it to {_0}, although no policy forbids that; \
         see \"show bgp neighbors {_0}\" in vtysh"
    )]
    Unsent(String),
}

/// What the operator has put in a prefix's way.
#[derive(Clone, Debug, Display, PartialEq, Eq, PartialOrd, Ord, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum Filter {
    #[display("{_0} keeps it out of BGP, at \"redistribute\"")]
    Redistribute(PolicyName),
    #[display("{_0} keeps it in its VRF, at \"import vrf\"")]
    Import(PolicyName),
    #[display("{_0} keeps it out of EVPN, at \"advertise\"")]
    Evpn(PolicyName),
    /// Where the peers have different policies, this is one of them.
    #[display("outbound policy keeps it from every peer ({_0})")]
    Outbound(PolicyName),
    #[display("its community {_0} keeps it from every peer")]
    Community(&'static str),
    #[display("FRR advertises the aggregate {aggregate} in its place, to {}", peers.join(", "))]
    Aggregate { aggregate: IpNet, peers: Vec<String> },
}

#[derive(Clone, Debug, Display, PartialEq, Eq, PartialOrd, Ord)]
pub enum PolicyName {
    #[display("the route map {_0}")]
    RouteMap(String),
    #[display("the prefix list {_0}")]
    PrefixList(String),
    #[display("the access list {_0}")]
    AccessList(String),
    #[display("the AS path list {_0}")]
    AsPathList(String),
}

/// A route of the main table that discards packets.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Blackhole {
    pub prefix: IpNet,
    pub source: BlackholeSource,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum BlackholeSource {
    /// bgpd installs one for each aggregate. `line` configures it.
    Aggregate {
        line: String,
        route_map: Option<String>,
    },
    Other,
}

impl Advertisement {
    pub fn is_sent(&self) -> bool {
        matches!(self, Self::To(_))
    }

    /// Tells whether FRR sends the prefix, or holds it back because the operator has said so.
    pub fn is_as_meant(&self) -> bool {
        matches!(self, Self::To(_) | Self::Filtered(_))
    }

    pub fn filter(&self) -> Option<&Filter> {
        if let Self::Filtered(filter) = self { Some(filter) } else { None }
    }

    /// Lists the peers that have a route to the prefix from this node: the prefix itself, or its aggregate.
    pub fn peers(&self) -> &[String] {
        match self {
            Self::To(peers) | Self::Filtered(Filter::Aggregate { peers, .. }) => peers,
            _ => &[],
        }
    }
}

/// Who keeps mgmtd from accepting changes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum MgmtdLock {
    /// mgmtd's own transaction does, in which it sends the configuration to a daemon that has connected.
    Itself,
    Session,
}
