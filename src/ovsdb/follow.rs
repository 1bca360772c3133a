//! The task behind a client: finds a fit member, follows its monitor and publishes the view.

use std::collections::{BTreeMap, HashMap};
use std::convert::Infallible;
use std::sync::Arc;
use std::time::{Duration, Instant};

use reconcilers::db::{Conditions, Op, Replica, Row, Uuid};
use serde_json::{Value, json};
use tokio::sync::{Notify, mpsc, watch};

use super::client::{Answer, Published};
use super::cluster::Cluster;
use super::decode::{Decoder, Source};
use super::frame::Message;
use super::schema::Shape;
use super::session::{Session, receive};
use super::store::Store;
use super::{Cause, Error, Member, Options, Result, Status, op};
use crate::backoff::Backoff;

const FIRST_RETRY: Duration = Duration::from_millis(20);
/// A connection must last this long to make the next retry a fast one.
const SETTLED: Duration = Duration::from_secs(2);

pub(super) struct Channels<R> {
    pub publish: watch::Sender<Published<R>>,
    pub wake: Arc<Notify>,
    pub wanted: watch::Receiver<Conditions>,
    pub transactions: mpsc::Receiver<(Vec<Op>, Answer)>,
}

pub(super) struct Follower<R> {
    options: Options,
    channels: Channels<R>,
    cluster: Cluster,
    copy: WorkingCopy<R>,
    /// How each member that was tried has failed since the view was last current.
    failures: BTreeMap<String, Error>,
}

/// It is published only when it is whole and current.
#[derive(Default)]
struct WorkingCopy<R> {
    shape: Shape,
    decoder: Decoder,
    store: Store,
    rows: R,
    conditions: Conditions,
    /// The transaction to resume after, under `conditions`. Nil calls for a full reload.
    transaction: Uuid,
    /// Whether `rows` has changed since it was published.
    changed: bool,
}

/// The state of one connection.
struct Link<'a> {
    member: &'a Member,
    session: Session,
    since: Instant,
    loaded: bool,
    /// The request whose reply puts these conditions in force: the monitor, then each change.
    asked: Option<(u64, Conditions)>,
    /// The transaction that was reached while a change of conditions awaited its reply.
    unconfirmed: Uuid,
    lock_request: Option<u64>,
    lock_held: bool,
    sent: HashMap<u64, Answer>,
    /// Outcomes that are held back until the view shows their effect.
    answered: Vec<(Answer, Result<Vec<Value>>)>,
}

impl<R: Replica> Follower<R> {
    pub fn new(options: Options, channels: Channels<R>) -> Self {
        let cluster = Cluster::new(R::LAYOUT.database, &options);
        Self { options, channels, cluster, copy: WorkingCopy::default(), failures: BTreeMap::new() }
    }

    pub async fn run(mut self) {
        let members = self.options.remotes.shuffled();
        let mut backoff = Backoff::new(FIRST_RETRY, self.options.max_backoff.max(FIRST_RETRY));
        let mut failed = 0;
        for member in members.iter().cycle() {
            let Err(cause) = self.follow(member).await;
            let status = self.channels.publish.borrow().status.clone();
            let served_since = status.connected_since.filter(|_| status.error.is_none());
            if served_since.is_some_and(|since| since.elapsed() >= SETTLED) {
                backoff.reset();
            }
            // Losing a member that served is not yet a failed attempt to reach it.
            failed = if served_since.is_some() { 0 } else { failed + 1 };
            self.fail(cause.at(member), failed >= members.len(), None);
            while let Ok((_, answer)) = self.channels.transactions.try_recv() {
                let _ = answer.send(Err(Cause::NotSent.at(member)));
            }
            if failed % members.len() == 0 {
                if failed > 0 {
                    self.cluster.unsettle();
                }
                tokio::time::sleep(backoff.delay()).await;
            }
        }
    }

