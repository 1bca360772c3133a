//! The kernel's network state: observed through netlink, and changed as told.

mod ages;
mod daemon_routes;
mod dependents;
mod devices;
#[cfg(any(test, feature = "fuzzing"))]
pub mod fuzz;
mod kinds;
mod lookup;
mod rt_tables;
mod socket;
mod sysctls;
mod tracker;
mod view;
mod wire;
mod write;

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use reconcilers::net::IfName;
use reconcilers::plan::Change;
use reconcilers::state::{
    Backend, DaemonRoute, Dependent, HostObject, Observed, ReadFault, Scope, Sysctl, SysctlKey,
};
use rtnetlink::sys::Socket;
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;
use tokio::sync::Notify;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, sleep_until};

use crate::backend_task::Outcomes;
pub use lookup::is_blackholed;
pub use rt_tables::own_table_names;
use socket::{Interrupted, Requester};
use tracker::Tracker;
use view::KernelView;

/// NDP proxies, `rt_tables` and the host name change without notification, so they are read this often.
const POLL_INTERVAL: Duration = Duration::from_secs(1);
/// A reading is tried again for this long while others change the kernel too fast for it to be read.
const RETRY_TIMEOUT: Duration = Duration::from_secs(20);
const RETRY_DELAY: Duration = Duration::from_millis(50);

/// Fails unless this process may change the host's network.
pub fn check_privileges() -> Result<()> {
    let mut requester = Requester::open().context("cannot open a netlink socket")?;
    let outcomes = requester.execute(vec![kinds::link::empty_write()])?;
    ensure!(
        !outcomes.iter().flatten().any(|refusal| refusal.code == nix::libc::EPERM),
        "changing the host's network needs the capability CAP_NET_ADMIN: run as root, or grant it \
         (systemd: AmbientCapabilities=CAP_NET_ADMIN; a container: --cap-add NET_ADMIN)"
    );
    Ok(())
}

/// Repeats a reading that another's change has interrupted.
async fn retry_if_interrupted<T>(mut read: impl AsyncFnMut() -> Result<T>) -> Result<T> {
    let deadline = Instant::now() + RETRY_TIMEOUT;
    loop {
        match read().await {
            Err(error) if error.is::<Interrupted>() && Instant::now() < deadline => sleep(RETRY_DELAY).await,
            outcome => return outcome,
        }
    }
}

pub struct Kernel {
    shared: Arc<Shared>,
    /// The task is aborted when this is dropped.
    _watcher: JoinSet<()>,
}

struct Shared {
    tracker: tokio::sync::Mutex<Tracker>,
    /// This has a lock of its own, so that readers never wait for a dump or a batch.
    published: Mutex<Published>,
    wake: Arc<Notify>,
    privileged: bool,
}

#[derive(Default)]
struct Published {
    observed: Observed,
    /// These are the dependents that [`Kernel::observed`] last returned.
    planned_with: im::OrdSet<Dependent>,
    sysctls: sysctls::SysctlCache,
    vrfs: BTreeMap<IfName, u32>,
    version: u64,
}

