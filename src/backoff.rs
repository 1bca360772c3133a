//! Growing, jittered delays between attempts.

use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};

/// Gives delays between half and all of a bound that doubles each time, so that nodes which failed together do
/// not try again together.
#[derive(Debug)]
pub struct Backoff {
    builder: ExponentialBuilder,
    delays: ExponentialBackoff,
}

impl Backoff {
    pub fn new(first: Duration, limit: Duration) -> Self {
        // The library's jitter can double a delay, so it is given half of each bound.
        let builder = ExponentialBuilder::new().with_min_delay(first / 2).with_max_delay(limit / 2);
        let builder = builder.with_jitter().without_max_times();
        Self { builder, delays: builder.build() }
    }

    pub fn delay(&mut self) -> Duration {
        self.delays.next().unwrap_or_default()
    }

    pub fn reset(&mut self) {
        self.delays = self.builder.build();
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
