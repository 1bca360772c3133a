//! The real host: joins what its backends observe, and hands each its changes.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Result;
use futures_util::future::BoxFuture;
use reconcilers::bgp::{self, Desired};
use reconcilers::net::IfName;
use reconcilers::plan::Change;
use reconcilers::snapshot::Snapshot;
use reconcilers::state::{Backend, HostObject, Observed};
use tokio::sync::Notify;

use crate::config::Config;
use crate::frr::Frr;
use crate::kernel::Kernel;
use crate::openflow::Bridge;
use crate::reading::Reading;

/// What a backend is said to be unreadable for until its first attempt ends.
pub(super) const LOADING: &str = "still connecting";

pub(super) struct Host {
    pub kernel: Kernel,
    frr: Frr,
    bridges: BTreeMap<IfName, Bridge>,
    ovs_dir: PathBuf,
    wake: Arc<Notify>,
}

impl Host {
    pub async fn connect(config: &Config, wake: Arc<Notify>) -> Result<Self> {
        Ok(Self {
            frr: Frr::spawn(config.frr_socket_dir.clone(), config.frr_reconcile_interval, wake.clone()),
            kernel: Kernel::connect(wake.clone()).await?,
            bridges: BTreeMap::new(),
            ovs_dir: config.ovs_dir()?,
            wake,
        })
    }

    /// Everything but the sysctls, which are read only where they are desired.
    pub fn observe(&mut self, snapshot: &Snapshot) -> Observed {
        let mut observed = self.kernel.observed();
        let watched = bgp::bridges_to_watch(snapshot, &observed);
        self.bridges.retain(|name, _| watched.contains(name));
        for name in watched {
            let spawn = || Bridge::spawn(name, self.ovs_dir.join(format!("{name}.mgmt")), self.wake.clone());
            let flows = self.bridges.entry(name).or_insert_with(spawn).flows();
            if let Some(flows) = known(flows, Backend::Flows(name), &mut observed) {
                observed.objects.extend(flows.iter().cloned().map(HostObject::Flow));
            }
        }
        if let Some(running) = known(self.frr.config(), Backend::Frr, &mut observed) {
            observed.objects.extend(running.statements.iter().cloned().map(HostObject::Statement));
            observed.router_id = running.router_id;
        }
        observed
    }

    pub fn observe_sysctls(&self, desired: &Desired, observed: &mut Observed) {
        observed.objects.extend(self.kernel.sysctls(desired.knobs()).into_iter().map(HostObject::Sysctl));
    }

    /// The work of making changes through a backend that is another process, and so may be slow.
    pub fn send(
        &self,
        backend: Backend,
        changes: &[&Change<HostObject>],
    ) -> Option<BoxFuture<'static, Vec<Result<(), String>>>> {
        fn all<T>(
            changes: &[&Change<HostObject>],
            kind: fn(&HostObject) -> Option<T>,
        ) -> Option<Vec<Change<T>>> {
            changes.iter().map(|change| change.narrow(kind)).collect()
        }
        match backend {
            Backend::Kernel => None,
            Backend::Flows(name) => {
                let flows =
                    all(changes, |o| if let HostObject::Flow(flow) = o { Some(flow.clone()) } else { None })?;
                let bridge = self.bridges.get(&name)?.clone();
                Some(Box::pin(async move { bridge.apply(flows).await }))
            }
            Backend::Frr => {
                let lines = all(changes, |o| {
                    if let HostObject::Statement(line) = o { Some(line.clone()) } else { None }
                })?;
                let frr = self.frr.clone();
                Some(Box::pin(async move { frr.apply(lines).await }))
            }
        }
    }

    /// Reads everything again, in case a notification was lost.
    pub async fn audit(&self) {
        self.bridges.values().for_each(Bridge::audit);
        self.frr.audit();
        self.kernel.audit().await;
    }
}

fn known<T>(reading: Reading<T>, backend: Backend, observed: &mut Observed) -> Option<T> {
    let why = match reading {
        Reading::Known(value) => return Some(value),
        Reading::Loading => LOADING.to_owned(),
        Reading::Failed(why) => why,
    };
    observed.unreadable.push((backend, why));
    None
}
