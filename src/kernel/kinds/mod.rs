//! Each kind of netlink object has a file here, which decodes it and builds the request that changes it.
//!
//! Each `request` gets the objects that are at the key now, in the kernel's order. It returns `None` if
//! there is nothing to do, and an error if the request could hit anything but its object.

pub mod address;
pub mod bridge_port;
pub mod link;
pub mod neighbour;
pub mod route;
pub mod rule;

use anyhow::{Result, bail};
use reconcilers::plan::Change;
use reconcilers::state::HostObject;

use super::devices::Devices;
use super::wire::Request;

pub fn request(
    change: &Change<HostObject>,
    slot: &[HostObject],
    devices: &Devices,
) -> Result<Option<Request>> {
    macro_rules! dispatch {
        ($($pick:ident => $request:path),*) => {$(
            if let Some(change) = change.narrow(HostObject::$pick) {
                return $request(change, &Vec::from_iter(slot.iter().filter_map(HostObject::$pick)), devices);
            }
        )*};
    }
    dispatch!(
        try_as_address_ref => address::request,
        try_as_route_ref => route::request,
        try_as_rule_ref => rule::request,
        try_as_neighbour_ref => neighbour::request,
        try_as_ndp_proxy_ref => neighbour::proxy_request,
        try_as_link_ref => link::request,
        try_as_bridge_port_ref => bridge_port::request
    );
    bail!("the kernel has no way to {} it", change.verb())
}

/// An object from a message that names its device by number.
#[derive(strum::EnumTryAs)]
pub enum Decoded<T> {
    Object(T),
    /// The object is of a family or a kind that is not observed.
    Irrelevant,
    UnknownDevice,
}

fn refuse_overwrite<T>(other: impl std::fmt::Display) -> Result<T> {
    bail!("{other} has appeared in its place")
}

fn refuse_ambiguous_removal<T>(other: impl std::fmt::Display) -> Result<T> {
    bail!("the kernel could remove {other} instead: remove one of the two by hand")
}
