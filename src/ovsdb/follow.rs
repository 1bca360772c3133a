//! The task behind a client: finds a fit member, follows its monitor and publishes the view.

use std::collections::{BTreeMap, HashMap};
use std::convert::Infallible;
use std::sync::Arc;
use std::time::{Duration, Instant};

use reconcilers::db::{Conditions, Op, Replica, Row, Uuid};
use serde_json::{Value, json};
use tokio::sync::{Notify, mpsc, oneshot, watch};
use tokio::time::sleep_until;

use super::client::{Published, ReplySender};
use super::cluster::Cluster;
use super::decode::ChangeFormat;
use super::frame::Message;
use super::schema::Schema;
use super::session::DbSession;
use super::shelf::Shelf;
use super::store::Store;
use super::{Cause, ClientStatus, Error, Member, Options, Result, requests};
use crate::backoff::Backoff;
use crate::stand_in::unless_stuck;

const FIRST_RETRY: Duration = Duration::from_millis(20);
/// After a connection that has lasted this long, the retries start again from the shortest delay.
const STABLE_AFTER: Duration = Duration::from_secs(2);

pub(super) struct Follower<R> {
    pub options: Options,
    pub publisher: watch::Sender<Published<R>>,
    pub wake: Arc<Notify>,
    pub wanted: watch::Receiver<Conditions>,
    pub transactions: mpsc::Receiver<(Vec<Op>, ReplySender)>,
    /// The owner asks for a sign of life.
    pub sounding: Arc<Notify>,
    /// Each of these is told when the server has answered an echo that was sent after it came.
    pub round_trips: mpsc::Receiver<oneshot::Sender<()>>,
    pub copy: WorkingCopy<R>,
    /// This holds the failure of each member that was tried since the view was last current.
    pub failures: BTreeMap<String, Error>,
    /// A member was left while it owed the answer to a change of conditions, and none has answered one since.
    pub has_left_change: bool,
}

/// The rows as they are being updated. They are published only when they are whole and current.
#[derive(Default)]
pub(super) struct WorkingCopy<R> {
    store: Store,
    rows: R,
    conditions: Conditions,
    /// A new connection resumes after this transaction, under `conditions`. Nil calls for a full reload.
    transaction: Uuid,
    /// This is set if `rows` has changed since it was published.
    changed: bool,
}

#[derive(Clone, Copy)]
enum Heartbeat {
    Heard(Instant),
    EchoSent(Instant),
    Silent,
}

/// The state of one connection.
struct ActiveConnection<'a> {
    member: &'a Member,
    session: DbSession<'a>,
    schema: Schema,
    since: Instant,
    loaded: bool,
    heartbeat: Heartbeat,
    /// The owner waits for a sign of life.
    is_sounded: bool,
    /// The reply to this request puts these conditions in force. It is first the monitor, and then each change.
    asked: Option<(u64, Conditions)>,
    /// This transaction was reached while a change of conditions awaited its reply.
    unconfirmed: Uuid,
    lock_request: Option<u64>,
    lock_held: bool,
    sent: HashMap<u64, ReplySender>,
    round_trips: HashMap<u64, oneshot::Sender<()>>,
    /// These outcomes are held back until the view shows their effect.
    answered: Vec<(ReplySender, Result<Vec<Value>>)>,
}

