//! A task that keeps a copy of what a local daemon holds, and writes changes to it.

use std::convert::Infallible;
use std::io::{self, ErrorKind};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use nix::unistd::{Gid, Group, Uid, User};
use reconcilers::plan::Change;
use reconcilers::state::ReadFault;
use tokio::sync::{Notify, mpsc, oneshot, watch};

use crate::backoff::Backoff;
use crate::missing_mount;

/// A daemon that owes an answer may stay silent for this long.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(10);

/// What was last read from a backend, or why nothing could be.
pub type Reading<T> = Result<T, ReadFault>;

/// One result for each change, in their order.
pub type Outcomes = Vec<Result<(), String>>;

/// A connection to the daemon. It is not used again after an error.
pub trait DaemonConnection: Sized + Send + 'static {
    type Endpoint: Send + Sync;
    type State: Clone + PartialEq + Send + Sync;
    type Object: Send + Sync;

    fn open(endpoint: &Self::Endpoint) -> impl Future<Output = io::Result<Self>> + Send;

    fn read(&mut self) -> impl Future<Output = io::Result<Self::State>> + Send;

    /// Sends the changes. One that the daemon refuses is an outcome, not an error.
    fn write(
        &mut self,
        changes: &[Change<Self::Object>],
    ) -> impl Future<Output = io::Result<Outcomes>> + Send;

    /// Waits until it is time to read again. This must be safe to cancel.
    fn wait_until_stale(&mut self) -> impl Future<Output = io::Result<()>> + Send;

    /// Checks that a change which the daemon accepted shows in what was read afterwards.
    fn confirm(state: &Self::State, change: &Change<Self::Object>) -> Result<(), String>;

    fn describe_error(endpoint: &Self::Endpoint, error: &io::Error) -> String;
}

/// Changes, and where their outcomes are awaited.
type Batch<O> = (Vec<Change<O>>, oneshot::Sender<Outcomes>);

/// A handle on the task, which ends with the last handle.
pub struct BackendTask<S: DaemonConnection> {
    reading: watch::Receiver<Reading<S::State>>,
    requests: mpsc::Sender<Batch<S::Object>>,
    audit: Arc<Notify>,
}

impl<S: DaemonConnection> Clone for BackendTask<S> {
    fn clone(&self) -> Self {
        Self { reading: self.reading.clone(), requests: self.requests.clone(), audit: self.audit.clone() }
    }
}

impl<S: DaemonConnection> BackendTask<S> {
    /// Starts the task. `wake` is notified when [`Self::reading`] changes.
    pub(crate) fn start(endpoint: S::Endpoint, wake: Arc<Notify>) -> Self {
        let (published, reading) = watch::channel(Err(ReadFault::Loading));
        let (requests, queue) = mpsc::channel(16);
        let audit = Arc::new(Notify::new());
        let mut task =
            Task::<S> { endpoint, published: published.clone(), queue, audit: audit.clone(), wake };
        tokio::spawn(async move {
            tokio::select! {
                () = published.closed() => {}
                never = task.run() => match never {},
            }
        });
        Self { reading, requests, audit }
    }

    pub fn reading(&self) -> Reading<S::State> {
        self.reading.borrow().clone()
    }

    /// Makes the changes in order, and returns an outcome for each once [`Self::reading`] reflects them.
    pub async fn apply(&self, changes: Vec<Change<S::Object>>) -> Outcomes {
        let count = changes.len();
        let (reply, outcomes) = oneshot::channel();
        // A request that cannot be sent is dropped, which fails the wait below.
        let _ = self.requests.send((changes, reply)).await;
        outcomes.await.unwrap_or_else(|_| vec![Err("the program is stopping".to_owned()); count])
    }

    /// Has the daemon read again soon.
    pub fn audit(&self) {
        self.audit.notify_one();
    }
}

struct Task<S: DaemonConnection> {
    endpoint: S::Endpoint,
    published: watch::Sender<Reading<S::State>>,
    queue: mpsc::Receiver<Batch<S::Object>>,
    audit: Arc<Notify>,
    wake: Arc<Notify>,
}

impl<S: DaemonConnection> Task<S> {
    async fn run(&mut self) -> Infallible {
        let mut backoff = Backoff::new(Duration::from_millis(20), Duration::from_millis(500));
        loop {
            let mut current = None;
            let Err(error) = self.serve(&mut backoff, &mut current).await;
            let why = S::describe_error(&self.endpoint, &error);
            self.publish(Err(ReadFault::Failed(why.clone())));
            let mut retry = std::pin::pin!(tokio::time::sleep(backoff.delay()));
            loop {
                if let Some((changes, reply)) = current.take() {
                    let _ = reply.send(vec![Err(why.clone()); changes.len()]);
                }
                tokio::select! {
                    biased;
                    Some(request) = self.queue.recv() => current = Some(request),
                    () = &mut retry => break,
                }
            }
        }
    }

