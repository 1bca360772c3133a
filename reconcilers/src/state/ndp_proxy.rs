//! An IPv6 address for which the kernel answers neighbour solicitations on a device.

use std::fmt;
use std::net::IpAddr;

use serde::{Deserialize, Serialize};

use crate::net::IfName;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct NdpProxy {
    pub device: IfName,
    pub ip: IpAddr,
}

impl fmt::Display for NdpProxy {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "ndp proxy {} dev {}", self.ip, self.device)
    }
}
