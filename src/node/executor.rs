//! Carries out plans. It makes no choices: an action runs once all that it follows have succeeded.
//!
//! The kernel answers at once, so its actions run here. Those for Open vSwitch and FRR run in the
//! background, one batch per backend at a time; what follows them is left to the pass that their end
//! brings on. So a hung FRR holds up nothing but its own statements. A pass that is made meanwhile
//! must allow for what is [in flight](Executor::in_flight).

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use futures_util::StreamExt;
use futures_util::future::BoxFuture;
use futures_util::stream::FuturesUnordered;
use reconcilers::plan::{Action, Change, Object, Plan, Subject};
use reconcilers::state::{Backend, HostObject};
use tracing::{info, warn};

use super::host::Host;
use super::retries::Retries;
use super::zebra_pace;

type HostAction = Action<HostObject>;

/// One attempt at one change.
pub(super) struct ChangeOutcome {
    pub change: Change<HostObject>,
    pub subject: Subject,
    pub reason: String,
    pub result: Result<(), String>,
    pub motive: Motive,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Motive {
    Converge,
    /// Someone else had changed the host.
    RepairDrift,
    /// The host was right, but FRR had missed the object.
    Repeat,
}

impl ChangeOutcome {
    fn new(plan: &Plan<HostObject>, action: &HostAction, result: Result<(), String>) -> Self {
        let (change, subject) = (action.change.clone(), action.subject.clone());
        Self { reason: plan.reason(&subject).to_owned(), change, subject, result, motive: Motive::Converge }
    }

    pub fn log(&self) {
        let Self { change, subject, reason, result, motive } = self;
        let drift = (*motive == Motive::RepairDrift).then_some(true);
        let (action, object) = (change.verb(), change.object());
        match result {
            _ if *motive == Motive::Repeat => {
                warn!(%object, error = result.as_ref().err(), "FRR has missed an announcement; made it again")
            }
            Ok(()) => info!(action, %object, %subject, reason, drift, "changed"),
            Err(error) => warn!(action, %object, %subject, error, "a change failed"),
        }
    }
}

#[derive(Default)]
pub(super) struct Executor {
    pub retries: Retries,
    /// After this long, what must go [at zebra's pace](zebra_pace) is left to the next pass.
    pace_limit: Option<Duration>,
    in_flight: BTreeMap<Backend, Vec<HostAction>>,
    batches: FuturesUnordered<BoxFuture<'static, (Backend, Vec<ChangeOutcome>)>>,
}

impl Executor {
    /// Returns an executor whose passes end soon enough for a daemon to notice a failover.
    pub fn for_daemon() -> Self {
        Self { pace_limit: Some(Duration::from_millis(500)), ..Self::default() }
    }

    /// Does what can be done now, and returns the outcomes of the kernel's actions.
    pub async fn run(&mut self, plan: &Plan<HostObject>, host: &Host, now: Instant) -> Vec<ChangeOutcome> {
        self.retries.keep_planned(plan, now);
        let mut succeeded = vec![false; plan.actions.len()];
        let mut left: Vec<_> = plan.actions.iter().enumerate().collect();
        let teardowns = plan.interrupted_teardowns(self.in_flight());
        left.retain(|(_, action)| {
            let is_early = !action.change.is_removal() && teardowns.contains(&action.subject);
            !is_early && self.retries.is_due(&action.change, now)
        });
        let paced = zebra_pace::paced_actions(plan);
        let mut paced: Vec<_> = left.extract_if(.., |(at, _)| paced.contains(at)).collect();
        let (mut attempted, started) = (Vec::new(), Instant::now());
        loop {
            let is_ready =
                |(_, action): &mut (usize, &HostAction)| action.after.iter().all(|&it| succeeded[it]);
            let mut waves = BTreeMap::<Backend, Vec<_>>::new();
            for entry in left.extract_if(.., is_ready) {
                waves.entry(entry.1.change.object().key().backend()).or_default().push(entry);
            }
            let kernel = waves.remove(&Backend::Kernel);
            waves.retain(|backend, _| !self.in_flight.contains_key(backend));
            for (backend, wave) in waves {
                self.start(backend, wave.iter().map(|(_, action)| (*action).clone()).collect(), plan, host);
            }
            let is_paced = kernel.is_none();
            let wave = kernel
                .unwrap_or_else(|| paced.extract_if(.., is_ready).take(zebra_pace::GROUP_SIZE).collect());
            let changes: Vec<_> = wave.iter().map(|(_, action)| &action.change).collect();
            let results = match (&changes[..], is_paced) {
                ([], _) => break,
                (_, false) => host.kernel.apply(&changes).await,
                (_, true) => {
                    let (results, has_kept_up) = zebra_pace::apply(host, &changes).await;
                    if !has_kept_up || self.pace_limit.is_some_and(|limit| started.elapsed() > limit) {
                        paced.clear();
                    }
                    results
                }
            };
            for ((at, action), result) in wave.iter().zip(results) {
                succeeded[*at] = result.is_ok();
                attempted.push((*action, result));
            }
        }
        let outcomes = attempted.into_iter().map(|(action, result)| ChangeOutcome::new(plan, action, result));
        let mut outcomes = self.record(outcomes.collect());
        // They go one at a time, because a device that loses its last IPv4 address loses its routes too.
        for object in &plan.repeats {
            let action =
                Action { change: Change::Add(object.clone()), subject: Subject::Node, after: vec![] };
            let mut results = host.kernel.apply(&[&Change::Remove(object.clone())]).await;
            results.extend(host.kernel.apply(&[&action.change]).await);
            let result = results.into_iter().collect();
            outcomes
                .push(ChangeOutcome { motive: Motive::Repeat, ..ChangeOutcome::new(plan, &action, result) });
        }
        outcomes
    }

    fn start(&mut self, backend: Backend, actions: Vec<HostAction>, plan: &Plan<HostObject>, host: &Host) {
        let changes: Vec<_> = actions.iter().map(|action| &action.change).collect();
        let Some(work) = host.send(backend, &changes) else { return };
        let unanswered = || Err(format!("{backend} gave no answer"));
        let mut outcomes: Vec<_> =
            actions.iter().map(|action| ChangeOutcome::new(plan, action, unanswered())).collect();
        let task = tokio::spawn(work);
        self.in_flight.insert(backend, actions);
        self.batches.push(Box::pin(async move {
            for (outcome, result) in outcomes.iter_mut().zip(task.await.unwrap_or_default()) {
                outcome.result = result;
            }
            (backend, outcomes)
        }));
    }

    /// Lists the actions of the background batches that have not ended.
    pub fn in_flight(&self) -> impl Iterator<Item = &HostAction> {
        self.in_flight.values().flatten()
    }

    /// Waits for a background batch to end. Returns `None` if there is none.
    pub async fn next_batch(&mut self) -> Option<Vec<ChangeOutcome>> {
        let (backend, outcomes) = self.batches.next().await?;
        self.in_flight.remove(&backend);
        Some(self.record(outcomes))
    }

    fn record(&mut self, mut outcomes: Vec<ChangeOutcome>) -> Vec<ChangeOutcome> {
        let now = Instant::now();
        for outcome in &mut outcomes {
            outcome.result = self.retries.record(&outcome.change, outcome.result.clone(), now);
        }
        outcomes
    }
}
