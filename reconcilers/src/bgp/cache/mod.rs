//! Makes a pass cost what has changed since the last, by reusing results whose inputs are the same.
//!
//! The cache decides nothing and knows nothing of what was done. It runs the functions of the uncached pass on
//! fewer inputs. Desired states are cached only for the underlay, the one method that wires every address alike.

mod prefixes;
mod readings;

use std::collections::BTreeSet;
use std::sync::Arc;

use self::prefixes::Prefixes;
use self::readings::Readings;
use super::desired::Desired;
use super::foreign_routes::ForeignRoutes;
use super::history::History;
use super::methods::{self, underlay};
use super::node::Node;
use super::own_ranges::OwnRanges;
use super::pass;
use super::select::{Ranges, Reader, Selection, provider_subnets};
use crate::db::trace::{Changes, ReadKey, traced};
use crate::plan::{IncrementalDiff, Plan};
use crate::settings::Settings;
use crate::snapshot::Snapshot;
use crate::state::{HostObject, Observed};

/// Returns the same as [`desire_after`](super::desire_after) and [`plan`](super::plan), whatever it was asked before.
#[derive(Default)]
pub struct Cache {
    own_ranges: OwnRanges,
    foreign_routes: ForeignRoutes,
    readings: Readings,
    prefixes: Prefixes,
    /// The provider subnets, and the keys of the database that were read to find them.
    providers: Option<(Arc<Ranges>, BTreeSet<ReadKey>)>,
    incremental: IncrementalDiff<HostObject>,
}

impl Cache {
    pub fn desire(
        &mut self,
        history: &History,
        snapshot: &Snapshot,
        settings: &Settings,
        host: &Observed,
    ) -> Desired {
        pass::desire_with(history, snapshot, settings, host, |node, desired| self.build(node, desired))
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

    fn build(&mut self, node: &Node, desired: &mut Desired) -> Selection {
        desired.protected = self.own_ranges.get(node);
        desired.foreign_routes = self.foreign_routes.get(node);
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
        self.providers.take_if(|(_, read)| changes.places.iter().any(|key| read.contains(key)));
        self.readings.update(node, reader, changes, &mut self.prefixes)
    }

    /// Decides on the addresses that were last read, and wires them.
    fn wire(&mut self, node: &Node, found: &mut Selection, desired: &mut Desired) {
        let ingresses = underlay::build_base(node, &found.providers, None, desired);
        let mut protected = desired.protected.clone();
        if self.prefixes.has_subnets() {
            let (subnets, _) = self.providers.get_or_insert_with(|| {
                let (subnets, keys) =
                    traced(|| provider_subnets(&node.snapshot.ovn, &node.settings.tenants, |_| true));
                (subnets.into(), keys.into_iter().collect())
            });
            protected.provider_subnets = subnets.clone();
        }
        self.prefixes.update(node, ingresses, node.policy(protected), desired);
        self.prefixes.add_to(found, desired);
    }
}
