//! A permanent neighbour entry. Entries that the kernel or zebra learnt are not observed.

use std::fmt;
use std::net::IpAddr;

use serde::{Deserialize, Serialize};

use crate::net::{IfName, Mac};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Neighbour {
    pub device: IfName,
    pub ip: IpAddr,
    pub mac: Mac,
}

impl fmt::Display for Neighbour {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "neighbour {} lladdr {} dev {}", self.ip, self.mac, self.device)
    }
}
