//! The network role: keeps one node's kernel, flows and FRR as OVN calls for.
//!
//! ```text
//! inputs ─► Snapshot ─► desire ─► Desired ─┐
//!                                          ├─► Plan ─► executor ─► host
//! host ─────────────────────────► Observed ┘
//! ```

mod apply;
mod cleanup;
mod clocks;
mod daemon;
mod executor;
mod fresh_pass;
mod handover;
mod host;
mod inputs;
mod lock;
mod namespace;
mod pass_log;
mod retries;
mod shutdown;
mod system_id;
mod zebra_pace;

pub use cleanup::Cleaner;
pub use daemon::{Reload, run};
pub use fresh_pass::{FreshPass, PassRequest, PassRequests, StaleSource, Staleness};
pub(crate) use handover::{Handover, read_switch};
pub use inputs::Inputs;
pub(crate) use inputs::read_ovn;
pub use lock::WriterLock;
pub use namespace::watch as watch_namespace;
pub use shutdown::Shutdown;

use std::sync::Arc;

use anyhow::Result;
use reconcilers::bgp::report::Report;
use reconcilers::bgp::{self, Cache, Desired, History};
use reconcilers::plan::{Action, Plan, Subject};
use reconcilers::settings::Settings;
use reconcilers::snapshot::Snapshot;
use reconcilers::state::{HostObject, Observed};

use self::clocks::Clocks;
use self::host::Host;
use self::inputs::Reading;
use crate::config::Config;

/// All that one pass knew and decided.
#[derive(Clone)]
pub struct Pass {
    pub snapshot: Snapshot,
    pub desired: Arc<Desired>,
    pub observed: Observed,
    pub plan: Plan<HostObject>,
}

impl Pass {
    /// Makes a pass over a host that is only described.
    pub fn offline(snapshot: Snapshot, settings: &Settings, observed: Observed) -> Self {
        Self::after(&History::default(), snapshot, settings, observed)
    }

    /// Does the same, with what a daemon remembered.
    pub fn after(history: &History, snapshot: Snapshot, settings: &Settings, observed: Observed) -> Self {
        let desired = bgp::desire_after(history, &snapshot, settings, &observed);
        let plan = bgp::plan(&snapshot, settings, &desired, &observed);
        Self { snapshot, desired: desired.into(), observed, plan }
    }

    pub fn report(&self) -> Report<'_> {
        Report::new(&self.desired, &self.plan)
    }

    /// Returns whether OVN's server has yet to send rows that this pass found it needs.
    fn is_fetching(&self) -> bool {
        let answered = self.snapshot.ovn.conditions();
        self.snapshot.ovn_staleness().is_none()
            && self.desired.conditions.as_ref().is_some_and(|wanted| !answered.covers(wanted))
    }
}

/// The inputs and the real host. Every change to either notifies `inputs.wake`.
pub struct Node {
    config: Arc<Config>,
    settings: Settings,
    pub inputs: Inputs,
    host: Host,
    /// It holds several snapshots, and every future that owns a node would have them on the stack.
    cache: Box<Cache>,
    history: History,
    clocks: Clocks,
    /// If this is set, plans are those of a writer that may not name routing tables, even if this process may.
    pub rt_tables_read_only: bool,
}

impl Node {
    pub async fn connect(config: &Config, inputs: Inputs) -> Result<Self> {
        let (config, settings) = (Arc::new(config.clone()), config.settings());
        let mut host = Host::connect(&config, inputs.wake.clone()).await?;
        if bgp::profile(&settings).exposes_tenants() {
            host.await_protected_hosts(&inputs.ovs_view().rows).await;
        }
        let (cache, history, clocks) = (Box::default(), History::default(), Clocks::start());
        Ok(Self { config, settings, inputs, host, cache, history, clocks, rt_tables_read_only: false })
    }

    /// Opens the node's one session with FRR's mgmtd, which a command that only reads must not do.
    pub(crate) fn start_writing(&mut self, _lock: &WriterLock) {
        self.host.start_writing(&self.config);
    }

    /// Plans from what is known now, without waiting for anything. `missed` are the addresses that FRR has
    /// lacked for so long that their announcements are to be repeated.
    fn pass<'a>(
        &mut self,
        mut reading: Reading,
        in_flight: impl IntoIterator<Item = &'a Action<HostObject>>,
        missed: &[Subject],
    ) -> Pass {
        let mut observed = self.host.observe(&reading.snapshot, &self.settings);
        observed.rt_tables_read_only |= self.rt_tables_read_only;
        self.history.now = self.clocks.stamp(&mut reading, &observed, &self.inputs, &self.config);
        let snapshot = reading.snapshot;
        let desired = self.cache.desire(&self.history, &snapshot, &self.settings, &observed);
        // This makes every test of a debug build a test of the cache too.
        debug_assert_eq!(*desired, bgp::desire_after(&self.history, &snapshot, &self.settings, &observed));
        self.history.record(&snapshot, &desired);
        self.clocks.note(&snapshot, &desired);
        self.inputs.ask_for(&desired);
        let mut observed = self.host.with_sysctls(observed, &desired);
        observed.objects.anticipate(in_flight, &desired.objects);
        let mut plan = self.cache.plan(&snapshot, &self.settings, &desired, &observed);
        debug_assert_eq!(plan, bgp::plan(&snapshot, &self.settings, &desired, &observed));
        plan.repeats = bgp::repeats(missed, &self.settings, &desired, &observed);
        Pass { snapshot, desired, observed, plan }
    }

    /// Has the next pass trust nothing that was read or worked out before.
    async fn audit(&mut self) {
        *self.cache = Cache::default();
        self.inputs.may_narrow = true;
        self.host.audit().await;
    }
}
