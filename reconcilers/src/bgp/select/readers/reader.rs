//! What the Southbound and the Northbound reader have in common.

use uuid::Uuid;

use crate::bgp::select::selection::Selection;

/// Finds the addresses of a chassis, one port or gateway at a time. What a row yields depends only on the
/// database, the settings, the chassis's names and the first [`Self::found`], so the cache can keep it.
pub(crate) trait Reader {
    /// Lists the ports and gateways that are on the chassis.
    fn rows(&self) -> Vec<Uuid>;

    /// Tells whether `row` is among [`Self::rows`], and if so adds what it yields to [`Self::found`].
    fn read(&mut self, row: Uuid) -> bool;

    /// Returns what has been found so far. At first that is the provider networks, the clause for the chassis's
    /// own ports, and no address.
    fn found(&mut self) -> &mut Selection;

    fn read_all(&mut self) -> Selection {
        for row in self.rows() {
            self.read(row);
        }
        std::mem::take(self.found())
    }
}
