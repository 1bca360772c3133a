//! Plans the repeat of an announcement that is in the kernel and that FRR has missed.
//!
//! zebra can lose an address that arrives as it starts, or as its device joins a VRF, and never looks again.
//! Removing and adding the address gives it another event.

use std::collections::BTreeSet;

use super::desired::Desired;
use super::methods;
use crate::plan::Subject;
use crate::settings::Settings;
use crate::state::{HostObject, Observed};

/// Lists the objects that announce the `missed` addresses, for [`Plan::repeats`](crate::plan::Plan::repeats).
pub fn repeats(
    missed: &[Subject],
    settings: &Settings,
    desired: &Desired,
    host: &Observed,
) -> Vec<HostObject> {
    if missed.is_empty() {
        return Vec::new();
    }
    let (missed, method) = (BTreeSet::from_iter(missed), methods::choose(settings));
    // An announcement that works must not lose its next hop, even for a moment.
    let others = desired.objects.iter().filter(|(_, want)| !missed.contains(&want.subject));
    let relied_on: BTreeSet<_> = others.flat_map(|(_, want)| &want.needs).collect();
    let repeats = desired.objects.iter().filter(|(key, want)| {
        method.can_repeat(&want.object, settings, relied_on.contains(key))
            && missed.contains(&want.subject)
            && host.objects.get(key) == std::slice::from_ref(&want.object)
    });
    repeats.map(|(_, want)| want.object.clone()).collect()
}
