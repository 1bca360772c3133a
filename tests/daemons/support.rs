//! Waits for what a backend reads.

use std::fmt::Debug;

use reconcilers::state::ReadFault;
use testkit::wait::when_woken;
use tokio::sync::Notify;

/// Waits until the backend has read a value for which the condition holds.
pub async fn known<T: Debug>(
    wake: &Notify,
    read: impl Fn() -> Result<T, ReadFault>,
    holds: impl Fn(&T) -> bool,
) -> T {
    let look = || match read() {
        Ok(value) if holds(&value) => Some(value),
        _ => None,
    };
    when_woken(wake, look, || format!("{:#?}", read())).await
}

/// Waits until the backend has failed for this cause, and returns its whole message.
pub async fn failed<T: Debug>(wake: &Notify, read: impl Fn() -> Result<T, ReadFault>, cause: &str) -> String {
    let look = || match read() {
        Err(ReadFault::Failed(why)) if why.contains(cause) => Some(why),
        _ => None,
    };
    when_woken(wake, look, || format!("{:#?}", read())).await
}

#[track_caller]
pub fn assert_all_ok(outcomes: Vec<Result<(), String>>, count: usize) {
    assert_eq!(outcomes, vec![Ok(()); count]);
}
