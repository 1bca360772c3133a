//! Finds the faults of what surrounds the daemon. It walks through every address, so no pass does it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use ipnet::IpNet;

use super::fault::{Fault, MappingFlaw};
use super::frr_view::FrrView;
use super::problem::Problem;
use crate::bgp::desired::Desired;
use crate::bgp::notice::Doubt;
use crate::bgp::profile::Profile;
use crate::bgp::select::{Exclusion, Outcome, Reason, Role, Wait};
use crate::snapshot::ovs::{BRIDGE_MAPPINGS, Mapping};
use crate::snapshot::{Ovn, Ovs, Snapshot};
use crate::state::{ControllerState, LinkKind, Observed, Pulse, Vitals};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Surroundings {
    pub faults: Vec<Fault>,
    /// The node has an active gateway, and carries its packets.
    has_gateway: bool,
    /// Such a gateway is out of service whatever the BGP sessions do, for a cause that OVN's BFD does not see.
    strands_gateway: bool,
}

impl Surroundings {
    /// `host` need not have the `vitals`, which `check` asks for itself.
    pub fn survey(
        snapshot: &Snapshot,
        profile: &Profile,
        desired: &Desired,
        host: &Observed,
        vitals: Vitals,
    ) -> Self {
        let mut faults = Vec::from_iter(zebra(vitals));
        if !profile.carries_packets() {
            return Self { faults, ..Self::default() };
        }
        let ovs = &snapshot.ovs.rows;
        faults.extend(switch(vitals).into_iter().chain(controller(vitals, ovs)));
        if snapshot.ovs.stale.is_none() {
            faults.extend(integration_bridge(vitals, ovs));
            faults.extend(bad_mappings(ovs).into_iter().chain(missing_bridges(ovs, desired, host)));
            // A database that is old, or another cloud's, is a problem of its own, and says nothing of this node.
            if snapshot.ovn_staleness().is_none() && !matches!(desired.doubt, Some(Doubt::Mismatch(_))) {
                faults.extend(unmapped(snapshot, desired).into_iter().chain(chassis(snapshot)));
            }
        }
        if let Some(fenced) = fenced(desired) {
            // OVN has moved whichever gateways it can.
            faults.push(fenced);
            return Self { faults, ..Self::default() };
        }
        let gateways = || desired.reasons().map(|(_, reason)| reason).filter(|it| is_active_gateway(it));
        let is_total = |fault: &Fault| {
            matches!(fault, Fault::NoIntegrationBridge(_) | Fault::NoFlows(_) | Fault::ZebraStopped)
        };
        let lacks_bridge = |reason: &Reason| {
            matches!(
                reason.status,
                Outcome::Waiting(Wait::Bridge(_)) | Outcome::LeftOut(Exclusion::NoBridgeMapping(_))
            )
        };
        let has_gateway = gateways().next().is_some();
        let strands_gateway = has_gateway
            && (vitals.bgpd.is_some_and(Pulse::is_silent) || faults.iter().any(is_total))
            || gateways().any(|reason| reason.origin.role == Role::Gateway && lacks_bridge(reason));
        Self { faults, has_gateway, strands_gateway }
    }

    pub fn problems(&self, frr: Option<&FrrView>) -> impl Iterator<Item = Problem<'_>> + use<'_> {
        let has_no_session = frr.is_some_and(|frr| frr.established().next().is_none());
        let is_stranded = self.strands_gateway || self.has_gateway && has_no_session;
        self.faults.iter().map(Problem::Fault).chain(is_stranded.then_some(Problem::StrandedGateway))
    }
}

fn is_active_gateway(Reason { origin, status, .. }: &Reason) -> bool {
    let is_idle = matches!(status, Outcome::LeftOut(Exclusion::PortDown | Exclusion::RouterDisabled));
    (origin.role == Role::Gateway || origin.gateway.is_some()) && !is_idle
}

fn fenced(desired: &Desired) -> Option<Fault> {
    let fenced = desired.waiting().filter(|(_, reason)| reason.status == Outcome::Waiting(Wait::Fenced));
    let addresses: Vec<_> = fenced.map(|(prefix, _)| *prefix).collect();
    (!addresses.is_empty()).then_some(Fault::Fenced(addresses))
}

fn zebra(vitals: Vitals) -> Option<Fault> {
    match vitals.zebra? {
        Pulse::Hung => Some(Fault::ZebraHung),
        // FRR as a whole is a source that is down.
        Pulse::Stopped if vitals.bgpd != Some(Pulse::Stopped) => Some(Fault::ZebraStopped),
        Pulse::Stopped | Pulse::Answers => None,
    }
}

fn switch(vitals: Vitals) -> Option<Fault> {
    match vitals.vswitchd? {
        Pulse::Answers => None,
        Pulse::Hung => Some(Fault::SwitchHung),
        Pulse::Stopped => Some(Fault::SwitchStopped),
    }
}

fn controller(vitals: Vitals, ovs: &Ovs) -> Option<Fault> {
    match vitals.controller? {
        ControllerState::Answers | ControllerState::Runs => None,
        ControllerState::Detached if switch(vitals).is_some() => None,
        ControllerState::Detached => Some(Fault::ControllerDetached(ovs.integration_bridge().into())),
        ControllerState::Disconnected => Some(Fault::ControllerDisconnected),
        ControllerState::Hung => Some(Fault::ControllerHung),
        ControllerState::Stopped => Some(Fault::ControllerStopped),
    }
}

