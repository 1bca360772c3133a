//! Tells `status`, Prometheus and systemd how the daemon is doing.
//!
//! ```text
//! node loop ──────┐                                ┌─► socket ─► the status command
//! load balancers ─┼─► StatusStore ─► DaemonStatus ─┼─► http: /metrics, /readyz
//! frr_poller ─────┘                                └─► systemd
//! ```
//!
//! The loops only move values into the store. All that reads it runs on a thread of its own, so
//! that no question delays a route. The same thread takes the connections of `question_socket`.

mod document;
mod fault_watch;
mod frr_poller;
#[cfg(any(test, feature = "fuzzing"))]
pub mod fuzz;
pub(crate) mod http;
mod liveness;
mod metrics;
pub(crate) mod node;
mod question_socket;
mod socket;
mod store;
pub(crate) mod systemd;
mod text;

pub(crate) use document::unix_time;
pub use document::{Attempt, BalancerStatus, DaemonStatus, PendingBalancer, SourceStatus};
pub(crate) use liveness::watch_this_thread;
pub use node::LastPlan;
pub use question_socket::{Answerer, Channel, running_config};
pub use socket::ask;
pub use store::{FrrAccess, StatusStore};

use std::convert::Infallible;
use std::io;
use std::time::Duration;

use tokio::sync::watch;

use crate::config::Config;

/// How soon a socket that could not be made is tried again.
const RETRY_INTERVAL: Duration = Duration::from_secs(2);

/// Starts the status thread, which serves until the sender of `config` is dropped.
pub fn serve(
    store: StatusStore,
    config: watch::Receiver<Config>,
    answerer: Option<Answerer>,
) -> io::Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let work = async move || {
        let state_dir = |config: &Config| config.state_dir.clone();
        let sockets = async |dir, store: &StatusStore, listening: &dyn Fn()| {
            socket::serve(dir, store, answerer.as_ref(), &config, listening).await
        };
        tokio::select! {
            () = keep_serving(&store, "status socket", config.clone(), state_dir, sockets) => {}
            () = keep_serving(&store, "metrics", config.clone(), |it| it.metrics_listen, http::serve) => {}
            never = frr_poller::poll(&store) => match never {},
            never = fault_watch::watch(&store) => match never {},
            never = liveness::watch(&store) => match never {},
            never = systemd::keep_informed(&store) => match never {},
        }
    };
    std::thread::Builder::new().name("status".into()).spawn(move || runtime.block_on(work())).map(drop)
}

/// Serves at the configured place, and moves when a reload changes it. A failure is reported and retried.
async fn keep_serving<P: Clone + PartialEq>(
    store: &StatusStore,
    name: &'static str,
    mut config: watch::Receiver<Config>,
    place: impl Fn(&Config) -> P,
    serve: impl AsyncFn(P, &StatusStore, &dyn Fn()) -> anyhow::Result<Infallible>,
) {
    loop {
        let current = place(&config.borrow_and_update());
        let attempts = async {
            loop {
                let Err(error) = serve(current.clone(), store, &|| store.set_fault(name, None)).await;
                store.set_fault(name, Some(format!("{error:#}")));
                tokio::time::sleep(RETRY_INTERVAL).await;
            }
        };
        tokio::select! {
            () = attempts => {}
            moved = config.wait_for(|new| place(new) != current) => if moved.is_err() { return },
        }
    }
}
