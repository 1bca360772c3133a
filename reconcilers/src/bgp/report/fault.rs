//! The faults of what surrounds the daemon, with which it may announce everything and still deliver nothing.

use std::collections::BTreeSet;
use std::sync::Arc;

use derive_more::Display;
use ipnet::IpNet;

use super::kind::ProblemKind;
use crate::net::IfName;
use crate::text::some_of;

type Names = BTreeSet<Arc<str>>;

/// `Display` gives the cause, and [`Self::fix`] the way out.
#[derive(Clone, Debug, Display, PartialEq, Eq)]
pub enum Fault {
    #[display("ovs-vswitchd does not answer, so no new connection gets through")]
    SwitchHung,
    #[display("ovs-vswitchd is not running, so no new connection gets through")]
    SwitchStopped,
    #[display("ovn-controller is not running, so the flows do not follow OVN")]
    ControllerStopped,
    #[display("ovn-controller does not answer, so the flows do not follow OVN")]
    ControllerHung,
    #[display("ovn-controller is not connected to the Southbound database, so the flows do not follow OVN")]
    ControllerDisconnected,
    #[display("ovn-controller has lost its OpenFlow connections to {_0}, so the flows do not follow OVN")]
    ControllerDetached(Arc<str>),
    #[display("zebra does not answer, so FRR learns of no announcement or withdrawal")]
    ZebraHung,
    #[display("zebra is not running, so FRR learns of no announcement or withdrawal")]
    ZebraStopped,
    #[display("Open vSwitch lacks the integration bridge {_0}, so no packet reaches a VM or a router")]
    NoIntegrationBridge(Arc<str>),
    #[display("the integration bridge {_0} lacks OVN's flows, so no packet reaches a VM or a router")]
    NoFlows(Arc<str>),
    #[display("ovn-bridge-mappings has the item {item:?}, {flaw}")]
    BadMapping { item: String, flaw: MappingFlaw },
    #[display("{physnet} is mapped to {bridge}, which is not in Open vSwitch")]
    NoProviderBridge { physnet: Arc<str>, bridge: IfName, is_linux_bridge: bool },
    #[display(
        "ovn-bridge-mappings lacks {physnet}{}, so this node cannot announce {}",
        instead(unused),
        some_of(addresses)
    )]
    Unmapped {
        physnet: Arc<str>,
        addresses: Vec<IpNet>,
        /// The mapped physical networks that no provider network is on.
        unused: Names,
        /// The operator may have kept this node off that network.
        may_be_meant: bool,
    },
    #[display(
        "no provider network is on {}, which ovn-bridge-mappings names; OVN has {}",
        some_of(mapped),
        some_of(known)
    )]
    NoProviderMatches { mapped: Names, known: Names },
    #[display("the Southbound database has no chassis {_0}, so no port or gateway can be bound here")]
    NoChassis(Arc<str>),
    /// This is all that the Northbound database shows of a missing chassis.
    #[display(
        "every port that is plugged in here is down in the Northbound database ({}), so OVN has lost this chassis",
        some_of(_0)
    )]
    AllPortsDown(Names),
    #[display(
        "this node is fenced: no tunnel's BFD is up and OVN does not answer, so it has withdrawn {}",
        some_of(_0)
    )]
    Fenced(Vec<IpNet>),
}

#[derive(Clone, Copy, Debug, Display, PartialEq, Eq)]
pub enum MappingFlaw {
    #[display("which is not PHYSNET:BRIDGE")]
    Malformed,
    #[display("whose blanks ovn-controller takes for part of a name")]
    Blanks,
    #[display("after an empty one, at which ovn-controller stops reading")]
    AfterEmpty,
    #[display("whose physical network is mapped to another bridge too")]
    Twice,
}

fn instead(unused: &Names) -> String {
    if unused.is_empty() {
        String::new()
    } else {
        format!(" (it has {}, which no network is on)", some_of(unused))
    }
}

const CORRECT_MAPPINGS: &str =
    "correct it with \"ovs-vsctl set Open_vSwitch . external_ids:ovn-bridge-mappings=PHYSNET:BRIDGE,...\"";

impl Fault {
    pub fn kind(&self) -> ProblemKind {
        match self {
            Self::SwitchHung | Self::SwitchStopped => ProblemKind::OvsVswitchd,
            Self::ControllerStopped
            | Self::ControllerHung
            | Self::ControllerDisconnected
            | Self::ControllerDetached(_) => ProblemKind::OvnController,
            Self::ZebraHung | Self::ZebraStopped => ProblemKind::Zebra,
            Self::NoIntegrationBridge(_) | Self::NoFlows(_) => ProblemKind::IntegrationBridge,
            Self::BadMapping { .. } | Self::Unmapped { .. } | Self::NoProviderMatches { .. } => {
                ProblemKind::BridgeMapping
            }
            Self::NoProviderBridge { .. } => ProblemKind::ProviderBridge,
            Self::NoChassis(_) | Self::AllPortsDown(_) => ProblemKind::Chassis,
            Self::Fenced(_) => ProblemKind::Fenced,
        }
    }

    /// Returns the name of the check that shows it.
    pub(super) fn check(&self) -> &'static str {
        match self.kind() {
            ProblemKind::OvsVswitchd => "ovs-vswitchd",
            ProblemKind::OvnController => "ovn-controller",
            ProblemKind::Zebra => "zebra",
            ProblemKind::IntegrationBridge => "ovn-flows",
            ProblemKind::Chassis => "chassis",
            ProblemKind::Fenced => "gateways",
            _ => "mappings",
        }
    }

    pub fn fix(&self) -> String {
        match self {
            Self::SwitchHung => "restart ovs-vswitchd",
            Self::SwitchStopped => "start ovs-vswitchd",
            Self::ControllerStopped => "start ovn-controller",
            Self::ControllerHung => "unless its log shows a long recompute, restart ovn-controller",
            Self::ControllerDisconnected => {
                "check ovn-remote and that database; ovn-controller's log says why"
            }
            Self::ControllerDetached(_) => {
                "see ovn-controller's log, and restart it if it has ended or hangs"
            }
            Self::ZebraHung | Self::ZebraStopped => "restart FRR",
            Self::NoIntegrationBridge(_) => "start ovn-controller, which makes it, or correct ovn-bridge",
            Self::NoFlows(_) => "start or restart ovn-controller, and see its log if the flows do not come",
            Self::BadMapping { .. } | Self::Unmapped { may_be_meant: false, .. } => CORRECT_MAPPINGS,
            Self::Unmapped { .. } => "unless that is meant, map it, or centralise the floating IPs",
            Self::NoProviderMatches { .. } => return format!("create the network, or {CORRECT_MAPPINGS}"),
            Self::NoProviderBridge { bridge, is_linux_bridge, .. } => {
                let first =
                    if *is_linux_bridge { "remove the Linux bridge that has its name, and " } else { "" };
                return format!(
                    "{first}create it with \"ovs-vsctl add-br {bridge}\", or correct the mapping"
                );
            }
            Self::Fenced(_) => "restore its tunnels or its connection to OVN",
            Self::NoChassis(_) | Self::AllPortsDown(_) => {
                "start ovn-controller; if it runs, its log says why it cannot register"
            }
        }
        .to_owned()
    }

    /// Tells whether this shows for a moment on a sound node too, as ovn-northd catches up with its first port.
    pub fn can_be_fleeting(&self) -> bool {
        matches!(self, Self::AllPortsDown(_))
    }
}
