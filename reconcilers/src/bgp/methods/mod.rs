//! Turns announcements into host objects, in the way that the configuration asks for.

pub(crate) mod context;
pub(crate) mod evpn;
pub(crate) mod local_ovn;
pub(crate) mod ownership;
pub(crate) mod stretched;
pub(crate) mod teardown;
pub(crate) mod underlay;
