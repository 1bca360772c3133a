//! Repairs an announcement that is in the kernel and that FRR has missed.
//!
//! zebra can lose an address that arrives as it starts, or as its device joins a VRF, and never looks
//! again. Removing and adding the address gives it another event. No plan asks for this, as the host is right.

use std::collections::BTreeSet;

use reconcilers::bgp::is_announcer;
use reconcilers::plan::{Change, Subject};
use reconcilers::state::{HostObject, Key};
use tracing::warn;

use super::{Node, Pass};
use crate::status::Board;

pub(super) async fn missed(subjects: Vec<Subject>, pass: &Pass, node: &Node, board: &Board) {
    if subjects.is_empty() {
        return;
    }
    let subjects = BTreeSet::from_iter(subjects);
    let wants = || pass.desired.objects.iter();
    // An announcement that works must not lose its next hop, even for a moment.
    let others = wants().filter(|(_, want)| !subjects.contains(&want.subject));
    let relied_on: BTreeSet<&Key> = others.flat_map(|(_, want)| &want.needs).collect();
    for (key, want) in
        wants().filter(|(key, want)| subjects.contains(&want.subject) && !relied_on.contains(key))
    {
        let is_announcement = matches!(want.object, HostObject::Address(_) | HostObject::Route(_))
            && want.object.device().is_some_and(|device| device == node.settings.nic || is_announcer(device));
        if !is_announcement || pass.observed.objects.get(key) != std::slice::from_ref(&want.object) {
            continue;
        }
        let mut results = node.host.kernel.apply(&[&Change::Remove(want.object.clone())]).await;
        results.extend(node.host.kernel.apply(&[&Change::Add(want.object.clone())]).await);
        let error = results.into_iter().find_map(Result::err).map(|failure| failure.to_string());
        warn!(object = %want.object, error, "FRR has missed an announcement; made it again");
        board.record_reannouncement();
    }
}
