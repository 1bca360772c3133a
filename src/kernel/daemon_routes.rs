//! The routes of routing daemons, which only a cleanup reads.

use std::collections::BTreeMap;

use anyhow::Result;
use nix::libc::{RTA_DST, RTA_MULTIPATH, RTA_OIF, RTA_TABLE, RTM_F_CLONED};
use reconcilers::net::Family;
use reconcilers::state::{DaemonRoute, Dependent, DependentKind, Route};

use super::dependents::{gateway, is_automatic, multipath};
use super::devices::Devices;
use super::kinds::route::{self, RTA_NH_ID};
use super::socket::Requester;
use super::wire::{Message, ip_family};

/// Reads the daemons' IPv4 routes and staticd's IPv6 routes. They may be a full BGP feed, so of those that are alike
/// in device, family, protocol and the use of a nexthop object, only the first is kept.
pub async fn read(devices: &Devices) -> Result<Vec<DaemonRoute>> {
    let (mut requester, mut found) = (Requester::open()?, BTreeMap::new());
    for request in
        [route::dump(Family::Ipv4, None), route::dump_by_protocol(Family::Ipv6, DaemonRoute::STATIC)]
    {
        let keep = |message: &Message| {
            for it in decode(message, devices)? {
                found.entry((it.hop.device, it.is_ipv4(), it.protocol, it.has_nexthop_id)).or_insert(it);
            }
            Ok(None::<()>)
        };
        requester.dump(request, keep).await?;
    }
    Ok(found.into_values().collect())
}

/// Decodes each next hop of a route that a daemon has made.
fn decode(message: &Message, devices: &Devices) -> Result<Vec<DaemonRoute>> {
    let ([family, to_length, _, _, table, protocol, _, _, flags @ ..], attributes) = message.split::<12>()?;
    let is_cached = u32::from_ne_bytes(flags) & RTM_F_CLONED != 0;
    let is_daemons = is_automatic(protocol) && protocol != Route::KERNEL;
    let Some(family) = ip_family(family).filter(|_| is_daemons && !is_cached) else { return Ok(Vec::new()) };
    let table = attributes.number(RTA_TABLE).unwrap_or(table.into());
    let kind = DependentKind::Route { table, to: attributes.prefix(RTA_DST, family, to_length)? };
    let has_nexthop_id = attributes.get(RTA_NH_ID).is_some();
    let mut hops = multipath(attributes.get(RTA_MULTIPATH).unwrap_or_default())?;
    hops.extend(attributes.number(RTA_OIF).map(|index| (index, gateway(attributes))));
    let named = |(index, via)| {
        Some(DaemonRoute {
            hop: Dependent { device: devices.name(index)?, via, kind },
            protocol,
            has_nexthop_id,
        })
    };
    Ok(hops.into_iter().filter_map(named).collect())
}