    async fn follow(&mut self, member: &Member) -> Result<Infallible, Cause> {
        let mut link = self.open(member).await?;
        loop {
            let idle = link.asked.is_none();
            tokio::select! {
                message = receive(&mut link.session.connection, &mut self.cluster) => {
                    self.handle(&mut link, message?)?;
                    self.publish(&mut link)?;
                }
                Ok(()) = self.channels.wanted.changed(), if idle => {
                    let wanted = self.channels.wanted.borrow_and_update().clone();
                    if wanted != self.copy.conditions {
                        let id = link.session.change_conditions(&self.copy.shape, &self.copy.conditions, &wanted);
                        link.asked = Some((id, wanted));
                    }
                }
                Some((ops, answer)) = self.channels.transactions.recv() => {
                    if !self.failures.is_empty() {
                        let _ = answer.send(Err(Cause::NotSent.at(member)));
                    } else if !answer.is_closed() {
                        match link.session.transact(&ops) {
                            Ok(id) => drop(link.sent.insert(id, answer)),
                            Err(cause) => drop(answer.send(Err(cause.at(member)))),
                        }
                    }
                }
            }
        }
    }

    async fn open<'a>(&mut self, member: &'a Member) -> Result<Link<'a>, Cause> {
        let mut session = Session::open(member, &self.options, R::LAYOUT, &mut self.cluster).await?;
        let shape = session.schema.shape(R::LAYOUT).without(self.options.omitted);
        if shape != self.copy.shape {
            self.copy = WorkingCopy { shape, changed: true, ..WorkingCopy::default() };
        }
        // A server resumes on the assumption that the client's rows match the conditions it is given.
        // Newer conditions follow as a change.
        let resume = !self.copy.transaction.is_nil();
        let conditions =
            if resume { self.copy.conditions.clone() } else { self.channels.wanted.borrow().clone() };
        self.channels.wanted.mark_changed();
        let lock_request =
            self.options.lock.as_ref().map(|lock| session.connection.request("lock", json!([lock])));
        let id = session.monitor(&self.copy.shape, &conditions, self.copy.transaction);
        Ok(Link {
            member,
            session,
            since: Instant::now(),
            loaded: false,
            asked: Some((id, conditions)),
            unconfirmed: Uuid::nil(),
            lock_request,
            lock_held: false,
            sent: HashMap::new(),
            answered: Vec::new(),
        })
    }

    fn handle(&mut self, link: &mut Link<'_>, message: Message) -> Result<(), Cause> {
        match message.method() {
            "update3" if link.loaded => {
                self.copy.apply(Source::Update, message)?;
                // This may be the update for new conditions, which comes just before their reply and
                // looks like any other. Until that reply, it is unknown which conditions the rows match.
                if link.asked.is_some() {
                    link.unconfirmed = std::mem::take(&mut self.copy.transaction);
                }
            }
            "locked" => link.lock_held = true,
            "stolen" => link.lock_held = false,
            "" => self.handle_reply(link, message)?,
            _ => {}
        }
        Ok(())
    }

    fn handle_reply(&mut self, link: &mut Link<'_>, message: Message) -> Result<(), Cause> {
        let Ok(id) = message.get::<u64>("id") else { return Ok(()) };
        if let Some(answer) = link.sent.remove(&id) {
            let outcome = message.result().and_then(op::outcome);
            link.answered.push((answer, outcome.map_err(|cause| cause.at(link.member))));
        } else if link.lock_request == Some(id) {
            message.result()?;
            link.lock_held = message.get::<Value>("result")?["locked"] == true;
        } else if let Some((_, conditions)) = link.asked.take_if(|(asked, _)| *asked == id) {
            // Resuming would succeed and be refused the same change again, without ever backing off.
            message.result().inspect_err(|_| self.copy.transaction = Uuid::nil())?;
            if !link.loaded {
                self.copy.apply(Source::MonitorReply, message)?;
                link.loaded = true;
                link.session.connection.start_probing(self.options.probe);
            } else if self.copy.transaction.is_nil() {
                self.copy.transaction = std::mem::take(&mut link.unconfirmed);
            }
            self.copy.changed |= self.copy.conditions != conditions;
            self.copy.conditions = conditions;
        }
        Ok(())
    }

    fn publish(&mut self, link: &mut Link<'_>) -> Result<(), Cause> {
        let status = Status {
            member: Some(link.member.clone()),
            connected_since: Some(link.since),
            last_message: Some(Instant::now()),
            lock_held: link.lock_held,
            ..Status::default()
        };
        if link.asked.is_some() {
            self.update(|published| {
                published.status.last_message = status.last_message;
                let lost_lock = published.status.lock_held && !link.lock_held;
                published.status.lock_held &= link.lock_held;
                lost_lock
            });
            return Ok(());
        }
        match self.copy.store.check_global(R::LAYOUT) {
            Err(cause) if self.options.remotes.members().len() > 1 => return Err(cause),
            // With nowhere else to go, wait here for the row to appear.
            Err(cause) => self.fail(cause.at(link.member), true, Some(status)),
            Ok(()) => {
                if !std::mem::take(&mut self.failures).is_empty() {
                    tracing::info!(database = R::LAYOUT.database, member = %link.member, "database is current");
                }
                self.cluster.settle();
                let changed = std::mem::take(&mut self.copy.changed);
                self.update(|Published { view, status: old }| {
                    if changed {
                        view.rows = self.copy.rows.clone();
                        view.missing.clone_from(&self.copy.shape.missing);
                        if view.conditions != self.copy.conditions {
                            view.conditions = self.copy.conditions.clone();
                        }
                    }
                    let old = std::mem::replace(old, status);
                    view.stale.take().is_some() || changed || old.lock_held != link.lock_held
                });
            }
        }
        for (answer, outcome) in link.answered.drain(..) {
            let _ = answer.send(outcome);
        }
        Ok(())
    }

    /// Marks the view stale. `connected` is the status of a connection that stays open.
    fn fail(&mut self, error: Error, exhausted: bool, connected: Option<Status>) {
        if self.failures.get(&error.place) != Some(&error) {
            tracing::debug!(database = R::LAYOUT.database, %error, "cannot use a database server");
        }
        self.failures.insert(error.place.clone(), error);
        let error = self.failures.values().min_by_key(|error| error.cause.rank()).cloned();
        self.update(|Published { view, status }| {
            let closed = Status { last_message: status.last_message, ..Status::default() };
            let new = Status { error, exhausted, ..connected.unwrap_or(closed) };
            view.stale = new.error.as_ref().map(Error::to_string);
            let old = std::mem::replace(status, new);
            (old.error, old.exhausted, old.lock_held) != (status.error.clone(), exhausted, status.lock_held)
        });
    }

    /// `change` says whether to wake the owner.
    fn update(&self, change: impl FnOnce(&mut Published<R>) -> bool) {
        if self.channels.publish.send_if_modified(change) {
            self.channels.wake.notify_one();
        }
    }
}

impl<R: Replica> WorkingCopy<R> {
    fn apply(&mut self, source: Source, message: Message) -> Result<(), Cause> {
        // After a failure half way, only a full reload helps.
        self.transaction = Uuid::nil();
        let json = message.raw(if source == Source::Update { "params" } else { "result" });
        let changes = self.decoder.decode(&self.shape, source, json).map_err(Cause::protocol)?;
        drop(message);
        let transaction = changes.transaction;
        let set = |table: &str, uuid: Uuid, row: Option<&Row>| {
            if R::LAYOUT.tables.iter().any(|read| read.name == table) {
                self.rows.set(table, uuid, row);
                self.changed = true;
            }
        };
        let whole = source == Source::MonitorReply && !changes.resumed;
        let applied = if whole { self.store.replace(changes, set) } else { self.store.apply(changes, set) };
        applied.map_err(Cause::Protocol)?;
        self.transaction = transaction;
        Ok(())
    }
}
