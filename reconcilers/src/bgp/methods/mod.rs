//! Turns announcements into host objects, in the way that the configuration asks for.
//!
//! Each method has a folder, with its [`Method`] in `mod.rs`, and its rules for the objects that are there in `rules`
//! or, where they are long, in `owner` and `order`. The others may use `underlay`, which uses none of them.

mod by_prefix;
mod context;
mod evpn;
mod harmful;
mod local_ovn;
mod method;
mod stretched;
pub(super) mod underlay;

pub(super) use context::HostContext;
pub(super) use evpn::leftover_vnis;

use self::evpn::{Evpn, ROUTER_COOKIE};
use self::method::Method;
use self::underlay::Underlay;
use super::node::Node;
use super::profile::ReaderKind;
use super::select::Chassis;
use super::vni_names::Device;
use crate::settings::{Driver, ExposingMethod, Settings};
use crate::snapshot::Snapshot;
use crate::state::{Flow, Link, Observed, Scope};

/// The details of the host that the methods need the backends to observe. They are the same in every mode, so that a
/// snapshot of a node can be planned in another.
pub const SCOPE: Scope = Scope {
    // On the devices of `ovn_evpn_driver`, such a route would swallow the traffic for its address.
    derived_routes_on: |device| Device::Announcer.vni_in(device).is_some(),
    mtu_group: Some(Link::GROUP),
    // An instance that has a line of the operator's must not be removed with its VNI.
    other_lines_in: |vrf| vrf.as_str().starts_with("vrf-"),
    flow_cookies: Some((ROUTER_COOKIE, !(Flow::COOKIE ^ ROUTER_COOKIE))),
};

/// Returns the configured method. This is the one place that tests the mode.
pub(super) fn choose(settings: &Settings) -> &'static dyn Method {
    match (settings.driver, settings.method) {
        (Driver::Southbound, _) => &Underlay(ReaderKind::Southbound),
        (Driver::Northbound, ExposingMethod::Underlay) => &Underlay(ReaderKind::Northbound),
        (Driver::Northbound, ExposingMethod::Vrf) => &Evpn::Vrf,
        (Driver::Northbound, ExposingMethod::L2vni) => &Evpn::L2vni,
        (Driver::Northbound, ExposingMethod::Dynamic) => &Evpn::Dynamic,
        (Driver::Northbound, ExposingMethod::Ovn) => &local_ovn::LocalOvn,
        (Driver::Evpn, _) => &Evpn::RouterVrfs,
        (Driver::StretchedL2, _) => &stretched::Stretched,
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
    let profile = &method.profile(settings);
    ask(method, &Node { snapshot, settings, profile, host, chassis, mappings: &chassis.mappings })
}
