//! Waits for a condition, and fails the test if it does not come.

use std::time::{Duration, Instant};

use tokio::sync::Notify;

/// The longest that a test waits for any one thing. Only a test that fails comes near it.
pub const TIMEOUT: Duration = Duration::from_secs(60);

/// Polls until the condition holds. `what` completes the words "gave up waiting until".
#[track_caller]
pub fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let start = Instant::now();
    while !holds() {
        std::thread::sleep(next_pause(what, start));
    }
}

/// Polls as [`eventually`] does, and lets the test's other tasks run in between.
pub async fn eventually_async(what: &str, mut holds: impl FnMut() -> bool) {
    let start = Instant::now();
    while !holds() {
        tokio::time::sleep(next_pause(what, start)).await;
    }
}

/// Returns the pause before the next poll. Many conditions run a program, so it grows with the wait.
#[track_caller]
fn next_pause(what: &str, start: Instant) -> Duration {
    let waited = start.elapsed();
    assert!(waited < TIMEOUT, "gave up waiting until {what}");
    (waited / 8).clamp(Duration::from_millis(5), Duration::from_millis(250))
}

/// Waits until `look` finds something, and looks again only after a notification. So a change that wakes
/// nobody fails the test, with the state that `describe` prints.
pub async fn when_woken<T>(
    wake: &Notify,
    mut look: impl FnMut() -> Option<T>,
    describe: impl Fn() -> String,
) -> T {
    let wait = async {
        loop {
            match look() {
                Some(found) => return found,
                None => wake.notified().await,
            }
        }
    };
    tokio::time::timeout(TIMEOUT, wait).await.unwrap_or_else(|_| panic!("it stays at {}", describe()))
}

/// Takes the pending notification, and returns true if there was one.
pub fn was_woken(wake: &Notify) -> bool {
    std::pin::pin!(wake.notified()).enable()
}
