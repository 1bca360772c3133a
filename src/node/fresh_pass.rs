//! Makes a pass for a command that asks the daemon. The last pass could be older than a change that the command's
//! caller has just made, so the loop first catches up with its sources, without waiting for them.
//!
//! ```text
//! request ─► each source answers, or is late ─► a pass that finds nothing more to carry out ─► FreshPass
//! ```

use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::future::{BoxFuture, join_all};
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use reconcilers::bgp;
use reconcilers::state::{Backend, MgmtdLock};
use serde::{Deserialize, Serialize};
use tokio::sync::{mpsc, oneshot};
use tokio::time::{sleep_until, timeout};

use super::inputs::Reading;
use super::{Node, Pass};
use crate::config::Config;
use crate::ovsdb::{LastRows, Member};

/// A source that has not answered after this long is reported as late.
const SOURCE_TIMEOUT: Duration = Duration::from_secs(3);
/// A node that is still changing after this long is described as it is.
const SETTLE_TIMEOUT: Duration = Duration::from_secs(2);

pub struct PassRequest {
    /// Also read again what changes on the host without notice, such as FRR's configuration.
    pub rereads_host: bool,
    pub wants_rows: bool,
    pub reply: oneshot::Sender<FreshPass>,
}

/// A pass that began after its request. Its values share their memory with the daemon's own.
pub struct FreshPass {
    pub pass: Pass,
    pub config: Arc<Config>,
    pub stale: Vec<StaleSource>,
    /// OVN's server, if it has just answered.
    pub server: Option<Member>,
    pub mgmtd_lock: Option<MgmtdLock>,
    /// The rows of Open vSwitch and of OVN, if they were asked for.
    pub rows: Option<[LastRows; 2]>,
}

/// A database or a part of the host whose present state the daemon does not know.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct StaleSource {
    pub name: String,
    pub kind: Staleness,
    pub why: String,
    /// The seconds since a database's rows were last known to be right, if they ever were.
    pub age: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Staleness {
    /// The database is out of reach, and its last rows are used.
    OutOfReach,
    /// The part of the host cannot be read.
    Unreadable,
    /// The source did not answer in time, and may be slow or hang.
    Late,
}

/// A request whose sources have answered.
pub(super) struct Waiter {
    request: PassRequest,
    late: Vec<String>,
    deadline: Instant,
}

/// The requests that are under way. They outlive a reload.
pub struct PassRequests {
    incoming: mpsc::Receiver<PassRequest>,
    catching_up: FuturesUnordered<BoxFuture<'static, Waiter>>,
    waiters: Vec<Waiter>,
    /// The rows that the pass under way has read.
    rows: Option<[LastRows; 2]>,
}

impl PassRequests {
    /// How long a loop that works takes to answer, at most.
    pub const LONGEST: Duration = SOURCE_TIMEOUT.saturating_add(SETTLE_TIMEOUT);

    pub fn channel() -> (mpsc::Sender<PassRequest>, Self) {
        let (sender, incoming) = mpsc::channel(8);
        (sender, Self { incoming, catching_up: FuturesUnordered::new(), waiters: Vec::new(), rows: None })
    }

    /// Waits until a request comes, and returns it, or until one needs a pass. This is safe to cancel.
    pub(super) async fn next(&mut self) -> Option<PassRequest> {
        let deadline = self.waiters.iter().map(|waiter| waiter.deadline).min();
        tokio::select! {
            Some(request) = self.incoming.recv() => return Some(request),
            Some(waiter) = self.catching_up.next() => self.waiters.push(waiter),
            () = sleep_until(deadline.unwrap_or_else(Instant::now).into()), if deadline.is_some() => {}
            else => std::future::pending().await,
        }
        None
    }

    /// Asks each source for its latest state. Only the kernel, which answers at once, is waited for here.
    pub(super) async fn begin(&mut self, request: PassRequest, node: &Node) {
        if request.reply.is_closed() {
            return;
        }
        let mut sources = node.inputs.caught_up();
        if request.rereads_host {
            node.host.kernel.audit().await;
            let (snapshot, kernel) = (node.inputs.read(false).snapshot, node.host.kernel.observed());
            let bridges = bgp::bridges_to_watch(&snapshot, &node.settings, &kernel).into_iter();
            for backend in bridges.map(Backend::Flows).chain([Backend::Frr, Backend::Zebra]) {
                // A backend reads its state back after each batch, even an empty one.
                let reading = node.host.send(backend, &[]);
                sources.extend(reading.map(|reading| (backend.to_string(), reading.map(drop).boxed())));
            }
        }
        let wait = |(name, done)| timeout(SOURCE_TIMEOUT, done).map(|answer| answer.is_err().then_some(name));
        let answers = join_all(sources.into_iter().map(wait));
        self.catching_up.push(Box::pin(async move {
            let late = answers.await.into_iter().flatten().collect();
            Waiter { request, late, deadline: Instant::now() + SETTLE_TIMEOUT }
        }));
    }

    /// Reads the databases for the coming pass, and keeps the untyped rows if a waiter wants them.
    pub(super) fn before_pass(&mut self, node: &Node) -> Reading {
        let mut reading = node.inputs.read(self.waiters.iter().any(|it| it.request.wants_rows));
        self.rows = reading.rows.take();
        reading
    }

    /// Answers the waiters, unless the next pass will say more. `is_acting` says that changes were just made or are
    /// in flight, so that the plan is out of date already.
    pub(super) fn after_pass(&mut self, pass: &Pass, is_acting: bool, node: &Node) {
        let (rows, now) = (self.rows.take(), Instant::now());
        let is_settled = || !is_acting && !pass.is_fetching() && !pass.observed.is_loading();
        for Waiter { request, late, .. } in
            self.waiters.extract_if(.., |it| it.deadline <= now || is_settled())
        {
            let stale = stale_sources(pass, node, late);
            let is_current = |_: &Member| stale.iter().all(|it| it.name != node.inputs.ovn_name());
            // The command may have given up.
            let _ = request.reply.send(FreshPass {
                pass: pass.clone(),
                config: node.config.clone(),
                server: node.inputs.ovn_status().and_then(|status| status.member).filter(is_current),
                stale,
                mgmtd_lock: node.host.mgmtd_lock(),
                rows: rows.clone().filter(|_| request.wants_rows),
            });
        }
    }
}

fn stale_sources(pass: &Pass, node: &Node, mut late: Vec<String>) -> Vec<StaleSource> {
    let (snapshot, ovn) = (&pass.snapshot, node.inputs.ovn_name());
    let readers = node.inputs.status_readers();
    let source = |name: &str, kind, why: String| {
        let reader = readers.iter().find(|(database, _)| *database == name);
        let age = reader.and_then(|(_, read)| read().0.last_current).map(|time| time.elapsed().as_secs());
        StaleSource { name: name.to_owned(), kind, why, age }
    };
    let databases = [("openvswitch", snapshot.ovs.stale.as_deref()), (ovn, snapshot.ovn_staleness())];
    let lost = databases
        .into_iter()
        .filter_map(|(name, why)| Some(source(name, Staleness::OutOfReach, why?.into())));
    let unreadable = pass.observed.unreadable.iter();
    let unreadable =
        unreadable.map(|(part, why)| source(&part.to_string(), Staleness::Unreadable, why.to_string()));
    let mut stale: Vec<_> = lost.chain(unreadable).collect();
    late.extend(pass.is_fetching().then(|| ovn.to_owned()));
    for name in late {
        if stale.iter().all(|known| known.name != name) {
            stale.push(source(&name, Staleness::Late, "it is slow to answer, or hangs".to_owned()));
        }
    }
    stale
}
