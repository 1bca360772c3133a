//! What one leader has learned from Octavia and Neutron, and how a pass brings its own part up to date.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::sync::Arc;

use reconcilers::lb::{ApiState, Inputs, OctaviaState};
use reconcilers::openstack::{BalancerTree, Port, Subnet};
use tokio::sync::{Mutex, MutexGuard};
use uuid::Uuid;

use super::Daemon;
use crate::openstack::Result;

pub(super) struct ApiCache<'a> {
    pub daemon: &'a Daemon,
    pub api: RefCell<ApiState>,
    /// Load balancers and subnets that a pass has read or changed since the latest audit began.
    /// What that audit finds of them may be older than what is here.
    pub touched: RefCell<BTreeSet<Uuid>>,
    /// Load balancers share a subnet's source port, so they take turns to list, make and delete it.
    subnet_locks: [Mutex<()>; 32],
}

impl<'a> ApiCache<'a> {
    pub fn new(daemon: &'a Daemon) -> Self {
        Self {
            daemon,
            api: RefCell::default(),
            touched: RefCell::default(),
            subnet_locks: Default::default(),
        }
    }

    pub fn inputs(&self) -> Inputs {
        self.daemon.inputs(self.api.borrow().clone())
    }

    pub fn tree(&self, id: Uuid) -> Option<Arc<BalancerTree>> {
        self.api.borrow().tree(id).cloned()
    }

    pub fn edit(&self, about: Uuid, change: impl FnOnce(&mut ApiState)) {
        self.touched.borrow_mut().insert(about);
        change(&mut self.api.borrow_mut());
    }

    /// If this fails, what was known stays.
    pub async fn read_intent(&self, id: Uuid) -> Result<()> {
        let intent = self.daemon.apis.octavia.intent(id).await?;
        self.edit(id, |api| {
            // A new request deserves a new attempt.
            if let OctaviaState::Found(tree) = &intent
                && tree.is_pending()
            {
                tree.monitored_subnets().iter().for_each(|subnet| drop(api.refused.remove(subnet)));
            }
            api.balancers.insert(id, intent);
        });
        Ok(())
    }

    /// Reads what is not known yet, and for a request also what may have changed.
    pub async fn read_neutron(&self, tree: &BalancerTree) -> Result<()> {
        let (neutron, id) = (&self.daemon.apis.neutron, tree.id());
        let inputs = self.inputs();
        let (Inputs { api, nb, .. }, extended) = (&inputs, inputs.with_unknown_children(tree));
        let is_stale = |ports: Option<&Vec<Port>>| {
            let is_lost = |port: &Port| port.id.is_some_and(|id| !nb.rows.has_port(id));
            tree.is_pending() || ports.is_none_or(|ports| ports.iter().any(is_lost))
        };
        if is_stale(api.vip_ports.get(&id)) {
            let mut ports = neutron.ports_made_for(id).await?;
            let others = tree.vip_ports().filter(|named| ports.iter().all(|port| port.id != Some(*named)));
            ports.extend(neutron.ports_by_id(&others.collect()).await?);
            let is_missing = |named: &Uuid| ports.iter().all(|port| port.id != Some(*named));
            // One that OVN lacks too is gone, unless it is so new that OVN has yet to hear of it.
            let is_doubted = |named: &Uuid| nb.rows.has_port(*named) || tree.remaining().is_some();
            if let Some(port) = tree.vip_ports().filter(is_missing).find(is_doubted) {
                neutron.confirm_absence(format_args!("port {port}")).await?;
            }
            self.edit(id, |api| drop(api.vip_ports.insert(id, ports)));
        }
        let is_unread = |subnet: &Uuid| {
            // A network that OVN lacks may have been deleted since it was read.
            let is_doubted =
                |found: &Option<Subnet>| found.as_ref().map_or(tree.is_pending(), |it| !it.is_in(&nb.rows));
            api.subnets.get(subnet).is_none_or(is_doubted)
        };
        let subnets =
            neutron.subnets(&extended.subnets().into_iter().filter(is_unread).collect(), &nb.rows).await?;
        if let Some((subnet, _)) = subnets.iter().find(|(_, found)| found.is_none()) {
            neutron.confirm_absence(format_args!("subnet {subnet}")).await?;
        }
        self.api.borrow_mut().subnets.extend(subnets);
        for subnet in extended.monitored_subnets() {
            if is_stale(api.monitor_ports.get(&subnet)) {
                drop(self.read_monitor_ports(subnet).await?);
            }
        }
        Ok(())
    }

    /// No other pass reads or changes these ports while the guard is held.
    pub async fn read_monitor_ports(&self, subnet: Uuid) -> Result<MutexGuard<'_, ()>> {
        let guard =
            self.subnet_locks[usize::from(subnet.as_bytes()[15]) % self.subnet_locks.len()].lock().await;
        let neutron = &self.daemon.apis.neutron;
        let mut ports = neutron.monitor_ports(subnet).await?;
        // Neutron drops from a list what its policy hides, as it may just after a restart.
        let known = self.api.borrow().monitor_ports.get(&subnet).cloned().unwrap_or_default();
        let unlisted =
            known.iter().filter_map(|old| old.id).filter(|id| ports.iter().all(|new| new.id != Some(*id)));
        ports.extend(neutron.ports_by_id(&unlisted.collect()).await?);
        self.edit(subnet, |api| drop(api.monitor_ports.insert(subnet, ports)));
        Ok(guard)
    }
}