fn integration_bridge(vitals: Vitals, ovs: &Ovs) -> Option<Fault> {
    let name = ovs.integration_bridge();
    if !ovs.has_bridge(name) {
        return Some(Fault::NoIntegrationBridge(name.into()));
    }
    (vitals.has_ovn_flows == Some(false) && switch(vitals).is_none()).then(|| Fault::NoFlows(name.into()))
}

/// Reads the mappings as strictly as ovn-controller does, which has to make their patch ports.
fn bad_mappings(ovs: &Ovs) -> Vec<Fault> {
    let items = ovs.setting(BRIDGE_MAPPINGS).into_iter().flat_map(|list| list.split(','));
    let (mut faults, mut bridges, mut has_ended) = (Vec::new(), BTreeMap::new(), false);
    for item in items {
        let mapping = Mapping::parse_list(BRIDGE_MAPPINGS, Some(&item.into())).0.pop();
        let flaw = match mapping.filter(|mapping| !mapping.physnet.is_empty()) {
            _ if item.trim().is_empty() => {
                has_ended = true;
                continue;
            }
            None => MappingFlaw::Malformed,
            Some(_) if item.trim() != item || item.contains(" :") => MappingFlaw::Blanks,
            Some(_) if has_ended => MappingFlaw::AfterEmpty,
            Some(it) if *bridges.entry(it.physnet.clone()).or_insert(it.bridge) != it.bridge => {
                MappingFlaw::Twice
            }
            Some(_) => continue,
        };
        faults.push(Fault::BadMapping { item: item.to_owned(), flaw });
    }
    faults
}

fn missing_bridges(ovs: &Ovs, desired: &Desired, host: &Observed) -> impl Iterator<Item = Fault> {
    let missing = desired.chassis.mappings.iter().filter(|mapping| !ovs.has_bridge(mapping.bridge.as_str()));
    missing.map(|&Mapping { ref physnet, bridge, .. }| {
        let is_linux_bridge = host.link(bridge).is_some_and(|link| link.device == LinkKind::Bridge);
        Fault::NoProviderBridge { physnet: physnet.clone(), bridge, is_linux_bridge }
    })
}

/// Finds the physical networks that should be mapped, and are not.
///
/// A node need not map every physical network, and a mapping may come before its first network. But Neutron binds no
/// VM and schedules no gateway where their network is not mapped. It gives out floating IPs without asking, so one of
/// those proves a slip only beside a mapping that leads nowhere.
fn unmapped(snapshot: &Snapshot, desired: &Desired) -> Vec<Fault> {
    let known: BTreeSet<Arc<str>> = match &snapshot.ovn {
        Ovn::Southbound(view) => view.rows.localnets().filter_map(|port| port.physnet.clone()).collect(),
        Ovn::Northbound(view) => view.rows.localnets().filter_map(|port| port.physnet.clone()).collect(),
    };
    let mapped: BTreeSet<_> = desired.chassis.mappings.iter().map(|it| it.physnet.clone()).collect();
    let unused = &mapped - &known;
    let mut lacking = BTreeMap::<_, (Vec<IpNet>, bool)>::new();
    for (prefix, Reason { origin, status, .. }) in desired.reasons() {
        let Outcome::LeftOut(Exclusion::NoBridgeMapping(physnet)) = status else { continue };
        let is_placed_by_neutron = match origin.role {
            Role::Gateway => true,
            // An external port is not behind the chassis that has claimed it.
            Role::Vm if !snapshot.ovs.rows.is_plugged(&origin.name) => continue,
            role => role == Role::Vm,
        };
        let (addresses, is_proven) = lacking.entry(physnet).or_default();
        addresses.push(*prefix);
        *is_proven |= is_placed_by_neutron;
    }
    if lacking.is_empty() && !known.is_empty() && !mapped.is_empty() && unused == mapped {
        return vec![Fault::NoProviderMatches { mapped, known }];
    }
    let fault = |(physnet, (addresses, is_proven)): (&Arc<str>, (_, bool))| Fault::Unmapped {
        physnet: physnet.clone(),
        addresses,
        unused: unused.clone(),
        may_be_meant: !is_proven && unused.is_empty() && !mapped.is_empty(),
    };
    lacking.into_iter().map(fault).collect()
}

fn chassis(snapshot: &Snapshot) -> Option<Fault> {
    let ovs = &snapshot.ovs.rows;
    match &snapshot.ovn {
        Ovn::Southbound(view) => ovs
            .chassis()
            .filter(|name| view.rows.chassis_named(name).is_none())
            .cloned()
            .map(Fault::NoChassis),
        Ovn::Northbound(view) => {
            let ports =
                || ovs.served_ports().filter_map(|name| view.rows.port(name)).filter(|port| port.enabled);
            let is_lost = ports().next().is_some() && ports().all(|port| !port.up);
            is_lost.then(|| Fault::AllPortsDown(ports().map(|port| port.name.clone()).collect()))
        }
    }
}
