//! The routes and nexthop objects that depend on a device, and that are not among the observed objects.
//!
//! The table `main` can hold a full BGP feed. So the routes of routing daemons are never looked at, and the
//! others are read by their protocol, which the kernel can filter by.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::ops::RangeInclusive;

use anyhow::{Context, Result};
use itertools::Itertools;
use nix::libc::{
    self, RT_TABLE_LOCAL, RTA_DST, RTA_GATEWAY, RTA_MULTIPATH, RTA_OIF, RTA_PRIORITY, RTA_TABLE,
    RTM_F_CLONED, RTN_UNICAST,
};
use reconcilers::net::Family;
use reconcilers::state::{Dependent, DependentKind, Route};
use rtnetlink::packet_core::{NLM_F_DUMP, NLM_F_REPLACE, NLM_F_REQUEST, NetlinkBuffer};

use super::devices::Devices;
use super::kinds::route::{self, RTA_VIA};
use super::socket::Requester;
use super::wire::{Attributes, HEADER_LENGTH, Message, Refusal, ip_family};

pub const RTM_NEWNEXTHOP: u16 = 104;
pub const RTM_DELNEXTHOP: u16 = 105;
const RTM_GETNEXTHOP: u16 = 106;
const NHA_ID: u16 = 1;
const NHA_OIF: u16 = 5;
const NHA_GATEWAY: u16 = 6;

/// The routes of these protocols come back by themselves: the kernel's, router advertisements, and those of zebra,
/// BIRD, Babel, OVN, Open/R and FRR's other daemons.
pub const AUTOMATIC_PROTOCOLS: [RangeInclusive<u8>; 7] =
    [2..=2, 9..=9, 11..=12, 42..=42, 84..=84, 99..=99, 186..=198];

pub fn is_automatic(protocol: u8) -> bool {
    AUTOMATIC_PROTOCOLS.iter().any(|range| range.contains(&protocol))
}

#[derive(Default)]
pub struct Dependents {
    pub found: BTreeSet<Dependent>,
    /// Such routes have been seen with these protocols.
    protocols: BTreeSet<u8>,
}

impl Dependents {
    /// Takes note of a route or nexthop message, and says whether the dependents must be read again.
    pub fn update(&mut self, message: &Message) -> Result<bool> {
        if matches!(message.kind, RTM_NEWNEXTHOP | RTM_DELNEXTHOP) {
            return Ok(nexthop(message)?.is_some());
        }
        let Some(Hops { protocol, kind, hops }) = route(message)? else { return Ok(false) };
        self.protocols.extend((!hops.is_empty()).then_some(protocol));
        // A removal counts because IPv6 reports that of each hop of a multipath route as that of a plain route.
        let displaces = message.flags & NLM_F_REPLACE != 0 || message.kind == libc::RTM_DELROUTE;
        Ok(!hops.is_empty() || (displaces && self.found.iter().any(|old| old.kind == kind)))
    }

    /// Reads all dependents. Hops on a device that `devices` does not know yet are left out, as that device's
    /// notification is still queued.
    pub async fn read(&mut self, requester: &mut Requester, devices: &Devices) -> Result<()> {
        // They go into the set during the dump, which lets the passes run meanwhile.
        let mut found = BTreeSet::new();
        let mut keep = |decoded: Option<Hops>| {
            let Hops { kind, hops, .. } = decoded?;
            let named = |(index, via)| Some(Dependent { device: devices.name(index)?, via, kind });
            found.extend(hops.into_iter().filter_map(named));
            Some(())
        };
        for (&protocol, family) in self.protocols.iter().cartesian_product(Family::BOTH) {
            let request = route::dump_by_protocol(family, protocol);
            requester.dump(request, |message| route(message).map(&mut keep)).await?;
        }
        match requester.dump(dump_nexthops(), |message| nexthop(message).map(&mut keep)).await {
            // Linux has had nexthop objects since 5.3.
            Err(error) if error.downcast_ref::<Refusal>().is_some_and(|it| it.code == libc::EOPNOTSUPP) => {}
            outcome => drop(outcome?),
        }
        self.found = found;
        Ok(())
    }
}

