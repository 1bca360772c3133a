//! Converges once. The work is the leader's: this process if the lock is free, else whoever holds it.

use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use reconcilers::db::Op;
use reconcilers::lb::{self, ApiState, Inputs, LbObject, Pruning, plan_all, unknown_to_octavia};
use reconcilers::plan::{Change, Plan};
use reconcilers::text::count;
use tokio::sync::watch;
use tokio::time::{Instant, sleep};

use super::daemon::LOCK;
use super::{Config, Daemon};
use crate::status::BalancerStatus;

/// How many audits in a row may make no progress. Removing the port of a failed create takes two.
const MAX_STALLED_AUDITS: u32 = 4;
const PROGRESS_INTERVAL: Duration = Duration::from_secs(1);

/// Receives a line of text whenever there is something to tell.
pub type Progress<'a> = &'a dyn Fn(&str);

/// Converges, and returns the number of changes that this process made and the plan that is left, as read back.
/// With `prune`, it also removes what Octavia does not know.
pub async fn apply(config: Config, prune: bool, progress: Progress<'_>) -> Result<(usize, Plan<LbObject>)> {
    let daemon = Daemon::new(config, watch::Sender::new(BalancerStatus::default()))?;
    daemon.nb.ready().await.context("cannot read the northbound database")?;
    daemon.sb.ready().await.context("cannot read the southbound database")?;
    tokio::select! {
        biased;
        never = daemon.run() => match never {},
        outcome = converge(&daemon, prune, progress) => {
            outcome.map(|(pruned, left)| (daemon.state.borrow().changes + pruned, left))
        }
    }
}

async fn converge(daemon: &Daemon, prune: bool, progress: Progress<'_>) -> Result<(usize, Plan<LbObject>)> {
    let (inputs, left) = audit_until_done(daemon, progress).await?;
    if !prune || unknown_to_octavia(&left).next().is_none() {
        return Ok((0, left));
    }
    if !daemon.nb.status().lock_held
        && !daemon.audit_signal.send().await.context("cannot reach the leader")?
    {
        return Err(silent_leader());
    }
    let mut pruned = 0;
    for pruning in lb::prunings(&inputs) {
        progress(&format!("Pruning load balancer {}.", pruning.balancer));
        let record = |change: &Change<LbObject>| {
            pruned += 1;
            progress(&format!("  {change}"));
        };
        // A load balancer that fails does not stop the others.
        if let Err(error) = prune_one(daemon, &inputs, &pruning, record).await {
            progress(&format!("{}: {error:#}", pruning.balancer));
        }
    }
    Ok((pruned, audit_until_done(daemon, progress).await?.1))
}

/// Carries out one pruning. No daemon ever does this, so this process does it even if another leads.
async fn prune_one(
    daemon: &Daemon,
    inputs: &Inputs,
    Pruning { balancer, northbound, neutron }: &Pruning,
    mut record: impl FnMut(&Change<LbObject>),
) -> Result<()> {
    let mut ops = vec![Op::Comment(format!("ovn-reconciler: prune load balancer {balancer}"))];
    ops.extend(lb::transaction(inputs, *balancer, &Vec::from_iter(northbound)));
    daemon.nb.transact(ops).await.context("its rows were not written, and may have changed; try again")?;
    northbound.iter().for_each(&mut record);
    for change in neutron {
        daemon.apis.write(change).await?;
        record(change);
    }
    Ok(())
}

fn silent_leader() -> anyhow::Error {
    anyhow!(
        "the lock {LOCK} is held by a process that does not answer; if it is ovn-octavia-provider's agent, stop it"
    )
}

/// Asks for audits until they make no more progress. Returns what was read last, and its plan.
async fn audit_until_done(daemon: &Daemon, progress: Progress<'_>) -> Result<(Inputs, Plan<LbObject>)> {
    let (mut least, mut stalled, mut audits) = (usize::MAX, 0, daemon.state.borrow().audits);
    loop {
        let leads = daemon.nb.status().lock_held;
        // A term begins with an audit of its own.
        let heard =
            leads && audits == 0 || daemon.audit_signal.send().await.context("cannot reach the leader")?;
        if leads && heard {
            progress("Reading load balancers from Octavia and Neutron.");
            audits = await_own_audit(daemon, audits, progress).await?;
        } else if heard {
            progress("Another process leads; it was asked to audit every load balancer.");
        }
        if !leads || stalled > 1 {
            sleep(Duration::from_millis(500) * 2u32.pow(stalled)).await;
        }

        progress("Reading back.");
        daemon.nb.ready().await.context("cannot read the northbound database")?;
        let read = daemon.apis.read_once(daemon.inputs(ApiState::default())).await?;
        let plan = plan_all(&daemon.inputs(read.api.clone()));
        let left = lb::work_left(&plan);
        (least, stalled) = if left < least { (left, 0) } else { (least, stalled + 1) };
        if left > 0 && stalled == MAX_STALLED_AUDITS && !heard {
            return Err(silent_leader());
        } else if left == 0 || stalled == MAX_STALLED_AUDITS {
            return Ok((read, plan));
        }
        progress(&format!("{} still to be made.", count(left, "change is", "changes are")));
    }
}

/// Waits for an audit after the first `audits`, and for the passes that it starts. Returns the new count.
async fn await_own_audit(daemon: &Daemon, audits: u64, progress: Progress<'_>) -> Result<u64> {
    let (mut states, mut told) = (daemon.state.subscribe(), Instant::now());
    loop {
        let state = states.borrow_and_update().clone();
        if !daemon.nb.status().lock_held {
            return Ok(0);
        }
        if state.audits > audits {
            if let Some(problem) = state.audit_problem {
                bail!("{problem}");
            }
            let (all, done) = (state.count, state.count.saturating_sub(state.running));
            if state.running == 0 || told.elapsed() >= PROGRESS_INTERVAL {
                let all = count(all, "load balancer", "load balancers");
                let changes = count(state.changes, "change", "changes");
                progress(&format!("{done} of {all} checked, {changes} made."));
                told = Instant::now();
            }
            if state.running == 0 {
                state.pending.iter().for_each(|(id, pending)| progress(&format!("{id}: {}", pending.why)));
                return Ok(state.audits);
            }
        }
        states.changed().await?;
    }
}
