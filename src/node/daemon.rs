//! The loop of `run`: whenever anything changes, it makes a plan and carries it out.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use reconcilers::bgp::Doubt;
use tokio::sync::mpsc;
use tokio::time::{MissedTickBehavior, interval_at, sleep_until};
use tracing::{debug, info};

use super::executor::Executor;
use super::inputs::is_permanent;
use super::pass_log::PassLog;
use super::{Inputs, Node, PassRequests, Shutdown, WriterLock};
use crate::config::Config;
use crate::db_source::DbSources;
use crate::status::{FrrAccess, StatusStore};

/// What a reload hands to the loop.
pub enum Reload {
    /// This node is connected anew, with other options.
    Node(Box<Node>),
    /// Only `max_stale_age` and `max_hold_age` differ. The node keeps its connections, and so its last known rows.
    Ages(Box<Config>),
}

impl Node {
    /// Connects, and waits for Open vSwitch for as long as it takes. It fails only for what waiting cannot mend.
    async fn at_start(config: &Config, db_sources: &DbSources, store: &StatusStore) -> Result<Self> {
        let inputs =
            Inputs::open(config, db_sources, None, Some(store)).await?.for_writing(config, false).await?;
        store.follow_databases(inputs.status_readers());
        let node = Self::connect(config, inputs).await?;
        match node.inputs.ready().await.err().filter(is_permanent) {
            Some(error) => Err(error.into()),
            None => Ok(node),
        }
    }

    /// Connects for a reload. It fails if the new configuration loses databases that the running one reaches.
    pub async fn to_replace(config: &Config, db_sources: &DbSources, store: &StatusStore) -> Result<Self> {
        let inputs = Inputs::open(config, db_sources, None, None).await?.for_writing(config, false).await?;
        let node = Self::connect(config, inputs).await?;
        match node.inputs.ready().await {
            Err(error) if is_permanent(&error) || store.databases_are_current() => {
                Err(error).context("the new configuration does not reach OVN")
            }
            _ => Ok(node),
        }
    }

    /// Tells whether its databases answer.
    pub async fn has_ovn(&self) -> bool {
        self.inputs.ready().await.is_ok()
    }

    /// Fetches all the rows that the node needs, so that it can take over from another at once. Returns what shows that
    /// the databases do not describe this node, if something does.
    pub async fn fetch_rows(&mut self) -> Option<String> {
        while self.inputs.ready().await.is_ok() {
            let pass = self.pass(self.inputs.read(false), [], &[]);
            if let Some(Doubt::Mismatch(why)) = &pass.desired.doubt {
                return Some(why.clone());
            } else if !pass.is_fetching() {
                break;
            }
        }
        None
    }
}

/// Runs until it is dropped, which removes nothing. It fails only at the start, before any write.
/// Each of `reloads` takes effect between two passes, under the same lock.
pub async fn run(
    config: &Config,
    db_sources: &DbSources,
    store: &StatusStore,
    lock: &WriterLock,
    mut reloads: mpsc::Receiver<Reload>,
    mut requests: PassRequests,
    shutdown: &Shutdown,
) -> Result<Infallible> {
    let mut config = config.clone();
    let mut node = loop {
        match tokio::select! {
            first = Node::at_start(&config, db_sources, store) => Reload::Node(first?.into()),
            Some(reload) = reloads.recv() => reload,
        } {
            Reload::Node(node) => break *node,
            Reload::Ages(new) => config = *new,
        }
    };
    info!(version = env!("CARGO_PKG_VERSION"), "reconciling this node");
    let (mut executor, mut pass_log) = (Executor::for_daemon(), PassLog::new(store.clone()));
    node.start_writing(lock);
    loop {
        match reconcile(&mut node, &mut executor, &mut pass_log, &mut reloads, &mut requests, shutdown).await
        {
            Reload::Node(mut new) => {
                new.host.succeed(&mut node.host);
                // A reload ends no hold, and starts no age anew.
                let old = std::mem::replace(&mut node, *new);
                (node.history, node.clocks) = (old.history, old.clocks);
                node.start_writing(lock);
            }
            Reload::Ages(config) => (node.settings, node.config) = (config.settings(), Arc::from(config)),
        }
    }
}

/// Runs passes until a reload comes, and returns that.
async fn reconcile(
    node: &mut Node,
    executor: &mut Executor,
    pass_log: &mut PassLog,
    reloads: &mut mpsc::Receiver<Reload>,
    requests: &mut PassRequests,
    shutdown: &Shutdown,
) -> Reload {
    let period = node.config.reconcile_interval.clamp(Duration::from_secs(1), Duration::from_secs(1 << 30));
    let mut audits = interval_at((Instant::now() + period).into(), period);
    audits.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let (sender, mut missed_addresses) = mpsc::channel(1);
    pass_log.store.follow_databases(node.inputs.status_readers());
    let dir = node.config.frr_socket_dir.clone();
    pass_log.store.follow_frr(FrrAccess { dir, audit_interval: period, missed: sender });
    let mut missed = Vec::new();
    loop {
        let started = Instant::now();
        pass_log.store.begin_pass(started);
        let reading = requests.before_pass(node);
        let pass = node.pass(reading, executor.in_flight(), &std::mem::take(&mut missed));
        let writing = shutdown.defer().await;
        let outcomes = executor.run(&pass.plan, &node.host, started).await;
        drop(writing);
        let (actions, due) = (pass.plan.actions.len(), node.clocks.deadline(&pass.desired, &node.config));
        shutdown.note(&pass);
        let is_acting = outcomes.iter().any(|it| it.result.is_ok()) || executor.in_flight().next().is_some();
        requests.after_pass(&pass, is_acting, node);
        pass_log.end_pass(pass, outcomes, executor, node);
        debug!(actions, elapsed = ?started.elapsed(), "pass");

        let deadline = executor.retries.next_retry(started).into_iter().chain(due).min();
        // The sources run on this thread too, and must get their turn even if the next wake-up is due.
        tokio::task::yield_now().await;
        tokio::select! {
            biased;
            () = shutdown.pass_is_due() => shutdown.catch_up(&node.inputs).await,
            Some(outcomes) = executor.next_batch() => pass_log.record(outcomes),
            Some(reload) = reloads.recv() => return reload,
            Some(subjects) = missed_addresses.recv() => missed = subjects,
            _ = audits.tick() => node.audit().await,
            request = requests.next() => if let Some(request) = request {
                requests.begin(request, node).await;
            },
            () = node.inputs.wake.notified() => {}
            () = sleep_until(deadline.unwrap_or(started).into()), if deadline.is_some() => {}
        }
    }
}
