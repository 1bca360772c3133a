//! Compares the addresses that are in place with what FRR advertises, and asks for repairs.
//!
//! Each round reads the sessions, which is cheap, and looks up the addresses that are not known to be
//! advertised. The others are looked up again when a session or its count of prefixes changes, and at
//! each audit.

use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::sync::Arc;
use std::time::{Duration, Instant};

use ipnet::IpNet;
use reconcilers::plan::Subject;
use reconcilers::state::{Advertisement, BgpSession, HostObject};
use tokio::time::sleep;

use super::document::{Bgp, Gap, now};
use super::node::Standing;
use super::store::{FrrAccess, LastPlan, StatusStore};
use crate::frr::BgpdQuery;
use crate::problem_log::ProblemLog;

const ROUND: Duration = Duration::from_secs(2);
const FIRST_ROUND: Duration = Duration::from_millis(200);
/// A shorter gap is BGP at work.
const LASTING: Duration = Duration::from_secs(10);
/// How long after FRR was seen to miss an address it is announced again. If that does not help, a route
/// map is the likelier cause.
const REPAIRS: [Duration; 3] = [LASTING, Duration::from_secs(60), Duration::from_secs(600)];
/// After looking up addresses, bgpd is left alone for this many times as long, up to a limit.
const RESTRAINT: u32 = 100;
const LONGEST_REST: Duration = Duration::from_secs(30);

struct Finding {
    advertisement: Advertisement,
    /// Since when it has been advertised, or not.
    since: Instant,
    seen: Instant,
    /// Since when FRR has lacked it, though configured to have it, and the repairs since.
    missing: Option<(Instant, usize)>,
}

impl Finding {
    fn new(advertisement: Advertisement, now: Instant) -> Self {
        Self { advertisement, since: now, seen: now, missing: None }
    }

    fn is_advertised(&self) -> bool {
        matches!(self.advertisement, Advertisement::To(_))
    }

    fn update(&mut self, advertisement: Advertisement, configured: bool, now: Instant) {
        let was_advertised = self.is_advertised();
        let is_missing = configured && advertisement == Advertisement::Missing;
        self.missing = is_missing.then(|| self.missing.unwrap_or((now, 0)));
        (self.advertisement, self.seen) = (advertisement, now);
        if was_advertised != self.is_advertised() {
            self.since = now;
        }
    }

    fn take_repair(&mut self, now: Instant) -> bool {
        let Some((since, repairs)) = &mut self.missing else { return false };
        let is_due = REPAIRS.get(*repairs).is_some_and(|delay| now >= *since + *delay);
        if is_due {
            (*since, *repairs) = (now, *repairs + 1);
        }
        is_due
    }
}

#[derive(Default)]
struct Watcher {
    console: Option<BgpdQuery>,
    findings: BTreeMap<(Subject, IpNet), Finding>,
    /// When every address was last looked up, and the sessions then.
    surveyed: Option<(Instant, Vec<BgpSession>)>,
    /// No look-up comes before this, unless a session has come or gone.
    rest_until: Option<Instant>,
    /// The problems that have been logged, and since when there have been any.
    logged: ProblemLog,
    troubled_since: Option<Instant>,
}

pub(super) async fn watch(store: &StatusStore) -> Infallible {
    let mut watcher = Watcher::default();
    loop {
        let Some(facts) = store.with_node(|node| node.outlook.clone().zip(node.frr.clone())) else {
            return std::future::pending().await;
        };
        let Some((outlook, frr)) = facts else {
            sleep(FIRST_ROUND).await;
            continue;
        };
        let bgp = watcher.round(&outlook, &frr).await;
        drop(outlook);
        match &bgp {
            Ok(bgp) => watcher.log(bgp),
            Err(_) => watcher = Watcher { logged: watcher.logged, ..Watcher::default() },
        }
        store.with_node(|node| {
            node.bgp = Some(bgp.map(Arc::new));
            node.sources();
        });
        sleep(ROUND).await;
    }
}

