//! Turns announcements into host objects, in the way that the configuration asks for.

mod by_prefix;
pub(crate) mod context;
pub(crate) mod evpn;
mod harmful;
pub(crate) mod local_ovn;
mod method;
pub(crate) mod stretched;
pub(crate) mod underlay;

use self::evpn::{NetworkVnis, RouterVrfs};
use self::method::Method;
use super::node::Node;
use super::select::Chassis;
use crate::settings::{Mode, Settings};
use crate::snapshot::Snapshot;
use crate::state::Observed;

/// Returns the configured method. This is the one place that tests the mode.
pub(super) fn choose(settings: &Settings) -> &'static dyn Method {
    match settings.mode() {
        Mode::Underlay => &underlay::Underlay,
        Mode::Vrf => &NetworkVnis::Routed,
        Mode::L2vni => &NetworkVnis::Bridged,
        Mode::Dynamic => &NetworkVnis::Dynamic,
        Mode::RouterVrfs => &RouterVrfs,
        Mode::LocalOvn => &local_ovn::LocalOvn,
        Mode::StretchedL2 => &stretched::Stretched,
    }
}

/// Calls `ask` with the configured method and the inputs that it decides from.
pub(super) fn with_method<T>(
    snapshot: &Snapshot,
    settings: &Settings,
    host: &Observed,
    ask: impl FnOnce(&dyn Method, &Node) -> T,
) -> T {
    let (method, chassis) = (choose(settings), &Chassis::local(&snapshot.ovs.rows, host.hostname.as_deref()));
    ask(
        method,
        &Node {
            snapshot,
            settings,
            profile: &method.profile(settings),
            host,
            chassis,
            mappings: &chassis.mappings,
        },
    )
}
