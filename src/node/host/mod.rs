//! The real host: joins what its backends observe, and hands each its changes.

mod database;
mod local_ovn;
mod ovs_ports;
mod server_names;

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use reconcilers::Shared;
use reconcilers::bgp::{self, Desired, WatchedBridges};
use reconcilers::net::IfName;
use reconcilers::plan::{Change, Extension, Union, Wanted};
use reconcilers::settings::Settings;
use reconcilers::snapshot::{Ovs, Snapshot};
use reconcilers::state::{Backend, Flow, HostObject, MgmtdLock, Observed, ReadFault, Scope};
use tokio::sync::Notify;
use tokio::time::{Instant, sleep_until, timeout};
use tracing::warn;

use self::database::{HostDatabase, HostRows};
use self::local_ovn::{LocalOvn, LocalRows};
use self::ovs_ports::OvsPorts;
use self::server_names::ServerNames;
use crate::backend_task::{Outcomes, Reading};
use crate::config::Config;
use crate::frr::{Frr, FrrDaemon, RunningConfig};
use crate::kernel::Kernel;
use crate::openflow::Bridge;
use crate::probes::{Probes, Switch, Targets};

/// FRR gets this long to load its own configuration.
const FRR_STARTUP_GRACE: Duration = Duration::from_secs(3);

/// A start waits this long to learn which hosts no tenant's range may cover.
const PROTECTED_HOSTS_TIMEOUT: Duration = Duration::from_secs(2);

pub(super) struct Host {
    pub kernel: Kernel,
    frr: Frr,
    /// This and the next two are there only if the method uses them.
    zebra: Option<Frr>,
    ports: Option<HostDatabase<OvsPorts>>,
    local_ovn: Option<HostDatabase<LocalOvn>>,
    local_rows: LocalRows,
    /// The kernel's objects and those rows. Both can be as many as the addresses, so neither is copied in a pass.
    with_local_rows: Union<HostObject>,
    /// These two add the objects of the other backends, and then the sysctls.
    with_others: Extension<HostObject, Others>,
    with_sysctls: Extension<HostObject, (u64, Wanted<HostObject>)>,
    watched: Box<WatchedBridges>,
    frr_empty_since: Option<Instant>,
    /// These stay protected while FRR cannot be read.
    bgp_peers: BTreeSet<IpAddr>,
    /// FRR was older than 10 when it was last read.
    is_frr_old: bool,
    server_names: ServerNames,
    bridges: BTreeMap<IfName, Bridge>,
    /// Only a writer has them.
    probes: Option<Probes>,
    carries_packets: bool,
    pub frr_dir: PathBuf,
    ovs_dir: PathBuf,
    wake: Arc<Notify>,
}

/// What the backends besides the kernel have read. While none has read anything new, comparing two costs nothing.
#[derive(Default, PartialEq)]
struct Others {
    /// It has every bridge that is watched.
    flows: BTreeMap<IfName, Option<Shared<[Flow]>>>,
    bgpd: Option<Shared<RunningConfig>>,
    /// Which VRFs zebra knows depends on the kernel's devices too, so this has [`Kernel::version`].
    zebra: Option<(u64, Shared<RunningConfig>)>,
    ports: Option<HostRows<OvsPorts>>,
}

impl Others {
    fn list(&self, kernel: &Kernel) -> Vec<HostObject> {
        let flows = self.flows.values().flatten().flat_map(|flows| flows.0.iter().cloned());
        let bgpd = self.bgpd.iter().flat_map(|running| running.0.statements.iter().cloned());
        let zebra = self.zebra.iter().flat_map(|(_, it)| it.0.with_known_vrfs(|vrf| kernel.vrf_index(vrf)));
        let ports =
            self.ports.iter().flat_map(|rows| self.flows.keys().flat_map(|bridge| rows.ports(*bridge)));
        (flows.map(HostObject::Flow))
            .chain(bgpd.chain(zebra).map(HostObject::Statement))
            .chain(ports.map(HostObject::OvsPort))
            .collect()
    }
}

impl Host {
    pub async fn connect(config: &Config, wake: Arc<Notify>) -> Result<Self> {
        Self::in_scope(config, bgp::SCOPE, wake).await
    }

