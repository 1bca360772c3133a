//! Makes a pass cost what has changed since the last, by reusing results whose inputs are the same.
//!
//! The cache decides nothing and knows nothing of what was done. It runs the functions of the uncached pass on
//! fewer inputs.

mod prefixes;
mod readings;

use std::collections::BTreeSet;
use std::sync::Arc;

use self::prefixes::Prefixes;
use self::readings::Readings;
use super::desired::Desired;
use super::foreign_routes::ForeignRoutes;
use super::history::{History, LastPass};
use super::methods::{self, Demand};
use super::node::Node;
use super::own_ranges::OwnRanges;
use super::pass;
use super::provider_ranges::ProviderRanges;
use super::select::routers::Choice;
use super::select::{OwnEvidence, Reader, Selection};
use crate::db::trace::{Changes, ReadKey, traced};
use crate::net::IfName;
use crate::persistent::{Memo, Shared};
use crate::plan::{IncrementalDiff, Plan};
use crate::settings::Settings;
use crate::snapshot::{Ovs, Snapshot};
use crate::state::{HostObject, Observed};

/// Returns the same as [`desire_after`](super::desire_after) and [`plan`](super::plan), whatever it was asked before.
#[derive(Default)]
pub struct Cache {
    own_ranges: OwnRanges,
    foreign_routes: ForeignRoutes,
    choice: Choice,
    readings: Readings,
    prefixes: Prefixes,
    provider_ranges: ProviderRanges,
    built: Option<Built>,
    incremental: IncrementalDiff<HostObject>,
    /// These two answer a pass for which nothing at all has changed.
    last_desired: Memo<(Inputs, Option<LastPass>), Arc<Desired>>,
    last_plan: Memo<(Inputs, Shared<Desired>), Plan<HostObject>>,
}

type Inputs = (Snapshot, Observed, Settings);

/// Returns the same as [`bridges_to_watch`](super::bridges_to_watch), which reads none of OVN's rows.
#[derive(Default)]
pub struct WatchedBridges(Memo<(Ovs, Observed, Settings), BTreeSet<IfName>>);

impl WatchedBridges {
    pub fn get(&mut self, snapshot: &Snapshot, settings: &Settings, host: &Observed) -> BTreeSet<IfName> {
        let inputs = (snapshot.ovs.rows.clone(), host.clone(), settings.clone());
        let bridges =
            self.0.take(&inputs).unwrap_or_else(|| pass::bridges_to_watch(snapshot, settings, host));
        self.0.keep(inputs, bridges.clone());
        bridges
    }
}

/// The last result of the base and the addresses together. It holds until a claim or something here has changed.
struct Built {
    inputs: BaseInputs,
    /// The keys of the database that the base has read.
    keys: BTreeSet<ReadKey>,
    found: Selection,
    desired: Desired,
}

/// All that a base is built from, apart from the settings, the claims and OVN's rows.
#[derive(PartialEq)]
struct BaseInputs {
    found: Selection,
    desired: Desired,
    snapshot: Snapshot,
    evidence: Arc<OwnEvidence>,
    host: Observed,
}

impl Cache {
    pub fn desire(
        &mut self,
        history: &History,
        snapshot: &Snapshot,
        settings: &Settings,
        host: &Observed,
    ) -> Arc<Desired> {
        let inputs = ((snapshot.clone(), host.clone(), settings.clone()), history.last.clone());
        let desired = self.last_desired.take(&inputs).unwrap_or_else(|| {
            pass::desire_with(history, snapshot, settings, host, |node, desired| self.build(node, desired))
                .into()
        });
        // Only the verdict on a departure depends on the time.
        if desired.departures.as_ref().is_none_or(im::OrdMap::is_empty) {
            self.last_desired.keep(inputs, desired.clone());
        }
        desired
    }

    pub fn plan(
        &mut self,
        snapshot: &Snapshot,
        settings: &Settings,
        desired: &Arc<Desired>,
        observed: &Observed,
    ) -> Plan<HostObject> {
        let inputs = ((snapshot.clone(), observed.clone(), settings.clone()), Shared(desired.clone()));
        let plan = self.last_plan.take(&inputs).unwrap_or_else(|| {
            pass::plan_with(snapshot, settings, desired, observed, |context| {
                self.incremental.diff(&desired.objects, &observed.objects, context)
            })
        });
        // A plan with actions can be large, and is about to change the host.
        if plan.actions.is_empty() {
            self.last_plan.keep(inputs, plan.clone());
        }
        plan
    }

    fn build(&mut self, node: &Node, desired: &mut Desired) -> Selection {
        desired.protected = self.own_ranges.get(node);
        desired.devices.foreign_routes = self.foreign_routes.get(node);
        let (method, mut choice) = (methods::choose(node.settings), std::mem::take(&mut self.choice));
        let found = method.read(node, desired, &mut choice, &mut |reader| self.read(node, reader));
        self.choice = choice;
        match found {
            Some(found) => self.wire(node, found, desired),
            None => methods::build(node, Selection::default(), desired),
        }
    }

    /// Does what [`Reader::read_all`] does, but keeps the addresses here for [`Self::wire`].
    fn read(&mut self, node: &Node, reader: &mut dyn Reader) -> Selection {
        let Changes { rows, places } = self.readings.changes(node, reader).unwrap_or_else(|| {
            (self.readings, self.prefixes, self.provider_ranges, self.built) = Default::default();
            Changes { rows: reader.rows(), places: Vec::new() }
        });
        let keys = BTreeSet::from_iter(places);
        // No provider subnet depends on where a port is, and most changes are only that.
        let lost_ranges = !self.provider_ranges.is_empty()
            && self.provider_ranges.forget(&(&keys - &self.readings.moves(node, &rows)));
        let found = self.readings.update(node, reader, rows, &keys, &mut self.prefixes);
        let is_stale = lost_ranges || self.prefixes.is_stale();
        self.built.take_if(|built| is_stale || !built.keys.is_disjoint(&keys));
        found
    }

    /// Does what [`methods::build`] does, with the addresses that were last read.
    fn wire(&mut self, node: &Node, mut found: Selection, desired: &mut Desired) -> Selection {
        let inputs = BaseInputs {
            found: found.clone(),
            desired: desired.clone(),
            snapshot: node.snapshot.without_ovn_rows(),
            evidence: node.evidence.clone(),
            host: node.host.clone(),
        };
        if let Some(built) = self.built.take().filter(|built| built.inputs == inputs) {
            let built = self.built.insert(Built { inputs, ..built });
            desired.clone_from(&built.desired);
            return built.found.clone();
        }
        let demand = Demand { claims: &self.prefixes.claims, provider_ranges: &mut self.provider_ranges };
        let (layout, keys) =
            traced(|| methods::choose(node.settings).lay_out(node, &mut found, demand, desired));
        self.provider_ranges.forget_unused();
        self.prefixes.update(node, layout, desired);
        self.prefixes.add_to(&mut found, desired);
        let keys = keys.into_iter().collect();
        self.built = Some(Built { inputs, keys, found: found.clone(), desired: desired.clone() });
        found
    }
}
