//! A kernel setting of one device.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::net::IfName;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Knob {
    ProxyArp(IfName),
    ProxyNdp(IfName),
}

impl Knob {
    pub fn device(self) -> IfName {
        match self {
            Self::ProxyArp(device) | Self::ProxyNdp(device) => device,
        }
    }

    /// Below `/proc/sys`. Slashes, because a device name can hold a dot.
    pub fn path(self) -> String {
        match self {
            Self::ProxyArp(device) => format!("net/ipv4/conf/{device}/proxy_arp"),
            Self::ProxyNdp(device) => format!("net/ipv6/conf/{device}/proxy_ndp"),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Sysctl {
    pub knob: Knob,
    pub value: i64,
}

impl fmt::Display for Sysctl {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "sysctl {} = {}", self.knob.path(), self.value)
    }
}
