//! One term as leader: everything that can make a load balancer due, and the passes that follow.

use std::cell::RefCell;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use im::OrdMap;
use reconcilers::lb::Job;
use tokio::sync::Notify;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, sleep_until, timeout};
use uuid::Uuid;

use super::commits::Commits;
use super::pass::{self, Outcome};
use super::reader::Reader;
use super::schedule::Schedule;
use super::wakeup_socket::WakeupSocket;
use super::{Apis, Daemon};
use crate::backoff::Backoff;
use crate::ovsdb::LockSignal;
use crate::problem_log::log_problems;
use crate::stand_in::unless_stuck;
use crate::status::{self, BalancerStatus, PendingBalancer};

/// The delay of the first poll after a wake-up. The request commits once the plug-in has returned.
const MIN_POLL_INTERVAL: Duration = Duration::from_millis(50);

struct Leader<'a> {
    reader: Reader<'a>,
    commits: Commits,
    schedule: RefCell<Schedule>,
    scheduled: Notify,
    audit_wanted: Arc<Notify>,
}

/// Does the leader's work until the lock is lost, which ends every pass.
pub(super) async fn lead(daemon: &Daemon) {
    let leader = Leader {
        reader: Reader::new(daemon),
        commits: Commits::new(),
        schedule: RefCell::default(),
        scheduled: Notify::new(),
        audit_wanted: Arc::default(),
    };
    // It has a connection, so it is a task, which goes on while the leader computes. It ends with the term.
    let mut listener = JoinSet::new();
    listener.spawn(listen_for_audit_requests(daemon.audit_signal.clone(), leader.audit_wanted.clone()));
    daemon.publish(|state| state.leader = true);
    tokio::select! {
        biased;
        () = leader.follow_ovn() => {}
        never = leader.run_passes() => match never {},
        never = leader.commits.run(async |ops| daemon.transact(ops).await) => match never {},
        never = leader.poll() => match never {},
        never = leader.audits() => match never {},
    }
}

async fn listen_for_audit_requests(signal: LockSignal, audit_wanted: Arc<Notify>) {
    loop {
        match unless_stuck(signal.wait()).await {
            None => {}
            Some(Ok(())) => audit_wanted.notify_one(),
            Some(Err(error)) => {
                tracing::debug!(%error, "cannot listen for requests to audit");
                sleep(Duration::from_secs(1)).await;
            }
        }
    }
}

