//! Names the details of the host that the methods need the backends to observe.

use super::evpn::ROUTER_COOKIE;
use crate::bgp::vni_names::Device;
use crate::state::{Flow, Link, Scope};

/// This is the same in every mode, so that a snapshot of a node can be planned in another.
pub const SCOPE: Scope = Scope {
    // On the devices of `ovn_evpn_driver`, such a route would swallow the traffic for its address.
    derived_routes_on: |device| Device::Announcer.vni_in(device).is_some(),
    mtu_group: Some(Link::GROUP),
    // An instance that has a line of the operator's must not be removed with its VNI.
    other_lines_in: |vrf| vrf.as_str().starts_with("vrf-"),
    flow_cookies: Some((ROUTER_COOKIE, !(Flow::COOKIE ^ ROUTER_COOKIE))),
};
