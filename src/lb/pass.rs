//! One pass: read, plan, carry out one backend's batch, and plan again until nothing can be done.

use std::collections::BTreeSet;

use anyhow::{Result, anyhow};
use reconcilers::db::Op;
use reconcilers::lb::{self, Backend, Inputs, LbObject, OctaviaState, Planner};
use reconcilers::openstack::Port;
use reconcilers::plan::{Change, Plan};
use reconcilers::text::printable;
use tokio::time::Instant;
use uuid::Uuid;

use super::api_cache::ApiCache;

/// Enough for ports, rows, releases and a report, several times over. More means that something else
/// undoes our writes, or that requests never stop; either way the pass goes to the back of the queue.
const MAX_ROUNDS: usize = 24;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Job {
    Balancer(Uuid),
    /// The source ports on a subnet that no load balancer claims.
    Subnet(Uuid),
}

#[derive(Default)]
pub(super) struct Outcome {
    /// What failed, and what the plan still waits for.
    pub problems: Vec<String>,
    /// Whether trying again may help, even if nothing that is watched changes.
    pub retry: bool,
    pub warnings: Vec<String>,
    /// What is kept although Octavia does not know it.
    pub unknown: Vec<String>,
    pub changes: usize,
}

impl Job {
    pub fn id(self) -> Uuid {
        let (Self::Balancer(id) | Self::Subnet(id)) = self;
        id
    }

    fn planner(self, inputs: &Inputs) -> Planner<'_> {
        let mut planner = Planner::new(inputs);
        match self {
            Self::Balancer(id) => planner.balancer(id),
            Self::Subnet(id) => planner.unused_monitor_ports(id),
        }
        planner
    }
}

pub(super) struct Pass<'a> {
    cache: &'a ApiCache<'a>,
    job: Job,
    /// Until then, a report of the previous leader may still be on its way.
    handover_end: Instant,
    failed: Vec<Backend>,
    outcome: Outcome,
}

impl<'a> Pass<'a> {
    pub fn new(cache: &'a ApiCache<'a>, job: Job, handover_end: Instant) -> Self {
        Self { cache, job, handover_end, failed: Vec::new(), outcome: Outcome::default() }
    }

    /// `asked` if Octavia was seen to wait for this load balancer.
    pub async fn run(mut self, asked: bool) -> Outcome {
        let id = self.job.id();
        let is_current = match self.cache.api.borrow().balancers.get(&id) {
            Some(OctaviaState::Found(tree)) => !tree.is_pending(),
            Some(OctaviaState::NotFound { .. }) => true,
            Some(OctaviaState::Unreadable(_)) | None => false,
        };
        self.read(asked || !is_current).await;
        for _ in 0..MAX_ROUNDS {
            tokio::task::yield_now().await;
            let inputs = self.cache.inputs();
            let planner = self.job.planner(&inputs);
            let (plan, awaits_probes) = (planner.plan(), planner.awaits_probes);
            drop(planner);
            let usable = Backend::ALL.into_iter().filter(|backend| !self.failed.contains(backend));
            let mut batches = usable.map(|backend| (backend, lb::batch(&plan, backend)));
            let Some((backend, batch)) = batches.find(|(_, batch)| !batch.is_empty()) else {
                self.outcome.retry |= awaits_probes;
                return self.finish(&inputs, plan);
            };
            let done = match backend {
                Backend::Northbound => self.write_rows(&inputs, &batch).await,
                Backend::Neutron => self.write_neutron(&batch).await,
                Backend::Octavia => self.report(&batch).await,
            };
            if let Err(error) = done {
                self.fail(backend, error);
            }
            if backend == Backend::Octavia {
                self.read(true).await;
            }
        }
        self.fail(Backend::Northbound, anyhow!("it changes as fast as it is written"));
        self.outcome
    }

    fn fail(&mut self, backend: Backend, error: anyhow::Error) {
        self.failed.push(backend);
        self.outcome.problems.push(error.to_string());
        self.outcome.retry = true;
    }

    fn finish(mut self, inputs: &Inputs, plan: Plan<LbObject>) -> Outcome {
        let id = self.job.id();
        let waits: BTreeSet<_> = plan.waiting.iter().map(|waiting| waiting.why.to_string()).collect();
        self.outcome.problems.extend(waits);
        match inputs.api.balancers.get(&id) {
            Some(OctaviaState::Found(tree)) => self.outcome.retry |= tree.is_pending(),
            Some(OctaviaState::NotFound { .. }) if plan.is_converged() => {
                self.cache.api.borrow_mut().forget(id)
            }
            _ => {}
        }
        let unknown = lb::unknown_to_octavia(&plan).map(|(_, text)| text).collect();
        Outcome { warnings: plan.notices, unknown, ..self.outcome }
    }

