//! Finds what in FRR's configuration defeats the attributes that `[[announce]]` rules set.

use std::collections::BTreeSet;

use reconcilers::net::IfName;
use reconcilers::rules::{Attributes, Community, Rules};
use reconcilers::text::some_of;

use super::Finding;
use crate::frr::{BgpdQuery, PeerKind};

const CHECK: &str = "attributes";

/// `vrfs` are those in which this node's addresses enter BGP.
pub(super) async fn all(
    rules: &Rules,
    vrfs: &BTreeSet<IfName>,
    query: &mut BgpdQuery,
) -> Result<Vec<Finding>, String> {
    let setting = |has: fn(&Attributes) -> bool| {
        let found = Vec::from_iter(rules.iter().filter(|rule| rule.announce && has(&rule.set)));
        (!found.is_empty()).then(|| some_of(found))
    };
    let preferring = setting(|set| set.local_preference.is_some());
    let prepending = setting(|set| set.prepend.is_some());
    let staying_in_as = setting(|set| {
        [Community::NO_EXPORT, Community::LOCAL_AS].iter().any(|it| set.communities.contains(it))
    });
    let staying_here = setting(|set| set.communities.contains(&Community::NO_ADVERTISE));
    if [&preferring, &prepending, &staying_in_as, &staying_here].iter().all(|it| it.is_none()) {
        return Ok(Vec::new());
    }
    let peers = query.peer_kinds().await?;
    let is_all_external = !peers.is_empty() && peers.values().all(|kind| *kind == PeerKind::External);
    let kept_back = [
        staying_here.map(|rules| format!("the no-advertise of {rules}")),
        staying_in_as
            .filter(|_| is_all_external)
            .map(|rules| format!("the no-export or local-AS of {rules}")),
    ];
    let mut faults = Vec::from_iter(kept_back.into_iter().flatten().map(|cause| {
        let text = format!("this node's own FRR obeys {cause}, so those addresses reach no peer");
        Finding::warning(CHECK, text).fix(
            "set a community of your own, and have the neighbour's outbound route map add the well-known one",
        )
    }));
    if let Some(rules) = preferring {
        let shutting_down = query.graceful_shutdowns().await?;
        if is_all_external {
            let text = format!("the local_preference of {rules} reaches no peer, as every session is eBGP");
            let fix = "set a community and have the peers turn it into a preference, or use med or prepend";
            faults.push(Finding::warning(CHECK, text).fix(fix));
        }
        if let Some(vrf) = shutting_down.iter().find(|vrf| vrf.is_none_or(|vrf| vrfs.contains(&vrf))) {
            let place = vrf.map(|vrf| format!(" in {vrf}")).unwrap_or_default();
            let text =
                format!("\"bgp graceful-shutdown\"{place} overwrites the local_preference of {rules} with 0");
            let fix = "unless this node is under maintenance, take that line out of frr.conf";
            faults.push(Finding::warning(CHECK, text).fix(fix));
        }
    }
    let internal = Vec::from_iter(peers.iter().filter(|it| *it.1 == PeerKind::Internal).map(|it| it.0));
    if let Some(rules) = prepending.filter(|_| !internal.is_empty()) {
        let finding = if internal.len() == peers.len() { Finding::problem } else { Finding::warning };
        let text = format!(
            "the prepend of {rules} puts this node's AS in the path, so its iBGP peers discard those routes: {}",
            some_of(internal)
        );
        faults.push(finding(CHECK, text).fix("use local_preference or med in place of prepend"));
    }
    Ok(Finding::ok(CHECK, "nothing in FRR defeats the rules' attributes").or_faults(faults))
}
