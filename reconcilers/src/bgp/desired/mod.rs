//! The desired state of a node.

mod devices;
mod holds;
mod print;
mod tables;

pub(super) use devices::{ManagedDevices, bridge_subject, is_bridge_subject, our_bridges};
pub(super) use holds::Mismatch;
pub use holds::{AddressKey, Departure};

use std::collections::BTreeSet;
use std::sync::Arc;

use ipnet::IpNet;

use super::notice::{Doubt, Notice, Refusal};
use super::select::{Announcement, Chassis, LeftOut, Outcome, Protected, Reason, Wait, Withdrawal};
use super::vni_names::{Device, vni_subject};
use crate::db::Conditions;
use crate::net::IfName;
use crate::plan::{Subject, Wanted};
use crate::state::{HostObject, Key, SysctlKey, Via};
use crate::vpn::Vni;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Desired {
    pub objects: Wanted<HostObject>,
    /// Every address that is tied to this node, announced or not.
    pub addresses: im::OrdMap<IpNet, Reason>,
    /// The addresses of a VNI that `addresses` already has for another VNI or for the underlay. Each VRF has its own
    /// address space.
    pub overlapping: im::OrdMap<(IpNet, Vni), Reason>,
    /// Problems of the inputs.
    pub notices: Vec<Notice>,
    /// The EVPN annotations that are not followed, each with its cause. The node is not ready while there are any.
    pub refusals: Vec<Refusal>,
    /// Why this state may be incomplete or out of date.
    pub doubt: Option<Doubt>,
    /// The rows of OVN that this state was read from.
    pub conditions: Option<Conditions>,
    /// The chassis that this state is for.
    pub(super) chassis: Chassis,
    /// The chassis is not this node. Nothing is known of its host, so no address waits for its wiring.
    pub(super) is_elsewhere: bool,
    pub(super) mismatch: Option<Mismatch>,
    /// The addresses that the node announces and that this state does not. It is `None` while those are not known.
    pub(super) departures: Option<im::OrdMap<AddressKey, Departure>>,
    /// The ports whose interfaces have left Open vSwitch, and that OVN still has here.
    pub(super) unplugged: BTreeSet<Arc<str>>,
    pub(super) devices: ManagedDevices,
    /// What the node itself must go on reaching. This is known without OVN.
    pub(super) protected: Protected,
    /// Why FRR cannot be configured yet.
    pub(super) frr_obstacle: Option<&'static str>,
    /// The only prefixes that can be waiting, so that finding them does not cost a walk through all.
    pub(super) may_wait: im::OrdSet<IpNet>,
    /// The reason that a plan prints under each heading which a method has named.
    pub(super) headings: im::OrdMap<Subject, String>,
}

pub(super) fn overlap(prefix: IpNet, vni: Vni) -> Subject {
    Subject::named("prefix", format_args!("{prefix} in VNI {vni}"))
}

/// Returns the way by which the addresses of a VNI, or of the underlay, leave FRR.
pub(super) fn via(vni: Option<Vni>, bgp_vrf: IfName) -> Via {
    vni.map_or(Via::Leak(bgp_vrf), |vni| Via::Evpn(Device::Vrf.of(vni)))
}

impl Reason {
    /// Returns the way by which the address leaves FRR. `bgp_vrf` is the option of that name.
    pub fn via(&self, bgp_vrf: IfName) -> Via {
        via(self.vni(), bgp_vrf)
    }

    /// Returns the subject of the FRR statements through which the address is announced.
    pub(crate) fn announcer(&self) -> Subject {
        self.vni().map_or(Subject::Node, vni_subject)
    }
}

impl Desired {
    /// Returns the heading for a prefix of a VNI, or of the underlay.
    pub(super) fn subject_of(&self, prefix: IpNet, vni: Option<Vni>) -> Subject {
        let first = || self.addresses.get(&prefix).and_then(|reason| reason.provider.as_ref());
        match vni.filter(|_| first().is_some_and(|provider| provider.vni != vni)) {
            Some(vni) => overlap(prefix, vni),
            None => Subject::Prefix(prefix),
        }
    }