impl Watcher {
    async fn round(&mut self, outlook: &LastPlan, frr: &FrrAccess) -> Result<Bgp, String> {
        let mut console = match self.console.take() {
            Some(console) if console.is_in(&frr.dir) => console,
            _ => BgpdQuery::open(&frr.dir).await?,
        };
        let sessions = console.sessions().await?;
        let in_place = outlook.standings().filter_map(|(subject, standing)| match standing {
            Standing::Announced(prefix, via) | Standing::Unconfigured(prefix, via, _) => {
                Some(((subject, prefix), via))
            }
            _ => None,
        });
        let in_place: BTreeMap<_, _> = in_place.collect();
        self.findings.retain(|address, _| in_place.contains_key(address));

        let started = Instant::now();
        let established = |sessions: &[BgpSession]| -> Vec<_> {
            let up = sessions.iter().filter(|session| session.is_established());
            up.map(|session| (session.peer.clone(), session.family.clone())).collect()
        };
        let peers = established(&sessions);
        let peers_changed = self.surveyed.as_ref().is_none_or(|(_, before)| established(before) != peers);
        if peers_changed || self.rest_until.is_none_or(|time| time <= started) {
            let is_outdated =
                |(time, before): &(Instant, _)| *before != sessions || time.elapsed() > frr.audit;
            let survey = self.surveyed.as_ref().is_none_or(is_outdated);
            let to_do = outlook.plan.actions.iter().map(|action| action.change.object());
            let mut to_do = to_do.chain(outlook.plan.waiting.iter().map(|waiting| &waiting.object));
            let configured = !to_do.any(|object| matches!(object, HostObject::Statement(_)));
            let mut missed = Vec::new();
            for (address, via) in in_place {
                if !survey && self.findings.get(&address).is_some_and(Finding::is_advertised) {
                    continue;
                }
                let (subject, prefix) = address.clone();
                let found = if peers.is_empty() {
                    via.without_peer(prefix)
                } else {
                    console.advertisement(prefix, via, &sessions).await?
                };
                let new = || Finding::new(found.clone(), started);
                let finding = self.findings.entry(address).or_insert_with(new);
                finding.update(found, configured, started);
                missed.extend(finding.take_repair(started).then_some(subject));
            }
            if !missed.is_empty() {
                // If the loop is too busy to take it, the next attempt will do.
                let _ = frr.repairs.try_send(missed);
            }
            if survey {
                self.surveyed = Some((started, sessions.clone()));
            }
            self.rest_until = Some(started + (started.elapsed() * RESTRAINT).min(LONGEST_REST));
        }
        self.console = Some(console);
        Ok(self.summary(sessions, started))
    }

    fn summary(&self, sessions: Vec<BgpSession>, checked: Instant) -> Bgp {
        let gaps = self.findings.iter().filter(|(_, finding)| !finding.is_advertised());
        let lasting = gaps.filter(|(_, finding)| finding.seen.duration_since(finding.since) >= LASTING);
        let gap = |((subject, prefix), finding): (&(Subject, IpNet), &Finding)| Gap {
            subject: subject.to_string(),
            prefix: *prefix,
            since: now().saturating_sub(checked.duration_since(finding.since).as_secs()),
            why: finding.advertisement.to_string(),
        };
        Bgp {
            checked: now(),
            sessions,
            advertised: self.findings.values().filter(|finding| finding.is_advertised()).count(),
            not_advertised: lasting.map(gap).collect(),
        }
    }

    /// Sessions take a moment to come up, so their absence is logged only once it lasts.
    fn log(&mut self, bgp: &Bgp) {
        let problems: BTreeSet<_> = bgp.problems().into_iter().map(|problem| problem.text).collect();
        self.troubled_since =
            (!problems.is_empty()).then(|| self.troubled_since.unwrap_or_else(Instant::now));
        if bgp.not_advertised.is_empty() && self.troubled_since.is_some_and(|time| time.elapsed() < LASTING) {
            return;
        }
        self.logged.update(problems.iter());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The seconds, within an hour of rounds, at which a repair is asked for.
    fn repairs(found: impl Fn(u64) -> (Advertisement, bool)) -> Vec<u64> {
        let start = Instant::now();
        let mut finding = Finding::new(Advertisement::Missing, start);
        let is_repaired = |second: &u64| {
            let (now, (advertisement, configured)) = (start + Duration::from_secs(*second), found(*second));
            finding.update(advertisement, configured, now);
            finding.take_repair(now)
        };
        (0..3600).step_by(2).filter(is_repaired).collect()
    }

    #[test]
    fn an_address_that_frr_keeps_missing_is_announced_again_three_times() {
        assert_eq!(repairs(|_| (Advertisement::Missing, true)), [10, 70, 670]);
    }

    #[test]
    fn time_before_frr_is_configured_does_not_count() {
        assert_eq!(repairs(|second| (Advertisement::Missing, second >= 100)), [110, 170, 770]);
    }

    #[test]
    fn an_address_that_frr_has_is_never_disturbed() {
        assert_eq!(repairs(|_| (Advertisement::Filtered, true)), [0; 0]);
    }
}
