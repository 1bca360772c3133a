//! What the Southbound and the Northbound reader have in common.

use std::sync::Arc;

use uuid::Uuid;

use crate::bgp::select::selection::Selection;

/// Identifies a chassis in the way that a database does.
#[derive(Clone, PartialEq)]
pub(crate) enum ChassisKey {
    Southbound { row: Option<Uuid> },
    Northbound { name: Arc<str>, host: Arc<str> },
}

/// Finds the addresses of a chassis, one port or gateway at a time. What a row yields depends only on the
/// database, the settings, the [`ChassisKey`] and the provider networks, so the cache can keep it.
pub(crate) trait Reader {
    fn chassis_key(&self) -> ChassisKey;

    /// Lists the ports and gateways that are on the chassis.
    fn rows(&self) -> Vec<Uuid>;

    /// Tells whether `row` is among [`Self::rows`], and if so adds what it yields to [`Self::found`].
    fn read(&mut self, row: Uuid) -> bool;

    /// Returns what has been found so far. At first that is the provider networks, and no address.
    fn found(&mut self) -> &mut Selection;

    fn read_all(&mut self) -> Selection {
        for row in self.rows() {
            self.read(row);
        }
        std::mem::take(self.found())
    }
}
