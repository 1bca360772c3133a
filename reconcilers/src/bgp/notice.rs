//! What is wrong with a node's inputs, as types. Only their `Display` makes a sentence.

use derive_more::{Display, From};

use crate::state::{Backend, Instance};

/// A fault of the inputs that no action can mend.
#[derive(Clone, Debug, Display, From, PartialEq, Eq)]
pub enum Notice {
    #[display(
        "before OVN 23.09 the Northbound database does not say where a gateway is active, so gateway addresses, \
         centralised floating IPs, port forwarding, load balancers and tenant networks cannot be announced; \
         upgrade OVN, or set driver = ovn_bgp_driver"
    )]
    OldNorthbound,
    #[display("FRR announces no VNI: add advertise-all-vni to address-family l2vpn evpn of \"{_0}\"")]
    NoVnis(Instance),
    /// The addresses concerned are announced all the same.
    #[display("what the rules set is not served: {cause}; {fix}")]
    SetNotServed { cause: String, fix: String },
    /// An item of `ovn-bridge-mappings` cannot be used.
    Mapping(String),
    /// A row, an option or a device is not as it should be. Nothing treats one such fault unlike another.
    #[from]
    Input(String),
}

/// An EVPN annotation that is not followed.
#[derive(Clone, Debug, Display, PartialEq, Eq, PartialOrd, Ord)]
#[display("{owner} is {}: {cause}; correct its external_ids", if *is_served { "served as before" } else { "not exposed" })]
pub struct Refusal {
    /// The network or router port that has the annotation.
    pub owner: String,
    /// The owner goes on as it is served now.
    pub is_served: bool,
    pub cause: String,
}

/// The reason why a desired state may be incomplete or out of date. Nothing is removed while there is one.
#[derive(Clone, Debug, Display, PartialEq, Eq)]
pub enum Doubt {
    #[display("the {database} database is not current: {cause}")]
    Stale { database: &'static str, cause: String },
    #[display("{backend} cannot be read: {cause}")]
    Unreadable { backend: Backend, cause: String },
    #[display("Open vSwitch has no external_ids:system-id")]
    NoSystemId,
    #[display("Open vSwitch has no external_ids:hostname, and the host's name is not known")]
    NoHostName,
    #[display("the Southbound database is not read")]
    SouthboundNotRead,
    #[display("more rows are being fetched from OVN")]
    Fetching,
    #[display(
        "the databases are saved copies, which may be out of date; \
         to remove on their word, run apply with --allow-removals"
    )]
    Saved,
    /// A database does not describe this node. The text says what shows that.
    Mismatch(String),
}
