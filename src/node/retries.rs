//! Decides when to try a failed change again. This is all that one pass leaves for the next to act on.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::time::{Duration, Instant};

use reconcilers::plan::{Change, Object, Plan};
use reconcilers::state::{HostObject, Key};

use crate::backoff::Backoff;

const FIRST_DELAY: Duration = Duration::from_millis(100);
const MAX_DELAY: Duration = Duration::from_secs(30);

/// A change that is planned again this soon after it was made has been undone. Its next attempt never waits
/// longer than this, since the cause may be a link that has now stopped flapping.
const UNDO_WINDOW: Duration = Duration::from_secs(2);

/// A change that is undone this many times running is slowed like a failure, so that the daemon does not spin.
const MAX_UNDONE: u32 = 3;

/// How many successes each pass begins to watch. This keeps a large plan cheap. If another program keeps
/// undoing more objects than these, later passes watch the rest.
const MAX_NEWLY_WATCHED: usize = 64;

struct RetryState {
    change: Change<HostObject>,
    successes: u32,
    failures: u32,
    /// When it was made, until it is planned again.
    made: Option<Instant>,
    backoff: Backoff,
    not_before: Option<Instant>,
    error: Option<String>,
}

impl RetryState {
    /// Tells whether this is the same change. What undoes one may leave something else in its place each time.
    fn concerns(&self, change: &Change<HostObject>) -> bool {
        self.change == *change || self.successes > 0 && self.change.object() == change.object()
    }
}

#[derive(Default)]
pub(super) struct Retries {
    /// They are filed by the object's key, and by whether the change is a removal.
    attempts: BTreeMap<(Key, bool), RetryState>,
    newly_watched: usize,
}

fn retry_key(change: &Change<HostObject>) -> (Key, bool) {
    (change.object().key(), change.is_removal())
}

impl Retries {
    /// Forgets the changes that have stuck, and those that are no longer called for.
    pub fn keep_planned(&mut self, plan: &Plan<HostObject>, now: Instant) {
        self.newly_watched = 0;
        let mut old = std::mem::take(&mut self.attempts);
        old.retain(|_, attempts| attempts.made.is_none_or(|made| now < made + UNDO_WINDOW));
        for action in &plan.actions {
            if old.is_empty() {
                break;
            }
            let retry_key = retry_key(&action.change);
            // It is we who undo this one, as when a port goes up and down.
            if let Some(reversed) = old.get_mut(&(retry_key.0.clone(), !retry_key.1)) {
                reversed.made = None;
            }
            if let Some(attempts) =
                old.remove(&retry_key).filter(|attempts| attempts.concerns(&action.change))
            {
                self.attempts.insert(retry_key, RetryState { made: None, ..attempts });
            }
        }
        self.attempts.extend(old.into_iter().filter(|(_, attempts)| attempts.made.is_some()));
    }

    pub fn is_due(&self, change: &Change<HostObject>, now: Instant) -> bool {
        self.attempts.is_empty()
            || self.attempts.get(&retry_key(change)).and_then(|a| a.not_before).is_none_or(|time| time <= now)
    }

    /// Notes an attempt. Returns its result, which is a failure if the change does not stick.
    pub fn record(
        &mut self,
        change: &Change<HostObject>,
        mut result: Result<(), String>,
        now: Instant,
    ) -> Result<(), String> {
        let is_made = result.is_ok();
        let attempts = match self.attempts.entry(retry_key(change)) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(_) if is_made && self.newly_watched == MAX_NEWLY_WATCHED => return result,
            Entry::Vacant(place) => {
                self.newly_watched += usize::from(is_made);
                place.insert(RetryState {
                    change: change.clone(),
                    successes: 0,
                    failures: 0,
                    made: None,
                    backoff: Backoff::new(FIRST_DELAY, MAX_DELAY),
                    not_before: None,
                    error: None,
                })
            }
        };
        attempts.successes += u32::from(is_made);
        attempts.made = is_made.then_some(now);
        if is_made && attempts.successes > MAX_UNDONE {
            result = Err("it was made, but is undone each time; check that ovn-bgp-agent is stopped".into());
        }
        let longest = if is_made { UNDO_WINDOW } else { MAX_DELAY };
        attempts.failures += u32::from(result.is_err());
        attempts.not_before = result.is_err().then(|| now + attempts.backoff.delay().min(longest));
        attempts.error = result.clone().err();
        result
    }

    /// Returns why the last attempt at this change failed, if it did.
    pub fn error(&self, change: &Change<HostObject>) -> Option<&str> {
        self.attempts.get(&retry_key(change))?.error.as_deref()
    }

    /// Returns the next time after `now` at which a change is due.
    pub fn next_retry(&self, now: Instant) -> Option<Instant> {
        self.attempts.values().filter_map(|attempts| attempts.not_before).filter(|time| *time > now).min()
    }

    /// Returns the fewest failures that any failing change has had.
    pub fn fewest_failures(&self) -> Option<u32> {
        let failing = self.attempts.values().filter(|attempts| attempts.not_before.is_some());
        failing.map(|attempts| attempts.failures).min()
    }
}

