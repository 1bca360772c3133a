//! Growing, jittered delays between attempts.

use std::time::Duration;

#[derive(Clone, Debug)]
pub struct Backoff {
    first: Duration,
    limit: Duration,
    next: Duration,
}

impl Backoff {
    pub fn new(first: Duration, limit: Duration) -> Self {
        Self { first, limit, next: first }
    }

    /// Between half and all of a bound that doubles each time, so that nodes which failed together do
    /// not try again together.
    pub fn delay(&mut self) -> Duration {
        let bound = self.next.min(self.limit);
        self.next = bound.saturating_mul(2);
        bound.mul_f64(0.5 + fastrand::f64() / 2.0)
    }

    pub fn reset(&mut self) {
        self.next = self.first;
    }
}

#[test]
fn delays_double_up_to_the_limit_and_vary() {
    let mut backoff = Backoff::new(Duration::from_secs(1), Duration::from_secs(8));
    let delays = [1, 2, 4, 8, 8, 8].map(|bound| (Duration::from_secs(bound), backoff.delay()));
    assert!(delays.iter().all(|(bound, delay)| (*bound / 2..=*bound).contains(delay)), "{delays:?}");
    assert!(delays[3] != delays[4] || delays[4] != delays[5]);
    backoff.reset();
    assert!(backoff.delay() <= Duration::from_secs(1));
}
