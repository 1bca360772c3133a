//! An address on a device.

use derive_more::Display;
use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use crate::net::IfName;

#[derive(Clone, Copy, Debug, Display, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[display("address {address} dev {device}")]
pub struct Address {
    pub device: IfName,
    /// The address itself with its prefix length, so host bits count.
    pub address: IpNet,
}