    /// Records an announcement's verdict, or else what the method waits for before it can wire the address.
    pub(super) fn note(&mut self, announcement: &Announcement, wait: Option<Wait>) {
        let Announcement { prefix, origin, provider, verdict, rule, .. } = announcement;
        let status = wait.filter(|_| !self.is_elsewhere).map_or_else(|| verdict.clone(), Outcome::Waiting);
        self.may_wait.extend(matches!(status, Outcome::Waiting(_)).then_some(*prefix));
        let reason =
            Reason { origin: origin.clone(), provider: Some(provider.clone()), status, rule: rule.clone() };
        match (self.subject_of(*prefix, provider.vni), provider.vni) {
            (subject @ Subject::Named(..), Some(vni)) => {
                self.headings.insert(subject, reason.to_string());
                self.overlapping.insert((*prefix, vni), reason)
            }
            _ => self.addresses.insert(*prefix, reason),
        };
    }

    /// Records why these addresses are left out, unless they have a reason already.
    pub(super) fn leave_out(&mut self, mut left_out: Vec<LeftOut>) {
        left_out.sort();
        for LeftOut { prefix, origin, cause } in left_out {
            let reason = Reason {
                origin,
                provider: None,
                rule: cause.rule().cloned(),
                status: Outcome::LeftOut(cause),
            };
            self.addresses.entry(prefix).or_insert(reason);
        }
    }

    /// Lists every address with its reason, including those that overlap.
    pub fn reasons(&self) -> impl Iterator<Item = (&IpNet, &Reason)> {
        self.addresses.iter().chain(self.overlapping.iter().map(|((prefix, _), reason)| (prefix, reason)))
    }

    /// Lists the same as [`Self::reasons`], each with the subject of its objects, but for those that are held.
    pub(super) fn subjects(&self) -> impl Iterator<Item = (Subject, IpNet, &Reason)> {
        let first = self.addresses.iter().map(|(&prefix, reason)| (Subject::Prefix(prefix), prefix, reason));
        let all = first
            .chain(self.overlapping.iter().map(|(&(prefix, vni), it)| (overlap(prefix, vni), prefix, it)));
        all.filter(|(_, prefix, reason)| !self.is_held(*prefix, reason))
    }

    pub fn announced(&self) -> impl Iterator<Item = IpNet> {
        self.reasons().filter(|(_, reason)| reason.status == Outcome::Announced).map(|(prefix, _)| *prefix)
    }

    pub fn waiting(&self) -> impl Iterator<Item = (&IpNet, &Reason)> {
        let first = self.may_wait.iter().filter_map(|prefix| self.addresses.get_key_value(prefix));
        let more = self.may_wait.iter().flat_map(|prefix| self.overlapping_at(*prefix));
        first.chain(more).filter(|(_, reason)| matches!(reason.status, Outcome::Waiting(_)))
    }

    fn overlapping_at(&self, prefix: IpNet) -> impl Iterator<Item = (&IpNet, &Reason)> {
        let later = self.overlapping.range((prefix, Vni::LOWEST)..);
        later.map(|((other, _), reason)| (other, reason)).take_while(move |(other, _)| **other == prefix)
    }

    /// Lists the sysctls that must be observed.
    pub fn sysctl_keys(&self) -> impl Iterator<Item = SysctlKey> {
        let early = self.objects.iter().take_while(|(key, _)| **key < Key::OvsPort(IfName::default()));
        early.filter_map(|(key, _)| if let Key::Sysctl(key) = key { Some(*key) } else { None })
    }

    pub fn reason(&self, subject: &Subject) -> String {
        match subject {
            Subject::Node => {
                "the VRF, device and FRR statements through which addresses are announced".to_owned()
            }
            Subject::Prefix(prefix) => {
                let reason = self.addresses.get(prefix);
                let mut departures =
                    self.departures_within(*prefix).filter(|((other, _), _)| other == prefix);
                let departure = departures
                    .find_map(|(_, it)| it.describe().filter(|_| it.origin.is_some() || reason.is_none()));
                let departure = departure.filter(|_| reason.is_none_or(|it| it.status != Outcome::Announced));
                departure
                    .or(reason.map(Reason::to_string))
                    .unwrap_or_else(|| Withdrawal::Unexplained.to_string())
            }
            Subject::Named(..) => match self.headings.get(subject) {
                Some(heading) => heading.clone(),
                None if is_bridge_subject(subject) => self.devices.describe(subject),
                None => "no longer needed on this node".to_owned(),
            },
        }
    }
}
