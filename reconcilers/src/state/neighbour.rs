//! A permanent neighbour entry. Entries that the kernel or zebra learnt are not observed.

use std::net::IpAddr;

use derive_more::Display;
use serde::{Deserialize, Serialize};

use crate::net::{IfName, Mac};

#[derive(Clone, Copy, Debug, Display, PartialEq, Eq, Serialize, Deserialize)]
#[display("neighbour {ip} lladdr {mac} dev {device}")]
pub struct Neighbour {
    pub device: IfName,
    pub ip: IpAddr,
    pub mac: Mac,
}
