//! An OpenFlow flow on an Open vSwitch bridge.

use std::fmt;

use ipnet::IpNet;
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use crate::net::{Family, IfName, Mac};

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(default)]
pub struct FlowMatch {
    pub family: Option<Family>,
    pub in_port: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub eth_src: Option<Mac>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub eth_dst: Option<Mac>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ip_src: Option<IpNet>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ip_dst: Option<IpNet>,
    /// Matching on it implies UDP.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub udp_dst: Option<u16>,
    /// Matching on it implies ICMPv6.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub icmp6_type: Option<u8>,
    /// Observed only: if there are other fields, the whole match as bytes, so that it can be deleted exactly.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub other: Vec<u8>,
}

/// Identifies a flow in the switch. Adding a flow overwrites the one with the same key.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct FlowKey {
    pub bridge: IfName,
    pub table: u8,
    pub priority: u16,
    #[serde(rename = "match")]
    pub matches: FlowMatch,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum FlowAction {
    /// `mod_dl_dst`, or its OpenFlow 1.3 spelling `set_field:…->eth_dst`.
    SetEthDst(Mac),
    StripVlan,
    Output(u32),
    Normal,
    /// Observed only: any other action, instruction or timeout.
    Other(Vec<u8>),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Flow {
    #[serde(flatten)]
    pub key: Box<FlowKey>,
    pub cookie: u64,
    pub actions: Vec<FlowAction>,
}

impl Flow {
    /// Marks a flow as ours. ovn-bgp-agent uses the same cookie.
    pub const COOKIE: u64 = 999;
    /// The number of a bridge's own port.
    pub(crate) const LOCAL: u32 = 0xfffe;

    pub fn new(bridge: IfName, priority: u16, matches: FlowMatch, actions: Vec<FlowAction>) -> Self {
        Self { key: Box::new(FlowKey { bridge, table: 0, priority, matches }), cookie: Self::COOKIE, actions }
    }
}

/// Prints the flow in the syntax of `ovs-ofctl`.
impl fmt::Display for Flow {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let FlowKey { bridge, table, priority, matches } = &*self.key;
        write!(f, "flow {bridge} cookie={:#x},", self.cookie)?;
        if *table != 0 {
            write!(f, "table={table},")?;
        }
        let actions = if self.actions.is_empty() { "drop".to_owned() } else { self.actions.iter().join(",") };
        write!(f, "priority={priority}{matches} actions={actions}")
    }
}

/// Prints each field with a comma before it.
impl fmt::Display for FlowMatch {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        fn field(f: &mut fmt::Formatter, name: &str, value: Option<impl fmt::Display>) -> fmt::Result {
            value.map_or(Ok(()), |value| write!(f, ",{name}={value}"))
        }
        f.write_str(match (self.family, self.udp_dst) {
            (None, _) => "",
            _ if self.icmp6_type.is_some() => ",icmp6",
            (Some(Family::Ipv4), None) => ",ip",
            (Some(Family::Ipv6), None) => ",ipv6",
            (Some(Family::Ipv4), Some(_)) => ",udp",
            (Some(Family::Ipv6), Some(_)) => ",udp6",
        })?;
        let ipv6 = self.family == Some(Family::Ipv6);
        field(f, "in_port", self.in_port)?;
        field(f, "dl_src", self.eth_src)?;
        field(f, "dl_dst", self.eth_dst)?;
        field(f, if ipv6 { "ipv6_src" } else { "nw_src" }, self.ip_src)?;
        field(f, if ipv6 { "ipv6_dst" } else { "nw_dst" }, self.ip_dst)?;
        field(f, "tp_dst", self.udp_dst)?;
        field(f, "icmp_type", self.icmp6_type)?;
        f.write_str(if self.other.is_empty() { "" } else { ",(other fields)" })
    }
}

impl fmt::Display for FlowAction {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::SetEthDst(Mac::UNKNOWN) => f.write_str("mod_dl_dst:(the bridge's MAC)"),
            Self::SetEthDst(mac) => write!(f, "mod_dl_dst:{mac}"),
            Self::StripVlan => f.write_str("strip_vlan"),
            Self::Output(Flow::LOCAL) => f.write_str("LOCAL"),
            Self::Output(port) => write!(f, "output:{port}"),
            Self::Normal => f.write_str("NORMAL"),
            Self::Other(_) => f.write_str("(other)"),
        }
    }
}
