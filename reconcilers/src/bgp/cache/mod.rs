//! Makes a pass cost what has changed since the last, by reusing results whose inputs are the same.
//!
//! The cache decides nothing and knows nothing of what was done. It runs the functions of the uncached pass on
//! fewer inputs. Desired states are cached only for the underlay, the one method that wires every address alike.

mod own_ranges;
mod prefixes;
mod providers;
mod readings;

use self::own_ranges::OwnRanges;
use self::prefixes::Prefixes;
use self::providers::ProviderSubnets;
use self::readings::Readings;
use super::desired::Desired;
use super::methods::{self, underlay};
use super::node::Node;
use super::own_ranges::with_tunnels;
use super::pass;
use super::select::{Reader, Selection};
use crate::db::trace::Changes;
use crate::plan::{IncrementalDiff, Plan};
use crate::settings::Settings;
use crate::snapshot::Snapshot;
use crate::state::{HostObject, Observed};

/// Returns the same as [`desire`](super::desire) and [`plan`](super::plan), whatever it was asked before.
#[derive(Default)]
pub struct Cache {
    memo: Memo,
    incremental: IncrementalDiff<HostObject>,
}

impl Cache {
    pub fn desire(&mut self, snapshot: &Snapshot, settings: &Settings, host: &Observed) -> Desired {
        pass::desire_with(snapshot, settings, host, |node, desired| self.memo.build(node, desired))
    }

    pub fn plan(
        &mut self,
        snapshot: &Snapshot,
        settings: &Settings,
        desired: &Desired,
        observed: &Observed,
    ) -> Plan<HostObject> {
        pass::plan_with(snapshot, settings, desired, observed, |context| {
            self.incremental.diff(&desired.objects, &observed.objects, context)
        })
    }
}

/// Holds what the last pass found, for [`desire`](super::desire) to reuse.
#[derive(Default)]
struct Memo {
    own_ranges: OwnRanges,
    readings: Readings,
    prefixes: Prefixes,
    providers: ProviderSubnets,
}

impl Memo {
    fn build(&mut self, node: &Node, desired: &mut Desired) -> Selection {
        desired.protected = with_tunnels(self.own_ranges.get(node), node);
        if node.profile.is_cached
            && let Some(mut found) = underlay::read(node, desired, |reader| self.read(node, reader))
        {
            self.wire(node, &mut found, desired);
            return found;
        }
        methods::choose(node.settings).build(node, desired)
    }

    /// Does what [`Reader::read_all`] does, but keeps the addresses here for [`Self::wire`].
    fn read(&mut self, node: &Node, reader: &mut dyn Reader) -> Selection {
        let changes = self.readings.changes(node, reader).unwrap_or_else(|| {
            (self.readings, self.prefixes, self.providers) = Default::default();
            Changes { rows: reader.rows(), places: Vec::new() }
        });
        self.providers.apply(&changes);
        self.readings.update(node, reader, changes, &mut self.prefixes)
    }

    /// Decides on the addresses that were last read, and wires them.
    fn wire(&mut self, node: &Node, found: &mut Selection, desired: &mut Desired) {
        let ingresses = underlay::build_base(node, &found.providers, None, desired);
        let mut protected = desired.protected.clone();
        if self.prefixes.has_subnets() {
            protected.provider_subnets = self.providers.get(node);
        }
        self.prefixes.update(node, ingresses, node.policy(protected), desired);
        self.prefixes.add_to(found, desired);
    }
}
