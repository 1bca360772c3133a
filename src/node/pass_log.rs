//! Tells the log and the status store what each pass found and did. It runs after the pass's writes,
//! and nothing that it remembers affects a plan.

use std::collections::BTreeSet;

use reconcilers::bgp;
use reconcilers::bgp::report::Problem;
use reconcilers::plan::{Change, Inventory, Object};
use reconcilers::settings::Settings;
use reconcilers::state::{Backend, HostObject, Key};

use super::executor::{ChangeOutcome, Executor, Motive};
use super::{Node, Pass};
use crate::problem_log::ProblemLog;
use crate::status::{Attempt, LastPlan, StatusStore, unix_time};

pub(super) struct PassLog {
    pub store: StatusStore,
    problems: ProblemLog,
    previous: PreviousPass,
    /// The keys of the objects that someone else has changed, and that are not repaired yet.
    drifted: BTreeSet<Key>,
}

/// What the pass before saw, and what it set out to change.
#[derive(Default)]
struct PreviousPass {
    objects: Option<Inventory<HostObject>>,
    unreadable: Vec<Backend>,
    planned: BTreeSet<Key>,
}

impl PreviousPass {
    /// Tells whether what is at `key` has changed since, and not by our doing.
    fn was_disturbed(&self, key: &Key, is_surplus: bool, now: &Inventory<HostObject>) -> bool {
        let Some(before) = self.objects.as_ref().map(|objects| objects.get(key)) else { return false };
        let was_known = !self.unreadable.contains(&key.backend()) && (is_surplus || !before.is_empty());
        was_known && !self.planned.contains(key) && before != now.get(key)
    }
}

impl PassLog {
    pub fn new(store: StatusStore) -> Self {
        Self {
            store,
            problems: ProblemLog::default(),
            previous: PreviousPass::default(),
            drifted: BTreeSet::new(),
        }
    }

    pub fn end_pass(&mut self, pass: Pass, outcomes: Vec<ChangeOutcome>, executor: &Executor, node: &Node) {
        let planned = self.find_drift(&pass, executor.in_flight().next().is_none());
        self.count_announcements(&outcomes, &node.settings);
        self.record(outcomes);
        self.log_problems(&pass);

        let Pass { snapshot, desired, observed, plan } = pass;
        let errors = plan.actions.iter().map(|action| executor.retries.error(&action.change));
        let unreadable = observed.unreadable.iter().map(|(backend, _)| *backend).collect();
        self.previous = PreviousPass { objects: Some(observed.objects.clone()), unreadable, planned };
        self.store.end_pass(LastPlan {
            errors: errors.enumerate().filter_map(|(at, error)| Some((at, error?.to_owned()))).collect(),
            desired,
            bgp_vrf: node.settings.vrf,
            extra_backends: bgp::profile(&node.settings).extra_backends,
            mgmtd_lock: node.host.mgmtd_lock(),
            unreadable: observed.unreadable.clone(),
            rt_tables_read_only: observed.rt_tables_read_only,
            config: node.config.clone(),
            snapshot,
            observed,
            plan,
        });
    }

    /// Notes which objects someone else has changed, and returns the keys that the plan acts on.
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

    /// Counts the addresses that were announced or withdrawn. The kernel holds every such object.
    fn count_announcements(&self, outcomes: &[ChangeOutcome], settings: &Settings) {
        let made = outcomes.iter().filter(|it| it.result.is_ok() && it.motive != Motive::Repeat);
        let (mut added, mut removed) = (BTreeSet::new(), BTreeSet::new());
        for outcome in made.filter(|it| bgp::is_announcement(it.change.object(), settings)) {
            match outcome.change {
                Change::Add(_) => drop(added.insert(&outcome.subject)),
                Change::Remove(_) => drop(removed.insert(&outcome.subject)),
                Change::Update { .. } => {}
            }
        }
        // An address that is in both has only changed its form.
        self.store.record_attempts(Vec::new(), |counters| {
            counters.announcements += added.difference(&removed).count() as u64;
            counters.withdrawals += removed.difference(&added).count() as u64;
        });
    }

    /// Logs and counts attempts at changes.
    pub fn record(&mut self, mut outcomes: Vec<ChangeOutcome>) {
        for outcome in &mut outcomes {
            let is_made = outcome.motive == Motive::Converge && outcome.result.is_ok();
            if is_made && !self.drifted.is_empty() && self.drifted.remove(&outcome.change.object().key()) {
                outcome.motive = Motive::RepairDrift;
            }
            outcome.log();
        }
        let changes = outcomes.iter().filter(|outcome| outcome.motive != Motive::Repeat);
        let latest = changes.rev().take(StatusStore::MAX_RECENT).map(|outcome| Attempt {
            time: unix_time(),
            action: outcome.change.verb().to_owned(),
            object: outcome.change.object().to_string(),
            subject: outcome.subject.to_string(),
            reason: outcome.reason.clone(),
            drift: outcome.motive == Motive::RepairDrift,
            error: outcome.result.clone().err(),
        });
        self.store.record_attempts(latest.collect(), |counters| {
            for ChangeOutcome { motive, result, .. } in &outcomes {
                match (motive, result) {
                    (Motive::Repeat, _) => counters.reannouncements += 1,
                    (_, Ok(())) => counters.changes += 1,
                    (_, Err(_)) => counters.failures += 1,
                }
                counters.drift_repairs += u64::from(*motive == Motive::RepairDrift);
            }
        });
    }

    /// Logs each problem when it appears and when it goes, unless the inputs are still on their way.
    fn log_problems(&mut self, pass: &Pass) {
        if pass.is_fetching() || pass.observed.is_loading() {
            return;
        }
        // The plan's own warnings are sentences already.
        let others = pass.report().problems().filter_map(|problem| match problem {
            Problem::ObjectWaits(cause) => Some(format!("waiting: {cause}")),
            Problem::Foreign(_) => Some(problem.to_string()),
            _ => None,
        });
        self.problems.update(pass.plan.notices.iter().cloned().chain(others));
    }
}
