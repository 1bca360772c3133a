//! An address on a device.

use std::fmt;

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use crate::net::IfName;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Address {
    pub device: IfName,
    /// The address itself with its prefix length, so host bits count.
    pub address: IpNet,
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "address {} dev {}", self.address, self.device)
    }
}
