//! Keeps one leader's cache of Octavia and Neutron up to date, for its audits and its passes.

use std::cell::RefCell;
use std::time::Duration;

use anyhow::Result;
use reconcilers::lb::{self, ApiCache, Inputs};
use reconcilers::openstack::BalancerTree;
use tokio::sync::{Mutex, MutexGuard};
use tokio::time::{Instant, sleep_until};
use uuid::Uuid;

use super::Daemon;

/// How long a report that the previous leader sent just before it ended is given to land.
const HANDOVER: Duration = Duration::from_secs(2);

/// Reads the APIs into the cache. If a reading fails, what was known stays.
pub(super) struct Reader<'a> {
    pub daemon: &'a Daemon,
    pub cache: RefCell<ApiCache>,
    handover_end: Instant,
    /// Load balancers share a subnet's monitor port, so they take turns to list, make and delete it.
    subnet_locks: [Mutex<()>; 32],
}

impl<'a> Reader<'a> {
    pub fn new(daemon: &'a Daemon) -> Self {
        let handover_end = Instant::now() + HANDOVER;
        Self { daemon, cache: RefCell::default(), handover_end, subnet_locks: Default::default() }
    }

    pub fn inputs(&self) -> Inputs {
        self.daemon.inputs(self.cache.borrow().state().clone())
    }

    /// Reads everything, which finds the changes that no poll or OVSDB monitor shows.
    pub async fn audit(&self, concurrency: usize) -> Result<()> {
        self.cache.borrow_mut().begin_audit();
        let known = self.inputs();
        let found =
            self.daemon.apis.gather_with(concurrency, |answers| lb::read_all(&known, answers)).await?;
        self.cache.borrow_mut().end_audit(found, &self.daemon.nb.view().rows);
        Ok(())
    }

    /// Reads one load balancer, once no report on it can still be on its way.
    pub async fn read_octavia(&self, id: Uuid) -> Result<()> {
        sleep_until(self.handover_end).await;
        self.daemon.agent.await_unanswered(id).await;
        let found = self.daemon.apis.octavia.read_one(id).await?;
        self.cache.borrow_mut().set_balancer(id, found);
        Ok(())
    }

    pub async fn read_neutron(&self, tree: &BalancerTree) -> Result<()> {
        let (apis, inputs) = (&self.daemon.apis, self.inputs());
        if let Some(ports) = apis.gather(|answers| lb::read_vip_ports(&inputs, tree, answers)).await? {
            self.cache.borrow_mut().set_vip_ports(tree.id(), ports);
        }
        let subnets = apis.gather(|answers| lb::read_subnets(&inputs, tree, answers)).await?;
        self.cache.borrow_mut().add_subnets(subnets);
        for subnet in lb::stale_monitor_subnets(&inputs, tree) {
            drop(self.read_monitor_ports(subnet).await?);
        }
        Ok(())
    }

    /// Reads a subnet's monitor ports. No other pass reads or changes them while the guard is held.
    pub async fn read_monitor_ports(&self, subnet: Uuid) -> Result<MutexGuard<'_, ()>> {
        let guard =
            self.subnet_locks[usize::from(subnet.as_bytes()[15]) % self.subnet_locks.len()].lock().await;
        let apis = &self.daemon.apis;
        let ports = apis.gather(|it| lb::read_monitor_ports(self.cache.borrow().state(), subnet, it)).await?;
        self.cache.borrow_mut().set_monitor_ports(subnet, ports);
        Ok(guard)
    }
}
