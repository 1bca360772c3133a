//! Repairs an announcement that is in the kernel and that FRR has missed.
//!
//! zebra can lose an address that arrives as it starts, or as its device joins a VRF, and never looks
//! again. Removing and adding the address gives it another event. No plan asks for this, as the host is right.

use std::collections::BTreeSet;

use reconcilers::bgp::{is_announcer, is_entrance};
use reconcilers::plan::{Change, Subject};
use reconcilers::state::{HostObject, Key};
use tracing::warn;

use super::{Node, Pass};
use crate::status::StatusStore;

pub(super) async fn missed(subjects: Vec<Subject>, pass: &Pass, node: &Node, store: &StatusStore) {
    if subjects.is_empty() {
        return;
    }
    let subjects = BTreeSet::from_iter(subjects);
    let wants = || pass.desired.objects.iter();
    // An announcement that works must not lose its next hop, even for a moment.
    let others = wants().filter(|(_, want)| !subjects.contains(&want.subject));
    let relied_on: BTreeSet<&Key> = others.flat_map(|(_, want)| &want.needs).collect();
    for (key, want) in wants().filter(|(_, want)| subjects.contains(&want.subject)) {
        let is_announcement = match (&want.object, want.object.device()) {
            // The routes through a gateway outlive the one to it.
            (HostObject::Route(_), Some(device)) if is_entrance(device) => true,
            (HostObject::Address(_) | HostObject::Route(_), Some(device)) => {
                (device == node.settings.nic || is_announcer(device)) && !relied_on.contains(key)
            }
            _ => false,
        };
        if !is_announcement || pass.observed.objects.get(key) != std::slice::from_ref(&want.object) {
            continue;
        }
        let mut results = node.host.kernel.apply(&[&Change::Remove(want.object.clone())]).await;
        results.extend(node.host.kernel.apply(&[&Change::Add(want.object.clone())]).await);
        let error = results.into_iter().find_map(Result::err).map(|failure| failure.to_string());
        warn!(object = %want.object, error, "FRR has missed an announcement; made it again");
        store.record_reannouncement();
    }
}
