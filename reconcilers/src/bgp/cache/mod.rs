//! Makes a pass cost what has changed since the last, by reusing results whose inputs are the same.
//!
//! It decides nothing and knows nothing of what was done: the functions of the uncached pass run here too,
//! only on less. Desired states are cached for the underlay, the one mode that wires every address alike.

mod prefixes;
mod providers;
mod readings;

use self::prefixes::Prefixes;
use self::providers::ProviderSubnets;
use self::readings::Readings;
use super::desired::Desired;
use super::methods::underlay;
use super::node::Node;
use super::select::exposure::{Reader, Selection};
use crate::plan::{IncrementalDiff, Plan};
use crate::settings::Settings;
use crate::snapshot::Snapshot;
use crate::state::{HostObject, Observed};

/// Gives the results of [`desire`](super::desire) and [`plan`](super::plan), whatever it was asked before.
#[derive(Default)]
pub struct Cache {
    memo: Memo,
    incremental: IncrementalDiff<HostObject>,
}

impl Cache {
    pub fn desire(&mut self, snapshot: &Snapshot, settings: &Settings, host: &Observed) -> Desired {
        super::desire_with(snapshot, settings, host, Some(&mut self.memo))
    }

    pub fn plan(
        &mut self,
        snapshot: &Snapshot,
        settings: &Settings,
        desired: &Desired,
        observed: &Observed,
    ) -> Plan<HostObject> {
        super::plan_with(snapshot, settings, desired, observed, |context| {
            self.incremental.diff(&desired.objects, &observed.objects, context)
        })
    }
}

#[derive(Default)]
pub(super) struct Memo {
    readings: Readings,
    prefixes: Prefixes,
    providers: ProviderSubnets,
}

impl Memo {
    /// [`Reader::read_all`], but the addresses stay here, for [`Self::build`].
    pub fn read(&mut self, node: &Node, reader: &mut dyn Reader) -> Selection {
        if !self.readings.suit(node, reader) {
            *self = Self::default();
        }
        self.readings.update(node, reader, &mut self.prefixes)
    }

    /// Settles and wires the addresses that were last read.
    pub fn build(&mut self, node: &Node, found: &mut Selection, desired: &mut Desired) {
        let entrances = underlay::build_base(node, &found.providers, &Default::default(), desired);
        let mut protected = desired.protected.clone();
        if self.prefixes.has_subnets() {
            protected =
                protected.with_provider_subnets(self.providers.of(&node.snapshot.ovn, &desired.protected));
        }
        self.prefixes.update(node, entrances, protected, desired);
        self.prefixes.add_to(found, desired);
    }
}
