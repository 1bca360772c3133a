//! Decodes and changes permanent neighbours and NDP proxies.

use std::net::IpAddr;

use anyhow::{Context, Result};
use nix::libc::{NDA_DST, NDA_LLADDR, NTF_PROXY, NUD_PERMANENT};
use reconcilers::net::{Family, IfName};
use reconcilers::plan::Change;
use reconcilers::state::{HostObject, Key, NdpProxy, Neighbour};
use rtnetlink::packet_core::{NLM_F_CREATE, NLM_F_REPLACE};
use rtnetlink::packet_route::RouteNetlinkMessage::{DelNeighbour, GetNeighbour, NewNeighbour};
use rtnetlink::packet_route::neighbour::{
    NeighbourAttribute, NeighbourFlags, NeighbourMessage, NeighbourState,
};

use super::refuse_overwrite;
use crate::kernel::devices::Devices;
use crate::kernel::wire::{self, Message, Request, address_family, ip_family};

/// Decodes an entry's key and its object. A learnt entry has only a key, as it can take a permanent one's place.
pub fn decode(message: &Message, devices: &Devices) -> Result<Option<(Key, Option<HostObject>)>> {
    let ([family, _, _, _, index @ .., state_0, state_1, flags, _], attributes) = message.split::<12>()?;
    let device = devices.name(u32::from_ne_bytes(index));
    // A proxy need not have a device, and learnt entries can outlive theirs.
    let (Some(family), Some(device)) = (ip_family(family), device) else { return Ok(None) };
    let ip = attributes.ip(NDA_DST).context("a neighbour has no address")?;
    Ok(match (flags & NTF_PROXY != 0, family) {
        (true, Family::Ipv4) => None,
        (true, Family::Ipv6) => Some((Key::NdpProxy(device, ip), Some(NdpProxy { device, ip }.into()))),
        (false, _) => {
            let permanent = u16::from_ne_bytes([state_0, state_1]) & NUD_PERMANENT != 0;
            let mac = attributes.mac(NDA_LLADDR).filter(|_| permanent);
            Some((Key::Neighbour(device, ip), mac.map(|mac| Neighbour { device, ip, mac }.into())))
        }
    })
}

pub fn dump(flags: NeighbourFlags) -> Vec<u8> {
    let mut message = NeighbourMessage::default();
    message.header.flags = flags;
    wire::dump(GetNeighbour(message))
}

fn message(device: IfName, ip: IpAddr, devices: &Devices) -> Result<NeighbourMessage> {
    let mut message = NeighbourMessage::default();
    message.header.family = address_family(Family::of(ip));
    message.header.ifindex = devices.index(device)?;
    message.header.state = NeighbourState::Permanent;
    message.attributes.push(NeighbourAttribute::Destination(ip.into()));
    Ok(message)
}

pub fn request(
    change: Change<&Neighbour>,
    slot: &[&Neighbour],
    devices: &Devices,
) -> Result<Option<Request>> {
    let Neighbour { device, ip, mac } = **change.object();
    if change.is_removal() != slot.contains(change.object()) {
        return Ok(None);
    }
    match (change, slot.first()) {
        (Change::Remove(_), _) => {
            return Ok(Some(Request::new(DelNeighbour(message(device, ip, devices)?), 0)));
        }
        (Change::Update { from, .. }, Some(found)) if from == *found => {}
        (_, Some(other)) => return refuse_overwrite(other),
        (_, None) => {}
    }
    let mut message = message(device, ip, devices)?;
    message.attributes.push(NeighbourAttribute::LinkLayerAddress(mac.0.to_vec()));
    // Even a new entry may have a learnt one to replace.
    Ok(Some(Request::new(NewNeighbour(message), NLM_F_CREATE | NLM_F_REPLACE)))
}

/// Builds the request for a proxy. Proxies come and go without notification, so what is known of them is not
/// consulted.
pub fn proxy_request(
    change: Change<&NdpProxy>,
    _: &[&NdpProxy],
    devices: &Devices,
) -> Result<Option<Request>> {
    let NdpProxy { device, ip } = **change.object();
    if change.is_removal() && devices.index(device).is_err() {
        return Ok(None);
    }
    let mut message = message(device, ip, devices)?;
    message.header.flags = NeighbourFlags::Proxy;
    Ok(Some(if change.is_removal() {
        Request::new(DelNeighbour(message), 0)
    } else {
        Request::new(NewNeighbour(message), NLM_F_CREATE)
    }))
}
