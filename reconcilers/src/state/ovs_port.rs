//! A network device's place in an Open vSwitch bridge. Internal, patch and tunnel ports are not observed.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::net::IfName;
use crate::plan::Comparison;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct OvsPort {
    pub name: IfName,
    pub bridge: IfName,
    pub tag: Option<u16>,
    /// The VLANs that a port without a tag carries, where 0 means untagged frames. If it is empty, the port carries
    /// all.
    pub trunks: Vec<u16>,
    /// Observed only. A port that switches no frames has none: its device is missing, or a mirror writes to it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ofport: Option<u32>,
    /// A note in the port's `external_ids` of how its network is served. It outlasts a restart of FRR or of this
    /// program.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub served: Option<String>,
}

impl OvsPort {
    /// The key of [`Self::served`] in the port's `external_ids`.
    pub const SERVED: &str = "ovn-reconciler:served";

    /// Tells whether the port carries the frames of a VLAN or, without a tag, of the flat network.
    pub fn carries(&self, tag: Option<u16>) -> bool {
        match self.tag {
            Some(_) => self.tag == tag,
            None => self.trunks.is_empty() || self.trunks.contains(&tag.unwrap_or(0)),
        }
    }

    pub(super) fn compare(&self, found: &Self) -> Comparison {
        if self.bridge != found.bridge {
            return Comparison::Recreate;
        }
        Comparison::update_unless(
            (self.tag, &self.trunks, &self.served) == (found.tag, &found.trunks, &found.served),
        )
    }
}

impl fmt::Display for OvsPort {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "ovs port {} on {}", self.name, self.bridge)?;
        self.tag.iter().try_for_each(|tag| write!(f, " tag {tag}"))?;
        self.trunks.iter().try_for_each(|trunk| write!(f, " trunk {trunk}"))?;
        self.served.iter().try_for_each(|served| write!(f, " served as {served:?}"))
    }
}
