//! What FRR has been seen to do with each address, and when one that it has missed is to be announced again.
//!
//! Times are durations since any fixed moment of the caller's choice.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use ipnet::IpNet;

use super::problem::Problem;
use super::proxied::LostGateway;
use crate::plan::Subject;
use crate::state::{Advertisement, BgpSession, Filter, Via};

/// How long after FRR was seen to miss an address, or after the last repeat, it is announced again. If three
/// repeats do not help, more will not.
const REPEAT_DELAYS: [Duration; 3] =
    [FrrView::GRACE_PERIOD, Duration::from_secs(60), Duration::from_secs(600)];

/// An address whose own objects are on the host.
#[derive(Clone, Debug, PartialEq)]
pub struct PlacedAddress {
    pub subject: Subject,
    pub prefix: IpNet,
    pub via: Via,
}

/// What FRR last said of one address.
#[derive(Clone, Debug)]
pub struct Sighting {
    pub prefix: IpNet,
    via: Via,
    pub advertisement: Advertisement,
    /// When it began to be advertised, to be filtered, or to be neither.
    pub since: Duration,
    /// FRR was asked again after the grace period, and still did not advertise it.
    has_lasted: bool,
    /// While FRR lacks it although configured to have it: when that was first seen or last acted on, and the
    /// number of repeats so far.
    missing: Option<(Duration, usize)>,
}

/// FRR's sessions and its answers about the addresses. It is cheap to clone.
#[derive(Clone, Debug)]
pub struct FrrView {
    pub sessions: Vec<BgpSession>,
    pub lost_gateways: Vec<LostGateway>,
    sightings: im::OrdMap<Subject, Sighting>,
    grace_period: Duration,
}

impl FrrView {
    /// How long a daemon lets an address go unadvertised before that is a problem. A shorter gap is BGP at work.
    pub const GRACE_PERIOD: Duration = Duration::from_secs(10);

    /// A command that asks only once has no grace period.
    pub fn new(sessions: Vec<BgpSession>, grace_period: Duration) -> Self {
        Self { sessions, lost_gateways: Vec::new(), sightings: im::OrdMap::new(), grace_period }
    }

    /// Forgets every address but these.
    pub fn retain(&mut self, addresses: &[PlacedAddress]) {
        let kept: BTreeSet<_> = addresses.iter().map(|address| &address.subject).collect();
        let gone: Vec<_> = self.sightings.keys().filter(|subject| !kept.contains(subject)).cloned().collect();
        gone.iter().for_each(|subject| drop(self.sightings.remove(subject)));
    }

    /// Notes FRR's answer. Returns true if FRR has missed the address for so long that its announcement is due
    /// to be repeated, and counts that repeat. Time in which FRR was not `configured` as desired does not count.
    pub fn record(
        &mut self,
        address: &PlacedAddress,
        advertisement: Advertisement,
        configured: bool,
        now: Duration,
    ) -> bool {
        let PlacedAddress { ref subject, prefix, via } = *address;
        let (old, is_sent) = (self.sightings.get(subject), advertisement.is_sent());
        if is_sent && old.is_some_and(|old| old.advertisement == advertisement && old.via == via) {
            // Leaving it alone keeps the map shared with its clones.
            return false;
        }
        let class = |it: &Advertisement| (it.is_sent(), it.is_as_meant());
        let since =
            old.filter(|old| class(&old.advertisement) == class(&advertisement)).map_or(now, |old| old.since);
        let (last, repeats) = old.and_then(|old| old.missing).unwrap_or((now, 0));
        let is_missing = configured && advertisement == Advertisement::Missing;
        let is_due = is_missing && REPEAT_DELAYS.get(repeats).is_some_and(|delay| now >= last + *delay);
        let missing = is_missing.then_some(if is_due { (now, repeats + 1) } else { (last, repeats) });
        let has_lasted = !is_sent && now >= since + self.grace_period;
        self.sightings
            .insert(subject.clone(), Sighting { prefix, via, advertisement, since, has_lasted, missing });
        is_due
    }

    /// Tells whether the address is advertised, or has been filtered for the whole grace period. Until then, it may
    /// only have been on its way through a policy.
    pub fn is_settled(&self, address: &Subject) -> bool {
        let sighting = self.sightings.get(address);
        sighting
            .is_some_and(|it| it.advertisement.is_sent() || it.has_lasted && it.advertisement.is_as_meant())
    }

    /// Counts the addresses that reach at least one peer.
    pub fn advertised(&self) -> usize {
        self.sightings.values().filter(|sighting| sighting.advertisement.is_sent()).count()
    }

    /// Lists the addresses that a fault has kept from every peer for the whole grace period.
    pub fn unadvertised(&self) -> impl Iterator<Item = (&Subject, &Sighting)> {
        self.sightings.iter().filter(|(_, it)| it.has_lasted && !it.advertisement.is_as_meant())
    }

    /// Lists the addresses that the operator's policy or an aggregate holds back.
    pub fn filtered(&self) -> impl Iterator<Item = (&Subject, &Sighting, &Filter)> {
        self.sightings.iter().filter_map(|(subject, it)| Some((subject, it, it.advertisement.filter()?)))
    }

    pub fn established(&self) -> impl Iterator<Item = &BgpSession> {
        self.sessions.iter().filter(|session| session.is_established())
    }

