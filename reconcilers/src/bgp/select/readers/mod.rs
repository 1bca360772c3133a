//! Reads from OVN who has which address, and how packets reach it. Each driver has a reader.

pub(crate) mod conditions;
mod gateway;
pub(crate) mod nb;
pub(crate) mod places;
mod provider_subnets;
pub(crate) mod routed_subnets;
pub(crate) mod routers;
pub(crate) mod sb;
mod survey;

pub(crate) use gateway::without_link_local;
pub(crate) use provider_subnets::provider_subnets;
pub(crate) use survey::{Lead, PortLocation, survey};

use std::sync::Arc;

use uuid::Uuid;

use super::provider::Provider;
use super::selection::Selection;
use crate::persistent::Shared;

/// Says that a link of an annotated router is served, and in which VNI. That depends on other routers and on the host.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Assignment {
    /// The router's end and the switch's end of the gateway or interface. The first is the row to read.
    pub link: [Uuid; 2],
    gateway: [Uuid; 2],
    provider: Arc<Provider>,
}

pub(crate) type Assignments = Shared<[Assignment]>;

/// Finds the addresses of a chassis, one port or gateway at a time. What a row yields depends only on the
/// database, the settings, the chassis's names, the first [`Self::found`] and the row's assignments, so the cache can keep it.
pub(crate) trait Reader {
    /// Lists the ports and gateways that are on the chassis, and any rows that call only for clauses.
    fn rows(&self) -> Vec<Uuid>;

    /// Tells whether `row` is among [`Self::rows`], and if so adds what it yields to [`Self::found`].
    fn read(&mut self, row: Uuid) -> bool;

    /// Returns what has been found so far. At first that is the provider networks, the clause for the chassis's
    /// own ports, and no address.
    fn found(&mut self) -> &mut Selection;

    /// Lists the assignments in order, for a reader that has any.
    fn assignments(&self) -> Assignments {
        Shared(Arc::default())
    }

    fn read_all(&mut self) -> Selection {
        for row in self.rows() {
            self.read(row);
        }
        std::mem::take(self.found())
    }
}
