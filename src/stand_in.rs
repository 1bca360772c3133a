//! Keeps a role's connections served while the role computes.
//!
//! A role is one future, and its connections are tasks of the same single-threaded runtime, so that an update
//! reaches a pass without a switch of threads. Alone, that would leave the servers' probes unanswered during a
//! long pass, and cost the connection and its lock. So the role takes its turns outside the runtime, and when a
//! turn lasts, a second thread runs the tasks until it is over.
//!
//! A task may therefore run at any point of a role's code. A task itself must not compute for long. One that
//! holds a lock for the role gives it up while the role is stuck, with [`unless_stuck`].

use std::cell::RefCell;
use std::io;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::task::{Context, Poll, Wake, Waker};
use std::thread;
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use tokio::runtime::Runtime;
use tokio::sync::{Notify, watch};
use tokio::time::timeout_at;

/// The second thread steps in when a turn has lasted this long. The shortest wait for a server is four times that.
const PATIENCE: Duration = Duration::from_millis(100);

/// A role counts as stuck once it has gone for this long without a break.
pub(crate) const STUCK_AFTER: Duration = Duration::from_secs(60);

static STUCK_ROLES: AtomicUsize = AtomicUsize::new(0);

thread_local! {
    /// On both threads of a role, this tells whether the role is stuck.
    static IS_STUCK: RefCell<Option<watch::Receiver<bool>>> = const { RefCell::new(None) };
}

pub(crate) fn is_any_role_stuck() -> bool {
    STUCK_ROLES.load(Ordering::Relaxed) > 0
}

/// Does a task's work, but does not begin it while the task's role is stuck. If the role gets stuck later, the work
/// is dropped and the result is `None`.
pub(crate) async fn unless_stuck<T>(work: impl Future<Output = T>) -> Option<T> {
    let Some(mut is_stuck) = IS_STUCK.with_borrow(Clone::clone) else { return Some(work.await) };
    let _ = is_stuck.wait_for(|is_stuck| !is_stuck).await;
    tokio::select! {
        biased;
        true = is_stuck.wait_for(|is_stuck| *is_stuck).map(|found| found.is_ok()) => None,
        output = work => Some(output),
    }
}

struct Woken(Notify);

impl Wake for Woken {
    fn wake(self: Arc<Self>) {
        self.0.notify_one();
    }
}

/// Runs a role to its end on a runtime of its own, whose tasks go on while the role is busy.
pub fn run_role<T>(role: impl Future<Output = T>) -> io::Result<T> {
    run_role_within(STUCK_AFTER, role)
}

/// Does the same for a role that counts as stuck after `limit`.
pub fn run_role_within<T>(limit: Duration, role: impl Future<Output = T>) -> io::Result<T> {
    let is_stuck = watch::Sender::new(false);
    IS_STUCK.set(Some(is_stuck.subscribe()));
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let output = thread::scope(|scope| {
        let (runtime, (turn, turns), (_running, stopped)) = (&runtime, watch::channel(None), mpsc::channel());
        let second = thread::Builder::new().name("stand-in".into());
        second.spawn_scoped(scope, move || stand_in(runtime, turns, &stopped, limit, &is_stuck))?;
        Ok(take_turns(runtime, role, &turn))
    });
    // A name look-up that hangs must not hold up the end.
    runtime.shutdown_background();
    output
}

/// Polls the role and runs the tasks in turn. `turn` holds the start of the role's turn, while it has one.
fn take_turns<T>(
    runtime: &Runtime,
    role: impl Future<Output = T>,
    turn: &watch::Sender<Option<Instant>>,
) -> T {
    let _entered = runtime.enter();
    let (mut role, woken) = (pin!(role), Arc::new(Woken(Notify::new())));
    let waker = Waker::from(Arc::clone(&woken));
    loop {
        turn.send_replace(Some(Instant::now()));
        let polled = role.as_mut().poll(&mut Context::from_waker(&waker));
        turn.send_replace(None);
        if let Poll::Ready(output) = polled {
            return output;
        }
        runtime.block_on(async {
            match woken.0.notified().now_or_never() {
                // The role has only yielded, and the tasks must get their turn.
                Some(()) => tokio::task::yield_now().await,
                None => woken.0.notified().await,
            }
        });
    }
}

/// Looks at the role now and then. Being woken for each turn would delay every pass.
fn stand_in(
    runtime: &Runtime,
    mut turns: watch::Receiver<Option<Instant>>,
    stopped: &mpsc::Receiver<()>,
    limit: Duration,
    is_stuck: &watch::Sender<bool>,
) {
    IS_STUCK.set(Some(is_stuck.subscribe()));
    let mut pause = PATIENCE;
    while stopped.recv_timeout(pause) == Err(RecvTimeoutError::Timeout) {
        let turn = *turns.borrow();
        pause = PATIENCE.saturating_sub(turn.map_or(Duration::ZERO, |began| began.elapsed()));
        if let Some(began) = turn.filter(|_| pause.is_zero()) {
            runtime.block_on(async {
                let mut end = pin!(turns.wait_for(|now| *now != turn).map(drop));
                if timeout_at((began + limit).into(), &mut end).await.is_err() {
                    STUCK_ROLES.fetch_add(1, Ordering::Relaxed);
                    is_stuck.send_replace(true);
                    end.await;
                    is_stuck.send_replace(false);
                    STUCK_ROLES.fetch_sub(1, Ordering::Relaxed);
                }
            });
        }
    }
}
