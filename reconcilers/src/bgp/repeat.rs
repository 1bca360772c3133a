//! Plans the repeat of an announcement that is in the kernel and that FRR has missed.
//!
//! zebra can lose an address that arrives as it starts, or as its device joins a VRF, and never looks again.
//! Removing and adding the address gives it another event.

use std::collections::BTreeSet;

use super::desired::Desired;
use super::vni_names::{Device, is_anycast_gateway};
use crate::net::IfName;
use crate::plan::Subject;
use crate::state::{HostObject, Observed};

/// Lists the objects that announce the `missed` addresses, for [`Plan::repeats`](crate::plan::Plan::repeats).
pub fn repeats(missed: &[Subject], bgp_nic: IfName, desired: &Desired, host: &Observed) -> Vec<HostObject> {
    if missed.is_empty() {
        return Vec::new();
    }
    let missed = BTreeSet::from_iter(missed);
    // An announcement that works must not lose its next hop, even for a moment.
    let others = desired.objects.iter().filter(|(_, want)| !missed.contains(&want.subject));
    let relied_on: BTreeSet<_> = others.flat_map(|(_, want)| &want.needs).collect();
    let repeats = desired.objects.iter().filter(|(key, want)| {
        let can_repeat = match (&want.object, want.object.device()) {
            // The routes through a gateway outlive the one to it.
            (HostObject::Route(_), Some(device)) if is_anycast_gateway(device) => true,
            (HostObject::Address(_) | HostObject::Route(_), Some(device)) => {
                (device == bgp_nic || Device::Announcer.vni_in(device).is_some()) && !relied_on.contains(key)
            }
            _ => false,
        };
        can_repeat
            && missed.contains(&want.subject)
            && host.objects.get(key) == std::slice::from_ref(&want.object)
    });
    repeats.map(|(_, want)| want.object.clone()).collect()
}