impl Leader<'_> {
    fn mark(&self, jobs: impl IntoIterator<Item = Job>, how: fn(&mut Schedule, Job)) {
        jobs.into_iter().for_each(|job| how(&mut self.schedule.borrow_mut(), job));
        self.scheduled.notify_one();
    }

    async fn follow_ovn(&self) {
        let daemon = self.reader.daemon;
        let (began, mut seen) = (daemon.nb.status().connected_since, self.reader.inputs());
        loop {
            daemon.wake.notified().await;
            let status = daemon.nb.status();
            if !status.lock_held || status.connected_since != began {
                return;
            }
            let now = self.reader.inputs();
            self.mark(Job::after_change(&seen, &now), Schedule::changed);
            seen = now;
        }
    }

    async fn poll(&self) -> Infallible {
        let daemon = self.reader.daemon;
        let idle = daemon.config.options.poll_interval;
        let mut wakeups = WakeupSocket::beside(&daemon.config.options.status_socket_path);
        let mut delay = idle;
        loop {
            wakeups.ensure();
            match daemon.apis.octavia.pending().await {
                Ok(pending) => self.mark(pending.into_iter().map(Job::Balancer), Schedule::asked),
                Err(error) => {
                    tracing::warn!(%error, "cannot ask Octavia for pending load balancers");
                    self.scheduled.notify_one();
                    sleep(idle).await;
                }
            }
            delay = (delay * 3).min(idle);
            if timeout(delay, wakeups.next()).await.is_ok() {
                delay = MIN_POLL_INTERVAL;
                sleep(delay).await;
            }
        }
    }

    async fn audits(&self) -> Infallible {
        let daemon = self.reader.daemon;
        let interval = daemon.config.options.audit_interval;
        let mut backoff = Backoff::new(Duration::from_secs(1), interval.min(Duration::from_secs(30)));
        let mut concurrency = Apis::FAST_CONCURRENCY;
        loop {
            let found = self.reader.audit(concurrency).await;
            let problem = found.as_ref().err().map(ToString::to_string);
            let delay = if problem.is_some() { backoff.delay() } else { interval };
            match found {
                Ok(()) => {
                    backoff.reset();
                    self.mark(Job::all(&self.reader.inputs()), Schedule::changed);
                    concurrency = 1;
                }
                Err(error) => tracing::warn!(%error, retry_in = ?delay, "cannot audit the load balancers"),
            }
            daemon.publish(|state| {
                state.audits += 1;
                if problem.is_none() {
                    state.last_audit = Some(status::unix_time());
                    // Their passes are due, and count as under way from now.
                    state.count = self.reader.inputs().api.balancers.len();
                    state.running = state.count.max(1);
                }
                state.audit_problem = problem;
            });
            if timeout(delay, self.audit_wanted.notified()).await.is_ok() {
                concurrency = Apis::FAST_CONCURRENCY;
            }
        }
    }

    /// Starts each pass as soon as it is due. Only the requests to each service are bounded, so a slow service
    /// holds up only the passes that need it.
    async fn run_passes(&self) -> Infallible {
        let mut passes = FuturesUnordered::new();
        let mut ended = None;
        let start_next = || self.schedule.borrow_mut().start();
        loop {
            while let Some((job, asked)) = start_next() {
                passes.push(async move { (job, pass::run(&self.reader, &self.commits, job, asked).await) });
            }
            self.reader.daemon.publish(|state| {
                ended.take().into_iter().for_each(|(job, outcome)| record_outcome(state, job, outcome));
                (state.running, state.count) =
                    (passes.len(), self.reader.cache.borrow().state().balancers.len());
            });
            let due = self.schedule.borrow().next_due();
            tokio::select! {
                Some((job, outcome)) = passes.next() => {
                    self.schedule.borrow_mut().finish(job, outcome.retry);
                    ended = Some((job, outcome));
                    // Thousands that end in a row would otherwise hold up all other work, and look like a stuck pass.
                    tokio::task::yield_now().await;
                }
                () = self.scheduled.notified() => {}
                () = sleep_until(due.unwrap_or_else(Instant::now)), if due.is_some() => {}
            }
        }
    }
}

fn record_outcome(state: &mut BalancerStatus, job: Job, outcome: Outcome) {
    let id = job.id();
    state.passes += 1;
    state.changes += outcome.changes;
    let why = (!outcome.problems.is_empty()).then(|| outcome.problems.join("; "));
    let is_finished = why.is_none();
    let old = state.pending.remove(&id);
    let (before, now) = (old.iter().map(|old| (id, &old.why)), why.iter().map(|why| (id, why)));
    log_problems!(before, now, "load balancer is not converged", |(id, why)| %id, why);
    if let Some(why) = why {
        state.unfinished_passes += 1;
        let since = old.map_or_else(status::unix_time, |old| old.since);
        state.pending.insert(id, PendingBalancer { since, why });
    }
    replace_warnings(&mut state.warnings, id, outcome.warnings, is_finished);
    replace_warnings(&mut state.unknown, id, outcome.unknown, is_finished);
}

/// Logs the warnings that are new, and those that have ended. A pass that is not finished may not have looked
/// for a warning, so it shows no end.
fn replace_warnings(all: &mut OrdMap<Uuid, Vec<String>>, id: Uuid, warnings: Vec<String>, is_finished: bool) {
    let mut known = all.remove(&id).unwrap_or_default();
    known.retain(|warning| is_finished || warnings.contains(warning));
    let (before, now) = (known.iter().map(|text| (text, ())), warnings.iter().map(|text| (text, ())));
    log_problems!(before, now, "load balancer needs attention", |(warning, ())| warning);
    if !warnings.is_empty() {
        all.insert(id, warnings);
    }
}
