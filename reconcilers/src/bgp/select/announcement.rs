//! An address on its way from a reader to a method: first a [`Candidate`], then an [`Announcement`] or [`LeftOut`].
//! What became of it in the end is its [`Reason`].

use std::fmt;
use std::net::IpAddr;
use std::sync::Arc;

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use super::exclusion::{Exclusion, Wait};
use super::provider::Provider;
use crate::net::Mac;
pub use crate::role::Role;
use crate::rules::{Attributes, Class, Rule};
use crate::vpn::Vni;

/// The rule that lets an address be announced, if any matches it, or else the cause for which it is left out.
pub(crate) type Ruled = Result<Option<Arc<Rule>>, Exclusion>;

/// Says who has an address, and in which role.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Origin {
    pub role: Role,
    /// The port or load balancer that has the address.
    pub name: Arc<str>,
    /// The Neutron id of the gateway port that brings the address to this chassis.
    pub gateway: Option<Arc<str>>,
}

impl Origin {
    /// Describes an address that is served wherever its own port is bound.
    pub(crate) fn of_port(role: Role, port: &Arc<str>) -> Self {
        Self { role, name: port.clone(), gateway: None }
    }
}

/// Says how packets get from the provider network to an address.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Path {
    /// The address is on the provider network itself.
    Direct {
        /// The MAC that answers for it, if OVN says which.
        mac: Option<Mac>,
        /// The port's subnet, if this is a port's or a gateway's own address.
        subnet: Option<IpNet>,
    },
    /// The prefix is a tenant subnet, behind its router's gateway address.
    Subnet { via: IpAddr },
    /// The address is inside such a subnet.
    Inside { subnet: IpNet, via: IpAddr },
}

/// An address that OVN serves on a chassis, and that awaits its verdict. Several can claim one prefix.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Candidate {
    pub prefix: IpNet,
    pub origin: Origin,
    pub provider: Arc<Provider>,
    pub path: Path,
    /// The rule that matches it. If that leaves it out, it is a candidate only because others need its wiring.
    pub rule: Option<Arc<Rule>>,
}

impl Candidate {
    pub fn is_refused(&self) -> bool {
        self.rule.as_ref().is_some_and(|rule| !rule.announce)
    }

    pub fn is_subnet(&self) -> bool {
        matches!(self.path, Path::Subnet { .. })
    }
}

/// A tenant subnet that the peers reach through its router's gateway, and not through the node that announces it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct RoutedSubnet {
    /// The gateway's address, with the prefix length of the provider subnet.
    pub next_hop: IpNet,
    pub origin: Origin,
    pub prefix: IpNet,
    pub rule: Option<Arc<Rule>>,
    /// What the rules make of the provider subnet.
    pub segment: Ruled,
}

/// An address that a chassis routes. A method wires it, and announces it if the verdict says so.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Announcement {
    pub prefix: IpNet,
    pub origin: Origin,
    pub provider: Arc<Provider>,
    pub path: Path,
    /// The prefix is wired whatever this says. If it is left out, other addresses are announced in its place. A wait
    /// withdraws the prefix and keeps its wiring.
    pub verdict: Outcome,
    pub rule: Option<Arc<Rule>>,
}

impl Announcement {
    pub fn class(&self) -> Option<Class> {
        self.rule.as_ref()?.class()
    }
}

/// The policy's verdict, unless the method has to wait. The names of the variants are the values of `status` in JSON.
#[derive(Clone, Debug, PartialEq, Eq, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum Outcome {
    Announced,
    Waiting(Wait),
    LeftOut(Exclusion),
}

/// An address that concerns a chassis, but that is neither wired nor announced there.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct LeftOut {
    pub prefix: IpNet,
    pub origin: Origin,
    pub cause: Exclusion,
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let what = match self.role {
            Role::Vm => "VM port",
            Role::VirtualPort => "virtual port",
            Role::Gateway => "router gateway port",
            Role::DistributedFloatingIp => "distributed floating IP of port",
            Role::CentralisedFloatingIp => "centralised floating IP at gateway port",
            Role::BalancerFloatingIp => "floating IP of load balancer",
            Role::PortForwarding => "port forwarding",
            Role::ProviderVip => "VIP of load balancer",
            Role::TenantSubnet => "tenant subnet of router interface",
            Role::TenantHost => "tenant port",
            Role::TenantVip => "tenant VIP of load balancer",
            Role::ProviderSubnet => "provider subnet of gateway port",
        };
        write!(f, "{what} {}", self.name)?;
        match &self.gateway {
            Some(gateway) if *gateway != self.name => write!(f, " behind gateway port {gateway}"),
            _ => Ok(()),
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
    /// The `[[announce]]` rule that has decided on the address.
    pub rule: Option<Arc<Rule>>,
}

impl Reason {
    /// Returns what its rule sets, which is nothing if it has none.
    pub fn attributes(&self) -> Attributes {
        self.rule.as_ref().map(|rule| rule.set.clone()).unwrap_or_default()
    }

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
        if let Some(rule) = self.rule.as_ref().filter(|_| !matches!(self.status, Outcome::LeftOut(_))) {
            write!(f, ", by {rule} with {}", rule.set)?;
        }
        match &self.status {
            Outcome::Announced => Ok(()),
            Outcome::Waiting(wait) => write!(f, "; waiting: {wait}"),
            Outcome::LeftOut(exclusion) => write!(f, "; not announced: {exclusion}"),
        }
    }
}
