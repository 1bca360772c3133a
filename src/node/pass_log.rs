//! Tells the log and the status store what each pass found and did. It runs after the pass's writes,
//! and nothing that it remembers affects a plan.

use std::collections::BTreeSet;

use reconcilers::plan::{Inventory, Object};
use reconcilers::settings::Settings;
use reconcilers::state::{Backend, HostObject, Key};

use super::Pass;
use super::executor::{Executor, Outcome};
use crate::problem_log::ProblemLog;
use crate::status::{Event, Failure, LastPlan, StatusStore, now};

pub(super) struct PassLog {
    pub store: StatusStore,
    warned: ProblemLog,
    previous: Previous,
    /// The places that someone else has changed, and that are not repaired yet.
    drifted: BTreeSet<Key>,
}

/// What the pass before saw, and what it set out to change.
#[derive(Default)]
struct Previous {
    objects: Option<Inventory<HostObject>>,
    unreadable: Vec<Backend>,
    planned: BTreeSet<Key>,
}

impl Previous {
    /// Whether what is at `key` has changed since, and not by our doing.
    fn was_disturbed(&self, key: &Key, is_surplus: bool, now: &Inventory<HostObject>) -> bool {
        let Some(before) = self.objects.as_ref().map(|objects| objects.get(key)) else { return false };
        let was_known = !self.unreadable.contains(&key.backend()) && (is_surplus || !before.is_empty());
        was_known && !self.planned.contains(key) && before != now.get(key)
    }
}

impl PassLog {
    pub fn new(store: StatusStore) -> Self {
        Self { store, warned: ProblemLog::default(), previous: Previous::default(), drifted: BTreeSet::new() }
    }

    pub fn end_pass(&mut self, pass: Pass, outcomes: Vec<Outcome>, executor: &Executor, settings: &Settings) {
        let planned = self.find_drift(&pass, executor.is_idle());
        self.record(outcomes);
        self.warn_once(&pass);

        let Pass { desired, observed, plan, .. } = pass;
        let mismatch = desired.mismatch(&plan).map(str::to_owned);
        let held = mismatch
            .iter()
            .filter(|_| desired.doubt.is_none())
            .map(|why| format!("some removals are held while {why}"));
        let doubt = desired.doubt.iter().map(|doubt| format!("removals are held while {doubt}"));
        let warnings = held.chain(doubt).chain(desired.notices.iter().map(ToString::to_string)).collect();
        let failures = plan.actions.iter().filter_map(|action| {
            Some(Failure {
                error: executor.retries.error(&action.change)?.to_owned(),
                subject: action.subject.to_string(),
                action: action.change.verb().to_owned(),
                object: action.change.object().to_string(),
            })
        });
        let unreadable = observed.unreadable.iter().map(|(backend, _)| *backend).collect();
        self.previous = Previous { objects: Some(observed.objects), unreadable, planned };
        self.store.end_pass(LastPlan {
            failures: failures.collect(),
            mismatch,
            warnings,
            addresses: desired.addresses,
            overlapping: desired.overlapping,
            refusals: desired.refusals,
            vrf: settings.vrf,
            extra_backends: reconcilers::bgp::profile(settings).extra_backends,
            unreadable: observed.unreadable,
            rt_tables_read_only: observed.rt_tables_read_only,
            plan,
        });
    }

    /// Returns the places that the plan acts on.
    fn find_drift(&mut self, Pass { plan, observed, .. }: &Pass, is_idle: bool) -> BTreeSet<Key> {
        let actions = plan.actions.iter().map(|action| (action.change.object(), action.change.is_removal()));
        let planned = actions.clone().map(|(object, _)| object.key()).collect();
        // What waits counts too: while FRR restarts, its statements are out of sight before they are lost.
        let unmet = actions.chain(plan.waiting.iter().map(|waiting| (&waiting.object, false)));
        let drifted =
            unmet.map(|(object, is_surplus)| (object.key(), is_surplus)).filter(|(key, surplus)| {
                self.drifted.contains(key) || self.previous.was_disturbed(key, *surplus, &observed.objects)
            });
        let drifted: Vec<_> = drifted.map(|(key, _)| key).collect();
        // A batch that is under way may have repaired a place, and has yet to say so.
        if is_idle {
            self.drifted.clear();
        }
        self.drifted.extend(drifted);
        planned
    }

    pub fn record(&mut self, mut outcomes: Vec<Outcome>) {
        for outcome in &mut outcomes {
            outcome.drift = !self.drifted.is_empty()
                && outcome.result.is_ok()
                && self.drifted.remove(&outcome.change.object().key());
            outcome.log();
        }
        let (attempts, count) =
            (outcomes.len(), |is: fn(&&Outcome) -> bool| outcomes.iter().filter(is).count());
        let (failures, repairs) = (count(|outcome| outcome.result.is_err()), count(|outcome| outcome.drift));
        let latest =
            outcomes.into_iter().skip(attempts.saturating_sub(StatusStore::RECENT)).map(|outcome| Event {
                time: now(),
                action: outcome.change.verb().to_owned(),
                object: outcome.change.object().to_string(),
                subject: outcome.subject.to_string(),
                reason: outcome.reason,
                drift: outcome.drift,
                error: outcome.result.err(),
            });
        self.store.record(latest.collect(), attempts - failures, failures, repairs);
    }

    /// Logs each problem when it appears and when it goes.
    fn warn_once(&mut self, pass: &Pass) {
        let settling = pass.is_fetching() || pass.observed.is_loading();
        if settling {
            return;
        }
        let plan = &pass.plan;
        let obstacles = plan.waiting.iter().map(|waiting| format!("waiting: {}", waiting.why));
        self.warned.update(plan.notices.iter().cloned().chain(obstacles).chain(plan.remarks()));
    }
}
