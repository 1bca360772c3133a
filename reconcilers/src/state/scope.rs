//! Tells the backends which details of the host to observe, so that they need not know who makes what.

use crate::net::IfName;

/// The details that a backend leaves out unless they are named here.
#[derive(Clone, Copy)]
pub struct Scope {
    /// Picks the devices on which the host routes that the kernel derives from addresses are observed.
    pub derived_routes_on: fn(IfName) -> bool,
    /// The MTU is observed only on the devices of this group.
    pub mtu_group: Option<u32>,
    /// Picks the VRFs whose BGP instances are observed to have lines of unknown kinds.
    pub other_lines_in: fn(IfName) -> bool,
    /// Outside table 0, only the flows whose cookie matches this value under this mask are observed.
    pub flow_cookies: Option<(u64, u64)>,
}

impl Default for Scope {
    fn default() -> Self {
        Self { derived_routes_on: |_| false, mtu_group: None, other_lines_in: |_| false, flow_cookies: None }
    }
}
