//! A kernel setting of one device.

use derive_more::Display;
use serde::{Deserialize, Serialize};

use crate::net::{Family, IfName};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum SysctlKey {
    ProxyArp(IfName),
    ProxyNdp(IfName),
    Forwarding(IfName, Family),
    ArpIgnore(IfName),
    DisableIpv6(IfName),
    AddrGenMode(IfName),
}

impl SysctlKey {
    /// The name that takes a device's place in a setting of the whole node.
    pub const ALL: IfName = IfName::literal("all");

    pub fn device(self) -> IfName {
        match self {
            Self::ProxyArp(device)
            | Self::ProxyNdp(device)
            | Self::Forwarding(device, _)
            | Self::ArpIgnore(device)
            | Self::DisableIpv6(device)
            | Self::AddrGenMode(device) => device,
        }
    }

    /// Returns the path below `/proc/sys`. It is not written with dots, because a device's name can hold one.
    pub fn path(self) -> String {
        match self {
            Self::ProxyArp(device) => format!("net/ipv4/conf/{device}/proxy_arp"),
            Self::ProxyNdp(device) => format!("net/ipv6/conf/{device}/proxy_ndp"),
            Self::Forwarding(device, family) => format!("net/{family}/conf/{device}/forwarding"),
            Self::ArpIgnore(device) => format!("net/ipv4/conf/{device}/arp_ignore"),
            Self::DisableIpv6(device) => format!("net/ipv6/conf/{device}/disable_ipv6"),
            Self::AddrGenMode(device) => format!("net/ipv6/conf/{device}/addr_gen_mode"),
        }
    }
}

#[derive(Clone, Copy, Debug, Display, PartialEq, Eq, Serialize, Deserialize)]
#[display("sysctl {} = {value}", key.path())]
pub struct Sysctl {
    #[serde(rename = "knob")]
    pub key: SysctlKey,
    pub value: i64,
}