    /// Connects for a cleanup. In every mode, that must know what the operator has in FRR for a VRF or a device.
    pub async fn for_cleanup(config: &Config, writes: bool, wake: Arc<Notify>) -> Result<Self> {
        let mut host = Self::in_scope(config, bgp::CLEANUP_SCOPE, wake).await?;
        host.zebra = Some(spawn_frr(FrrDaemon::Zebra { writes }, config, bgp::CLEANUP_SCOPE, &host.wake));
        Ok(host)
    }

    async fn in_scope(config: &Config, scope: Scope, wake: Arc<Notify>) -> Result<Self> {
        let profile = bgp::profile(&config.settings());
        let zebra = || spawn_frr(FrrDaemon::Zebra { writes: false }, config, scope, &wake);
        let ports = || HostDatabase::spawn(config.ovs()?, &wake);
        let local_ovn = || HostDatabase::spawn(config.local_northbound()?, &wake);
        Ok(Self {
            zebra: profile.uses(Backend::Zebra).then(zebra),
            ports: profile.uses(Backend::OvsPorts).then(ports).transpose()?,
            local_ovn: profile.uses(Backend::LocalOvn).then(local_ovn).transpose()?,
            frr: spawn_frr(FrrDaemon::Bgpd, config, scope, &wake),
            kernel: Kernel::connect(scope, wake.clone()).await?,
            local_rows: LocalRows::default(),
            with_local_rows: Union::default(),
            with_others: Extension::default(),
            with_sysctls: Extension::default(),
            watched: Box::default(),
            frr_empty_since: None,
            bgp_peers: BTreeSet::new(),
            is_frr_old: false,
            server_names: ServerNames::spawn(config, wake.clone()),
            bridges: BTreeMap::new(),
            probes: None,
            carries_packets: profile.carries_packets(),
            frr_dir: config.frr_socket_dir.clone(),
            ovs_dir: config.ovs_dir()?,
            wake,
        })
    }

    /// Waits a moment for FRR's neighbours and the servers' addresses. A first pass without them could wire a
    /// tenant subnet that the second must take back.
    pub async fn await_protected_hosts(&mut self, ovs: &Ovs) {
        let both = async {
            self.server_names.first_answers(ovs).await;
            while matches!(self.frr.reading(), Err(ReadFault::Loading)) {
                self.wake.notified().await;
            }
        };
        drop(timeout(PROTECTED_HOSTS_TIMEOUT, both).await);
    }

    pub fn start_writing(&mut self, config: &Config) {
        self.zebra = self
            .zebra
            .take()
            .map(|_| spawn_frr(FrrDaemon::Zebra { writes: true }, config, bgp::SCOPE, &self.wake));
        if self.probes.is_none() {
            let failed = |error: &_| warn!("cannot watch ovs-vswitchd, ovn-controller and zebra: {error}");
            self.probes = Probes::spawn(self.wake.clone()).inspect_err(failed).ok();
        }
    }

    /// Takes over the probes of the host that a reload replaces, so that no fault is forgotten.
    pub fn succeed(&mut self, old: &mut Self) {
        self.probes = old.probes.take().inspect(|probes| probes.redirect(self.wake.clone()));
    }

    pub fn mgmtd_lock(&self) -> Option<MgmtdLock> {
        self.zebra.as_ref()?.reading().ok()?.lock
    }

    /// Returns what is known of the host now, but for the sysctls, which are read only where they are desired.
    pub fn observe(&mut self, snapshot: &Snapshot, settings: &Settings) -> Observed {
        let mut observed = self.kernel.observed();
        if let Some(database) = &self.local_ovn
            && let Some(view) = known(database.reading(), Backend::LocalOvn, &mut observed)
        {
            observed.policies_lack_bfd = view.missing.contains("Logical_Router_Policy.bfd_sessions");
            observed.objects =
                self.with_local_rows.of([&observed.objects, self.local_rows.update(view.rows)]);
        }
        let (watched, mut others) = (self.watched.get(snapshot, settings, &observed), Others::default());
        self.bridges.retain(|name, _| watched.contains(name));
        for name in watched {
            let socket = || self.ovs_dir.join(format!("{name}.mgmt"));
            let spawn = || Bridge::spawn(name, socket(), bgp::SCOPE, self.wake.clone());
            let flows = self.bridges.entry(name).or_insert_with(spawn).reading();
            others.flows.insert(name, known(flows, Backend::Flows(name), &mut observed).map(Shared));
        }
        if let Some(running) = known(self.frr_config(), Backend::Frr, &mut observed) {
            observed.router_id = running.router_id;
            self.is_frr_old = running.is_old;
            self.bgp_peers.clone_from(&running.peers);
            others.bgpd = Some(Shared(running));
        }
        observed.bgp_peers.clone_from(&self.bgp_peers);
        observed.zebra_confuses_devices = self.is_frr_old;
        self.server_names.observe(&snapshot.ovs.rows, &mut observed);
        if let Some(zebra) = &self.zebra
            && let Some(running) = known(zebra.reading(), Backend::Zebra, &mut observed)
        {
            others.zebra = Some((self.kernel.version(), Shared(running)));
        }
        if let Some(database) = &self.ports
            && let Some(view) = known(database.reading(), Backend::OvsPorts, &mut observed)
        {
            others.ports = Some(view.rows);
        }
        if let Some(probes) = &self.probes {
            let switch = self.carries_packets.then(|| Switch::new(&self.ovs_dir, &snapshot.ovs.rows));
            probes.aim(Targets { frr_dir: self.frr_dir.clone(), switch });
            observed.vitals = probes.vitals();
        }
        let objects = self.with_others.of(observed.objects, others, |others| others.list(&self.kernel));
        Observed { objects, ..observed }
    }