impl Kernel {
    /// Reads the kernel, and from then on notifies `wake` whenever what is observed changes.
    pub async fn connect(scope: Scope, wake: Arc<Notify>) -> Result<Self> {
        let mut tracker = Tracker::open(scope).context("cannot open a netlink socket")?;
        retry_if_interrupted(async || tracker.refresh().await).await.context("cannot read the kernel")?;
        #[allow(
            deprecated,
            reason = "its successor is unsafe, and this socket keeps one descriptor for life"
        )]
        let notifications = AsyncFd::with_interest(tracker.notifications.clone(), Interest::READABLE)?;
        let mut published = Published::default();
        published.update(&mut tracker.view);
        let privileged = check_privileges().is_ok();
        let shared =
            Arc::new(Shared { tracker: tracker.into(), published: published.into(), wake, privileged });
        shared.read_host();
        let mut watcher = JoinSet::new();
        watcher.spawn(watch(shared.clone(), notifications));
        Ok(Self { shared, _watcher: watcher })
    }

    /// Returns all that is known but the sysctls, for a plan to be made from. It leaves out the routes of the tables
    /// `main`, `local` and `default` unless they look like announcements, those that the kernel derives from addresses,
    /// and all but one per table of FRR's.
    pub fn observed(&self) -> Observed {
        let Published { observed, planned_with, .. } = &mut *self.shared.published();
        planned_with.clone_from(&observed.dependents);
        observed.clone()
    }

    /// Returns a number that stays the same only while the sysctls and the indexes of the VRFs do.
    pub(crate) fn version(&self) -> u64 {
        self.shared.published().version
    }

    /// Returns the index of a VRF's device. A VRF that is deleted and made again has another.
    pub(crate) fn vrf_index(&self, vrf: IfName) -> Option<u32> {
        self.shared.published().vrfs.get(&vrf).copied()
    }

    /// Returns the values of those sysctls that exist. From now on, a change to any of them notifies `wake`.
    pub fn sysctls(&self, sysctl_keys: impl Iterator<Item = SysctlKey>) -> Vec<Sysctl> {
        sysctl_keys.filter_map(|key| self.shared.published().sysctls.get(key)).collect()
    }

    /// Makes changes that are independent of each other, and returns once they are observed. A change that is
    /// already made is a success.
    pub async fn apply(&self, changes: &[&Change<HostObject>]) -> Outcomes {
        let mut tracker = self.shared.tracker.lock().await;
        let planned_with = self.shared.published().planned_with.clone();
        let results = tracker.apply(changes, &planned_with).await;
        self.shared.publish(&mut tracker).await;
        results
    }

    /// Reads the routes that routing daemons have through each device. It walks through every IPv4 route.
    pub async fn daemon_routes(&self) -> Result<Vec<DaemonRoute>> {
        let read = async || daemon_routes::read(&self.shared.tracker.lock().await.view.devices).await;
        retry_if_interrupted(read).await.context("cannot read the kernel's routes")
    }

    /// Reads everything again.
    pub async fn audit(&self) {
        let mut tracker = self.shared.tracker.lock().await;
        tracker.view.mark_stale_but_main();
        self.shared.poll(&mut tracker);
        self.shared.publish(&mut tracker).await;
    }
}

impl Shared {
    fn published(&self) -> MutexGuard<'_, Published> {
        self.published.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Reads the host name and whether `rt_tables` is writable, and returns whether either has changed.
    fn read_host(&self) -> bool {
        let hostname = nix::unistd::gethostname().ok().and_then(|name| name.into_string().ok());
        let now = (hostname, rt_tables::is_read_only(self.privileged));
        let observed = &mut self.published().observed;
        let changed = (observed.hostname.take(), observed.rt_tables_read_only) != now;
        (observed.hostname, observed.rt_tables_read_only) = now;
        changed
    }

    fn poll(&self, tracker: &mut Tracker) {
        tracker.poll();
        if self.read_host() {
            self.wake.notify_one();
        }
    }

    async fn publish(&self, tracker: &mut Tracker) {
        let fault = tracker.refresh().await.err().map(|error| ReadFault::Failed(format!("{error:#}")));
        let unreadable = Vec::from_iter(fault.map(|fault| (Backend::Kernel, fault)));
        let mut published = self.published();
        if published.update(&mut tracker.view) || published.observed.unreadable != unreadable {
            published.observed.unreadable = unreadable;
            self.wake.notify_one();
        }
    }
}

impl Published {
    /// Takes the view's state, and returns whether anything that is observed has changed.
    fn update(&mut self, view: &mut KernelView) -> bool {
        let dependents = view.all_dependents().collect();
        let changed = self.sysctls.refresh(&std::mem::take(&mut view.reconfigured))
            || self.observed.objects != view.objects
            || self.observed.dependents != dependents;
        self.observed.dependents = dependents;
        self.observed.objects = view.objects.clone();
        let vrfs = view.devices.vrfs().collect();
        self.version += u64::from(changed || self.vrfs != vrfs);
        self.vrfs = vrfs;
        changed
    }
}

async fn watch(shared: Arc<Shared>, notifications: AsyncFd<Arc<Socket>>) {
    let mut next_poll = Instant::now() + POLL_INTERVAL;
    loop {
        tokio::select! {
            Ok(mut ready) = notifications.readable() => ready.clear_ready(),
            () = sleep_until(next_poll) => {}
        }
        let mut tracker = shared.tracker.lock().await;
        if Instant::now() >= next_poll {
            next_poll = Instant::now() + POLL_INTERVAL;
            shared.poll(&mut tracker);
        }
        shared.publish(&mut tracker).await;
    }
}
