//! How a VXLAN device behaves as a port of a Linux bridge. Other ports are not observed.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::net::IfName;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct BridgePort {
    pub device: IfName,
    pub learning: bool,
    pub neigh_suppress: bool,
}

impl fmt::Display for BridgePort {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let [learning, suppress] =
            [self.learning, self.neigh_suppress].map(|on| if on { "on" } else { "off" });
        write!(f, "bridge port {} learning {learning} neigh_suppress {suppress}", self.device)
    }
}