    /// Runs one connection until it fails. `current` is the request that was under way then.
    async fn serve(
        &mut self,
        backoff: &mut Backoff,
        current: &mut Option<Batch<S::Object>>,
    ) -> io::Result<Infallible> {
        let mut connection = S::open(&self.endpoint).await?;
        loop {
            let outcomes = match current {
                Some((changes, _)) => connection.write(changes).await?,
                None => Vec::new(),
            };
            let state = connection.read().await?;
            self.publish(Ok(state.clone()));
            backoff.reset();
            if let Some((changes, reply)) = current.take() {
                let confirmed = outcomes.into_iter().zip(&changes);
                let confirmed = confirmed.map(|(outcome, change)| outcome.and(S::confirm(&state, change)));
                let _ = reply.send(confirmed.collect());
            }
            tokio::select! {
                waited = connection.wait_until_stale() => waited?,
                Some(request) = self.queue.recv() => *current = Some(request),
                () = self.audit.notified() => {}
            }
        }
    }

    fn publish(&self, reading: Reading<S::State>) {
        if *self.published.borrow() != reading {
            drop(self.published.send_replace(reading));
            self.wake.notify_one();
        }
    }
}

/// Gives up on a step of I/O when the daemon hangs.
pub async fn with_timeout<T>(step: impl Future<Output = io::Result<T>>) -> io::Result<T> {
    tokio::time::timeout(ANSWER_TIMEOUT, step).await.unwrap_or_else(|_| Err(ErrorKind::TimedOut.into()))
}

/// Names the socket, the cause and the way out. `if_absent` is the advice for when nothing listens.
pub fn describe_error(daemon: &str, socket: &Path, error: &io::Error, if_absent: &str) -> String {
    let cause = match error.kind() {
        ErrorKind::NotFound => {
            format!("there is no such socket: {if_absent}{}", missing_mount::advice(socket))
        }
        ErrorKind::ConnectionRefused => format!("nothing listens there: {if_absent}"),
        ErrorKind::PermissionDenied => {
            format!("permission denied: run as root{}", other_permitted_users(socket))
        }
        // Connecting would block once the queue of a daemon that accepts nothing is full.
        ErrorKind::TimedOut | ErrorKind::WouldBlock => {
            format!("no answer in {} seconds: restart {daemon} if it hangs", ANSWER_TIMEOUT.as_secs())
        }
        ErrorKind::UnexpectedEof | ErrorKind::ConnectionReset | ErrorKind::BrokenPipe => {
            format!("it closed the connection: {if_absent}")
        }
        _ => error.to_string(),
    };
    format!("cannot use {daemon} at {}: {cause}", socket.display())
}

/// Names who besides root may use the socket. If the socket is out of sight, it goes by the directory that hides
/// it.
fn other_permitted_users(socket: &Path) -> String {
    let Some(file) = socket.ancestors().find_map(|path| path.metadata().ok()) else {
        return String::new();
    };
    let group_needs = if file.is_dir() { 0o010 } else { 0o020 };
    if file.mode() & group_needs != 0 {
        let group = Group::from_gid(Gid::from_raw(file.gid())).ok().flatten();
        format!(" or as a member of group {}", group.map_or(file.gid().to_string(), |group| group.name))
    } else if file.uid() != 0 {
        let user = User::from_uid(Uid::from_raw(file.uid())).ok().flatten();
        format!(" or as user {}", user.map_or(file.uid().to_string(), |user| user.name))
    } else {
        String::new()
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::PermissionsExt;

    use super::*;

    #[test]
    fn denied_permission_names_the_group_only_if_joining_it_helps() {
        let socket = tempfile::NamedTempFile::new().unwrap();
        let advice = |mode| {
            socket.as_file().set_permissions(PermissionsExt::from_mode(mode)).unwrap();
            describe_error("bgpd", socket.path(), &ErrorKind::PermissionDenied.into(), "start it")
        };
        let group = Group::from_gid(Gid::effective()).unwrap().unwrap().name;
        let start = format!("cannot use bgpd at {}: permission denied: run as root", socket.path().display());
        assert_eq!(advice(0o770), format!("{start} or as a member of group {group}"));
        assert!(advice(0o750).starts_with(&start) && !advice(0o750).contains("group"));
    }
}
