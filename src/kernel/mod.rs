//! The kernel's network state: observed through netlink, and changed as told.

mod dependents;
mod devices;
#[cfg(any(test, feature = "fuzzing"))]
pub mod fuzz;
mod kinds;
mod mirror;
mod rt_tables;
mod socket;
mod sysctls;
mod view;
mod wire;
mod write;

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use reconcilers::net::IfName;
use reconcilers::plan::Change;
use reconcilers::state::{Backend, Dependent, HostObject, Observed, ReadFault, Scope, Sysctl, SysctlKey};
use rtnetlink::sys::Socket;
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;
use tokio::sync::Notify;
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep, sleep_until};

use crate::backend_task::Outcomes;
use mirror::Mirror;
use socket::{Interrupted, Requester};

/// How often to look at what changes without notification: NDP proxies, `rt_tables` and the host name.
const POLL: Duration = Duration::from_secs(1);
/// How long `connect` keeps trying while others change the kernel too fast for it to be read.
const PATIENCE: Duration = Duration::from_secs(20);
const PAUSE: Duration = Duration::from_millis(50);

/// Fails unless this process may change the host's network.
pub fn check_privileges() -> Result<()> {
    let outcomes = Requester::open()
        .context("cannot open a netlink socket")?
        .execute(vec![kinds::link::empty_write()])?;
    ensure!(
        !outcomes.iter().flatten().any(|refusal| refusal.code == nix::libc::EPERM),
        "changing the host's network needs the capability CAP_NET_ADMIN: run as root, or grant it \
         (systemd: AmbientCapabilities=CAP_NET_ADMIN; a container: --cap-add NET_ADMIN)"
    );
    Ok(())
}

pub struct Kernel {
    shared: Arc<Shared>,
    watcher: JoinHandle<()>,
}

struct Shared {
    mirror: tokio::sync::Mutex<Mirror>,
    /// Apart from the mirror, so that readers never wait for a dump or a batch.
    published: Mutex<Published>,
    wake: Arc<Notify>,
    privileged: bool,
}

#[derive(Default)]
struct Published {
    observed: Observed,
    /// These are the dependents that [`Kernel::observed`] last returned.
    planned_with: im::OrdSet<Dependent>,
    sysctls: sysctls::Cache,
    vrfs: BTreeMap<IfName, u32>,
}

impl Kernel {
    /// Reads the kernel, and from then on notifies `wake` whenever what is observed changes.
    pub async fn connect(scope: Scope, wake: Arc<Notify>) -> Result<Self> {
        let mut mirror = Mirror::open(scope).context("cannot open a netlink socket")?;
        let deadline = Instant::now() + PATIENCE;
        while let Err(error) = mirror.settle().await {
            if !error.is::<Interrupted>() || Instant::now() > deadline {
                return Err(error.context("cannot read the kernel"));
            }
            sleep(PAUSE).await;
        }
        #[allow(
            deprecated,
            reason = "its successor is unsafe, and this socket keeps one descriptor for life"
        )]
        let notifications = AsyncFd::with_interest(mirror.notifications.clone(), Interest::READABLE)?;
        let observed = Observed {
            objects: mirror.view.objects.clone(),
            dependents: mirror.view.all_dependents().collect(),
            ..Observed::default()
        };
        let published = Mutex::new(Published {
            observed,
            vrfs: mirror.view.devices.vrfs.clone(),
            ..Published::default()
        });
        let privileged = check_privileges().is_ok();
        let shared = Arc::new(Shared { mirror: mirror.into(), published, wake, privileged });
        shared.read_host();
        Ok(Self { watcher: tokio::spawn(watch(shared.clone(), notifications)), shared })
    }

    /// Returns all that is known but the sysctls, for a plan to be made from. It leaves out the routes of the tables
    /// `main`, `local` and `default`, those that the kernel derives from addresses, and all but one per table of FRR's.
    pub fn observed(&self) -> Observed {
        let Published { observed, planned_with, .. } = &mut *self.shared.published();
        planned_with.clone_from(&observed.dependents);
        observed.clone()
    }

    /// A VRF that is deleted and made again has another index.
    pub fn vrf_index(&self, vrf: IfName) -> Option<u32> {
        self.shared.published().vrfs.get(&vrf).copied()
    }

    /// The values of those sysctl_keys that exist. From now on, a change to any of them wakes.
    pub fn sysctls(&self, sysctl_keys: impl Iterator<Item = SysctlKey>) -> Vec<Sysctl> {
        sysctl_keys.filter_map(|key| self.shared.published().sysctls.get(key)).collect()
    }

    /// Makes changes that are independent of each other, and returns once they are observed. A change that is
    /// already made is a success.
    pub async fn apply(&self, changes: &[&Change<HostObject>]) -> Outcomes {
        let mut mirror = self.shared.mirror.lock().await;
        let planned_with = self.shared.published().planned_with.clone();
        let results = mirror.apply(changes, &planned_with).await;
        self.shared.publish(&mut mirror).await;
        results
    }

    /// Reads everything again.
    pub async fn audit(&self) {
        let mut mirror = self.shared.mirror.lock().await;
        mirror.view.review();
        self.shared.poll(&mut mirror);
        self.shared.publish(&mut mirror).await;
    }
}

impl Drop for Kernel {
    fn drop(&mut self) {
        self.watcher.abort();
    }
}

impl Shared {
    fn published(&self) -> MutexGuard<'_, Published> {
        self.published.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Says whether anything has changed.
    fn read_host(&self) -> bool {
        let hostname = nix::unistd::gethostname().ok().and_then(|name| name.into_string().ok());
        let observed = &mut self.published().observed;
        let before = (observed.hostname.take(), observed.rt_tables_read_only);
        (observed.hostname, observed.rt_tables_read_only) =
            (hostname, rt_tables::is_read_only(self.privileged));
        before != (observed.hostname.clone(), observed.rt_tables_read_only)
    }

    fn poll(&self, mirror: &mut Mirror) {
        mirror.poll();
        if self.read_host() {
            self.wake.notify_one();
        }
    }

    async fn publish(&self, mirror: &mut Mirror) {
        let trouble = mirror
            .settle()
            .await
            .err()
            .map(|error| (Backend::Kernel, ReadFault::Failed(format!("{error:#}"))));
        let Published { observed, sysctls, vrfs, .. } = &mut *self.published();
        vrfs.clone_from(&mirror.view.devices.vrfs);
        let dependents = mirror.view.all_dependents().collect();
        let changed = sysctls.refresh(&std::mem::take(&mut mirror.view.reconfigured))
            || observed.unreadable != trouble.as_slice()
            || observed.objects != mirror.view.objects
            || observed.dependents != dependents;
        observed.dependents = dependents;
        observed.objects = mirror.view.objects.clone();
        observed.unreadable = trouble.into_iter().collect();
        if changed {
            self.wake.notify_one();
        }
    }
}

async fn watch(shared: Arc<Shared>, notifications: AsyncFd<Arc<Socket>>) {
    let mut next_poll = Instant::now() + POLL;
    loop {
        tokio::select! {
            Ok(mut ready) = notifications.readable() => ready.clear_ready(),
            () = sleep_until(next_poll) => {}
        }
        let mut mirror = shared.mirror.lock().await;
        if Instant::now() >= next_poll {
            next_poll = Instant::now() + POLL;
            shared.poll(&mut mirror);
        }
        shared.publish(&mut mirror).await;
    }
}
