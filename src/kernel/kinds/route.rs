//! Decodes and changes routes.

use std::ops::RangeInclusive;

use anyhow::{Result, bail, ensure};
use nix::libc::{
    RTA_DST, RTA_GATEWAY, RTA_MULTIPATH, RTA_OIF, RTA_PRIORITY, RTA_TABLE, RTM_F_CLONED, RTN_LOCAL,
    RTN_UNICAST, RTN_UNREACHABLE, RTPROT_KERNEL,
};
use reconcilers::net::{Family, is_host, is_link_local};
use reconcilers::plan::Change;
use reconcilers::state::{Route, RouteKind, Scope};
use rtnetlink::packet_core::{NLM_F_CREATE, NLM_F_EXCL, NLM_F_REPLACE};
use rtnetlink::packet_route::RouteNetlinkMessage::{DelRoute, GetRoute, NewRoute};
use rtnetlink::packet_route::route::{RouteAttribute, RouteMessage, RouteScope, RouteType};

use super::{Decoded, refuse_ambiguous_removal, refuse_overwrite};
use crate::kernel::devices::Devices;
use crate::kernel::wire::{self, Message, Request, address_family, ip_family};

/// These are the tables `default`, `main` and `local`.
pub const UNOBSERVED_TABLES: RangeInclusive<u32> = 253..=255;

pub const RTA_VIA: u16 = 18;
const RTA_ENCAP: u16 = 22;
pub const RTA_NH_ID: u16 = 30;

/// Tells whether such a route is among the observed objects. On a node without a VRF, `main` has our announcements.
pub fn is_observed(table: u32, protocol: u8, metric: u32) -> bool {
    !UNOBSERVED_TABLES.contains(&table)
        || (table, protocol, metric) == (Route::MAIN_TABLE, Route::BOOT, Route::ANNOUNCING_METRIC)
}

pub fn decode(message: &Message, devices: &Devices, scope: &Scope) -> Result<Decoded<Route>> {
    let ([family, to_length, from_length, tos, table, protocol, _scope, kind, flags @ ..], attributes) =
        message.split::<12>()?;
    let table = attributes.number(RTA_TABLE).unwrap_or(table.into());
    let cached = u32::from_ne_bytes(flags) & RTM_F_CLONED != 0;
    let metric = attributes.number(RTA_PRIORITY).unwrap_or(0);
    let Some(family) = ip_family(family).filter(|_| !cached && is_observed(table, protocol, metric)) else {
        return Ok(Decoded::Irrelevant);
    };
    let to = attributes.prefix(RTA_DST, family, to_length)?;
    // Each address in a VRF brings one or two routes of the kernel's, some of them late. They say nothing new, so
    // they are left out unless the scope asks for them.
    let is_in_scope = || {
        let device = attributes.number(RTA_OIF).and_then(|index| devices.name(index));
        is_host(to)
            && !is_link_local(to.addr())
            && matches!(kind, RTN_LOCAL | RTN_UNICAST)
            && device.is_some_and(scope.derived_routes_on)
    };
    if protocol == RTPROT_KERNEL
        && (kind != RTN_UNICAST || metric != Route::usual_metric(to))
        && !is_in_scope()
    {
        return Ok(Decoded::Irrelevant);
    }
    let exotic = (from_length, tos) != (0, 0)
        || attributes.iter().any(|(kind, _)| matches!(kind, RTA_MULTIPATH | RTA_VIA | RTA_ENCAP | RTA_NH_ID));
    let kind = match (kind, exotic) {
        (RTN_UNICAST, false) => RouteKind::Unicast,
        (RTN_UNREACHABLE, false) => RouteKind::Unreachable,
        (RTN_LOCAL, false) => RouteKind::Local,
        _ => RouteKind::Other,
    };
    // IPv6 puts unreachable routes on the loopback device.
    let index = attributes.number(RTA_OIF).filter(|index| *index != 0 && kind != RouteKind::Unreachable);
    let device = index.and_then(|index| devices.name(index));
    if index.is_some() && device.is_none() {
        return Ok(Decoded::UnknownDevice);
    }
    Ok(Decoded::Object(Route { table, to, metric, kind, device, via: attributes.ip(RTA_GATEWAY), protocol }))
}