/// Encodes a request that rtnetlink has no type for. Its `struct nhmsg` is eight zeros.
fn dump_nexthops() -> Vec<u8> {
    let mut request = NetlinkBuffer::new(vec![0; HEADER_LENGTH + 8]);
    request.set_length(HEADER_LENGTH as u32 + 8);
    request.set_message_type(RTM_GETNEXTHOP);
    request.set_flags(NLM_F_REQUEST | NLM_F_DUMP);
    request.into_inner()
}

struct Hops {
    protocol: u8,
    kind: DependentKind,
    /// Each is a device's index and a gateway.
    hops: Vec<(u32, Option<IpAddr>)>,
}

/// Decodes a route's next hops. A route that is among the observed objects, with its one device, has none here.
fn route(message: &Message) -> Result<Option<Hops>> {
    let ([family, to_length, _, _, table, protocol, _, kind, flags @ ..], attributes) =
        message.split::<12>()?;
    let is_cached = u32::from_ne_bytes(flags) & RTM_F_CLONED != 0;
    let Some(family) = ip_family(family).filter(|_| !is_cached && !is_automatic(protocol)) else {
        return Ok(None);
    };
    let table = attributes.number(RTA_TABLE).unwrap_or(table.into());
    let mut hops = multipath(attributes.get(RTA_MULTIPATH).unwrap_or_default())?;
    let is_observed = route::is_observed(table, protocol, attributes.number(RTA_PRIORITY).unwrap_or(0));
    // An operator's route that only resembles an announcement still has a next hop to protect.
    let is_object = is_observed && (table != Route::MAIN_TABLE || gateway(attributes).is_none());
    if !is_object && (kind == RTN_UNICAST || table == u32::from(RT_TABLE_LOCAL)) {
        hops.extend(attributes.number(RTA_OIF).map(|index| (index, gateway(attributes))));
    }
    let to = attributes.prefix(RTA_DST, family, to_length)?;
    Ok(Some(Hops { protocol, kind: DependentKind::Route { table, to }, hops }))
}

/// Reads a list of `struct rtnexthop`, each of which is followed by its attributes.
pub fn multipath(mut bytes: &[u8]) -> Result<Vec<(u32, Option<IpAddr>)>> {
    let mut hops = Vec::new();
    while let Some(&[low, high, _, _, ref index @ ..]) = bytes.first_chunk::<8>() {
        let length = usize::from(u16::from_ne_bytes([low, high]));
        let attributes = Attributes::new(bytes.get(8..length).context("a next hop is cut short")?)?;
        hops.push((u32::from_ne_bytes(*index), gateway(attributes)));
        bytes = bytes.get(length.next_multiple_of(4)..).unwrap_or_default();
    }
    Ok(hops)
}

/// Decodes a gateway. An IPv4 route names an IPv6 one in `RTA_VIA`, after two bytes for the family.
pub fn gateway(attributes: Attributes) -> Option<IpAddr> {
    let via = || <[u8; 16]>::try_from(attributes.get(RTA_VIA)?.get(2..)?).ok().map(IpAddr::from);
    attributes.ip(RTA_GATEWAY).or_else(via)
}

/// Decodes a nexthop object. A group has no hops of its own, because its members are objects too.
fn nexthop(message: &Message) -> Result<Option<Hops>> {
    let ([_, _, protocol, ..], attributes) = message.split::<8>()?;
    let hops = attributes.number(NHA_OIF).map(|index| (index, attributes.ip(NHA_GATEWAY)));
    let id = attributes.number(NHA_ID).filter(|_| !is_automatic(protocol));
    Ok(id.map(|id| Hops { protocol, kind: DependentKind::Nexthop { id }, hops: Vec::from_iter(hops) }))
}