    pub fn problems(&self) -> Vec<Problem<'_>> {
        let down = self.sessions.iter().filter(|session| !session.is_established());
        let down: BTreeSet<_> = down.map(|session| (session.peer.as_str(), session.state.as_str())).collect();
        let is_last = self.established().next().is_none();
        let mut problems: Vec<_> =
            down.iter().map(|&(peer, state)| Problem::PeerDown { peer, state, is_last }).collect();
        problems.extend(self.lost_gateways.iter().map(Problem::LostGateway));
        if is_last {
            problems.push(if down.is_empty() {
                Problem::NoBgpNeighbour
            } else {
                Problem::NoBgpSession(down)
            });
            return problems;
        }

        let without_policy = self.sessions.iter().filter(|session| session.lacks_policy);
        let without_policy: BTreeSet<_> = without_policy.map(|session| session.peer.as_str()).collect();
        let (mut by_cause, mut by_peer) = (BTreeMap::<_, Vec<_>>::new(), BTreeMap::<_, Vec<_>>::new());
        for (subject, Sighting { prefix, via, advertisement, has_lasted, .. }) in &self.sightings {
            if let Advertisement::To(reached) = advertisement {
                let sessions =
                    self.sessions.iter().filter(|it| it.vrf == "default" && it.can_carry(*prefix, *via));
                for session in
                    sessions.filter(|it| !reached.contains(&it.peer) && !without_policy.contains(&*it.peer))
                {
                    by_peer.entry(session.peer.as_str()).or_default().push(subject);
                }
            } else if *has_lasted && !advertisement.is_as_meant() {
                by_cause.entry(advertisement).or_default().push(subject);
            }
        }
        problems.extend((!without_policy.is_empty()).then_some(Problem::NoOutboundPolicy(without_policy)));
        problems.extend(
            by_cause.into_iter().map(|(cause, addresses)| Problem::NotAdvertised { addresses, cause }),
        );
        let is_kept_back = |it: &Sighting| {
            it.has_lasted && it.advertisement.is_as_meant() && it.advertisement.peers().is_empty()
        };
        if !self.sightings.is_empty() && self.sightings.values().all(is_kept_back) {
            problems.push(Problem::AllFiltered(self.sightings.len()));
        }
        problems.extend(by_peer.into_iter().map(|(peer, addresses)| Problem::NotSentTo { addresses, peer }));
        problems
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::net::IfName;

    fn address() -> PlacedAddress {
        let prefix = "192.0.2.1/32".parse().unwrap();
        PlacedAddress { subject: Subject::Prefix(prefix), prefix, via: Via::Leak(IfName::literal("bgp-vrf")) }
    }

    /// Returns the seconds, within an hour of rounds, at which a repeat is due.
    fn repeats(answer: impl Fn(u64) -> (Advertisement, bool)) -> Vec<u64> {
        let mut view = FrrView::new(Vec::new(), FrrView::GRACE_PERIOD);
        let is_due = |second: &u64| {
            let (advertisement, configured) = answer(*second);
            view.record(&address(), advertisement, configured, Duration::from_secs(*second))
        };
        (0..3600).step_by(2).filter(is_due).collect()
    }

    #[test]
    fn an_address_that_frr_keeps_missing_is_announced_again_three_times() {
        assert_eq!(repeats(|_| (Advertisement::Missing, true)), [10, 70, 670]);
    }

    #[test]
    fn time_before_frr_is_configured_does_not_count() {
        assert_eq!(repeats(|second| (Advertisement::Missing, second >= 100)), [110, 170, 770]);
    }

    fn filtered() -> Advertisement {
        Advertisement::Filtered(Filter::Community("no-export"))
    }

    #[test]
    fn an_address_that_frr_has_or_filters_is_never_disturbed() {
        assert_eq!(repeats(|_| (Advertisement::PolicyRequired, true)), [0; 0]);
        assert_eq!(repeats(|_| (filtered(), true)), [0; 0]);
    }

    #[test]
    fn a_fault_after_a_filter_has_a_grace_period_of_its_own() {
        let mut view = FrrView::new(Vec::new(), FrrView::GRACE_PERIOD);
        let answers =
            [(0, filtered()), (20, filtered()), (22, Advertisement::Missing), (32, Advertisement::Missing)];
        let seen = answers.map(|(second, answer)| {
            view.record(&address(), answer, true, Duration::from_secs(second));
            (view.filtered().count(), view.is_settled(&address().subject), view.unadvertised().count())
        });
        assert_eq!(seen, [(1, false, 0), (1, true, 0), (0, false, 0), (0, false, 1)]);
    }

    #[test]
    fn a_gap_counts_once_it_is_seen_to_outlast_the_grace_period_whatever_its_causes() {
        let mut view = FrrView::new(Vec::new(), FrrView::GRACE_PERIOD);
        let sent = || Advertisement::To(vec!["leaf".into()]);
        let (missing, barred) = (|| Advertisement::Missing, || Advertisement::PolicyRequired);
        let answers =
            [(0, sent()), (20, missing()), (29, barred()), (30, barred()), (31, sent()), (32, missing())];
        let gaps = answers.map(|(second, answer)| {
            view.record(&address(), answer, true, Duration::from_secs(second));
            view.unadvertised().count()
        });
        assert_eq!(gaps, [0, 0, 0, 1, 0, 0]);
    }
}
