//! The half of an explanation that comes from OVN's rows. Its input and its result are plain data, so a command can
//! read the whole cloud for a daemon that has only its own part.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::sync::Arc;

use ipnet::IpNet;
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::causes::HolderLeads;
use super::owner::{Owner, Owners};
use super::search::{each_holder, is_partial};
use crate::bgp::select::{Chassis, survey};
use crate::net::{IfName, is_host};
use crate::settings::Settings;
use crate::snapshot::Ovn;
use crate::snapshot::ovs::Mapping;

/// The most addresses of a range that are explained one by one.
pub const RANGE_LIMIT: usize = 256;

/// What is asked about, and what the chassis itself knows of it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Query {
    what: String,
    chassis: Arc<str>,
    host: Arc<str>,
    mappings: Vec<(u8, Arc<str>, IfName)>,
    /// The addresses of the chassis that the question covers, each with whether it is in place.
    own: BTreeMap<IpNet, bool>,
}

/// What OVN's rows say of each address that is to be explained.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Lookup {
    pub(super) found: Vec<Found>,
    pub(super) range: Option<Range>,
    pub(super) is_partial: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Found {
    pub prefix: IpNet,
    pub holders: Vec<String>,
    pub owners: Vec<Owner>,
    /// All that would keep the address from the chassis, whatever its host is like.
    pub obstacles: Vec<String>,
}

/// Counts the addresses and subnets inside a range, without the range itself.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Range {
    pub prefix: IpNet,
    pub total: usize,
    /// Those that are tied to the chassis, announced or not.
    pub here: usize,
    /// Those of `here` for which the host has all that they need.
    pub in_place: usize,
    pub shown: usize,
    /// OVN may have more than were counted.
    pub partial: bool,
}

/// Reads an address or a prefix.
pub(super) fn prefix_in(what: &str) -> Option<IpNet> {
    what.parse::<IpAddr>().map(IpNet::from).or(what.parse::<IpNet>().map(|net| net.trunc())).ok()
}

impl Query {
    pub(super) fn new(what: &str, chassis: &Chassis, own: BTreeMap<IpNet, bool>) -> Self {
        let mappings =
            chassis.mappings.iter().map(|it| (it.position, it.physnet.clone(), it.bridge)).collect();
        Self {
            what: what.to_owned(),
            chassis: chassis.name.clone(),
            host: chassis.host.clone(),
            mappings,
            own,
        }
    }

    /// Searches the rows. This costs what the cloud holds.
    pub fn look_up(&self, ovn: &Ovn, settings: &Settings) -> Lookup {
        let mappings = self.mappings.iter().cloned();
        let mappings =
            mappings.map(|(position, physnet, bridge)| Mapping { position, physnet, bridge }).collect();
        let chassis =
            Chassis { name: self.chassis.clone(), host: self.host.clone(), mappings, ..Chassis::default() };
        let (prefixes, range) = match prefix_in(&self.what) {
            Some(address) if is_host(address) => ([address].into(), None),
            Some(range) => self.choose_inside(range, ovn),
            None => (self.addresses_of_id(ovn), None),
        };
        let mut holders = Vec::new();
        each_holder(ovn, |holder| holders.extend(prefixes.contains(&holder.prefix).then_some(holder)));
        let leads = survey(ovn, &chassis, &settings.tenants, &settings.rules, |it| prefixes.contains(&it));
        let owners = Owners::new(ovn, &prefixes);
        let describe = |&prefix: &IpNet| {
            let own = || holders.iter().filter(|holder| holder.prefix == prefix);
            let mut found: Vec<_> = own().map(|holder| HolderLeads::new(holder, &leads)).collect();
            found.sort_by_cached_key(HolderLeads::description);
            let known = own().map(|holder| owners.of(holder)).filter(|owner| *owner != Owner::default());
            Found {
                prefix,
                holders: found.iter().map(HolderLeads::description).collect(),
                owners: known.sorted().dedup().collect(),
                obstacles: found.iter().flat_map(|holder| holder.obstacles(&chassis)).unique().collect(),
            }
        };
        Lookup { found: prefixes.iter().map(describe).collect(), range, is_partial: is_partial(ovn) }
    }

    /// Lists the addresses of a port or a load balancer. If OVN has lost it, the node may still know them.
    fn addresses_of_id(&self, ovn: &Ovn) -> BTreeSet<IpNet> {
        let mut found = BTreeSet::new();
        each_holder(ovn, |holder| found.extend((*holder.id == *self.what).then_some(holder.prefix)));
        if found.is_empty() {
            found.extend(self.own.keys());
        }
        // A router interface's id stands for its address, and not for its whole subnet.
        found.retain(|prefix| is_host(*prefix));
        found
    }

    /// Chooses what to explain of a range: itself, and then what is in trouble here, what works here, and the rest.
    fn choose_inside(&self, range: IpNet, ovn: &Ovn) -> (BTreeSet<IpNet>, Option<Range>) {
        let mut known: BTreeSet<_> = self.own.keys().copied().collect();
        each_holder(ovn, |holder| known.extend(range.contains(&holder.prefix).then_some(holder.prefix)));
        let is_known = known.remove(&range);
        let own =
            |is_in_place| self.own.iter().filter(move |(it, state)| **state == is_in_place && **it != range);
        let others = known.iter().filter(|prefix| !self.own.contains_key(prefix));
        let by_interest = own(false).chain(own(true)).map(|(prefix, _)| prefix).chain(others);
        let mut chosen: BTreeSet<_> = by_interest.take(RANGE_LIMIT).copied().collect();
        let (in_place, shown, partial) = (own(true).count(), chosen.len(), is_partial(ovn));
        let here = in_place + own(false).count();
        chosen.extend((is_known || known.is_empty()).then_some(range));
        (chosen, Some(Range { prefix: range, total: known.len(), here, in_place, shown, partial }))
    }
}
