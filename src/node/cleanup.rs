//! Removes all that is ours from the node. It reads only the node itself, so OVN may be gone.

use std::sync::Arc;

use anyhow::Result;
use reconcilers::bgp::{self, Cleanup, TableFacts};
use reconcilers::db::{Conditions, View};
use reconcilers::plan::Plan;
use reconcilers::settings::Settings;
use reconcilers::snapshot::{Ovn, Ovs, Snapshot};
use reconcilers::state::{Backend, HostObject, ReadFault};
use tokio::sync::Notify;

use super::apply::{Planner, converge};
use super::host::Host;
use super::{WriterLock, system_id};
use crate::config::Config;
use crate::ovsdb::{Client, run_dir};
use crate::{frr, kernel};

pub struct Cleaner {
    settings: Settings,
    ovs: Client<Ovs>,
    chassis_override: Option<Arc<str>>,
    host: Host,
    wake: Arc<Notify>,
}

impl Cleaner {
    /// Connects to the node's backends. Without the lock, it can only plan.
    pub async fn connect(config: &Config, lock: Option<&WriterLock>) -> Result<Self> {
        // A missing Open vSwitch is one more part that cannot be read, and no reason to leave the rest.
        let dir = config.ovs_dir().unwrap_or_else(|_| run_dir::USUAL[0].into());
        let (config, wake) = (&Config { ovs_run_dir: Some(dir), ..config.clone() }, Arc::new(Notify::new()));
        Ok(Self {
            settings: config.settings(),
            ovs: Client::spawn(config.ovs()?, Conditions::default(), wake.clone())?,
            chassis_override: system_id::read_override(),
            host: Host::for_cleanup(config, lock.is_some(), wake.clone()).await?,
            wake,
        })
    }

    /// Plans once each backend has either answered or failed.
    pub async fn plan(&mut self) -> Result<Cleanup> {
        loop {
            let ovs = self.ovs.ready().await.unwrap_or_else(|error| View::unknown(error.to_string()));
            let ovs = View { rows: ovs.rows.with_chassis_override(self.chassis_override.clone()), ..ovs };
            let snapshot = Snapshot::new(ovs, Ovn::Southbound(View::unknown("it is not read")));
            let mut observed = self.host.observe(&snapshot, &self.settings);
            if observed.is_loading() {
                self.wake.notified().await;
                continue;
            }
            let (own_lines, daemon_routes) =
                (kernel::own_table_names()?, self.host.kernel.daemon_routes().await?);
            let mut tables = TableFacts { own_lines, daemon_routes, ..TableFacts::default() };
            if observed.unreadable.iter().all(|(part, _)| *part != Backend::Zebra) {
                let dir = &self.host.frr_dir;
                match tokio::try_join!(frr::tables_of_default_vrf(dir), frr::lines_of_old_staticd(dir)) {
                    Ok((in_default_vrf, mut lines)) => {
                        tables.in_default_vrf = in_default_vrf;
                        lines.retain(|line| observed.statement(line.key()).is_none());
                        observed.objects.extend(lines.into_iter().map(HostObject::from));
                    }
                    Err(why) => observed.unreadable.push((Backend::Zebra, ReadFault::Failed(why))),
                }
            }
            return Ok(bgp::cleanup(&snapshot, &self.settings, &observed, &tables));
        }
    }

    /// Cleans up, starting from `first`. Returns the number of changes, and what is left as the host was read back.
    pub async fn apply(&mut self, first: Cleanup, _lock: &WriterLock) -> Result<(usize, Cleanup)> {
        converge(self, first).await
    }
}

impl Planner for Cleaner {
    type Pass = Cleanup;

    fn host(&self) -> &Host {
        &self.host
    }

    fn plan_of(pass: &Cleanup) -> &Plan<HostObject> {
        &pass.plan
    }

    async fn next_pass(&mut self) -> Result<Cleanup> {
        self.plan().await
    }
}
