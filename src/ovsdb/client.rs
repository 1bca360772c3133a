//! The handle on a replica that a background task keeps current.

use std::sync::Arc;
use std::time::{Duration, Instant};

use reconcilers::db::{Conditions, Op, Replica, View};
use serde_json::Value;
use tokio::sync::{Notify, mpsc, oneshot, watch};
use tokio::task::JoinSet;

use super::follow::Follower;
use super::last_rows::{LastRows, Tables};
use super::{Cause, Error, Member, Options, Remotes, Result};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ClientStatus {
    /// This is the server that the rows come from. It is `None` while there is no connection.
    pub member: Option<Member>,
    pub connected_since: Option<Instant>,
    pub last_message: Option<Instant>,
    /// When a message last arrived that left the view current. The rows are known to have been right then.
    pub last_current: Option<Instant>,
    /// The server is a relay, which goes on answering for a while after it has lost its source.
    pub is_relay: bool,
    /// This says why the view is stale, by the most telling of the members' latest failures. It is `None` while the
    /// view is current, and until the first attempt ends.
    pub error: Option<Error>,
    /// Every member has been tried and has failed since the view was last current.
    pub exhausted: bool,
    pub lock_held: bool,
}

/// Reads a client's status, and why its rows are stale, from any thread.
pub type StatusReader = Arc<dyn Fn() -> (ClientStatus, Option<String>) + Send + Sync>;

pub(super) struct Published<R> {
    pub view: View<R>,
    /// The rows of `view`, as the server sent them.
    pub tables: Tables,
    pub status: ClientStatus,
}

pub(super) type ReplySender = oneshot::Sender<Result<Vec<Value>>>;

/// A client keeps a replica of one database current. Dropping it closes the connection, which releases the lock.
pub struct Client<R> {
    published: watch::Receiver<Published<R>>,
    wanted: watch::Sender<Conditions>,
    transactions: mpsc::Sender<(Vec<Op>, ReplySender)>,
    sounding: Arc<Notify>,
    round_trips: mpsc::Sender<oneshot::Sender<()>>,
    remotes: Remotes,
    timeout: Duration,
    /// The task is aborted when this is dropped.
    _task: JoinSet<()>,
}

impl<R: Replica> Client<R> {
    /// Starts to connect, and never gives up. Fails only if the TLS files are unusable.
    ///
    /// `wake` is notified when the view, the error or the lock changes.
    pub fn spawn(options: Options, conditions: Conditions, wake: Arc<Notify>) -> Result<Self> {
        options.check()?;
        let view = View::unknown(format!("{}: not loaded yet", options.remotes));
        let (publisher, published) =
            watch::channel(Published { view, tables: Tables::new(), status: ClientStatus::default() });
        let (want, wanted) = watch::channel(conditions);
        let (submit, transactions) = mpsc::channel(64);
        let (start_trip, round_trips) = mpsc::channel(16);
        let (remotes, timeout) = (options.remotes.clone(), options.timeout);
        let (copy, failures) = Default::default();
        let mut task = JoinSet::new();
        let sound = Arc::new(Notify::new());
        let sounding = sound.clone();
        task.spawn(
            Follower {
                options,
                publisher,
                wake,
                wanted,
                transactions,
                sounding,
                round_trips,
                copy,
                failures,
                has_left_change: false,
            }
            .run(),
        );
        Ok(Self {
            published,
            wanted: want,
            transactions: submit,
            sounding: sound,
            round_trips: start_trip,
            remotes,
            timeout,
            _task: task,
        })
    }

    /// Returns the rows as of one transaction. A stale view has the last rows that were current.
    pub fn view(&self) -> View<R> {
        self.published.borrow().view.clone()
    }

    /// Returns the view, the status and, if they are wanted, the view's rows untyped, all as of one moment.
    pub fn read(&self, wants_rows: bool) -> (View<R>, ClientStatus, Option<LastRows>) {
        let Published { view, tables, status } = &*self.published.borrow();
        (view.clone(), status.clone(), wants_rows.then(|| LastRows::new(tables.clone(), view)))
    }

    pub fn status(&self) -> ClientStatus {
        self.published.borrow().status.clone()
    }

    pub(crate) fn status_reader(&self) -> StatusReader {
        let published = self.published.clone();
        Arc::new(move || {
            let Published { view, status, .. } = &*published.borrow();
            (status.clone(), view.stale.clone())
        })
    }

    /// Tells whether the latest conditions cover these, whether or not the server has answered them.
    pub fn has_asked_for(&self, conditions: &Conditions) -> bool {
        self.wanted.borrow().covers(conditions)
    }

    /// Asks for other rows. The view shows the new conditions and their rows together.
    pub fn set_conditions(&self, conditions: Conditions) {
        if *self.wanted.borrow() != conditions {
            self.wanted.send_replace(conditions);
        }
    }

    /// Sends the server an echo now. The owner is woken when the server is next heard from.
    pub fn sound(&self) {
        self.sounding.notify_one();
    }

    /// Returns a future that ends once the view has all that the server had committed by now, or is stale. A server
    /// sends its pending updates before it reads the next request, so the reply to an echo proves that.
    pub fn caught_up(&self) -> impl Future<Output = ()> + Send + use<R> {
        let (is_stale, round_trips) =
            (self.published.borrow().view.stale.is_some(), self.round_trips.clone());
        async move {
            let (done, ended) = oneshot::channel();
            if !is_stale && round_trips.send(done).await.is_ok() {
                // The sender is dropped if the connection is lost, and then the view is stale.
                let _ = ended.await;
            }
        }
    }

    /// Waits for a current view under the latest conditions, or until every member has failed.
    pub async fn ready(&self) -> Result<View<R>> {
        let mut published = self.published.clone();
        let settled = published.wait_for(|Published { view, status, .. }| match status.error {
            Some(_) => status.exhausted,
            None => view.stale.is_none() && view.conditions == *self.wanted.borrow(),
        });
        let settled =
            settled.await.map_err(|_| Cause::Lost("the client stopped".into()).at(&self.remotes))?;
        settled.status.error.clone().map_or_else(|| Ok(settled.view.clone()), Err)
    }

    /// Commits all the operations or none, and returns a result for each. One that fails gives
    /// [`Cause::Aborted`]. Nothing is sent while the view is stale, and nothing is sent twice.
    ///
    /// The server sends a transaction's changes before its reply, so the view has them on return.
    pub async fn transact(&self, ops: Vec<Op>) -> Result<Vec<Value>> {
        let (answer, answered) = oneshot::channel();
        let exchange = async {
            let stale = self.published.borrow().view.stale.is_some();
            if stale || self.transactions.send((ops, answer)).await.is_err() {
                return Some(Err(Cause::NotSent.at(&self.remotes)));
            }
            answered.await.ok()
        };
        let outcome = tokio::time::timeout(self.timeout, exchange).await.ok().flatten();
        outcome.unwrap_or_else(|| Err(Cause::Unanswered.at(&self.remotes)))
    }
}
