//! Decodes and changes network devices. A new kind of device needs an arm in `kind` and one in `creation`.

use std::net::IpAddr;

use anyhow::{Context, Result, bail};
use nix::libc::{
    IFF_LOWER_UP, IFF_UP, IFLA_ADDRESS, IFLA_GROUP, IFLA_IFNAME, IFLA_INFO_DATA, IFLA_INFO_KIND, IFLA_LINK,
    IFLA_LINK_NETNSID, IFLA_LINKINFO, IFLA_MASTER, IFLA_MTU,
};
use reconcilers::net::IfName;
use reconcilers::plan::Change;
use reconcilers::state::{Link, LinkKind, Scope};
use rtnetlink::packet_core::{NLM_F_CREATE, NLM_F_EXCL};
use rtnetlink::packet_route::RouteNetlinkMessage::{DelLink, GetLink, NewLink, SetLink};
use rtnetlink::packet_route::link::{
    InfoData, InfoVeth, LinkAttribute, LinkExtentMask, LinkFlags, LinkMessage,
};
use rtnetlink::{LinkBridge, LinkDummy, LinkUnspec, LinkVeth, LinkVlan, LinkVrf, LinkVxlan};

use super::{bridge_port, refuse_overwrite};
use crate::kernel::devices::{Device, Devices};
use crate::kernel::wire::{self, Attributes, Message, Request};

const IFLA_VRF_TABLE: u16 = 1;
const IFLA_VLAN_ID: u16 = 1;
const IFLA_VLAN_PROTOCOL: u16 = 5;
const IFLA_VXLAN_ID: u16 = 1;
const IFLA_VXLAN_GROUP: u16 = 2;
const IFLA_VXLAN_LINK: u16 = 3;
const IFLA_VXLAN_LOCAL: u16 = 4;
const IFLA_VXLAN_LEARNING: u16 = 7;
const IFLA_VXLAN_PORT: u16 = 15;
const IFLA_VXLAN_GROUP6: u16 = 16;
const IFLA_VXLAN_LOCAL6: u16 = 17;
const DOT1Q: [u8; 2] = [0x81, 0x00];

/// Decodes an index and its device. A master or parent is left out unless `devices` knows it.
pub fn decode(message: &Message, devices: &Devices, scope: &Scope) -> Result<(u32, Option<Device>)> {
    let ([family, _, _, _, i0, i1, i2, i3, flags @ .., _, _, _, _], attributes) = message.split::<16>()?;
    let index = u32::from_ne_bytes([i0, i1, i2, i3]);
    // A bridge reports its ports in messages of the same types: a port that leaves it is not deleted.
    if family != 0 {
        return Ok((index, None));
    }
    let flags = i32::from_ne_bytes(flags);
    let group = attributes.number(IFLA_GROUP).filter(|group| *group != 0);
    let name = attributes.text(IFLA_IFNAME).and_then(|name| IfName::observed(&name));
    let (name, info) = (name.context("a device has no name")?, attributes.nested(IFLA_LINKINFO)?);
    let link = Link {
        name,
        device: kind(attributes, info, devices)?,
        up: flags & IFF_UP != 0,
        master: attributes.number(IFLA_MASTER).and_then(|index| devices.name(index)),
        mac: attributes.mac(IFLA_ADDRESS),
        group,
        mtu: attributes.number(IFLA_MTU).filter(|_| group.is_some() && group == scope.mtu_group),
    };
    let (port, lower) = (bridge_port::decode(&link, info)?, lower(attributes, info)?);
    Ok((index, Some(Device { link, port, lower, carrier: flags & IFF_LOWER_UP != 0 })))
}

/// Returns the index of the device that this one is stacked on. A veth's `IFLA_LINK` is its peer instead.
fn lower(attributes: Attributes, info: Attributes) -> Result<Option<u32>> {
    Ok(match info.text(IFLA_INFO_KIND).as_deref() {
        _ if attributes.get(IFLA_LINK_NETNSID).is_some() => None,
        Some("vxlan") => info.nested(IFLA_INFO_DATA)?.number(IFLA_VXLAN_LINK),
        Some("vlan" | "macvlan" | "macvtap" | "ipvlan" | "ipvtap" | "macsec") => attributes.number(IFLA_LINK),
        _ => None,
    })
}

fn vxlan(data: Attributes) -> Option<LinkKind> {
    let has_remote = [IFLA_VXLAN_GROUP, IFLA_VXLAN_GROUP6].into_iter().any(|kind| data.get(kind).is_some());
    let is_plain = !has_remote && data.array(IFLA_VXLAN_LEARNING) == Some([0]);
    Some(LinkKind::Vxlan {
        vni: data.number(IFLA_VXLAN_ID).filter(|_| is_plain)?.try_into().ok()?,
        local: data.ip(IFLA_VXLAN_LOCAL).or(data.ip(IFLA_VXLAN_LOCAL6))?,
        port: u16::from_be_bytes(data.array(IFLA_VXLAN_PORT)?),
    })
}

