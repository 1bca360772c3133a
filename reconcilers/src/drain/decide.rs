//! Works out the priorities that a drain or an undrain wants, and what it has to leave as it is.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::sync::Arc;

use derive_more::Display;
use itertools::Itertools;
use uuid::Uuid;

use super::cloud::{Cloud, Group, Port, router_subject};
use super::obstacle::{Obstacle, Unfit};
use super::ranking::{Cause, Ranking, Scheme};
use super::tables::INSTANCE_ID;
use crate::plan::{Action, Context, Edges, Owner, Plan, Subject, Wanted, diff};

/// Neutron schedules a gateway on this many chassis at most.
const FULL_GROUP: usize = 5;

#[derive(Clone, Copy, Debug, Display, PartialEq, Eq)]
pub enum Direction {
    #[display("drain")]
    Drain,
    #[display("undrain")]
    Undrain,
}

#[derive(Clone, Debug)]
pub struct Request {
    pub direction: Direction,
    pub chassis: Arc<str>,
    /// A chassis is live if it has confirmed this `nb_cfg`.
    pub live_since: i64,
    /// The ports in the chassis's own Open vSwitch, if the command runs there.
    pub plugged: BTreeSet<Arc<str>>,
}

#[derive(Debug, PartialEq)]
pub struct Decision {
    pub plan: Plan<Ranking>,
    pub obstacles: Vec<Obstacle>,
    /// The groups whose ports are to leave the chassis, or to be on it, once the plan is carried out.
    pub(super) moving: BTreeSet<Uuid>,
}

/// What becomes of one group.
enum Verdict {
    Rank(Ranking, String),
    Leave(Obstacle),
}

struct Decider<'a> {
    cloud: &'a Cloud,
    request: &'a Request,
    /// A group that was made during a drain has no record of it, so any group's record counts for all.
    drained: BTreeSet<&'a Arc<str>>,
    /// The ports of each router's group and of the groups that follow it, which must end up on one chassis.
    families: BTreeMap<Uuid, Vec<&'a Port>>,
}

impl Cloud {
    pub fn decide(&self, request: &Request) -> Decision {
        let decider = Decider::new(self, request);
        let verdicts: BTreeMap<_, _> =
            self.groups.iter().filter_map(|(uuid, group)| Some((*uuid, decider.verdict(group)?))).collect();
        let (mut wanted, mut reasons, mut obstacles) = (Wanted::default(), BTreeMap::new(), Vec::new());
        let mut moving = BTreeSet::new();
        for (uuid, group) in &self.groups {
            let leader = group.leader.and_then(|leader| verdicts.get(&leader));
            let mut ranking = &group.ranking;
            match (verdicts.get(uuid), leader) {
                // External ports must stay with their router, which is the one to be named.
                (_, Some(Verdict::Leave(_))) => continue,
                (Some(Verdict::Leave(obstacle)), _) => {
                    let matters =
                        !obstacle.stays() || decider.family(group).iter().any(|port| port.is_served);
                    obstacles.extend(matters.then(|| obstacle.clone()));
                    continue;
                }
                (Some(Verdict::Rank(new, reason)), _) => {
                    wanted.add(new.clone(), &group.subject, &[]);
                    reasons.insert(group.subject.clone(), reason.clone());
                    ranking = new;
                }
                (None, _) => {}
            }
            if request.direction == Direction::Drain || decider.is_preferred(group, ranking) {
                moving.insert(*uuid);
            }
        }
        if request.direction == Direction::Drain {
            obstacles.extend(decider.immovable());
        }
        // An unfit chassis is the obstacle of every group.
        let obstacles = obstacles.into_iter().unique_by(ToString::to_string).collect();
        let observed = self.groups.values().map(|group| group.ranking.clone()).collect();
        Decision { plan: diff(&wanted, &observed, &Reasons(reasons)), obstacles, moving }
    }

    /// Tells whether the decision rests on a chassis that has yet to confirm [`Request::live_since`].
    pub fn awaits_answers(&self, request: &Request) -> bool {
        self.decide(request) != self.decide(&request.trusting())
    }
}

impl Request {
    /// Returns the same request, with every registered chassis taken to be live.
    pub fn trusting(&self) -> Self {
        Self { live_since: i64::MIN, ..self.clone() }
    }
}

