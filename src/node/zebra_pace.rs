//! Changes addresses on `bgp_nic` at zebra's pace, where routes through that device follow them.
//!
//! A route that reaches zebra before the change of address does is lost or leaves a gap. So such addresses go in small
//! groups, and each group's routes only once zebra has seen it. A large switch then takes a while, but each of its
//! addresses is without an announcement for milliseconds at most.

use std::collections::BTreeSet;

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
        let route = action.change.object().try_as_route_ref().filter(|it| Route::is_announcing(it));
        let Some(device) = route.and_then(|route| route.device) else { continue };
        let is_address =
            |at: &&usize| object(**at).try_as_address_ref().is_some_and(|it| it.device == device);
        paced.extend(action.after.iter().filter(is_address));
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
    let expected: Vec<_> = made.map(|((it, change), _)| (it.address, !change.is_removal())).collect();
    let has_kept_up = match (zebra, addresses.first()) {
        (Ok(mut zebra), Some(first)) => zebra.catch_up(first.device, &expected).await,
        _ => false,
    };
    (outcomes, has_kept_up)
}