/// Returns whether zebra installed the route, and at a metric where it cannot be in the way of ours.
pub fn is_from_frr(route: &Route) -> bool {
    route.is_frrs() && route.metric != Route::usual_metric(route.to)
}

pub fn dump(family: Family, table: Option<u32>) -> Vec<u8> {
    let mut message = RouteMessage::default();
    message.header.address_family = address_family(family);
    message.attributes.extend(table.map(RouteAttribute::Table));
    wire::dump(GetRoute(message))
}

pub fn dump_by_protocol(family: Family, protocol: u8) -> Vec<u8> {
    let mut message = RouteMessage::default();
    (message.header.address_family, message.header.protocol) = (address_family(family), protocol.into());
    wire::dump(GetRoute(message))
}

pub fn request(change: Change<&Route>, slot: &[&Route], devices: &Devices) -> Result<Option<Request>> {
    let route = *change.object();
    ensure!(
        is_observed(route.table, route.protocol, route.metric),
        "the tables main, local and default are left alone"
    );
    // If a route is gone, its removal must not be sent: a metric of 0 would match any other.
    if change.is_removal() != slot.contains(&route) {
        return Ok(None);
    }
    let flags = match (change, slot) {
        (Change::Remove(_), _) => return removal(route, slot, devices).map(Some),
        (_, []) => NLM_F_CREATE | NLM_F_EXCL,
        // Which of several routes at a key is replaced is the kernel's choice.
        (Change::Update { from, .. }, _)
            if slot.contains(&from) && slot.iter().all(|other| other.protocol == from.protocol) =>
        {
            NLM_F_CREATE | NLM_F_REPLACE
        }
        (_, [.., other]) => return refuse_overwrite(other),
    };
    Ok(Some(Request::new(NewRoute(message(route, devices)?), flags)))
}

/// Builds a removal, unless it would hit another route: the kernel removes the first that fits, and takes a missing
/// gateway for any.
fn removal(route: &Route, slot: &[&Route], devices: &Devices) -> Result<Request> {
    let fits = |other: &&&Route| {
        let same_hop = other.device == route.device && (route.via.is_none() || other.via == route.via);
        other.protocol == route.protocol && (same_hop || other.device.is_none() || route.device.is_none())
    };
    if let Some(other) = slot.iter().find(fits).filter(|other| **other != route) {
        return refuse_ambiguous_removal(other);
    }
    let mut message = message(route, devices)?;
    message.header.scope = RouteScope::NoWhere;
    Ok(Request::new(DelRoute(message), 0))
}

fn message(route: &Route, devices: &Devices) -> Result<RouteMessage> {
    let mut message = RouteMessage::default();
    message.header.address_family = address_family(Family::of(route.to.addr()));
    message.header.destination_prefix_length = route.to.prefix_len();
    message.header.protocol = route.protocol.into();
    (message.header.kind, message.header.scope) = match (route.kind, route.via) {
        (RouteKind::Unicast, None) => (RouteType::Unicast, RouteScope::Link),
        (RouteKind::Unicast, Some(_)) => (RouteType::Unicast, RouteScope::Universe),
        (RouteKind::Unreachable, _) => (RouteType::Unreachable, RouteScope::Universe),
        (RouteKind::Local, _) => (RouteType::Local, RouteScope::Host),
        (RouteKind::Other, _) => bail!("not all of its attributes are known"),
    };
    message.attributes = vec![
        RouteAttribute::Table(route.table),
        RouteAttribute::Destination(route.to.addr().into()),
        RouteAttribute::Priority(route.metric),
    ];
    if let Some(device) = route.device {
        message.attributes.push(RouteAttribute::Oif(devices.index(device)?));
    }
    message.attributes.extend(route.via.map(|via| RouteAttribute::Gateway(via.into())));
    Ok(message)
}
