//! Logs the faults of the daemon's surroundings, and times those that count only once they last.

use std::convert::Infallible;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use reconcilers::bgp::report::{Fault, FrrView, Problem, Surroundings};

use super::store::StatusStore;
use crate::problem_log::ProblemLog;

const INTERVAL: Duration = Duration::from_secs(1);

pub(super) async fn watch(store: &StatusStore) -> Infallible {
    let (mut surveyed, mut found) = (Weak::new(), Surroundings::default());
    let (mut log, mut fleeting_since) = (ProblemLog::default(), None);
    loop {
        let Some(last_plan) = store.with_node(|node| node.last_plan.clone()) else {
            return std::future::pending().await;
        };
        if let Some(last) = last_plan.filter(|last| !surveyed.ptr_eq(&Arc::downgrade(last))) {
            (surveyed, found) = (Arc::downgrade(&last), last.surroundings());
        }
        let is_there = found.faults.iter().any(Fault::can_be_fleeting);
        fleeting_since = is_there.then(|| fleeting_since.unwrap_or_else(Instant::now));
        let has_lasted = fleeting_since.is_some_and(|since| since.elapsed() >= FrrView::GRACE_PERIOD);
        store.with_node(|node| node.fleeting_fault_has_lasted = has_lasted);
        log.update(
            found.faults.iter().filter(|fault| has_lasted || !fault.can_be_fleeting()).map(Problem::Fault),
        );
        tokio::time::sleep(INTERVAL).await;
    }
}
