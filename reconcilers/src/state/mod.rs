//! The objects of a node's network state. Each kind has a file, which says how it is printed and compared.

mod address;
mod advertisement;
mod bridge_port;
mod dependent;
mod flow;
mod frr;
mod link;
mod local_row;
mod ndp_proxy;
mod neighbour;
mod observed;
mod ovs_port;
mod route;
mod route_map;
mod rule;
mod scope;
mod sysctl;
mod table_name;
mod vitals;

pub use address::Address;
pub use advertisement::{
    Advertisement, BgpSession, Blackhole, BlackholeSource, Filter, MgmtdLock, PolicyName, Via,
};
pub use bridge_port::BridgePort;
pub use dependent::{DaemonRoute, Dependent, DependentKind};
pub use flow::{Flow, FlowAction, FlowKey, FlowMatch};
pub use frr::{Block, Direction, Instance, RouteSource, RouterAdvertisement, Statement, StatementKey};
pub use link::{Link, LinkKind};
pub use local_row::{LocalRow, LocalRowKey, LocalTable};
pub use ndp_proxy::NdpProxy;
pub use neighbour::Neighbour;
pub use observed::{Backend, Observed, ReadFault};
pub use ovs_port::OvsPort;
pub use route::{Route, RouteKind};
pub use route_map::{MapClause, MapEntry, MapName, MapQuirk, RedistributeOptions};
pub use rule::Rule;
pub use scope::Scope;
pub use sysctl::{Sysctl, SysctlKey};
pub use table_name::TableName;
pub use vitals::{ControllerState, Pulse, Vitals};

use std::net::IpAddr;

use derive_more::{Display, From};
use ipnet::IpNet;
use serde::{Deserialize, Serialize};
use strum::EnumTryAs;

use crate::net::IfName;
use crate::plan::{Comparison, Object};

#[derive(Clone, Debug, Display, EnumTryAs, From, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum HostObject {
    Link(Link),
    BridgePort(BridgePort),
    TableName(TableName),
    Sysctl(Sysctl),
    OvsPort(OvsPort),
    LocalRow(LocalRow),
    Flow(Flow),
    Route(Route),
    Rule(Rule),
    Neighbour(Neighbour),
    NdpProxy(NdpProxy),
    Address(Address),
    Statement(Statement),
}

/// Identifies the place that an object takes on the host. The variants are in the order in which a node is built.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Key {
    Link(IfName),
    BridgePort(IfName),
    TableName(u32),
    Sysctl(SysctlKey),
    OvsPort(IfName),
    LocalRow(Box<LocalRowKey>),
    Flow(Box<FlowKey>),
    Route { table: u32, to: IpNet, metric: u32 },
    Rule { table: u32, to: IpNet, priority: u32 },
    Neighbour(IfName, IpAddr),
    NdpProxy(IfName, IpAddr),
    Address(IfName, IpNet),
    Statement(StatementKey),
}

impl Key {
    /// Returns the backend that reads and writes the object at this key.
    pub fn backend(&self) -> Backend {
        match self {
            Self::Link(_)
            | Self::BridgePort(_)
            | Self::TableName(_)
            | Self::Sysctl(_)
            | Self::Route { .. }
            | Self::Rule { .. }
            | Self::Neighbour(..)
            | Self::NdpProxy(..)
            | Self::Address(..) => Backend::Kernel,
            Self::Flow(key) => Backend::Flows(key.bridge),
            Self::OvsPort(_) => Backend::OvsPorts,
            Self::LocalRow(_) => Backend::LocalOvn,
            Self::Statement(key) if key.belongs_to_zebra() => Backend::Zebra,
            Self::Statement(_) => Backend::Frr,
        }
    }
}

impl Object for HostObject {
    type Key = Key;

    fn key(&self) -> Key {
        match self {
            Self::Link(link) => Key::Link(link.name),
            Self::BridgePort(port) => Key::BridgePort(port.device),
            Self::OvsPort(port) => Key::OvsPort(port.name),
            Self::LocalRow(row) => Key::LocalRow(row.key().into()),
            Self::TableName(name) => Key::TableName(name.table),
            Self::Sysctl(sysctl) => Key::Sysctl(sysctl.key),
            Self::Flow(flow) => Key::Flow(flow.key.clone()),
            Self::Route(route) => Key::Route { table: route.table, to: route.to, metric: route.metric },
            Self::Rule(rule) => Key::Rule { table: rule.table, to: rule.to.trunc(), priority: rule.priority },
            Self::Neighbour(neighbour) => Key::Neighbour(neighbour.device, neighbour.ip),
            Self::NdpProxy(proxy) => Key::NdpProxy(proxy.device, proxy.ip),
            Self::Address(address) => Key::Address(address.device, address.address),
            Self::Statement(statement) => Key::Statement(statement.key()),
        }
    }

    fn compare(&self, observed: &Self) -> Comparison {
        match (self, observed) {
            (Self::Link(wanted), Self::Link(found)) => wanted.compare(found),
            (Self::OvsPort(wanted), Self::OvsPort(found)) => wanted.compare(found),
            (Self::LocalRow(wanted), Self::LocalRow(found)) => wanted.compare(found),
            (Self::Flow(wanted), Self::Flow(found)) => {
                Comparison::update_unless(wanted.actions == found.actions)
            }
            (Self::Route(wanted), Self::Route(found)) => wanted.compare(found),
            (Self::Rule(wanted), Self::Rule(found)) => wanted.compare(found),
            (Self::Statement(wanted), Self::Statement(found)) => wanted.compare(found),
            _ => Comparison::update_unless(self == observed),
        }
    }

    fn awaited(&self) -> Option<String> {
        match self {
            Self::Link(link) if link.device == LinkKind::Provided => {
                Some(format!("the device {} does not exist", link.name))
            }
            _ => None,
        }
    }
}

impl HostObject {
    /// Returns the device that the object is attached to.
    pub fn device(&self) -> Option<IfName> {
        match self {
            Self::Sysctl(sysctl) => Some(sysctl.key.device()),
            Self::Route(route) => route.device,
            Self::Neighbour(Neighbour { device, .. })
            | Self::BridgePort(BridgePort { device, .. })
            | Self::NdpProxy(NdpProxy { device, .. })
            | Self::Address(Address { device, .. }) => Some(*device),
            Self::Link(_)
            | Self::TableName(_)
            | Self::OvsPort(_)
            | Self::LocalRow(_)
            | Self::Flow(_)
            | Self::Rule(_)
            | Self::Statement(_) => None,
        }
    }
}
