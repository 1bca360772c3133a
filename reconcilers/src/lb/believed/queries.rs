//! The questions that load balancers put to Octavia and Neutron, and the answers that have come so far.
//!
//! A reader is a function of [`Answers`]. It stops at the first answer that it lacks, and names the query.
//! Its caller fetches that answer and runs it again from the start, until it finishes.

use std::collections::{BTreeMap, BTreeSet};

use uuid::Uuid;

use crate::lb::read::{Northbound, Subnets};
use crate::openstack::{Lookup, Port, Subnet};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Query {
    /// Lists the load balancers of this provider, under each of its names.
    AllBalancers,
    Balancers(BTreeSet<Uuid>),
    /// Lists the ports in which a field has one of the given values. Only those that are [ours](Port::is_ours) count.
    PortsWith(&'static str, Vec<String>),
    Ports(BTreeSet<Uuid>),
    Subnets(BTreeSet<Uuid>),
    AllNetworks,
    /// Lists the segments of these networks.
    Segments(BTreeSet<Uuid>),
    /// Asks whether Neutron's "not found" can be believed. The text names what is missing, for the error.
    ConfirmAbsence(String),
}

/// The answer to one query, which fills the field of its kind.
#[derive(Default)]
pub struct Answer {
    pub balancers: BTreeMap<Uuid, Lookup>,
    pub ports: Vec<Port>,
    pub subnets: BTreeMap<Uuid, Subnet>,
    pub networks: Vec<Uuid>,
    /// The ids of the segments, by network.
    pub segments: BTreeMap<Uuid, Vec<Uuid>>,
    /// Why "not found" cannot be believed.
    pub doubt: Option<String>,
}

#[derive(Default)]
pub struct Answers {
    received: BTreeMap<Query, Answer>,
    empty: Answer,
}

pub type Reading<T> = Result<T, Unfinished>;

/// The reason why a reader has no result.
#[derive(Debug, PartialEq)]
pub enum Unfinished {
    Ask(Query),
    /// Something is missing, and Neutron may only be hiding it.
    Doubt(String),
}

impl Answers {
    pub fn insert(&mut self, query: Query, answer: Answer) {
        self.received.insert(query, answer);
    }

    pub(crate) fn get(&self, query: Query) -> Reading<&Answer> {
        use Query::{Balancers, Ports, Segments, Subnets};
        match &query {
            Balancers(ids) | Ports(ids) | Subnets(ids) | Segments(ids) if ids.is_empty() => Ok(&self.empty),
            _ => self.received.get(&query).ok_or(Unfinished::Ask(query)),
        }
    }

    pub(crate) fn ports(&self, query: Query) -> Reading<&[Port]> {
        Ok(&self.get(query)?.ports)
    }

    /// Returns each subnet, or `None` for one that Neutron does not show. A subnet whose network OVN seems to
    /// lack comes with that network's segments, since its switches may be named after those.
    pub(crate) fn subnets(&self, ids: BTreeSet<Uuid>, nb: &Northbound) -> Reading<Subnets> {
        let found = &self.get(Query::Subnets(ids.clone()))?.subnets;
        let lacking = found.values().filter(|subnet| !subnet.is_in(nb)).map(|subnet| subnet.network_id);
        let segments = &self.get(Query::Segments(lacking.collect()))?.segments;
        let with_segments = |subnet: &Subnet| Subnet {
            segment_ids: segments.get(&subnet.network_id).cloned().unwrap_or_default(),
            ..subnet.clone()
        };
        Ok(ids.into_iter().map(|id| (id, found.get(&id).map(with_segments))).collect())
    }

    /// Stops the reader unless Neutron shows this account everything, so that what is missing is gone.
    pub(crate) fn confirm_absence(&self, missing: String) -> Reading<()> {
        let doubt = self.get(Query::ConfirmAbsence(missing))?.doubt.clone();
        doubt.map_or(Ok(()), |why| Err(Unfinished::Doubt(why)))
    }
}
