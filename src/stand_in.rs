//! Keeps a role's connections served while the role computes.
//!
//! A role is one future, and its connections are tasks of the same single-threaded runtime, so that an update
//! reaches a pass without a switch of threads. Alone, that would leave the servers' probes unanswered during a
//! long pass, and cost the connection and its lock. So the role takes its turns outside the runtime, and when a
//! turn lasts, a second thread runs the tasks until it is over.
//!
//! A task may therefore run at any point of a role's code. A task itself must not compute for long.

use std::io;
use std::pin::pin;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::{Context, Poll, Wake, Waker};
use std::thread;
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use tokio::runtime::Runtime;
use tokio::sync::{Notify, watch};

/// The second thread steps in when a turn has lasted this long. The shortest wait for a server is four times that.
const PATIENCE: Duration = Duration::from_millis(100);

/// This holds the start of each turn that a second thread is covering.
static LONG_TURNS: Mutex<Vec<Instant>> = Mutex::new(Vec::new());

fn long_turns() -> MutexGuard<'static, Vec<Instant>> {
    LONG_TURNS.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Tells whether a role has been computing, or stuck, for longer than this without a break.
pub(crate) fn is_busy_for(limit: Duration) -> bool {
    long_turns().iter().any(|began| began.elapsed() > limit)
}

struct Woken(Notify);

impl Wake for Woken {
    fn wake(self: Arc<Self>) {
        self.0.notify_one();
    }
}

/// Runs a role to its end on a runtime of its own, whose tasks go on while the role is busy.
pub fn run_role<T>(role: impl Future<Output = T>) -> io::Result<T> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let output = thread::scope(|scope| {
        let (runtime, (turn, turns), (_running, stopped)) = (&runtime, watch::channel(None), mpsc::channel());
        let second = thread::Builder::new().name("stand-in".into());
        second.spawn_scoped(scope, move || stand_in(runtime, turns, &stopped))?;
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
fn stand_in(runtime: &Runtime, mut turns: watch::Receiver<Option<Instant>>, stopped: &mpsc::Receiver<()>) {
    let mut pause = PATIENCE;
    while stopped.recv_timeout(pause) == Err(RecvTimeoutError::Timeout) {
        let turn = *turns.borrow();
        pause = PATIENCE.saturating_sub(turn.map_or(Duration::ZERO, |began| began.elapsed()));
        if let Some(began) = turn.filter(|_| pause.is_zero()) {
            long_turns().push(began);
            let _ = runtime.block_on(turns.wait_for(|now| *now != turn));
            long_turns().retain(|other| *other != began);
        }
    }
}
