//! Things of the operator's that the kernel deletes along with a device, and that no `HostObject` ties to it.

use std::fmt;
use std::net::IpAddr;

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use crate::net::IfName;

/// Something that depends on a device. A route with several next hops has one of these for each hop.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Dependent {
    pub device: IfName,
    pub via: Option<IpAddr>,
    #[serde(flatten)]
    pub kind: DependentKind,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum DependentKind {
    /// A route of the table `main` or `default`, or a multipath route of any table.
    Route { table: u32, to: IpNet },
    /// An object of `ip nexthop`.
    Nexthop { id: u32 },
    /// A device on top of the other, such as a macvlan.
    Link { name: IfName },
}

impl fmt::Display for Dependent {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self.kind {
            DependentKind::Route { table: 254, to } => write!(f, "route {to}")?,
            DependentKind::Route { table, to } => write!(f, "route {to} table {table}")?,
            DependentKind::Nexthop { id } => write!(f, "nexthop id {id}")?,
            DependentKind::Link { name } => write!(f, "link {name}")?,
        }
        self.via.iter().try_for_each(|via| write!(f, " via {via}"))?;
        write!(f, " dev {}", self.device)
    }
}

/// A next hop of a route that a routing daemon has put into the kernel.
#[derive(Clone, Debug)]
pub struct DaemonRoute {
    pub hop: Dependent,
    pub protocol: u8,
    /// The route uses a nexthop object, and so outlasts its device's last IPv4 address.
    pub has_nexthop_id: bool,
}

impl DaemonRoute {
    /// This is the protocol of bgpd's routes.
    pub const BGP: u8 = 186;
    /// This is the protocol of staticd's routes.
    pub const STATIC: u8 = 196;

    pub fn is_ipv4(&self) -> bool {
        matches!(self.hop.kind, DependentKind::Route { to, .. } if to.addr().is_ipv4())
    }
}
