//! A network device.

use std::fmt;
use std::net::IpAddr;

use derive_more::Display;
use serde::{Deserialize, Serialize};

use crate::net::{IfName, Mac};
use crate::plan::Comparison;
use crate::vpn::Vni;

#[derive(Clone, Debug, Display, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum LinkKind {
    /// Desired only: a device that someone else makes, of whatever kind.
    #[display("existing device")]
    Provided,
    #[display("vrf with table {table}")]
    Vrf { table: u32 },
    #[display("dummy")]
    Dummy,
    /// An 802.1Q device.
    #[display("vlan {tag} on {parent}")]
    Vlan { parent: IfName, tag: u16 },
    /// A Linux bridge. It is made without multicast snooping, since no querier may be there to keep groups alive.
    #[display("Linux bridge")]
    Bridge,
    /// A tunnel for one VNI, without learning or a remote end of its own.
    #[display("vxlan {vni} from {local} port {port}")]
    Vxlan { vni: Vni, local: IpAddr, port: u16 },
    /// Desired only: the kernel does not reliably say who the peer is, so it is observed as `Other`.
    #[display("veth to {peer}")]
    Veth { peer: IfName },
    /// Observed only: any other kind, by the kernel's name for it. A physical device has none.
    #[display("{} device", if name.is_empty() { "physical" } else { name })]
    Other { name: String },
}

impl LinkKind {
    pub(crate) fn is_veth(&self) -> bool {
        matches!(self, Self::Veth { .. }) || matches!(self, Self::Other { name } if name == "veth")
    }

    /// Tells whether an observed device is of this desired kind.
    pub fn admits(&self, found: &Self) -> bool {
        self == found || *self == Self::Provided || self.is_veth() && found.is_veth()
    }
}

/// A device and its attributes. In a desired link, `None` leaves an attribute as it is.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Link {
    pub name: IfName,
    pub device: LinkKind,
    /// The administrative state, whatever the carrier is.
    pub up: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub master: Option<IfName>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub mac: Option<Mac>,
    /// The link group, unless it is the default one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub group: Option<u32>,
    /// The MTU is observed only on the devices of [`Self::GROUP`].
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub mtu: Option<u32>,
}

impl Link {
    /// The link group that marks a device as ours. Unlike an alias, a group is set as the device is made.
    pub const GROUP: u32 = 999;

    pub fn is_marked(&self) -> bool {
        self.group == Some(Self::GROUP)
    }

    /// Tells whether this desired link must leave any master that it has. That holds for a bridge that names none.
    pub fn must_have_no_master(&self) -> bool {
        self.device == LinkKind::Bridge && self.master.is_none()
    }

    /// Returns the device that this one is a VLAN of.
    pub(crate) fn vlan_parent(&self) -> Option<IfName> {
        if let LinkKind::Vlan { parent, .. } = self.device { Some(parent) } else { None }
    }

    pub fn up(name: IfName, device: LinkKind) -> Self {
        Self { name, device, up: true, master: None, mac: None, group: None, mtu: None }
    }

    pub(super) fn compare(&self, found: &Self) -> Comparison {
        if !self.device.admits(&found.device) {
            if matches!((&self.device, &found.device), (LinkKind::Vxlan { .. }, LinkKind::Vxlan { .. })) {
                return Comparison::Recreate;
            }
            return Comparison::Conflict(format!(
                "{} is a {} and should be a {}: remove or rename it, or configure another name",
                self.name, found.device, self.device
            ));
        }
        if (self.master.is_some() || self.must_have_no_master()) && self.master != found.master {
            // The kernel takes a device down and up again as it joins a VRF.
            return Comparison::Reset;
        }
        if self.mac.is_some() && self.mac != found.mac && self.device.is_veth() {
            // A new MAC costs a device its neighbours.
            return Comparison::Reset;
        }
        let kept = |wanted: Option<u32>, found| wanted.is_none() || wanted == found;
        let same_mac = self.mac.is_none() || self.mac == found.mac;
        Comparison::update_unless(
            self.up == found.up && same_mac && kept(self.group, found.group) && kept(self.mtu, found.mtu),
        )
    }
}

impl fmt::Display for Link {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "link {} ({})", self.name, self.device)?;
        self.master.iter().try_for_each(|master| write!(f, " master {master}"))?;
        self.mac.iter().try_for_each(|mac| write!(f, " address {mac}"))?;
        self.group.iter().try_for_each(|group| write!(f, " group {group}"))?;
        self.mtu.iter().try_for_each(|mtu| write!(f, " mtu {mtu}"))?;
        f.write_str(if self.up { " up" } else { " down" })
    }
}
