//! The provider subnets, which are read again only when a row that they came from has changed.

use std::collections::BTreeSet;
use std::sync::Arc;

use crate::bgp::select::protected::{Protected, Ranges};
use crate::db::trace::{ReadKey, traced};
use crate::snapshot::Ovn;

#[derive(Default)]
pub(super) struct ProviderSubnets {
    /// The database that was last looked at, and the places in it that `subnets` rests on.
    source: Option<Ovn>,
    places: BTreeSet<ReadKey>,
    subnets: Arc<Ranges>,
}

impl ProviderSubnets {
    /// The cache is emptied when the settings change, so `protected` reads as it did before.
    pub fn of(&mut self, ovn: &Ovn, protected: &Protected) -> Arc<Ranges> {
        let changes = self.source.as_ref().and_then(|old| ovn.changes_since(old));
        if changes.is_none_or(|changes| changes.places.iter().any(|place| self.places.contains(place))) {
            let (subnets, places) = traced(|| protected.read_provider_subnets(ovn, |_| true));
            (self.subnets, self.places) = (subnets.into(), places.into_iter().collect());
        }
        self.source = Some(ovn.clone());
        self.subnets.clone()
    }
}
