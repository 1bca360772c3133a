//! The `Load_Balancer` rows that a load balancer can have beside its main ones. They carry no key of Neutron's
//! and no `lr_ref`, so neither Neutron nor a BGP agent takes one for a load balancer of its own.

use std::collections::BTreeSet;
use std::net::{IpAddr, SocketAddr};

use itertools::Itertools;
use serde::Serialize;
use uuid::Uuid;

use super::{BalancerRow, RowId, StringMap, list_at, parse_id};
use crate::neutron::PLACEHOLDER_VIPS;
use crate::openstack::Protocol;

/// This key marks a helper row as ours, and holds its load balancer's id.
pub(crate) const BALANCER_KEY: &str = "ovn-reconciler:balancer";
/// This key lists the addresses that a helper row depends on and that are no member's.
const PLACES_KEY: &str = "ovn-reconciler:places";

/// A subnet and an address on it.
pub(crate) type Place = (Uuid, IpAddr);

/// What a row is for. A load balancer has at most one row for each role and protocol.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Role {
    /// The row that ovn-octavia-provider writes too.
    Main,
    /// Serves the pools that hash by source address, while the main row serves others.
    BySource,
    /// Makes OVN probe what no serving row does. It is attached to nothing.
    Probes,
    /// Lists the backends that get no new connections, so that routers still undo the NAT of their old ones.
    Draining,
}

impl Role {
    const ALL: [Self; 4] = [Self::Main, Self::BySource, Self::Probes, Self::Draining];

    pub fn is_main(&self) -> bool {
        *self == Self::Main
    }

    /// Returns whether clients connect to the keys of such a row.
    pub(crate) fn serves(self) -> bool {
        matches!(self, Self::Main | Self::BySource)
    }

    /// Returns what follows the load balancer's id in the row's name.
    pub(crate) fn suffix(self) -> &'static str {
        match self {
            Self::Main => "",
            Self::BySource => "-by-source",
            Self::Probes => "-probes",
            Self::Draining => "-draining",
        }
    }

    /// Returns the load balancer and the role that a row's name shows.
    pub(crate) fn in_name(name: &str) -> Option<(Uuid, Self)> {
        Self::ALL.into_iter().find_map(|role| Some((parse_id(name.strip_suffix(role.suffix())?)?, role)))
    }
}

impl BalancerRow {
    /// Returns a helper row that is still empty, in the place of `old` if there is one.
    pub(crate) fn helper(balancer: Uuid, role: Role, protocol: Protocol, old: Option<&Self>) -> Self {
        let mut external_ids = old.map(|old| old.external_ids.clone()).unwrap_or_default();
        external_ids.remove(PLACES_KEY);
        external_ids.insert(BALANCER_KEY.to_owned(), balancer.to_string());
        Self {
            balancer,
            row_id: old.map_or(RowId::NewHelper(role, protocol), |old| old.row_id),
            role,
            protocol: Some(protocol),
            vips: StringMap::new(),
            selection_fields: BTreeSet::new(),
            options: old.map(|old| old.options.clone()).unwrap_or_default(),
            external_ids,
            ip_port_mappings: StringMap::new(),
        }
    }

    pub(crate) fn note_places(&mut self, places: &BTreeSet<Place>) {
        if !places.is_empty() {
            let text = places.iter().map(|(subnet, address)| format!("{address}_{subnet}")).join(",");
            self.external_ids.insert(PLACES_KEY.to_owned(), text);
        }
    }
}

pub(crate) fn noted_places(ids: &StringMap) -> impl Iterator<Item = Place> {
    list_at(ids, PLACES_KEY).filter_map(|entry| {
        let (address, subnet) = entry.split_once('_')?;
        parse_id(subnet).zip(address.parse().ok())
    })
}

/// Returns a key of `vips` to which no client connects.
pub(crate) fn placeholder_key(is_ipv6: bool, port: u16) -> String {
    SocketAddr::new(PLACEHOLDER_VIPS[usize::from(is_ipv6)], port).to_string()
}
