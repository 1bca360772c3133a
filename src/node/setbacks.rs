//! When to try a failed change again. This is all that one pass leaves for the next to act on.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use reconcilers::plan::{Change, Object, Plan};
use reconcilers::state::{HostObject, Key};

use crate::backoff::Backoff;

const FIRST_DELAY: Duration = Duration::from_millis(100);
const LONGEST_DELAY: Duration = Duration::from_secs(30);

/// A change that succeeds and is planned again this many passes running does not stick: something
/// undoes it. It is then slowed like a failure, so that the daemon does not spin.
const MOST_REPEATS: u32 = 3;

struct Attempts {
    change: Change<HostObject>,
    successes: u32,
    failures: u32,
    backoff: Backoff,
    not_before: Option<Instant>,
    error: Option<String>,
}

/// By key, and by whether the change is a removal.
#[derive(Default)]
pub(super) struct Setbacks(BTreeMap<(Key, bool), Attempts>);

fn slot(change: &Change<HostObject>) -> (Key, bool) {
    (change.object().key(), change.is_removal())
}

impl Setbacks {
    /// Forgets the changes that are no longer planned.
    pub fn keep_planned(&mut self, plan: &Plan<HostObject>) {
        let mut old = std::mem::take(&mut self.0);
        for action in &plan.actions {
            if old.is_empty() {
                break;
            }
            let slot = slot(&action.change);
            if old.get(&slot).is_some_and(|attempts| attempts.change == action.change) {
                self.0.extend(old.remove_entry(&slot));
            }
        }
    }

    pub fn is_due(&self, change: &Change<HostObject>, now: Instant) -> bool {
        self.0.is_empty()
            || self.0.get(&slot(change)).and_then(|a| a.not_before).is_none_or(|time| time <= now)
    }

    /// Notes an attempt. Returns its result, which is a failure if the change does not stick.
    pub fn record(
        &mut self,
        change: &Change<HostObject>,
        result: Result<(), String>,
        now: Instant,
    ) -> Result<(), String> {
        let attempts = self.0.entry(slot(change)).or_insert_with(|| Attempts {
            change: change.clone(),
            successes: 0,
            failures: 0,
            backoff: Backoff::new(FIRST_DELAY, LONGEST_DELAY),
            not_before: None,
            error: None,
        });
        attempts.successes += u32::from(result.is_ok());
        let result = result.and(if attempts.successes > MOST_REPEATS {
            Err("it was made, but is undone each time; check that ovn-bgp-agent is stopped".to_owned())
        } else {
            Ok(())
        });
        attempts.failures += u32::from(result.is_err());
        attempts.not_before = result.is_err().then(|| now + attempts.backoff.delay());
        attempts.error = result.clone().err();
        result
    }

    /// Why the last attempt at this change failed, if it did.
    pub fn error(&self, change: &Change<HostObject>) -> Option<&str> {
        self.0.get(&slot(change))?.error.as_deref()
    }

    /// The next time after `now` at which a change is due.
    pub fn next_retry(&self, now: Instant) -> Option<Instant> {
        self.0.values().filter_map(|attempts| attempts.not_before).filter(|time| *time > now).min()
    }

    /// The fewest failures that any failing change has had.
    pub fn fewest_failures(&self) -> Option<u32> {
        self.0
            .values()
            .filter(|attempts| attempts.not_before.is_some())
            .map(|attempts| attempts.failures)
            .min()
    }
}

#[cfg(test)]
mod tests {
    use reconcilers::state::Rule;

    use super::*;

    fn add(to: &str) -> Change<HostObject> {
        Change::Add(Rule::new(to.parse().unwrap(), 200).into())
    }

    #[test]
    fn a_failed_change_waits_longer_each_time_and_holds_up_no_other() {
        let (mut setbacks, now, failing) = (Setbacks::default(), Instant::now(), add("192.0.2.1/32"));
        let mut fail = || {
            assert!(setbacks.record(&failing, Err("refused".into()), now).is_err());
            assert!(!setbacks.is_due(&failing, now) && setbacks.is_due(&add("192.0.2.2/32"), now));
            setbacks.next_retry(now).unwrap() - now
        };
        let delays: Vec<_> = (0..20).map(|_| fail()).collect();
        assert!(delays[0] <= FIRST_DELAY && delays[2] > FIRST_DELAY && delays[19] <= LONGEST_DELAY);
        assert!(setbacks.is_due(&failing, now + LONGEST_DELAY));
        setbacks.keep_planned(&Plan::default());
        assert!(setbacks.is_due(&failing, now));
    }

    #[test]
    fn a_change_that_never_sticks_is_slowed_and_reported() {
        let (mut setbacks, now, change) = (Setbacks::default(), Instant::now(), add("192.0.2.1/32"));
        let results: Vec<_> = (0..4).map(|_| setbacks.record(&change, Ok(()), now).is_ok()).collect();
        assert_eq!(results, [true, true, true, false]);
        assert!(!setbacks.is_due(&change, now));
    }
}