impl<'a> Decider<'a> {
    fn new(cloud: &'a Cloud, request: &'a Request) -> Self {
        let mut new = Self { cloud, request, drained: BTreeSet::new(), families: BTreeMap::new() };
        for (uuid, Group { ranking, ports, leader, .. }) in &cloud.groups {
            new.drained.extend(ranking.chassis().filter(|member| ranking.is_drained(member)));
            new.families.entry(leader.unwrap_or(*uuid)).or_default().extend(ports);
        }
        new
    }

    fn family(&self, group: &Group) -> &[&'a Port] {
        self.families.get(&group.leader.unwrap_or(group.ranking.uuid)).map_or(&[], Vec::as_slice)
    }

    fn is_live(&self, name: &str) -> bool {
        let chassis = self.cloud.chassis.get(name);
        chassis.is_some_and(|it| it.confirmed.is_none_or(|number| number >= self.request.live_since))
    }

    /// Returns why a chassis could not carry the group's packets.
    fn fault(&self, name: &str, group: &Group) -> Option<Unfit> {
        let Some(chassis) = self.cloud.chassis.get(name) else { return Some(Unfit::NotRegistered) };
        // An external port whose network the chassis of the request does not reach either has nothing to lose.
        let own = self.cloud.chassis.get(&self.request.chassis);
        let matters = |port: &Port| port.router.is_some() || own.is_some_and(|own| own.maps(port));
        match self.family(group).iter().find(|port| matters(port) && !chassis.maps(port)) {
            Some(port) => port.physnets.first().cloned().map(Unfit::Unmapped),
            None => (!self.is_live(name)).then_some(Unfit::Silent),
        }
    }

    /// Tells whether OVN would run the group's ports on the chassis of the request, with these priorities.
    fn is_preferred(&self, group: &Group, ranking: &Ranking) -> bool {
        let own = &self.request.chassis;
        ranking.chassis().find(|member| self.is_live(member)) == Some(own) && self.fault(own, group).is_none()
    }

    fn verdict(&self, group: &Group) -> Option<Verdict> {
        // Neutron gives a network that it links to a router the router's priorities, but not the record.
        let mut ranking = group.ranking.clone();
        let leader = group.leader.and_then(|leader| self.cloud.groups.get(&leader));
        let own = &self.request.chassis;
        // Neutron adds a chassis that returns to a router's group even if that is full, but not to a linked group.
        let returns = |it: &Group| it.ranking.is_drained(own) && it.ranking.has(own);
        if self.request.direction == Direction::Undrain && leader.is_some_and(returns) && is_full(&ranking) {
            ranking.seat(own);
        }
        for (chassis, demotion) in leader.iter().flat_map(|leader| &leader.ranking.record) {
            if ranking.has(chassis) {
                ranking.record.entry(chassis.clone()).or_insert(*demotion);
            }
        }
        match self.request.direction {
            Direction::Drain => self.drain(group, ranking),
            Direction::Undrain => self.undrain(group, ranking),
        }
    }

    fn drain(&self, group: &Group, ranking: Ranking) -> Option<Verdict> {
        let own = &self.request.chassis;
        // No port uses the group of a pinned router. Neutron would pin the router anew by its priorities.
        if !ranking.has(own) || self.family(group).is_empty() {
            return None;
        }
        let is_first = ranking.chassis().find(|member| *member == own || self.is_live(member)) == Some(own);
        let is_standby =
            !is_first && self.family(group).iter().all(|port| port.claimed_by.as_ref() != Some(own));
        // Neutron adds a chassis to every router's group, even on a physical network that it does not have.
        if is_standby && matches!(self.fault(own, group), Some(Unfit::Unmapped(_))) {
            return None;
        }
        let others = ranking.chassis().filter(|it| *it != own).unique().sorted_by_key(|it| ranking.cause(it));
        let (mut unfit, mut heir) = (Vec::new(), None);
        for other in others {
            match self.drained.contains(other).then_some(Unfit::Drained).or_else(|| self.fault(other, group))
            {
                Some(why) => unfit.push((other.clone(), why)),
                None => heir = heir.or(Some(other.clone())),
            }
        }
        let Some(heir) = heir else {
            return Some(Verdict::Leave(Obstacle::NoStandby { group: group.subject.clone(), others: unfit }));
        };
        if is_standby {
            return Some(Verdict::Rank(ranking.without_standby(own), format!("{own} is only a standby")));
        }
        // OVN itself skips a member that is not registered.
        let unfit =
            unfit.into_iter().map(|(name, _)| name).filter(|name| self.cloud.chassis.contains_key(name));
        let ranking = ranking.handed_over(own, &heir, &unfit.collect());
        Some(Verdict::Rank(ranking, format!("moves from {own} to {heir}")))
    }