impl<R: Replica> Follower<R> {
    pub async fn run(mut self) {
        let members = self.options.remotes.shuffled();
        let mut cluster = Cluster::new(R::LAYOUT.database, &self.options);
        let mut backoff = Backoff::new(FIRST_RETRY, self.options.max_backoff.max(FIRST_RETRY));
        let mut failed = 0;
        for member in members.iter().cycle() {
            let wants_lock = self.options.lock.is_some();
            let following = self.follow(member, &mut cluster);
            let ended = if wants_lock { unless_stuck(following).await } else { Some(following.await) };
            let Err(cause) =
                ended.unwrap_or_else(|| Err(Cause::Lost("a pass is stuck, so the lock is given up".into())));
            let status = self.publisher.borrow().status.clone();
            let served_since = status.connected_since.filter(|_| status.error.is_none());
            if served_since.is_some_and(|since| since.elapsed() >= STABLE_AFTER) {
                backoff.reset();
            }
            // Losing a member that served is not yet a failed attempt to reach it.
            failed = if served_since.is_some() { 0 } else { failed + 1 };
            self.fail(cause.at(member), failed >= members.len(), None);
            while let Ok((_, answer)) = self.transactions.try_recv() {
                let _ = answer.send(Err(Cause::NotSent.at(member)));
            }
            if failed % members.len() == 0 {
                if failed > 0 {
                    cluster.unpin();
                }
                tokio::time::sleep(backoff.delay()).await;
            }
        }
    }

    async fn follow(&mut self, member: &Member, cluster: &mut Cluster) -> Result<Infallible, Cause> {
        let (mut session, schema) = DbSession::open(member, &self.options, R::LAYOUT, cluster).await?;
        let monitored = schema.monitored().without(self.options.omitted);
        if monitored != self.copy.store.monitored {
            self.copy = WorkingCopy { changed: true, ..WorkingCopy::default() };
            self.copy.store.monitored = monitored;
        }
        // A server resumes on the assumption that the client's rows match the conditions it is given.
        // Newer conditions follow as a change.
        let resume = !self.copy.transaction.is_nil();
        let conditions = if resume { self.copy.conditions.clone() } else { self.wanted.borrow().clone() };
        self.wanted.mark_changed();
        let lock_request =
            self.options.lock.as_ref().map(|lock| session.connection.request("lock", json!([lock])));
        let params =
            requests::monitor(&schema, &self.copy.store.monitored, &conditions, self.copy.transaction);
        let mut active = ActiveConnection {
            asked: Some((session.connection.request("monitor_cond_since", params), conditions)),
            member,
            session,
            schema,
            since: Instant::now(),
            loaded: false,
            heartbeat: Heartbeat::Silent,
            is_sounded: false,
            unconfirmed: Uuid::nil(),
            lock_request,
            lock_held: false,
            sent: HashMap::new(),
            round_trips: HashMap::new(),
            answered: Vec::new(),
        };
        loop {
            let idle = active.asked.is_none();
            let beat = match active.heartbeat {
                Heartbeat::Heard(at) | Heartbeat::EchoSent(at) if active.loaded => {
                    self.options.heartbeat.map(|interval| at + interval)
                }
                _ => None,
            };
            tokio::select! {
                message = active.session.receive() => {
                    self.handle(&mut active, message?)?;
                    self.publish(&mut active)?;
                    active.heartbeat = Heartbeat::Heard(Instant::now());
                    if std::mem::take(&mut active.is_sounded) {
                        self.wake.notify_one();
                    }
                }
                () = sleep_until(beat.unwrap_or(active.since).into()), if beat.is_some() => self.beat(&mut active)?,
                () = self.sounding.notified(), if active.loaded => {
                    active.session.connection.request("echo", json!([]));
                    active.is_sounded = true;
                }
                Some(done) = self.round_trips.recv(), if active.loaded => if !done.is_closed() {
                    active.round_trips.insert(active.session.connection.request("echo", json!([])), done);
                },
                Ok(()) = self.wanted.changed(), if idle => {
                    let wanted = self.wanted.borrow_and_update().clone();
                    if wanted != self.copy.conditions {
                        let WorkingCopy { store, conditions, .. } = &self.copy;
                        let params = requests::change(&active.schema, &store.monitored, conditions, &wanted);
                        let id = active.session.connection.request("monitor_cond_change", params);
                        active.asked = Some((id, wanted));
                    }
                }
                Some((ops, answer)) = self.transactions.recv() => {
                    if !self.failures.is_empty() {
                        let _ = answer.send(Err(Cause::NotSent.at(member)));
                    } else if !answer.is_closed() {
                        let params = requests::transaction(&active.schema, &ops);
                        match params.map(|params| active.session.connection.request("transact", params)) {
                            Ok(id) => drop(active.sent.insert(id, answer)),
                            Err(cause) => drop(answer.send(Err(cause.at(member)))),
                        }
                    }
                }
            }
        }
    }

