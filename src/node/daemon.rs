//! The loop of `run`: whenever anything changes, plan from scratch and do what the plan says.

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::time::{Duration, Instant};

use anyhow::Result;
use tokio::time::{MissedTickBehavior, interval_at, sleep_until};
use tracing::{debug, info, warn};

use super::executor::{Executor, Outcome};
use super::host::LOADING;
use super::inputs::is_mistake;
use super::{Inputs, Node, Pass, Places, WriterLock};
use crate::config::Config;

/// Runs until it is dropped, which removes nothing. It fails only at the start, before any write.
pub async fn run(config: &Config, places: &Places) -> Result<Infallible> {
    crate::kernel::check_privileges()?;
    let _lock = WriterLock::take()?;
    let mut node = Node::connect(config, Inputs::open(config, places, None, true).await?).await?;
    if let Some(error) = node.inputs.ready().await.err().filter(is_mistake) {
        return Err(error.into());
    }
    info!(version = env!("CARGO_PKG_VERSION"), "reconciling this node");

    let period = config.reconcile_interval.clamp(Duration::from_secs(1), Duration::from_secs(1 << 30));
    let mut audits = interval_at((Instant::now() + period).into(), period);
    audits.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let (mut executor, mut warned) = (Executor::default(), BTreeSet::new());
    loop {
        let started = Instant::now();
        let pass = node.pass();
        executor.run(&pass.plan, &node.host, started).await.iter().for_each(Outcome::log);
        warn_once(&pass, &mut warned);
        debug!(actions = pass.plan.actions.len(), elapsed = ?started.elapsed(), "pass");
        // While a pass is kept, each update must copy the parts of the snapshot that it changes.
        drop(pass);

        let expiry = node.inputs.expiry().filter(|expiry| *expiry > started);
        let alarm = executor.setbacks.next_retry(started).into_iter().chain(expiry).min();
        // The sources run on this thread too, and must get their turn even if the next wake-up is due.
        tokio::task::yield_now().await;
        tokio::select! {
            biased;
            Some(outcomes) = executor.next_batch() => outcomes.iter().for_each(Outcome::log),
            _ = audits.tick() => node.host.audit().await,
            () = node.wake.notified() => {}
            () = sleep_until(alarm.unwrap_or(started).into()), if alarm.is_some() => {}
        }
    }
}

/// Logs each problem when it appears and when it goes.
fn warn_once(pass: &Pass, warned: &mut BTreeSet<String>) {
    let settling = pass.is_fetching() || pass.observed.unreadable.iter().any(|(_, why)| why == LOADING);
    if settling {
        return;
    }
    let plan = &pass.plan;
    let obstacles: BTreeSet<_> = plan.waiting.iter().map(|waiting| &waiting.why).collect();
    let problems: BTreeSet<String> = (plan.notices.iter().cloned())
        .chain(obstacles.into_iter().map(|why| format!("waiting: {why}")))
        .chain(plan.foreign.iter().map(|other| format!("{} is not ours: {}", other.object, other.why)))
        .collect();
    problems.difference(warned).for_each(|problem| warn!(problem, "needs attention"));
    warned.difference(&problems).for_each(|problem| info!(problem, "no longer holds"));
    *warned = problems;
}
