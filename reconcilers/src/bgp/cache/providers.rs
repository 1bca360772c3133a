//! Keeps the provider subnets until a row that they come from has changed.

use std::collections::BTreeSet;
use std::sync::Arc;

use crate::bgp::node::Node;
use crate::bgp::select::{Ranges, provider_subnets};
use crate::db::trace::{Changes, ReadKey, traced};

/// The subnets, and the keys of the database that were read to find them.
#[derive(Default)]
pub(super) struct ProviderSubnets(Option<(Arc<Ranges>, BTreeSet<ReadKey>)>);

impl ProviderSubnets {
    /// Forgets the subnets if they may have changed.
    pub fn apply(&mut self, changes: &Changes) {
        self.0.take_if(|(_, read)| changes.places.iter().any(|key| read.contains(key)));
    }

    pub fn get(&mut self, node: &Node) -> Arc<Ranges> {
        let read = || {
            let (subnets, keys) =
                traced(|| provider_subnets(&node.snapshot.ovn, &node.settings.tenants, |_| true));
            (subnets.into(), keys.into_iter().collect())
        };
        self.0.get_or_insert_with(read).0.clone()
    }
}