    async fn read(&mut self, intent_too: bool) {
        let Job::Balancer(id) = self.job else { return };
        if intent_too {
            tokio::time::sleep_until(self.handover_end).await;
            self.cache.daemon.agent.await_unanswered(id).await;
            // Rows may follow OVN from what was read before, but no status may rest on it.
            if let Err(error) = self.cache.read_intent(id).await {
                self.fail(Backend::Octavia, error.into());
            }
        }
        if let Some(tree) = self.cache.tree(id)
            && !self.failed.contains(&Backend::Neutron)
            && let Err(error) = self.cache.read_neutron(&tree).await
        {
            self.fail(Backend::Neutron, error.into());
            // A request is not answered from what Neutron said before it.
            if tree.is_pending() {
                self.failed.push(Backend::Octavia);
            }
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
        match self.cache.daemon.transact(ops).await {
            Ok(()) => self.record(batch),
            Err(error) if error.is_conflict() => {}
            Err(error) => return Err(error.into()),
        }
        Ok(())
    }

    /// A change that fails does not keep the others from being tried.
    async fn write_neutron(&mut self, batch: &[&Change<LbObject>]) -> Result<()> {
        let mut outcome = Ok(());
        for change in batch {
            let done = match change.object() {
                LbObject::Port(port) => self.write_port(change, port).await,
                LbObject::Refresh { floating_ip, .. } => self.refresh(*floating_ip).await,
                _ => Ok(false),
            };
            match done {
                Ok(true) => self.record(&[change]),
                Ok(false) => {}
                Err(error) => outcome = outcome.and(Err(error)),
            }
        }
        outcome
    }

    async fn refresh(&self, floating_ip: Uuid) -> Result<bool> {
        let done = match self.cache.daemon.apis.neutron.refresh_floating_ip(floating_ip).await {
            Err(error) if error.is_outage() => return Err(error.into()),
            other => other.is_ok(),
        };
        self.cache.api.borrow_mut().refreshed.entry(self.job.id()).or_default().insert(floating_ip);
        Ok(done)
    }

    /// Says whether the change was made.
    async fn write_port(&self, change: &Change<LbObject>, port: &Port) -> Result<bool> {
        let cache = self.cache;
        let subnet = port.monitored_subnet();
        let _guard = match subnet {
            Some(subnet) => Some(cache.read_monitor_ports(subnet).await?),
            None => None,
        };
        cache.daemon.transact(Vec::new()).await?;
        if !lb::batch(&self.job.planner(&cache.inputs()).plan(), Backend::Neutron).contains(&change) {
            return Ok(false);
        }

        let owner = subnet.unwrap_or(self.job.id());
        let store = |now: Option<Port>| {
            cache.edit(owner, |api| {
                let table = if subnet.is_some() { &mut api.monitor_ports } else { &mut api.vip_ports };
                if let Some(ports) = table.get_mut(&owner) {
                    ports.retain(|other| other.id != port.id);
                    ports.extend(now);
                }
            });
        };
        let neutron = &cache.daemon.apis.neutron;
        if let Some(id) = port.id.filter(|_| change.is_removal()) {
            // First, so that no other pass starts to use it.
            store(None);
            return match neutron.delete_port(id).await {
                // Waiting would lock the load balancer for good. The audits find the port and report it.
                Err(error) if error.refusal().is_some() => {
                    tracing::warn!(port = %id, %error, "Neutron will not delete a port; it is left for now");
                    Ok(false)
                }
                other => Ok(other.inspect_err(|_| store(Some(port.clone()))).map(|()| true)?),
            };
        }
        match neutron.write_port(port).await {
            Ok(written) => store(Some(written)),
            Err(error) if port.id.is_some() && error.is_not_found() => store(None),
            Err(error) => {
                let why = error.refusal().filter(|_| port.id.is_none()).ok_or_else(|| error.clone())?;
                cache.edit(owner, |api| drop(api.refused.insert(owner, why.to_owned())));
                return Ok(false);
            }
        }
        Ok(true)
    }

    async fn report(&mut self, batch: &[&Change<LbObject>]) -> Result<()> {
        let (daemon, id) = (self.cache.daemon, self.job.id());
        let statuses = batch.iter().filter_map(|change| match change.object() {
            LbObject::Status(status) => Some(status),
            _ => None,
        });
        let slot = daemon.reports.acquire().await;
        daemon.transact(Vec::new()).await?;
        daemon.agent.report(id, &Vec::from_iter(statuses)).await?;
        drop(slot);
        self.cache.edit(id, |api| drop(api.refreshed.remove(&id)));
        self.record(batch);
        Ok(())
    }
}
