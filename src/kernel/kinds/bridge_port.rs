//! Decodes and changes the attributes that a VXLAN device has as a bridge's port.

use anyhow::Result;
use nix::libc::{IFLA_INFO_SLAVE_DATA, IFLA_INFO_SLAVE_KIND};
use reconcilers::plan::Change;
use reconcilers::state::{BridgePort, Link, LinkKind};
use rtnetlink::LinkBridgePort;
use rtnetlink::packet_route::RouteNetlinkMessage::NewLink;

use crate::kernel::devices::Devices;
use crate::kernel::wire::{Attributes, Request};

const IFLA_BRPORT_LEARNING: u16 = 8;
const IFLA_BRPORT_NEIGH_SUPPRESS: u16 = 32;

/// Decodes the port's attributes from `info`, which is the device's `IFLA_LINKINFO`.
pub fn decode(link: &Link, info: Attributes) -> Result<Option<BridgePort>> {
    if !matches!(link.device, LinkKind::Vxlan { .. })
        || info.text(IFLA_INFO_SLAVE_KIND).as_deref() != Some("bridge")
    {
        return Ok(None);
    }
    let data = info.nested(IFLA_INFO_SLAVE_DATA)?;
    let [learning, neigh_suppress] =
        [IFLA_BRPORT_LEARNING, IFLA_BRPORT_NEIGH_SUPPRESS].map(|kind| data.array(kind) == Some([1]));
    Ok(Some(BridgePort { device: link.name, learning, neigh_suppress }))
}

pub fn request(
    change: Change<&BridgePort>,
    slot: &[&BridgePort],
    devices: &Devices,
) -> Result<Option<Request>> {
    let port = *change.object();
    // It goes with the device's place in the bridge, and cannot be removed on its own.
    if change.is_removal() || slot.contains(&port) {
        return Ok(None);
    }
    let message = LinkBridgePort::new(devices.index(port.device)?);
    let message = message.learning(port.learning).neigh_suppress(port.neigh_suppress);
    Ok(Some(Request::new(NewLink(message.build()), 0)))
}
