//! What stays on the node although it is not desired: announcements that are held, and all that they need.

use std::iter::successors;
use std::sync::Arc;
use std::time::Duration;

use ipnet::IpNet;
use uuid::Uuid;

use super::Desired;
use crate::bgp::notice::Doubt;
use crate::bgp::select::{HoldCause, Origin, Outcome, Reason, Verdict, Withdrawal};
use crate::plan::{Plan, Subject};
use crate::state::{HostObject, Observed};
use crate::vpn::Vni;

/// A prefix in the underlay, or in the VRF of a VNI.
pub type AddressKey = (IpNet, Option<Vni>);

/// An address that the node announces, and that the desired state does not.
#[derive(Clone, Debug, PartialEq)]
pub struct Departure {
    /// Its last owner. A program that has just started may not know it.
    pub origin: Option<Origin>,
    pub verdict: Verdict,
    /// When it was first held, on the clock of the history.
    pub held_since: Option<Duration>,
    /// How long it had been held at the time of this pass.
    pub held_for: Duration,
    /// The ports whose interfaces it was seen behind.
    pub(crate) interfaces: Vec<Arc<str>>,
    /// Another chassis can take its gateway over.
    pub(crate) has_standby: bool,
    /// The row of this chassis when the address was last called for.
    pub(crate) chassis_row: Option<Uuid>,
    /// It has been held because its carrier was not bound, or the chassis was not known.
    pub(crate) was_unbound: bool,
    /// The database that is followed now has listed it during the hold. If it goes from there, it was deleted.
    pub(crate) was_listed: bool,
}

impl Departure {
    pub(crate) fn of(origin: Option<Origin>) -> Self {
        Self {
            origin,
            verdict: Verdict::Undecided,
            held_since: None,
            held_for: Duration::ZERO,
            interfaces: Vec::new(),
            has_standby: false,
            chassis_row: None,
            was_unbound: false,
            was_listed: false,
        }
    }

    pub fn hold(&self) -> Option<HoldCause> {
        if let Verdict::Hold(cause) = self.verdict { Some(cause) } else { None }
    }

    /// Says what becomes of the address and whose it was, unless that is not decided or not known.
    pub fn describe(&self) -> Option<String> {
        let fate = match &self.verdict {
            Verdict::Undecided | Verdict::Withdraw(Withdrawal::Unexplained) => return None,
            Verdict::Hold(cause) => format!("held: {cause}"),
            Verdict::Withdraw(cause) => format!("withdrawn: {cause}"),
        };
        Some(
            self.origin
                .as_ref()
                .map_or_else(|| fate.clone(), |origin| format!("{fate}; last owner: {origin}")),
        )
    }
}

/// Says that a database does not match the node, or that addresses are held.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Mismatch {
    pub why: String,
    /// Nothing at all is removed on the database's word. Otherwise that goes only for the addresses that are held, and
    /// for the objects that are not for one address.
    pub is_total: bool,
}

impl Desired {
    /// Says why a database is not believed, if that keeps the node from following it.
    pub fn mismatch(&self, plan: &Plan<HostObject>) -> Option<&str> {
        let Mismatch { why, is_total } = self.mismatch.as_ref()?;
        let holds_shared = || plan.held.iter().any(|it| !matches!(it.subject, Subject::Prefix(_)));
        (*is_total || self.held().next().is_some() || holds_shared()).then_some(why)
    }

    pub fn departures(&self) -> impl Iterator<Item = (&AddressKey, &Departure)> {
        self.departures.iter().flatten()
    }

    pub fn departure(&self, key: AddressKey) -> Option<&Departure> {
        self.departures.as_ref()?.get(&key)
    }

    /// Lists the announcements that go on although OVN does not call for them.
    pub fn held(&self) -> impl Iterator<Item = (&AddressKey, &Departure)> {
        self.departures().filter(|(_, departure)| departure.hold().is_some())
    }

    /// Tells whether the announcement goes on in spite of this reason.
    pub(super) fn is_held(&self, prefix: IpNet, reason: &Reason) -> bool {
        let is_its =
            |key: &AddressKey| key.0 == prefix && (reason.provider.is_none() || key.1 == reason.vni());
        reason.status != Outcome::Announced
            && self.departures_within(prefix).any(|(key, it)| is_its(key) && it.hold().is_some())
    }

    /// Lists the departures of this prefix and of those inside it, in any VRF.
    pub fn departures_within(&self, prefix: IpNet) -> impl Iterator<Item = (&AddressKey, &Departure)> {
        let later = self.departures.iter().flat_map(move |all| all.range((prefix.trunc(), None)..));
        later.take_while(move |((other, _), _)| prefix.contains(other))
    }

    /// Returns the reason of an address in one address space. One that is left out belongs to none, and so to each.
    pub(crate) fn reason_at(&self, (prefix, vni): AddressKey) -> Option<&Reason> {
        let first = self.addresses.get(&prefix).filter(|it| it.provider.is_none() || it.vni() == vni);
        vni.and_then(|vni| self.overlapping.get(&(prefix, vni))).or(first)
    }

    /// Says why an undesired object that announces nothing must stay, although the databases are current.
    pub(crate) fn hold(&self, object: &HostObject, subject: &Subject, host: &Observed) -> Option<&str> {
        let why = &self.mismatch.as_ref()?.why;
        let has_held = |prefix| self.departures_within(prefix).any(|(_, it)| it.hold().is_some());
        let is_needed = match (object, subject) {
            // A proxy is for the network address of a subnet, whose length it does not tell. Held for the sake of
            // another subnet, it would outlast the route that shows it to be ours.
            (HostObject::NdpProxy(proxy), _) => {
                let subnets = successors(Some(IpNet::from(proxy.ip)), IpNet::supernet);
                let widest = subnets.take_while(|it| it.network() == proxy.ip).last()?;
                let leads_to = |&(prefix, vni): &AddressKey| {
                    let tables = || self.devices.tables.ours.keys().copied().chain(vni.map(u32::from));
                    let around =
                        successors(Some(prefix), IpNet::supernet).take_while(|it| widest.contains(it));
                    let mut routes =
                        around.flat_map(|to| tables().flat_map(move |it| host.routes_to(it, to)));
                    routes.any(|route| route.device == Some(proxy.device))
                };
                self.departures_within(widest).any(|(key, it)| it.hold().is_some() && leads_to(key))
            }
            (_, Subject::Prefix(prefix)) => has_held(*prefix),
            _ => true,
        };
        is_needed.then_some(why)
    }

    pub(crate) fn distrust(&mut self, why: String) {
        self.doubt = Some(Doubt::Mismatch(why.clone()));
        self.mismatch = Some(Mismatch { why, is_total: true });
    }
}
