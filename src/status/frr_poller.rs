//! Asks FRR what it does with the addresses that are in place. It writes nothing.
//!
//! Each round reads the sessions, which is cheap, and looks up the addresses that are not known to be
//! advertised or filtered. The others are looked up again when a session or its count of prefixes changes, and at
//! each audit.

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use reconcilers::bgp::report::{FrrView, InStatus, PlacedAddress, ProxiedGateway};
use reconcilers::state::BgpSession;
use tokio::time::sleep;

use super::document::unix_time;
use super::node::FrrAnswer;
use super::store::{FrrAccess, StatusStore};
use crate::frr::BgpdQuery;
use crate::lost_gateways::lost_gateways;
use crate::problem_log::ProblemLog;

const POLL_INTERVAL: Duration = Duration::from_secs(2);
const FIRST_PASS_POLL_INTERVAL: Duration = Duration::from_millis(200);
/// After looking up addresses, bgpd is left alone for this many times as long, up to a limit.
const POLL_PAUSE_FACTOR: u32 = 100;
const MAX_POLL_PAUSE: Duration = Duration::from_secs(30);
/// Look-ups that take longer than their number explains have met a bgpd that was busy for a moment. That must not
/// leave a small node blind for half a minute.
const MAX_POLL_PAUSE_PER_ADDRESS: Duration = Duration::from_millis(30);

/// What one round leaves for the next. It is forgotten when FRR does not answer.
struct Poller {
    query: Option<BgpdQuery>,
    /// The times in `view` count from this.
    origin: Instant,
    view: FrrView,
    /// When every address was last looked up, and the sessions then.
    last_survey: Option<(Instant, Vec<BgpSession>)>,
    /// No look-up comes before this, unless a session has come or gone.
    pause_until: Instant,
    problems_since: Option<Instant>,
}

pub(super) async fn poll(store: &StatusStore) -> Infallible {
    let (mut poller, mut log) = (Poller::new(), ProblemLog::default());
    let (mut gateways, mut gateways_of) = (BTreeSet::new(), Weak::new());
    loop {
        let Some(last_plan) = store.with_node(|node| node.last_plan.clone()) else {
            return std::future::pending().await;
        };
        let access = store.facts().frr_access.clone();
        let Some((last, access)) = last_plan.zip(access) else {
            sleep(FIRST_PASS_POLL_INTERVAL).await;
            continue;
        };
        let report = last.report(None);
        let (addresses, configured) =
            (report.placed_addresses(last.bgp_vrf).collect(), report.is_frr_configured());
        if !gateways_of.ptr_eq(&Arc::downgrade(&last)) {
            (gateways, gateways_of) =
                (ProxiedGateway::all(&last.snapshot, &last.desired), Arc::downgrade(&last));
        }
        drop(last);
        let answer = poller.round(addresses, &gateways, configured, &access).await;
        match answer {
            Ok(_) => poller.log(&mut log),
            Err(_) => poller = Poller::new(),
        }
        store.set_frr_answer(answer);
        sleep(POLL_INTERVAL).await;
    }
}

fn established(sessions: &[BgpSession]) -> impl Iterator<Item = (&str, &str)> {
    let up = sessions.iter().filter(|session| session.is_established());
    up.map(|session| (&*session.peer, &*session.family))
}

/// Returns the pause after look-ups that `took` this long, on a node with this many addresses.
fn pause(took: Duration, addresses: usize) -> Duration {
    let limit = MAX_POLL_PAUSE_PER_ADDRESS.saturating_mul(addresses.try_into().unwrap_or(u32::MAX));
    (took * POLL_PAUSE_FACTOR).min(limit).min(MAX_POLL_PAUSE)
}

impl Poller {
    fn new() -> Self {
        let (origin, view) = (Instant::now(), FrrView::new(Vec::new(), FrrView::GRACE_PERIOD));
        Self { query: None, origin, view, last_survey: None, pause_until: origin, problems_since: None }
    }

    async fn round(
        &mut self,
        addresses: Vec<PlacedAddress>,
        gateways: &BTreeSet<ProxiedGateway>,
        configured: bool,
        access: &FrrAccess,
    ) -> Result<FrrAnswer, String> {
        let mut query = match self.query.take() {
            Some(query) if query.is_in(&access.dir) => query,
            _ => BgpdQuery::open(&access.dir).await?,
        };
        let sessions = query.sessions().await?;
        let (started, last_survey) = (Instant::now(), self.last_survey.as_ref());
        let asked_at = started - self.origin;
        self.view.retain(&addresses);

        let peers_changed =
            last_survey.is_none_or(|(_, before)| established(before).ne(established(&sessions)));
        if peers_changed || self.pause_until <= started {
            let is_survey = last_survey
                .is_none_or(|(time, before)| *before != sessions || time.elapsed() > access.audit_interval);
            let (mut missed, count) = (Vec::new(), addresses.len());
            for address in addresses {
                if !is_survey && self.view.is_settled(&address.subject) {
                    continue;
                }
                let advertisement = match established(&sessions).next() {
                    Some(_) => query.advertisement(address.prefix, address.via, &sessions).await?,
                    None => address.via.without_peer(address.prefix),
                };
                if self.view.record(&address, advertisement, configured, asked_at) {
                    missed.push(address.subject);
                }
            }
            if !missed.is_empty() {
                // If the loop is too busy to take these, the next repeat will do.
                let _ = access.missed.try_send(missed);
            }
            if is_survey {
                self.last_survey = Some((started, sessions.clone()));
            }
            self.pause_until = started + pause(started.elapsed(), count);
        }
        self.view.lost_gateways = lost_gateways(gateways, &mut query).await?;
        (self.query, self.view.sessions) = (Some(query), sessions);
        Ok(FrrAnswer { view: self.view.clone(), asked_at, checked: unix_time() })
    }

    /// Logs what keeps the node from being ready. Sessions take a moment to come up, so their absence is logged
    /// only once it lasts.
    fn log(&mut self, log: &mut ProblemLog) {
        let mut problems = self.view.problems();
        problems.retain(|problem| matches!(problem.describe().status, InStatus::NotReady(_)));
        self.problems_since =
            (!problems.is_empty()).then(|| self.problems_since.unwrap_or_else(Instant::now));
        let is_recent = self.problems_since.is_some_and(|time| time.elapsed() < FrrView::GRACE_PERIOD);
        if !is_recent || self.view.unadvertised().next().is_some() {
            log.update(problems.into_iter());
        }
    }
}

#[test]
fn only_a_node_with_many_addresses_pauses_for_long_after_slow_look_ups() {
    let slow = Duration::from_secs(1);
    assert!(pause(slow, 50) < POLL_INTERVAL);
    assert_eq!(pause(slow, 5000), MAX_POLL_PAUSE);
    assert_eq!(pause(Duration::from_millis(50), 5000), Duration::from_secs(5));
}