    /// Adds the values of the desired sysctls to what was observed.
    pub fn with_sysctls(&mut self, observed: Observed, desired: &Desired) -> Observed {
        let source = (self.kernel.version(), desired.objects.clone());
        let list =
            |_: &_| self.kernel.sysctls(desired.sysctl_keys()).into_iter().map(HostObject::Sysctl).collect();
        Observed { objects: self.with_sysctls.of(observed.objects, source, list), ..observed }
    }

    /// Returns bgpd's configuration. A bgpd that has just started is empty until `vtysh -b` gives it the
    /// operator's. An instance of ours with another AS would make that fail, so an empty FRR counts as loading for
    /// a while.
    fn frr_config(&mut self) -> Reading<Arc<RunningConfig>> {
        let reading = self.frr.reading();
        if !matches!(&reading, Ok(running) if running.statements.is_empty()) {
            self.frr_empty_since = None;
            return reading;
        }
        let since = self.frr_empty_since.get_or_insert_with(|| {
            let (now, wake) = (Instant::now(), self.wake.clone());
            tokio::spawn(sleep_until(now + FRR_STARTUP_GRACE).map(move |()| wake.notify_one()));
            now
        });
        if since.elapsed() < FRR_STARTUP_GRACE { Err(ReadFault::Loading) } else { reading }
    }

    /// Returns the work of making changes through a backend that is another process, and so may be slow.
    pub fn send(
        &self,
        backend: Backend,
        changes: &[&Change<HostObject>],
    ) -> Option<BoxFuture<'static, Outcomes>> {
        match backend {
            Backend::Kernel => None,
            Backend::Flows(name) => {
                let flows = changes.iter().map(|change| change.narrow(|it| it.try_as_flow_ref().cloned()));
                let flows = flows.collect::<Option<_>>()?;
                let bridge = self.bridges.get(&name)?.clone();
                Some(Box::pin(async move { bridge.apply(flows).await }))
            }
            Backend::OvsPorts => Some(self.ports.as_ref()?.apply(changes)),
            Backend::LocalOvn => Some(self.local_ovn.as_ref()?.apply(changes)),
            Backend::Frr | Backend::Zebra => {
                let lines =
                    changes.iter().map(|change| change.narrow(|it| it.try_as_statement_ref().cloned()));
                let lines = lines.collect::<Option<_>>()?;
                let frr = if backend == Backend::Frr { &self.frr } else { self.zebra.as_ref()? }.clone();
                Some(Box::pin(async move { frr.apply(lines).await }))
            }
        }
    }

    /// Reads everything again, in case a notification was lost.
    pub async fn audit(&self) {
        self.bridges.values().for_each(Bridge::audit);
        self.frr.audit();
        self.zebra.iter().for_each(Frr::audit);
        self.kernel.audit().await;
    }
}

fn spawn_frr(daemon: FrrDaemon, config: &Config, scope: Scope, wake: &Arc<Notify>) -> Frr {
    Frr::spawn(daemon, &config.frr_socket_dir, config.frr_reconcile_interval, scope, wake.clone())
}

/// Returns what a backend has read, or else notes in `observed` why it could not.
fn known<T>(reading: Reading<T>, backend: Backend, observed: &mut Observed) -> Option<T> {
    reading.map_err(|fault| observed.unreadable.push((backend, fault))).ok()
}
