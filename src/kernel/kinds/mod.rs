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
        ($($kind:ident => $request:path),*) => {$({
            fn pick(object: &HostObject) -> Option<&reconcilers::state::$kind> {
                if let HostObject::$kind(object) = object { Some(object) } else { None }
            }
            if let Some(change) = change.narrow(pick) {
                return $request(change, &slot.iter().filter_map(pick).collect::<Vec<_>>(), devices);
            }
        })*};
    }
    dispatch!(
        Address => address::request,
        Route => route::request,
        Rule => rule::request,
        Neighbour => neighbour::request,
        NdpProxy => neighbour::proxy_request,
        Link => link::request,
        BridgePort => bridge_port::request
    );
    bail!("the kernel has no way to {} it", change.verb())
}

/// An object from a message that names its device by number.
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
