//! What became of an address on a node: the policy's verdict, unless the method has to wait.

use std::fmt;
use std::sync::Arc;

use super::announcement::{Origin, Verdict};
use super::exclusion::Exclusion;
use super::provider::Provider;
use crate::bgp::vni_names::Device;
use crate::net::IfName;
use crate::vpn::Vni;

/// What an address waits for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Wait {
    Bridge(IfName),
    PatchPort {
        bridge: IfName,
        localnet: Arc<str>,
    },
    /// OVN has been out of reach for too long, and the address waits for it to come back.
    Expired,
    /// The Open vSwitch port that is described here does not work yet.
    Port(Arc<str>),
    /// The node has no address for its VXLAN endpoint.
    Endpoint,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Outcome {
    Announced,
    Waiting(Wait),
    LeftOut(Exclusion),
}

impl Outcome {
    /// Returns the value of `status` in JSON.
    pub fn name(&self) -> &'static str {
        match self {
            Self::Announced => "announced",
            Self::Waiting(_) => "waiting",
            Self::LeftOut(_) => "left_out",
        }
    }
}

impl Verdict {
    /// Returns the outcome for an address whose wiring nothing holds up.
    pub fn outcome(&self) -> Outcome {
        match self {
            Self::Announce => Outcome::Announced,
            Self::WireOnly(cause) => Outcome::LeftOut(cause.clone()),
            Self::Expired => Outcome::Waiting(Wait::Expired),
        }
    }
}

/// Says whose an address is, and why it is announced, waiting or left out.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Reason {
    pub origin: Origin,
    /// The provider network through which the node routes the address, if it does.
    pub provider: Option<Arc<Provider>>,
    pub status: Outcome,
}

impl Reason {
    pub fn vni(&self) -> Option<Vni> {
        self.provider.as_ref()?.vni
    }

    /// Returns the VRF of the address's VNI, or `None` for the underlay.
    pub fn own_vrf(&self) -> Option<IfName> {
        self.vni().map(|vni| Device::Vrf.of(vni))
    }
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.origin.fmt(f)?;
        if let Some(provider) = &self.provider {
            write!(f, ", on {provider}")?;
        }
        match &self.status {
            Outcome::Announced => Ok(()),
            Outcome::Waiting(wait) => write!(f, "; waiting: {wait}"),
            Outcome::LeftOut(exclusion) => write!(f, "; not announced: {exclusion}"),
        }
    }
}

impl fmt::Display for Wait {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Bridge(bridge) => write!(f, "the bridge {bridge} is not usable"),
            Self::PatchPort { bridge, localnet } => {
                write!(f, "ovn-controller has not made the patch port for {localnet} on {bridge}")
            }
            Self::Port(port) => write!(f, "Open vSwitch has no working port for {port}"),
            Self::Endpoint => f.write_str("the node has no address for its VXLAN endpoint"),
            Self::Expired => f.write_str("OVN has been out of reach for longer than max_stale_age"),
        }
    }
}
