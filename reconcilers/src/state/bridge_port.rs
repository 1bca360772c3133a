//! How a VXLAN device behaves as a port of a Linux bridge. Other ports are not observed.

use derive_more::Display;
use serde::{Deserialize, Serialize};

use crate::net::IfName;

#[derive(Clone, Copy, Debug, Display, PartialEq, Eq, Serialize, Deserialize)]
#[display("bridge port {device} learning {} neigh_suppress {}", on_off(*learning), on_off(*neigh_suppress))]
pub struct BridgePort {
    pub device: IfName,
    pub learning: bool,
    pub neigh_suppress: bool,
}

fn on_off(is_on: bool) -> &'static str {
    if is_on { "on" } else { "off" }
}
