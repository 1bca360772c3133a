//! Plans and applies once, from complete inputs.

use std::time::Instant;

use anyhow::{Result, bail};
use reconcilers::plan::Plan;
use reconcilers::state::HostObject;

use super::executor::{ChangeOutcome, Executor};
use super::host::Host;
use super::{Node, Pass, WriterLock};

/// How often `apply` tries a change before it gives up on it.
const MAX_ATTEMPTS: u32 = 4;

/// This limit ends `apply` even if the cloud, or another program, never stops changing the node.
const MAX_PASSES: u32 = 100;

impl Node {
    /// Plans once the databases are complete and each backend has either answered or failed.
    pub(crate) async fn settled_pass(&mut self) -> Result<Pass> {
        loop {
            self.inputs.ready().await?;
            let pass = self.pass(self.inputs.read(false), [], &[]);
            if pass.observed.is_loading() {
                self.inputs.wake.notified().await;
            } else if !pass.is_fetching() {
                return Ok(pass);
            }
        }
    }

    /// Works like [`Self::settled_pass`], but a backend that cannot be read is an error.
    pub(crate) async fn complete_pass(&mut self) -> Result<Pass> {
        let pass = self.settled_pass().await?;
        if let Some((backend, why)) = pass.observed.unreadable.first() {
            bail!("cannot read {backend}: {why}");
        }
        Ok(pass)
    }

    /// Converges, starting from `first`. Returns the number of changes, and the pass over the host as it was read back.
    pub async fn apply(&mut self, first: Pass, _lock: &WriterLock) -> Result<(usize, Pass)> {
        converge(self, first).await
    }
}

/// Makes the plans that [`converge`] carries out.
pub(super) trait Planner {
    type Pass;

    fn host(&self) -> &Host;

    fn plan_of(pass: &Self::Pass) -> &Plan<HostObject>;

    async fn next_pass(&mut self) -> Result<Self::Pass>;
}

impl Planner for Node {
    type Pass = Pass;

    fn host(&self) -> &Host {
        &self.host
    }

    fn plan_of(pass: &Pass) -> &Plan<HostObject> {
        &pass.plan
    }

    async fn next_pass(&mut self) -> Result<Pass> {
        self.settled_pass().await
    }
}

/// Carries out one plan after another until nothing more can be done, and then reads the host back.
pub(super) async fn converge<P: Planner>(planner: &mut P, first: P::Pass) -> Result<(usize, P::Pass)> {
    let (mut executor, mut pass, mut changes) = (Executor::default(), first, 0);
    let mut read_back = false;
    for _ in 0..MAX_PASSES {
        let now = Instant::now();
        let mut outcomes = executor.run(P::plan_of(&pass), planner.host(), now).await;
        while let Some(batch) = executor.next_batch().await {
            outcomes.extend(batch);
        }
        outcomes.iter().filter(|outcome| outcome.result.is_err()).for_each(ChangeOutcome::log);
        let made = outcomes.iter().filter(|outcome| outcome.result.is_ok()).count();
        changes += made;

        let worth_retrying =
            executor.retries.fewest_failures().is_some_and(|failures| failures < MAX_ATTEMPTS);
        match executor.retries.next_retry(now).filter(|_| worth_retrying) {
            _ if made > 0 => {}
            Some(time) => tokio::time::sleep_until(time.into()).await,
            None if read_back => break,
            None => {
                planner.host().audit().await;
                read_back = true;
            }
        }
        pass = planner.next_pass().await?;
    }
    Ok((changes, pass))
}
