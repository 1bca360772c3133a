//! The loop of `run`: whenever anything changes, plan from scratch and do what the plan says.

use std::convert::Infallible;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use tokio::sync::mpsc;
use tokio::time::{Interval, MissedTickBehavior, interval_at, sleep_until};
use tracing::{debug, info};

use super::executor::Executor;
use super::inputs::is_mistake;
use super::journal::Journal;
use super::{Inputs, Node, Places, WriterLock, reannounce};
use crate::config::Config;
use crate::status::Board;

/// A node that is connected as one configuration says, and has written nothing yet.
pub struct Prepared {
    node: Node,
    config: Config,
}

impl Prepared {
    /// Waits for Open vSwitch for as long as it takes. Fails only for what waiting cannot mend.
    async fn at_start(config: &Config, places: &Places, board: &Board) -> Result<Self> {
        let inputs =
            Inputs::open(config, places, None, Some(board)).await?.for_writing(config, false).await?;
        board.follow_databases(inputs.probes());
        let node = Node::connect(config, inputs).await?;
        match node.inputs.ready().await.err().filter(is_mistake) {
            Some(error) => Err(error.into()),
            None => Ok(Self { node, config: config.clone() }),
        }
    }

    /// For a reload. A configuration must not lose the databases that the running one reaches.
    pub async fn to_replace(config: &Config, places: &Places, board: &Board) -> Result<Self> {
        let inputs = Inputs::open(config, places, None, None).await?.for_writing(config, false).await?;
        let node = Node::connect(config, inputs).await?;
        match node.inputs.ready().await {
            Err(error) if is_mistake(&error) || board.databases_are_current() => {
                Err(error).context("the new configuration does not reach OVN")
            }
            _ => Ok(Self { node, config: config.clone() }),
        }
    }
}

/// Runs until it is dropped, which removes nothing. It fails only at the start, before any write.
/// Each of `replacements` takes the node's place between two passes, under the same lock.
pub async fn run(
    config: &Config,
    places: &Places,
    board: &Board,
    lock: &WriterLock,
    mut replacements: mpsc::Receiver<Prepared>,
) -> Result<Infallible> {
    let mut prepared = tokio::select! {
        first = Prepared::at_start(config, places, board) => first?,
        Some(replacement) = replacements.recv() => replacement,
    };
    info!(version = env!("CARGO_PKG_VERSION"), "reconciling this node");
    let (mut executor, mut journal) = (Executor::default(), Journal::new(board.clone()));
    loop {
        prepared.node.start_writing(&prepared.config, lock);
        prepared = reconcile(prepared, &mut executor, &mut journal, &mut replacements).await;
    }
}

/// Returns the replacement that ends it.
async fn reconcile(
    Prepared { mut node, config }: Prepared,
    executor: &mut Executor,
    journal: &mut Journal,
    replacements: &mut mpsc::Receiver<Prepared>,
) -> Prepared {
    let mut audits = every(config.reconcile_interval);
    let (repairs, mut requests) = mpsc::channel(1);
    journal.board.follow_databases(node.inputs.probes());
    journal.board.follow_frr(config.frr_socket_dir.clone(), audits.period(), repairs);
    let mut missed = Vec::new();
    loop {
        let started = Instant::now();
        journal.board.begin_pass(started);
        let pass = node.pass(executor.in_flight());
        let outcomes = executor.run(&pass.plan, &node.host, started).await;
        reannounce::missed(std::mem::take(&mut missed), &pass, &node, &journal.board).await;
        let actions = pass.plan.actions.len();
        journal.board.set_mgmtd_lock(node.host.mgmtd_lock());
        journal.end_pass(pass, outcomes, executor, &node.settings);
        debug!(actions, elapsed = ?started.elapsed(), "pass");

        let expiry = node.inputs.expiry().filter(|expiry| *expiry > started);
        let alarm = executor.setbacks.next_retry(started).into_iter().chain(expiry).min();
        // The sources run on this thread too, and must get their turn even if the next wake-up is due.
        tokio::task::yield_now().await;
        tokio::select! {
            biased;
            Some(outcomes) = executor.next_batch() => journal.record(outcomes),
            Some(replacement) = replacements.recv() => return replacement,
            Some(subjects) = requests.recv() => missed = subjects,
            _ = audits.tick() => node.audit().await,
            () = node.wake.notified() => {}
            () = sleep_until(alarm.unwrap_or(started).into()), if alarm.is_some() => {}
        }
    }
}

fn every(period: Duration) -> Interval {
    let period = period.clamp(Duration::from_secs(1), Duration::from_secs(1 << 30));
    let mut ticks = interval_at((Instant::now() + period).into(), period);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    ticks
}
