//! What is wrong with a node's inputs, as types. Only their `Display` makes a sentence.

use std::fmt;

use crate::state::{Backend, Instance};

/// A fault of the inputs that no action can mend.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Notice {
    /// The Northbound database is older than OVN 23.09.
    OldNorthbound,
    /// This BGP instance lacks `advertise-all-vni`.
    NoVnis(Instance),
    /// A row, an option or a device is not as it should be. Nothing treats one such fault unlike another.
    Input(String),
}

impl From<String> for Notice {
    fn from(text: String) -> Self {
        Self::Input(text)
    }
}

impl fmt::Display for Notice {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::OldNorthbound => f.write_str(
                "before OVN 23.09 the Northbound database does not say where a gateway is active, so gateway \
                 addresses, centralised floating IPs, port forwarding, load balancers and tenant networks cannot \
                 be announced; upgrade OVN, or set driver = ovn_bgp_driver",
            ),
            Self::NoVnis(instance) => write!(
                f,
                "FRR announces no VNI: add advertise-all-vni to address-family l2vpn evpn of \"{instance}\""
            ),
            Self::Input(text) => f.write_str(text),
        }
    }
}

/// An EVPN annotation that is not followed.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Refusal {
    /// The network or router port that has the annotation.
    pub owner: String,
    /// What becomes of the owner, such as "is not exposed".
    pub outcome: String,
    pub cause: String,
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{} {}: {}; correct its external_ids", self.owner, self.outcome, self.cause)
    }
}

/// The reason why a desired state may be incomplete or out of date. Nothing is removed while there is one.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Doubt {
    Stale {
        database: &'static str,
        cause: String,
    },
    Unreadable {
        backend: Backend,
        cause: String,
    },
    NoSystemId,
    NoHostName,
    SouthboundNotRead,
    /// The server has yet to send rows that the reader has asked for.
    Fetching,
    /// The databases come from files.
    Saved,
    /// A database does not describe this node. The text says what shows that.
    Mismatch(String),
}

impl fmt::Display for Doubt {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(match self {
            Self::Stale { database, cause } => {
                return write!(f, "the {database} database is not current: {cause}");
            }
            Self::Unreadable { backend, cause } => return write!(f, "{backend} cannot be read: {cause}"),
            Self::NoSystemId => "Open vSwitch has no external_ids:system-id",
            Self::NoHostName => "Open vSwitch has no external_ids:hostname, and the host's name is not known",
            Self::SouthboundNotRead => "the Southbound database is not read",
            Self::Fetching => "more rows are being fetched from the Southbound database",
            Self::Saved => {
                "the databases are saved copies, which may be out of date; \
                 to remove on their word, run apply with --allow-removals"
            }
            Self::Mismatch(text) => text,
        })
    }
}
