//! What keeps a drain or an undrain from being complete.

use std::sync::Arc;

use derive_more::Display;
use ipnet::IpNet;
use itertools::Itertools;

use crate::plan::Subject;
use crate::state::Advertisement;

/// Why a chassis cannot take a gateway.
#[derive(Clone, Debug, Display, PartialEq, Eq)]
pub enum Unfit {
    #[display("is not registered (start its ovn-controller)")]
    NotRegistered,
    #[display("does not answer (check its ovn-controller)")]
    Silent,
    #[display("has no bridge for {_0} (check its ovn-bridge-mappings)")]
    Unmapped(Arc<str>),
    #[display("is drained (undrain it)")]
    Drained,
}

/// The names of the variants are the values of `kind` in JSON.
#[derive(Clone, Debug, Display, PartialEq, Eq, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum Obstacle {
    #[display("{group} has no standby: {}", reasons(others))]
    NoStandby { group: Subject, others: Vec<(Arc<str>, Unfit)> },
    #[display("{_0} is pinned to this chassis by its options:chassis, and has no standby")]
    PinnedRouter(Subject),
    #[display("VM port {port}{} is here; migrate or stop the VM", of_instance(instance.as_deref()))]
    Vm { port: Arc<str>, instance: Option<Arc<str>> },
    #[display("{kind} port {port} is bound here, and no group can move it")]
    Port { port: Arc<str>, kind: Arc<str> },

    #[display("chassis {_0} {_1}")]
    ChassisUnfit(Arc<str>, Unfit),
    #[display(
        "{group} does not have the chassis as a member again; check that Neutron runs, or give up the rank by \
         removing the key {key} from the group"
    )]
    NotMember { group: Subject, key: String },
    #[display("the priorities of {_0} keep changing; run the command again")]
    Unwritten(Subject),
    #[display(
        "port {port} of {group} is {}; check ovn-northd, and ovn-controller and BFD on both chassis",
        at.as_ref().map_or("on no chassis".into(), |chassis| format!("still on {chassis}"))
    )]
    NotMoved { group: Subject, port: Arc<str>, at: Option<Arc<str>> },

    #[display("{_0} is still announced here; see \"ovn-reconciler status\"")]
    StillAnnounced(IpNet),
    #[display("{_0} is not announced here yet: {_1}")]
    NotAnnounced(IpNet, Advertisement),
    #[display("the node could not announce its gateways: {_0}")]
    CannotAnnounce(String),
    #[display("{_0}")]
    Unreadable(String),
}

impl Obstacle {
    /// Tells whether it takes an operator to remove this, so that there is no use in waiting.
    pub fn stays(&self) -> bool {
        matches!(self, Self::NoStandby { .. } | Self::PinnedRouter(_) | Self::Vm { .. } | Self::Port { .. })
    }
}

fn reasons(others: &[(Arc<str>, Unfit)]) -> String {
    match others {
        [] => "no other chassis is in its group (add a gateway chassis)".into(),
        _ => others.iter().map(|(chassis, unfit)| format!("{chassis} {unfit}")).join(", "),
    }
}

fn of_instance(instance: Option<&str>) -> String {
    instance.map(|id| format!(" of instance {id}")).unwrap_or_default()
}
