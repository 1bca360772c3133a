//! Decides which observed objects are ours. No other module does.
//!
//! ovn-bgp-agent marks almost nothing, and its objects must be taken over as they are, so ownership
//! rests on shape and place. In doubt an object is foreign: leaking ours is better than deleting another's.

mod evpn;
mod local_ovn;
mod underlay;

pub(crate) use evpn::Evpn;

use std::collections::BTreeSet;

use self::underlay::Underlay;
use crate::bgp::desired::Desired;
use crate::net::IfName;
use crate::plan::Owner;
use crate::settings::Mode;
use crate::snapshot::Snapshot;
use crate::state::{Flow, HostObject, Observed, Statement};

pub(crate) struct Ownership<'a> {
    desired: &'a Desired,
    host: &'a Observed,
    underlay: Underlay<'a>,
    pub evpn: Option<Evpn<'a>>,
    /// Beyond the underlay's, the bridges on which flows with our cookie are ours.
    bridges: &'a BTreeSet<IfName>,
}

fn ours_if(condition: bool, otherwise: Owner) -> Owner {
    if condition { Owner::Ours } else { otherwise }
}

impl<'a> Ownership<'a> {
    pub fn new(snapshot: &'a Snapshot, desired: &'a Desired, host: &'a Observed) -> Self {
        let evpn = desired.mode.has_vnis().then(|| Evpn::new(desired, host));
        Self {
            desired,
            host,
            underlay: Underlay::new(snapshot, desired, host),
            evpn,
            bridges: &desired.bridges,
        }
    }

    /// The Northbound driver's methods all clear away what `underlay` left. The two other drivers can serve a
    /// node that has an underlay too, and take only what they would make themselves.
    pub fn of(&self, object: &HostObject) -> Owner {
        if let Some(owner) = self.evpn.as_ref().and_then(|evpn| evpn.of(object)) {
            return owner;
        }
        let on_nic = || object.device() == Some(self.desired.territory.nic);
        match (self.desired.mode, object) {
            (Mode::LocalOvn, HostObject::LocalRow(row)) => local_ovn::of(row, self.desired, self.host),
            (Mode::RouterVrfs, HostObject::Flow(flow)) => {
                ours_if(self.has_cookie(flow, Flow::EVPN_COOKIE), Owner::Foreign)
            }
            (_, HostObject::Flow(flow)) if self.has_cookie(flow, Flow::COOKIE) => Owner::Ours,
            (
                Mode::RouterVrfs,
                HostObject::Link(_)
                | HostObject::Address(_)
                | HostObject::NdpProxy(_)
                | HostObject::Sysctl(_),
            ) if !on_nic() => self.underlay.of(object),
            (
                Mode::StretchedL2,
                HostObject::Link(_)
                | HostObject::Route(_)
                | HostObject::Statement(Statement::RouterId { .. }),
            ) => self.underlay.of(object),
            (Mode::RouterVrfs | Mode::StretchedL2, _) => Owner::Foreign,
            _ => self.underlay.of(object),
        }
    }

    fn has_cookie(&self, flow: &Flow, cookie: u64) -> bool {
        flow.cookie == cookie && self.bridges.contains(&flow.key.bridge)
    }
}
