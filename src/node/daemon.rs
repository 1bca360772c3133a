//! The loop of `run`: whenever anything changes, it makes a plan and carries it out.

use std::convert::Infallible;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use tokio::sync::mpsc;
use tokio::time::{MissedTickBehavior, interval_at, sleep_until};
use tracing::{debug, info};

use super::executor::Executor;
use super::inputs::is_permanent;
use super::pass_log::PassLog;
use super::{Inputs, Node, WriterLock};
use crate::config::Config;
use crate::db_source::DbSources;
use crate::status::{FrrAccess, StatusStore};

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
}

/// Runs until it is dropped, which removes nothing. It fails only at the start, before any write.
/// Each of `replacements` takes the node's place between two passes, under the same lock.
pub async fn run(
    config: &Config,
    db_sources: &DbSources,
    store: &StatusStore,
    lock: &WriterLock,
    mut replacements: mpsc::Receiver<Node>,
) -> Result<Infallible> {
    let mut node = tokio::select! {
        first = Node::at_start(config, db_sources, store) => first?,
        Some(replacement) = replacements.recv() => replacement,
    };
    info!(version = env!("CARGO_PKG_VERSION"), "reconciling this node");
    let (mut executor, mut pass_log) = (Executor::default(), PassLog::new(store.clone()));
    loop {
        node.start_writing(lock);
        node = reconcile(node, &mut executor, &mut pass_log, &mut replacements).await;
    }
}

/// Runs passes until a reload brings another node, and returns that one.
async fn reconcile(
    mut node: Node,
    executor: &mut Executor,
    pass_log: &mut PassLog,
    replacements: &mut mpsc::Receiver<Node>,
) -> Node {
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
        let pass = node.pass(executor.in_flight(), &std::mem::take(&mut missed));
        let outcomes = executor.run(&pass.plan, &node.host, started).await;
        let actions = pass.plan.actions.len();
        pass_log.end_pass(pass, outcomes, executor, &node);
        debug!(actions, elapsed = ?started.elapsed(), "pass");

        let expiry = node.inputs.expiry().filter(|expiry| *expiry > started);
        let deadline = executor.retries.next_retry(started).into_iter().chain(expiry).min();
        // The sources run on this thread too, and must get their turn even if the next wake-up is due.
        tokio::task::yield_now().await;
        tokio::select! {
            biased;
            Some(outcomes) = executor.next_batch() => pass_log.record(outcomes),
            Some(mut replacement) = replacements.recv() => {
                replacement.host.succeed(&mut node.host);
                return replacement;
            }
            Some(subjects) = missed_addresses.recv() => missed = subjects,
            _ = audits.tick() => node.audit().await,
            () = node.inputs.wake.notified() => {}
            () = sleep_until(deadline.unwrap_or(started).into()), if deadline.is_some() => {}
        }
    }
}
