//! A network device.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::net::{IfName, Mac};
use crate::plan::Fit;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum LinkKind {
    /// Desired only: a device that someone else makes, of whatever kind.
    Provided,
    Vrf {
        table: u32,
    },
    Dummy,
    /// 802.1Q.
    Vlan {
        parent: IfName,
        tag: u16,
    },
    Bridge,
    /// Observed only: any other kind, by the kernel's name for it. A physical device has none.
    Other {
        name: String,
    },
}

/// In a desired link, `None` leaves that attribute as it is.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Link {
    pub name: IfName,
    pub device: LinkKind,
    /// Administratively.
    pub up: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub master: Option<IfName>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub mac: Option<Mac>,
}

impl Link {
    pub fn up(name: IfName, device: LinkKind) -> Self {
        Self { name, device, up: true, master: None, mac: None }
    }

    pub(super) fn fit(&self, found: &Self) -> Fit {
        if self.device != LinkKind::Provided && self.device != found.device {
            return Fit::Conflict(format!(
                "{} is a {} and should be a {}: remove or rename it, or configure another name",
                self.name, found.device, self.device
            ));
        }
        if self.master.is_some() && self.master != found.master {
            // The kernel takes a device down and up again as it joins a VRF.
            return Fit::Reset;
        }
        Fit::update_unless(self.up == found.up && (self.mac.is_none() || self.mac == found.mac))
    }
}

impl fmt::Display for LinkKind {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Provided => f.write_str("existing device"),
            Self::Vrf { table } => write!(f, "vrf with table {table}"),
            Self::Dummy => f.write_str("dummy"),
            Self::Vlan { parent, tag } => write!(f, "vlan {tag} on {parent}"),
            Self::Bridge => f.write_str("Linux bridge"),
            Self::Other { name } if name.is_empty() => f.write_str("physical device"),
            Self::Other { name } => write!(f, "{name} device"),
        }
    }
}

impl fmt::Display for Link {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "link {} ({})", self.name, self.device)?;
        if let Some(master) = self.master {
            write!(f, " master {master}")?;
        }
        if let Some(mac) = self.mac {
            write!(f, " address {mac}")?;
        }
        f.write_str(if self.up { " up" } else { " down" })
    }
}