    /// Asks a quiet server for a sign of life, or marks the view stale if it has given none.
    fn beat(&mut self, active: &mut ActiveConnection<'_>) -> Result<(), Cause> {
        if let Heartbeat::Heard(_) = active.heartbeat {
            active.session.connection.request("echo", json!([]));
            active.heartbeat = Heartbeat::EchoSent(Instant::now());
            return Ok(());
        }
        active.heartbeat = Heartbeat::Silent;
        let status = self.publisher.borrow().status.clone();
        let silence = Cause::Silent(2 * self.options.heartbeat.unwrap_or_default());
        // A server that works on new conditions may only be slow. If a second one is too, a third would be no faster.
        let is_slow = active.asked.is_some() && std::mem::replace(&mut self.has_left_change, true);
        if self.options.remotes.members().len() > 1 && !is_slow {
            return Err(silence);
        }
        self.fail(silence.at(active.member), false, Some(status));
        Ok(())
    }

    fn handle(&mut self, active: &mut ActiveConnection<'_>, message: Message) -> Result<(), Cause> {
        match message.method() {
            "update3" if active.loaded => {
                self.copy.apply(ChangeFormat::Update, message)?;
                // This may be the update for new conditions, which comes just before their reply and
                // looks like any other. Until that reply, it is unknown which conditions the rows match.
                if active.asked.is_some() {
                    active.unconfirmed = std::mem::take(&mut self.copy.transaction);
                }
            }
            "locked" => active.lock_held = true,
            "stolen" => active.lock_held = false,
            "" => self.handle_reply(active, message)?,
            _ => {}
        }
        Ok(())
    }

    fn handle_reply(&mut self, active: &mut ActiveConnection<'_>, message: Message) -> Result<(), Cause> {
        let Ok(id) = message.get::<u64>("id") else { return Ok(()) };
        if let Some(answer) = active.sent.remove(&id) {
            let outcome = message.result().and_then(requests::outcome);
            active.answered.push((answer, outcome.map_err(|cause| cause.at(active.member))));
        } else if let Some(done) = active.round_trips.remove(&id) {
            let _ = done.send(());
        } else if active.lock_request == Some(id) {
            message.result()?;
            active.lock_held = message.get::<Value>("result")?["locked"] == true;
        } else if let Some((_, conditions)) = active.asked.take_if(|(asked, _)| *asked == id) {
            // Resuming would succeed and be refused the same change again, without ever backing off.
            message.result().inspect_err(|_| self.copy.transaction = Uuid::nil())?;
            self.copy.sift_by(&conditions)?;
            self.has_left_change &= !active.loaded;
            if !active.loaded {
                self.copy.apply(ChangeFormat::MonitorReply, message)?;
                active.loaded = true;
                active.session.connection.start_probing(self.options.probe);
            } else if self.copy.transaction.is_nil() {
                self.copy.transaction = std::mem::take(&mut active.unconfirmed);
            }
            self.copy.changed |= self.copy.conditions != conditions;
            self.copy.conditions = conditions;
        }
        Ok(())
    }