    fn undrain(&self, group: &Group, ranking: Ranking) -> Option<Verdict> {
        let own = &self.request.chassis;
        if !ranking.is_drained(own) {
            return None;
        }
        let is_closed =
            is_full(&ranking) && (ranking.scheme == Scheme::GatewayChassis || group.leader.is_some());
        Some(match (ranking.has(own), self.fault(own, group)) {
            (true, None) => Verdict::Rank(ranking.restored(own), format!("{own} gets its rank back")),
            (false, None) if is_closed => {
                Verdict::Rank(ranking.restored(own), format!("Neutron has no place for {own} here any more"))
            }
            (false, None) => Verdict::Leave(Obstacle::NotMember {
                group: group.subject.clone(),
                key: Cause::Drained.key(own),
            }),
            (_, Some(unfit)) => Verdict::Leave(Obstacle::ChassisUnfit(own.clone(), unfit)),
        })
    }

    /// Lists what the chassis has that belongs to no group.
    fn immovable(&self) -> Vec<Obstacle> {
        let Cloud { nb, sb, chassis, groups } = self.cloud;
        let own = &self.request.chassis;
        let pinned =
            nb.rows("Logical_Router").filter(|(_, row)| row.entry("options", "chassis") == Some(own));
        let mut found = pinned.map(|(_, row)| Obstacle::PinnedRouter(router_subject(row))).collect_vec();
        let grouped: BTreeSet<_> =
            groups.values().flat_map(|it| &it.ports).map(|port| &port.binding).collect();
        // A VM runs on while no database binds its port, as when ovn-controller is stopped.
        let mut unbound: BTreeSet<_> = self.request.plugged.iter().collect();
        for (_, row) in sb.rows("Port_Binding") {
            let Some(port) = row.text("logical_port") else { continue };
            unbound.remove(port);
            let has = |column| chassis.get(own).is_some_and(|own| row.uuids(column).contains(&own.row));
            let is_here = has("chassis") || has("additional_chassis") || self.request.plugged.contains(port);
            found.extend(match row.text("type") {
                _ if !is_here || grouped.contains(port) => None,
                None => {
                    Some(Obstacle::Vm { port: port.clone(), instance: row.external_id(INSTANCE_ID).cloned() })
                }
                // These go with a VM or a pinned router, which is named.
                Some(kind) if ["virtual", "localport", "l3gateway"].contains(&&**kind) => None,
                Some(kind) => Some(Obstacle::Port { port: port.clone(), kind: kind.clone() }),
            });
        }
        found.extend(unbound.into_iter().map(|port| Obstacle::Vm { port: port.clone(), instance: None }));
        found
    }
}

fn is_full(ranking: &Ranking) -> bool {
    ranking.members.len() >= FULL_GROUP
}

/// The groups are Neutron's, so they are changed, but never added or removed.
struct Reasons(BTreeMap<Subject, String>);

impl Context<Ranking> for Reasons {
    fn owner(&self, _: &Ranking) -> Owner {
        Owner::Shared
    }

    fn unreadable(&self, _: &Uuid) -> Option<String> {
        None
    }

    fn doubt(&self) -> Option<&dyn fmt::Display> {
        None
    }

    fn subject(&self, observed: &Ranking) -> Subject {
        Subject::named("group", &observed.name)
    }

    fn reason(&self, subject: &Subject) -> String {
        self.0.get(subject).cloned().unwrap_or_default()
    }

    fn order(&self, _: &[Action<Ranking>]) -> Edges {
        Edges::default()
    }
}
