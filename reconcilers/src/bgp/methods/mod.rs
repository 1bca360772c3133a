//! Turns announcements into host objects, in the way that the configuration asks for.
//!
//! Each method has a folder, with its [`Method`] in `mod.rs`, and its rules for the objects that are there in `rules`
//! or, where they are long, in `owner` and `order`. The others may use `underlay`, which uses none of them.
//!
//! A method builds in two steps: its base, which gives a [`Layout`], and then the objects for the claims to each prefix.

mod addresses;
mod attributes;
mod by_prefix;
mod class_owner;
mod cleanup;
mod context;
mod evpn;
mod harmful;
mod import_map;
mod layout;
mod local_ovn;
mod method;
mod stretched;
mod switching;
mod underlay;

pub(super) use addresses::{Addresses, Lookup, Turn};
pub(super) use cleanup::cleanup;
pub use cleanup::{Cleanup, TableFacts};
pub(super) use context::HostContext;
pub(super) use evpn::leftover_vnis;
pub(super) use layout::{Demand, Layout, SpaceId};
pub(super) use underlay::has_physical_port;

use self::addresses::Winner;
use self::evpn::{Evpn, ROUTER_COOKIE};
use self::method::Method;
use self::underlay::Underlay;
use super::classes;
use super::desired::{AddressKey, Desired};
use super::node::Node;
use super::profile::ReaderKind;
use super::provider_ranges::ProviderRanges;
use super::select::{Chassis, Claims, Selection};
use super::vni_names::Device;
use crate::plan::Owner;
use crate::settings::{Driver, ExposingMethod, Settings};
use crate::snapshot::Snapshot;
use crate::state::{Flow, Key, Link, Observed, Scope};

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

/// The details that a cleanup needs. It may remove the BGP instance of `bgp_vrf` too, whatever that VRF's name is.
pub const CLEANUP_SCOPE: Scope = Scope { other_lines_in: |_| true, ..SCOPE };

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

/// Adds the objects for all that was read to `desired`. Returns the addresses that are left out, and the problems.
pub(super) fn build(node: &Node, mut found: Selection, desired: &mut Desired) -> Selection {
    let mut claims = Claims::default();
    found.take_claims().for_each(|claim| claims.set(&claim, true));
    let demand = Demand { claims: &claims, provider_ranges: &mut ProviderRanges::default() };
    let layout = choose(node.settings).lay_out(node, &mut found, demand, desired);
    let addresses = Addresses::new(&layout, &claims);
    let mut winners = Vec::from_iter(claims.prefixes().flat_map(|it| addresses.decide(it, &mut found)));
    winners.sort_by_cached_key(Winner::turn);
    for winner in &winners {
        addresses.wire(node, winner, desired);
    }
    found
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
    let (mappings, evidence) = (&chassis.mappings, &Default::default());
    ask(method, &Node { snapshot, settings, profile, host, chassis, mappings, evidence })
}

/// Lists the addresses that objects of ours make the node announce, and that pass the test. It walks through the host.
pub(super) fn announcements(
    node: &Node,
    desired: &Desired,
    test: impl Fn(&AddressKey) -> bool,
) -> Vec<AddressKey> {
    let method = choose(node.settings);
    let rules = method.rules(node, desired);
    let ours = |object| {
        method.announces(object, node.settings).filter(|key| test(key) && rules.owner(object) == Owner::Ours)
    };
    node.host.objects.iter().filter_map(ours).collect()
}

/// Tells whether the node has an object that announces this address.
pub(super) fn announces(node: &Node, desired: &Desired, key @ (to, vni): AddressKey) -> bool {
    let Node { settings, host, .. } = *node;
    let is_announced_at = |place: &Key| {
        host.objects.get(place).iter().any(|object| choose(settings).announces(object, settings) == Some(key))
    };
    match vni {
        None => desired.devices.announcement_keys(host, settings.nic, to).iter().any(is_announced_at),
        Some(vni) => {
            let (table, mut dummies) =
                (vni.into(), classes::dummies_on(host, Some(vni)).chain([Device::Announcer.of(vni)]));
            host.routes_to(table, to)
                .any(|route| is_announced_at(&Key::Route { table, to, metric: route.metric }))
                || dummies.any(|device| is_announced_at(&Key::Address(device, to)))
        }
    }
}
