//! What became of an address on a node: the policy's verdict, unless the method has to wait.

use std::fmt;
use std::sync::Arc;

use derive_more::Display;
use strum::IntoStaticStr;

use super::announcement::{Origin, Verdict};
use super::exclusion::Exclusion;
use super::provider::Provider;

use crate::net::IfName;
use crate::vpn::Vni;

/// What an address waits for.
#[derive(Clone, Debug, Display, PartialEq, Eq)]
pub enum Wait {
    #[display("the bridge {_0} is not usable")]
    Bridge(IfName),
    #[display("ovn-controller has not made the patch port for {localnet} on {bridge}")]
    PatchPort { bridge: IfName, localnet: Arc<str> },
    #[display("OVN has been out of reach for longer than max_stale_age")]
    Expired,
    #[display("Open vSwitch has no working port for {_0}")]
    Port(Arc<str>),
    #[display("the node has no address for its VXLAN endpoint")]
    Endpoint,
    #[display("its router's gateway port has no usable address and MAC")]
    Gateway,
}

/// The names of the variants are the values of `status` in JSON.
#[derive(Clone, Debug, PartialEq, Eq, IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum Outcome {
    Announced,
    Waiting(Wait),
    LeftOut(Exclusion),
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
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}", self.origin)?;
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