    fn publish(&mut self, active: &mut ActiveConnection<'_>) -> Result<(), Cause> {
        let now = Some(Instant::now());
        let status = ClientStatus {
            member: Some(active.member.clone()),
            connected_since: Some(active.since),
            last_message: now,
            last_current: now,
            is_relay: active.session.cluster.is_relay,
            lock_held: active.lock_held,
            ..ClientStatus::default()
        };
        if active.asked.is_some() {
            self.update(|published| {
                published.status.last_message = now;
                if published.view.stale.is_none() {
                    published.status.last_current = now;
                }
                let lost_lock = published.status.lock_held && !active.lock_held;
                published.status.lock_held &= active.lock_held;
                lost_lock
            });
            return Ok(());
        }
        match self.copy.store.check_global(R::LAYOUT) {
            Err(cause) if self.options.remotes.members().len() > 1 => return Err(cause),
            // With nowhere else to go, wait here for the row to appear.
            Err(cause) => self.fail(cause.at(active.member), true, Some(status)),
            Ok(()) => {
                if !std::mem::take(&mut self.failures).is_empty() {
                    tracing::info!(database = R::LAYOUT.database, member = %active.member, "database is current");
                }
                active.session.cluster.pin();
                let changed = std::mem::take(&mut self.copy.changed);
                self.update(|Published { view, tables, status: old }| {
                    if changed {
                        view.rows = self.copy.rows.clone();
                        tables.clone_from(&self.copy.store.tables);
                        view.missing.clone_from(&self.copy.store.monitored.missing);
                        if view.conditions != self.copy.conditions {
                            view.conditions = self.copy.conditions.clone();
                        }
                    }
                    let old = std::mem::replace(old, status);
                    view.stale.take().is_some() || changed || old.lock_held != active.lock_held
                });
            }
        }
        for (answer, outcome) in active.answered.drain(..) {
            let _ = answer.send(outcome);
        }
        Ok(())
    }

    /// Marks the view stale. `connected` is the status of a connection that stays open.
    fn fail(&mut self, error: Error, exhausted: bool, connected: Option<ClientStatus>) {
        if self.failures.get(&error.location) != Some(&error) {
            tracing::debug!(database = R::LAYOUT.database, %error, "cannot use a database server");
        }
        self.failures.insert(error.location.clone(), error);
        let error = self.failures.values().min_by_key(|error| error.cause.rank()).cloned();
        self.update(|Published { view, status, .. }| {
            let closed = ClientStatus { last_message: status.last_message, ..ClientStatus::default() };
            let last_current = status.last_current;
            let new = ClientStatus { error, exhausted, last_current, ..connected.unwrap_or(closed) };
            view.stale = new.error.as_ref().map(Error::to_string);
            let old = std::mem::replace(status, new);
            (old.error, old.exhausted, old.lock_held) != (status.error.clone(), exhausted, status.lock_held)
        });
    }

    /// Changes what is published, and wakes the owner if `change` returns true.
    fn update(&self, change: impl FnOnce(&mut Published<R>) -> bool) {
        if self.publisher.send_if_modified(change) {
            self.wake.notify_one();
        }
    }
}

impl<R: Replica> WorkingCopy<R> {
    fn apply(&mut self, format: ChangeFormat, message: Message) -> Result<(), Cause> {
        self.transaction = self.edit(|store, changed| store.apply(format, message, changed))?;
        Ok(())
    }

    /// Has the replica hold the rows that these conditions select, of those that the server has sent.
    fn sift_by(&mut self, conditions: &Conditions) -> Result<(), Cause> {
        self.edit(|store, changed| store.set_shelf(Shelf::new(R::LAYOUT, conditions), changed))
    }

    /// Changes the store, and passes each changed row on to the replica.
    fn edit<T>(
        &mut self,
        work: impl FnOnce(&mut Store, &mut dyn FnMut(&str, Uuid, Option<&Row>)) -> Result<T, String>,
    ) -> Result<T, Cause> {
        let mut set = |table: &str, uuid: Uuid, row: Option<&Row>| {
            if R::LAYOUT.tables.iter().any(|read| read.name == table) {
                self.rows.set(table, uuid, row);
                self.changed = true;
            }
        };
        // After a failure half way, only a full reload helps.
        work(&mut self.store, &mut set)
            .inspect_err(|_| self.transaction = Uuid::nil())
            .map_err(Cause::protocol)
    }
}
