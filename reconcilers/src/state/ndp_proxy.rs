//! An IPv6 address for which the kernel answers neighbour solicitations on a device.

use std::net::IpAddr;

use derive_more::Display;
use serde::{Deserialize, Serialize};

use crate::net::IfName;

#[derive(Clone, Copy, Debug, Display, PartialEq, Eq, Serialize, Deserialize)]
#[display("ndp proxy {ip} dev {device}")]
pub struct NdpProxy {
    pub device: IfName,
    pub ip: IpAddr,
}
