//! Changes addresses on `bgp_nic` at zebra's pace, where routes through that device follow them.
//!
//! A route that reaches zebra before the change of address does is lost or leaves a gap. So such addresses go in small
//! groups, and each group's routes only once zebra has seen it. A large switch then takes a while, but each of its
//! addresses is without an announcement for milliseconds at most.
//!
//! An address that moves to the device of another class goes the same way. The kernel tells of a new IPv6 address late,
//! so zebra could otherwise see the old one go first.

use std::collections::BTreeSet;

use itertools::Itertools;
use reconcilers::net::is_link_local;
use reconcilers::plan::{Change, Plan};
use reconcilers::state::{Address, HostObject, Route};

use super::host::Host;
use crate::backend_task::Outcomes;
use crate::frr::ZebraAddresses;

pub(super) const GROUP_SIZE: usize = 32;

/// Returns the positions of the actions that must go at zebra's pace.
pub(super) fn paced_actions(plan: &Plan<HostObject>) -> BTreeSet<usize> {
    let object = |at: usize| plan.actions[at].change.object();
    let mut paced = BTreeSet::new();
    for action in &plan.actions {
        let (device, prefix) = match &action.change {
            Change::Remove(HostObject::Address(old)) => (None, old.address),
            change => match change.object().try_as_route_ref().filter(|it| Route::is_announcing(it)) {
                Some(route) => (route.device, route.to),
                None => continue,
            },
        };
        let must_be_seen = |at: &&usize| {
            let Some(earlier) = object(**at).try_as_address_ref() else { return false };
            let is_same =
                earlier.address == prefix && (device.is_some() || !plan.actions[**at].change.is_removal());
            is_same || Some(earlier.device) == device
        };
        paced.extend(action.after.iter().filter(must_be_seen));
    }
    paced
}

/// Makes one group's changes. Also returns whether zebra has kept up, so that another group may follow.
pub(super) async fn apply(host: &Host, changes: &[&Change<HostObject>]) -> (Outcomes, bool) {
    let addresses: Vec<Address> =
        changes.iter().filter_map(|it| it.object().try_as_address_ref().copied()).collect();
    let zebra = ZebraAddresses::open(&host.frr_dir).await;
    // The link-local address replaces no announcement, so a zebra that is out of reach must not hold it up.
    if let Err(error) = &zebra
        && !addresses.iter().all(|it| is_link_local(it.address.addr()))
    {
        return (vec![Err(error.clone()); changes.len()], false);
    }
    let outcomes = host.kernel.apply(changes).await;
    let made = addresses.iter().zip(changes).zip(&outcomes).filter(|(_, outcome)| outcome.is_ok());
    let expected =
        made.map(|((it, change), _)| (it.device, (it.address, !change.is_removal()))).into_group_map();
    let Ok(mut zebra) = zebra else { return (outcomes, false) };
    let mut has_kept_up = true;
    for (device, expected) in expected {
        has_kept_up = has_kept_up && zebra.catch_up(device, &expected).await;
    }
    (outcomes, has_kept_up)
}
