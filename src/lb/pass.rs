//! One pass: read, plan, carry out one backend's batch, and plan again until nothing can be done.

use std::collections::BTreeSet;

use anyhow::{Result, anyhow};
use reconcilers::db::Op;
use reconcilers::lb::{
    self, Backend, Inputs, Job, JobPlan, LbObject, UnknownObject, WriteFailure, WriteVerdict,
};
use reconcilers::openstack::Port;
use reconcilers::plan::Change;
use reconcilers::text::printable;

use super::commits::Commits;
use super::reader::Reader;

/// This many batches cover ports, rows, releases and a report several times over. A need for more means that
/// something else undoes our writes, or that requests never stop; either way the pass goes to the back of the
/// queue.
const MAX_ROUNDS: usize = 24;
/// Octavia loads the whole pool for each member that it deletes, so one message for hundreds would outlast
/// `report_timeout`.
const STATUSES_PER_MESSAGE: usize = 20;

#[derive(Default)]
pub(super) struct Outcome {
    /// What failed, and what the plan still waits for.
    pub problems: Vec<String>,
    /// True if trying again may help, even if nothing that is watched changes.
    pub retry: bool,
    pub warnings: Vec<String>,
    /// What is kept although Octavia does not know it.
    pub unknown: Vec<String>,
    pub changes: usize,
}

struct Pass<'a> {
    reader: &'a Reader<'a>,
    commits: &'a Commits,
    job: Job,
    failed: Vec<Backend>,
    outcome: Outcome,
}

/// Does all that can be done for the job now. `asked` says that a poll has shown a request for it.
pub(super) async fn run(reader: &Reader<'_>, commits: &Commits, job: Job, asked: bool) -> Outcome {
    let mut pass = Pass { reader, commits, job, failed: Vec::new(), outcome: Outcome::default() };
    let must_read = job.must_read_octavia(reader.cache.borrow().state());
    pass.read(asked || must_read).await;
    for _ in 0..MAX_ROUNDS {
        tokio::task::yield_now().await;
        let slot = commits.slot().await;
        let inputs = reader.inputs();
        let planned = job.plan(&inputs);
        let Some((backend, batch)) = planned.next_batch(&pass.failed) else { return pass.finish(planned) };
        // A slow Neutron or Octavia must not hold up the rows of others.
        let slot = slot.filter(|_| backend == Backend::Northbound);
        let done = match backend {
            Backend::Northbound => pass.write_rows(&inputs, &batch).await,
            Backend::Neutron => pass.write_neutron(&batch).await,
            Backend::Octavia => pass.report(&batch).await,
        };
        drop(slot);
        if let Err(error) = done {
            pass.fail(&[backend], error);
        }
        if backend == Backend::Octavia {
            pass.read(true).await;
        }
    }
    pass.fail(&[Backend::Northbound], anyhow!("it changes as fast as it is written"));
    pass.outcome
}

impl Pass<'_> {
    fn fail(&mut self, blocked: &[Backend], error: anyhow::Error) {
        self.failed.extend(blocked);
        self.outcome.problems.push(error.to_string());
        self.outcome.retry = true;
    }

    fn finish(mut self, JobPlan { plan, needs_retry, is_gone }: JobPlan) -> Outcome {
        if is_gone {
            self.reader.cache.borrow_mut().forget(self.job.id());
        }
        self.outcome.problems.extend(BTreeSet::from_iter(plan.waiting.iter().map(|it| it.why.to_string())));
        let unknown = lb::unknown_to_octavia(&plan).map(UnknownObject::sentence).collect();
        Outcome { warnings: plan.notices, unknown, retry: self.outcome.retry || needs_retry, ..self.outcome }
    }

    async fn read(&mut self, octavia_too: bool) {
        let Job::Balancer(id) = self.job else { return };
        // Rows may follow OVN from what was read before, but no status may rest on it.
        if octavia_too && let Err(error) = self.reader.read_octavia(id).await {
            self.fail(&[Backend::Octavia], error);
        }
        let tree = self.reader.cache.borrow().state().tree(id).cloned();
        if let Some(tree) = tree
            && !self.failed.contains(&Backend::Neutron)
            && let Err(error) = self.reader.read_neutron(&tree).await
        {
            self.fail(lb::blocked_without_neutron(&tree), error);
        }
    }

    fn record(&mut self, changes: &[&Change<LbObject>]) {
        self.outcome.changes += changes.len();
        for change in changes {
            tracing::info!(id = %self.job.id(), change = %printable(&format!("{:.1000}", change.to_string())), "changed");
        }
    }

    async fn write_rows(&mut self, inputs: &Inputs, batch: &[&Change<LbObject>]) -> Result<()> {
        let id = self.job.id();
        let mut ops = vec![Op::Comment(format!("ovn-reconciler: load balancer {id}"))];
        ops.extend(lb::transaction(inputs, id, batch));
        match self.commits.transact(ops).await {
            Ok(()) => self.record(batch),
            Err(error) if error.is_conflict() => {}
            Err(error) => return Err(error.into()),
        }
        Ok(())
    }

    /// Makes the changes one by one. One that fails does not keep the others from being tried.
    async fn write_neutron(&mut self, batch: &[&Change<LbObject>]) -> Result<()> {
        let mut outcome = Ok(());
        for change in batch {
            outcome = outcome.and(self.write_one(change).await);
        }
        outcome
    }

    async fn write_one(&mut self, change: &Change<LbObject>) -> Result<()> {
        let (reader, id) = (self.reader, self.job.id());
        let mut _subnet_guard = None;
        if let LbObject::Port(port) = change.object() {
            if let Some(subnet) = port.monitored_subnet() {
                _subnet_guard = Some(reader.read_monitor_ports(subnet).await?);
            }
            reader.daemon.transact(Vec::new()).await?;
            // The waits above may have changed the plan, and nothing is written that is no longer in it.
            if !lb::batch(&self.job.plan(&reader.inputs()).plan, Backend::Neutron).contains(&change) {
                return Ok(());
            }
        }
        reader.cache.borrow_mut().begin_write(id, change);
        let written = reader.daemon.apis.write(change).await;
        let result = written.as_ref().map(Option::as_ref).map_err(|error| match error.refusal() {
            Some(why) => WriteFailure::Refused { why, is_not_found: error.is_not_found() },
            None if error.is_outage() => WriteFailure::Outage,
            None => WriteFailure::Other,
        });
        let verdict = reader.cache.borrow_mut().end_write(id, change, result);
        match (written, change) {
            _ if verdict == WriteVerdict::Done => self.record(&[change]),
            (Err(error), _) if verdict == WriteVerdict::Retry => return Err(error.into()),
            (Err(error), Change::Remove(LbObject::Port(Port { id: Some(port), .. }))) => {
                tracing::warn!(%port, %error, "Neutron will not delete a port; it is left for now");
            }
            _ => {}
        }
        Ok(())
    }

    async fn report(&mut self, batch: &[&Change<LbObject>]) -> Result<()> {
        let (daemon, id) = (self.reader.daemon, self.job.id());
        let mut statuses = Vec::from_iter(batch.iter().filter_map(|it| it.object().try_as_status_ref()));
        // The load balancer comes last, so that it stays locked until every part has been taken.
        statuses.sort_by_key(|status| status.of);
        for part in statuses.chunks(STATUSES_PER_MESSAGE) {
            let _slot = daemon.reports.acquire().await;
            daemon.transact(Vec::new()).await?;
            daemon.agent.report(id, part).await?;
        }
        self.reader.cache.borrow_mut().note_report(id);
        self.record(batch);
        Ok(())
    }
}
