//! Finds out whether the daemon still works. A stuck thread calls for a restart; an unreachable source does not.

use std::convert::Infallible;
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use tokio::runtime::Handle;
use tokio::time::{sleep, timeout};

use super::StatusStore;
use crate::stand_in::{STUCK_AFTER, is_any_role_stuck};

const THREAD_TIMEOUT: Duration = Duration::from_secs(5);

static THREADS: Mutex<Vec<(&'static str, Handle)>> = Mutex::new(Vec::new());

/// Makes the daemon's health depend on the calling thread running its tasks. A later thread of the same name
/// takes its place.
pub(crate) fn watch_this_thread(name: &'static str) {
    let mut threads = THREADS.lock().unwrap_or_else(PoisonError::into_inner);
    threads.retain(|(other, _)| *other != name);
    threads.extend(Handle::try_current().map(|handle| (name, handle)));
}

/// Counts the live tasks of the watched threads and the calling one.
pub(super) fn tasks() -> usize {
    let threads = THREADS.lock().unwrap_or_else(PoisonError::into_inner);
    let handles = threads.iter().map(|(_, handle)| handle.clone()).chain(Handle::try_current());
    handles.map(|handle| handle.metrics().num_alive_tasks()).sum()
}

/// Keeps the status's word on what is stuck current, so that a question need not wait for a stuck thread.
pub(super) async fn watch(store: &StatusStore) -> Infallible {
    loop {
        let what = stuck(store).await;
        store.facts().stuck = what;
        sleep(THREAD_TIMEOUT).await;
    }
}

/// Returns the name of a thread or pass that is stuck, if there is one.
pub(super) async fn stuck(store: &StatusStore) -> Option<&'static str> {
    let threads = THREADS.lock().unwrap_or_else(PoisonError::into_inner).clone();
    for (name, thread) in threads {
        // A thread that has ended answers at once, with an error.
        if timeout(THREAD_TIMEOUT, thread.spawn(async {})).await.is_err() {
            return Some(name);
        }
    }
    let is_pass_late = store.facts().pass_started.is_some_and(|started| started.elapsed() > STUCK_AFTER);
    (is_pass_late || is_any_role_stuck()).then_some("a pass")
}

#[tokio::test]
async fn a_blocked_thread_and_an_endless_pass_are_noticed() {
    let store = StatusStore::new(true, false);
    let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
    let entered = runtime.enter();
    watch_this_thread("the idle thread");
    drop(entered);
    assert_eq!(stuck(&store).await, Some("the idle thread"));
    runtime.shutdown_background();
    assert_eq!(stuck(&store).await, None);

    store.begin_pass(std::time::Instant::now() - STUCK_AFTER * 2);
    assert_eq!(stuck(&store).await, Some("a pass"));
    assert_eq!(store.status().stuck, None);
    assert!(timeout(Duration::from_millis(1), watch(&store)).await.is_err());
    assert_eq!(store.status().stuck.as_deref(), Some("a pass"));
}
