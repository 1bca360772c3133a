//! Decodes and changes addresses.

use anyhow::Result;
use nix::libc::{IFA_ADDRESS, IFA_LOCAL};
use reconcilers::net::Family;
use reconcilers::plan::Change;
use reconcilers::state::Address;
use rtnetlink::packet_core::{NLM_F_CREATE, NLM_F_EXCL};
use rtnetlink::packet_route::RouteNetlinkMessage::{DelAddress, NewAddress};
use rtnetlink::packet_route::address::{AddressAttribute, AddressMessage};

use super::Decoded;
use crate::kernel::devices::Devices;
use crate::kernel::wire::{Message, Request, address_family, ip_family};

pub fn decode(message: &Message, devices: &Devices) -> Result<Decoded<Address>> {
    let ([family, length, _flags, _scope, index @ ..], attributes) = message.split::<8>()?;
    let Some(family) = ip_family(family) else { return Ok(Decoded::Irrelevant) };
    let Some(device) = devices.name(u32::from_ne_bytes(index)) else { return Ok(Decoded::UnknownDevice) };
    // Where there are both, IFA_ADDRESS is the peer.
    let own = if attributes.get(IFA_LOCAL).is_some() { IFA_LOCAL } else { IFA_ADDRESS };
    Ok(Decoded::Object(Address { device, address: attributes.prefix(own, family, length)? }))
}

pub fn request(change: Change<&Address>, slot: &[&Address], devices: &Devices) -> Result<Option<Request>> {
    if change.is_removal() == slot.is_empty() {
        return Ok(None);
    }
    let Address { device, address } = **change.object();
    let mut message = AddressMessage::default();
    message.header.family = address_family(Family::of(address.addr()));
    message.header.prefix_len = address.prefix_len();
    message.header.index = devices.index(device)?;
    // Without the second, a removal would ignore the prefix length.
    message.attributes =
        vec![AddressAttribute::Local(address.addr()), AddressAttribute::Address(address.addr())];
    Ok(Some(if change.is_removal() {
        Request::new(DelAddress(message), 0)
    } else {
        Request::new(NewAddress(message), NLM_F_CREATE | NLM_F_EXCL)
    }))
}