fn kind(attributes: Attributes, info: Attributes, devices: &Devices) -> Result<LinkKind> {
    let name = info.text(IFLA_INFO_KIND).unwrap_or_default();
    let parent = || {
        let here = attributes.get(IFLA_LINK_NETNSID).is_none();
        devices.name(attributes.number(IFLA_LINK).filter(|_| here)?)
    };
    let known = match name.as_str() {
        "dummy" => Some(LinkKind::Dummy),
        "bridge" => Some(LinkKind::Bridge),
        "vrf" => info.nested(IFLA_INFO_DATA)?.number(IFLA_VRF_TABLE).map(|table| LinkKind::Vrf { table }),
        "vxlan" => vxlan(info.nested(IFLA_INFO_DATA)?),
        "vlan" => {
            let data = info.nested(IFLA_INFO_DATA)?;
            let tag = data.array(IFLA_VLAN_ID).filter(|_| data.array(IFLA_VLAN_PROTOCOL) == Some(DOT1Q));
            parent().zip(tag).map(|(parent, tag)| LinkKind::Vlan { parent, tag: u16::from_ne_bytes(tag) })
        }
        _ => None,
    };
    Ok(known.unwrap_or(LinkKind::Other { name }))
}

pub fn dump() -> Vec<u8> {
    let mut message = LinkMessage::default();
    message.attributes.push(LinkAttribute::ExtMask(vec![LinkExtentMask::SkipStats]));
    wire::dump(GetLink(message))
}

/// Builds a read that waits for the lock which the kernel holds while it changes a device or a route.
pub fn barrier() -> Request {
    let loopback = LinkUnspec::new_with_index(1);
    Request::new(GetLink(loopback.build()), 0)
}

/// Builds a write that names no device, and so is always refused. The error shows whether privileges are missing.
pub fn empty_write() -> Request {
    Request::new(SetLink(LinkMessage::default()), 0)
}

pub fn request(change: Change<&Link>, slot: &[&Link], devices: &Devices) -> Result<Option<Request>> {
    let link = *change.object();
    let Some(found) = slot.first() else {
        if change.is_removal() {
            return Ok(None);
        }
        let mut message = creation(link, devices)?;
        set(&mut message, link, None, devices)?;
        return Ok(Some(Request::new(NewLink(message), NLM_F_CREATE | NLM_F_EXCL)));
    };
    let mut message = LinkUnspec::new_with_index(devices.index(link.name)?).build();
    match change {
        Change::Remove(_) => Ok(link.device.admits(&found.device).then(|| Request::new(DelLink(message), 0))),
        Change::Update { from, .. } if found.device != from.device => refuse_overwrite(found),
        Change::Add(_) if !link.device.admits(&found.device) => refuse_overwrite(found),
        Change::Add(_) | Change::Update { .. } => {
            set(&mut message, link, Some(found), devices)?;
            let changes = link.up != found.up || !message.attributes.is_empty();
            Ok(changes.then(|| Request::new(SetLink(message), 0)))
        }
    }
}

/// Begins the request that makes a device. Some builders mark it as up, which `set` then overwrites.
fn creation(link: &Link, devices: &Devices) -> Result<LinkMessage> {
    let name = link.name.as_str();
    Ok(match link.device {
        LinkKind::Dummy => LinkDummy::new(name).build(),
        LinkKind::Bridge => LinkBridge::new(name).mcast_snooping(false).build(),
        LinkKind::Vxlan { vni, local, port } => {
            let vxlan = LinkVxlan::new(name, vni.into()).port(port).learning(false);
            match local {
                IpAddr::V4(local) => vxlan.local(local).build(),
                IpAddr::V6(local) => vxlan.local6(local).build(),
            }
        }
        LinkKind::Veth { peer } => {
            let mut end = LinkUnspec::new_with_name(peer.as_str()).build();
            end.attributes.extend(link.group.map(LinkAttribute::Group));
            LinkVeth::new(name, peer.as_str()).set_info_data(InfoData::Veth(InfoVeth::Peer(end))).build()
        }
        LinkKind::Vrf { table } => LinkVrf::new(name, table).build(),
        LinkKind::Vlan { parent, tag } => LinkVlan::new(name, devices.index(parent)?, tag).build(),
        LinkKind::Provided | LinkKind::Other { .. } => bail!("the device {name} does not exist"),
    })
}

/// Adds only the attributes that differ, because setting a MAC flushes the device's neighbours even if it is the
/// same one.
fn set(message: &mut LinkMessage, link: &Link, found: Option<&Link>, devices: &Devices) -> Result<()> {
    message.header.change_mask = LinkFlags::Up;
    message.header.flags.set(LinkFlags::Up, link.up);
    if let Some(mac) = link.mac.filter(|_| link.mac != found.and_then(|found| found.mac)) {
        message.attributes.push(LinkAttribute::Address(mac.0.to_vec()));
    }
    if let Some(master) = link.master.filter(|_| link.master != found.and_then(|found| found.master)) {
        message.attributes.push(LinkAttribute::Controller(devices.index(master)?));
    }
    if link.must_have_no_master() && found.is_some_and(|found| found.master.is_some()) {
        message.attributes.push(LinkAttribute::Controller(0));
    }
    let differing =
        |field: fn(&Link) -> Option<u32>| field(link).filter(|_| field(link) != found.and_then(field));
    message.attributes.extend(differing(|link| link.group).map(LinkAttribute::Group));
    message.attributes.extend(differing(|link| link.mtu).map(LinkAttribute::Mtu));
    Ok(())
}
