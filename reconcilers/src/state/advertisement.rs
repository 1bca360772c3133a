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
        self.is_established() && self.family == via.address_family(prefix).0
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
    #[display(
        "FRR has not learnt it from the kernel; check that zebra runs, and any route map on \"redistribute\""
    )]
    Missing,
    #[display(
        "FRR has it in {_0}, but it does not leave that VRF; \
         check the VRF's route maps, and for EVPN \"advertise-all-vni\""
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
    #[display(
        "FRR has it, but a policy keeps it from every peer; check the outbound route maps and prefix lists"
    )]
    Filtered,
}

impl Advertisement {
    pub fn is_sent(&self) -> bool {
        matches!(self, Self::To(_))
    }

    /// Tells whether FRR sends the prefix, or holds it back because the operator has said so.
    pub fn is_as_meant(&self) -> bool {
        matches!(self, Self::To(_) | Self::Filtered)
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