#[cfg(test)]
mod tests {
    use reconcilers::plan::{Action, Subject};
    use reconcilers::state::Rule;

    use super::*;

    fn add(to: &str) -> Change<HostObject> {
        Change::Add(Rule::new(to.parse().unwrap(), 200).into())
    }

    #[test]
    fn a_failed_change_waits_longer_each_time_and_holds_up_no_other() {
        let (mut retries, now, failing) = (Retries::default(), Instant::now(), add("192.0.2.1/32"));
        let mut fail = || {
            assert!(retries.record(&failing, Err("refused".into()), now).is_err());
            assert!(!retries.is_due(&failing, now) && retries.is_due(&add("192.0.2.2/32"), now));
            retries.next_retry(now).unwrap() - now
        };
        let delays: Vec<_> = (0..20).map(|_| fail()).collect();
        assert!(delays[0] <= FIRST_DELAY && delays[2] > FIRST_DELAY && delays[19] <= MAX_DELAY);
        assert!(retries.is_due(&failing, now + MAX_DELAY));
        retries.keep_planned(&Plan::default(), now);
        assert!(retries.is_due(&failing, now));
    }

    /// Plans the changes, makes those that are due, and returns how many count as made.
    fn pass(retries: &mut Retries, changes: &[Change<HostObject>], now: Instant) -> usize {
        let action =
            |change: &Change<_>| Action { change: change.clone(), subject: Subject::Node, after: vec![] };
        retries.keep_planned(&Plan { actions: changes.iter().map(action).collect(), ..Plan::default() }, now);
        let made =
            |change: &&Change<_>| retries.is_due(change, now) && retries.record(change, Ok(()), now).is_ok();
        changes.iter().filter(made).count()
    }

    fn removal(to: &str) -> Change<HostObject> {
        Change::Remove(add(to).object().clone())
    }

    #[test]
    fn a_change_that_never_sticks_is_slowed_and_reported_even_with_clean_passes_between() {
        for clean_passes in 0..3 {
            let (mut retries, now, changes) = (Retries::default(), Instant::now(), [add("192.0.2.1/32")]);
            let made = [(); 4].map(|()| {
                (0..clean_passes).for_each(|_| assert_eq!(pass(&mut retries, &[], now), 0));
                pass(&mut retries, &changes, now)
            });
            assert_eq!(made, [1, 1, 1, 0]);
            assert!(!retries.is_due(&changes[0], now) && retries.error(&changes[0]).is_some());
        }
    }

    #[test]
    fn an_object_that_is_made_anew_in_each_pass_is_slowed_too() {
        let (mut retries, now) = (Retries::default(), Instant::now());
        let changes = [removal("192.0.2.1/32"), add("192.0.2.1/32")];
        assert_eq!([(); 4].map(|()| pass(&mut retries, &changes, now)), [2, 2, 2, 0]);
    }

    #[test]
    fn a_long_fight_stays_slow_but_delays_the_last_repair_little() {
        let (mut retries, mut now, changes) = (Retries::default(), Instant::now(), [add("192.0.2.1/32")]);
        let (start, mut made) = (now, 0);
        for _ in 0..50 {
            made += pass(&mut retries, &changes, now);
            pass(&mut retries, &changes, now);
            let next = retries.next_retry(now).unwrap_or(now);
            assert!(next - now <= UNDO_WINDOW);
            now = next;
        }
        assert!(made <= 3 && now - start > 40 * UNDO_WINDOW);
    }

    #[test]
    fn neither_a_flapping_port_nor_damage_now_and_then_is_a_fight() {
        let (mut retries, mut now, to) = (Retries::default(), Instant::now(), "192.0.2.1/32");
        for _ in 0..10 {
            assert_eq!(pass(&mut retries, &[add(to)], now) + pass(&mut retries, &[removal(to)], now), 2);
        }
        for _ in 0..10 {
            assert_eq!(pass(&mut retries, &[add(to)], now), 1);
            now += UNDO_WINDOW;
        }
    }

    #[test]
    fn a_large_plan_leaves_little_behind_and_a_fight_over_all_of_it_still_ends() {
        let (mut retries, now) = (Retries::default(), Instant::now());
        let changes: Vec<_> = (0..250).map(|n| add(&format!("192.0.2.{n}/32"))).collect();
        assert_eq!(pass(&mut retries, &changes, now), 250);
        assert_eq!(retries.attempts.len(), MAX_NEWLY_WATCHED);
        assert_eq!([(); 7].map(|()| pass(&mut retries, &changes, now)).last(), Some(&0));
        pass(&mut retries, &[], now + UNDO_WINDOW);
        assert!(retries.attempts.is_empty());
    }
}
