//! Collects what is desired and observed for some load balancers, and gives the differ its context.

use std::collections::{BTreeMap, BTreeSet};

use itertools::iproduct;
use uuid::Uuid;

use super::{Backend, LbKey, LbObject, LbProblem, LbWarning, MemberState, UnknownObject};
use crate::lb::believed::Obstacle;
use crate::lb::read::Inputs;
use crate::openstack::{ObjectKind, Protocol};
use crate::plan::{
    self, Action, Context, DesiredDocument, Edges, Inventory, Object, Owner, Plan, SkipCause, Skipped,
    Subject, Wanted,
};

/// The daemon's unit of work. Planning one has a cost that does not depend on the others.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Job {
    Balancer(Uuid),
    /// Removes the monitor ports of a subnet that no load balancer uses.
    Subnet(Uuid),
}

impl Job {
    /// Returns the jobs that follow an audit. Together they cover the plan of everything.
    pub fn all(inputs: &Inputs) -> impl Iterator<Item = Self> {
        let subnets = inputs.api.monitor_ports.keys().copied().map(Self::Subnet);
        inputs.balancers().into_iter().map(Self::Balancer).chain(subnets)
    }
}

pub fn plan_all(inputs: &Inputs) -> Plan<LbObject> {
    Planner::of_all(inputs).plan()
}

/// Returns what the plan keeps although Octavia does not know it.
pub fn unknown_to_octavia(plan: &Plan<LbObject>) -> impl Iterator<Item = &UnknownObject> {
    plan.held.iter().filter_map(|held| held.object.try_as_unknown_ref())
}

pub(crate) fn balancer_subject(id: Uuid) -> Subject {
    Subject::named("load balancer", id)
}

/// What a plan is for.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Mode {
    Usual,
    /// An operator has asked for the removal of what Octavia does not know.
    Prune,
    /// An operator has asked for rows that ovn-octavia-provider can manage.
    HandBack,
}

pub struct Planner<'a> {
    pub(crate) inputs: &'a Inputs,
    pub(crate) wanted: Wanted<LbObject>,
    observed: Inventory<LbObject>,
    pub(crate) warnings: Vec<LbProblem>,
    pub(crate) mode: Mode,
    /// The objects that stay although Octavia does not know them.
    pub(crate) unknown: Vec<UnknownObject>,
    /// The rows that no client can reach, by load balancer and protocol.
    pub(crate) unreachable: BTreeSet<(Uuid, Protocol)>,
    /// The load balancers that admit fewer clients than their `allowed_cidrs` do.
    pub(crate) closed_ranges: BTreeSet<Uuid>,
    pub(crate) member_states: BTreeMap<Uuid, MemberState>,
    /// The members that are in `vips`.
    pub(crate) listed_members: BTreeSet<Uuid>,
    /// The subject that objects are being added to.
    subject: Subject,
    subjects: BTreeMap<LbKey, Subject>,
    reasons: BTreeMap<Subject, String>,
    /// Subjects whose rows wait, so that nothing which the old rows use may go.
    pub(crate) held_subjects: BTreeSet<Subject>,
}

impl<'a> Planner<'a> {
    pub fn new(inputs: &'a Inputs, jobs: impl IntoIterator<Item = Job>, prune: bool) -> Self {
        Self::in_mode(inputs, jobs, if prune { Mode::Prune } else { Mode::Usual })
    }

    pub(crate) fn in_mode(inputs: &'a Inputs, jobs: impl IntoIterator<Item = Job>, mode: Mode) -> Self {
        let mut planner = Self {
            inputs,
            wanted: Wanted::default(),
            observed: Inventory::default(),
            warnings: Vec::new(),
            mode,
            unknown: Vec::new(),
            unreachable: BTreeSet::new(),
            closed_ranges: BTreeSet::new(),
            member_states: BTreeMap::new(),
            listed_members: BTreeSet::new(),
            subject: Subject::Node,
            subjects: BTreeMap::new(),
            reasons: BTreeMap::new(),
            held_subjects: BTreeSet::new(),
        };
        for job in jobs {
            match job {
                Job::Balancer(id) => planner.balancer(id),
                Job::Subnet(id) => planner.unused_monitor_ports(id),
            }
        }
        planner
    }

    pub fn of_all(inputs: &'a Inputs) -> Self {
        Self::new(inputs, Job::all(inputs), false)
    }

    pub(crate) fn prunes(&self) -> bool {
        self.mode == Mode::Prune
    }

    pub fn plan(&self) -> Plan<LbObject> {
        let mut plan = plan::diff(&self.wanted, &self.observed, self);
        plan.notices = self.warnings.iter().map(LbProblem::to_string).collect();
        plan.held.extend(self.unknown.iter().map(|it| Skipped {
            object: LbObject::Unknown(it.clone()),
            subject: balancer_subject(it.balancer),
            why: SkipCause::Kept(it.cause()),
        }));
        plan
    }

    /// Returns whether the plan changes with time alone, because a member has yet to pass its first probes.
    pub fn awaits_probes(&self) -> bool {
        self.member_states.values().any(|state| *state == MemberState::Starting)
    }

    pub(crate) fn all_warnings(&self) -> impl Iterator<Item = String> {
        self.warnings.iter().map(LbProblem::to_string).chain(self.unknown.iter().map(UnknownObject::sentence))
    }

    /// Returns the desired state, grouped by load balancer.
    pub fn to_text(&self) -> String {
        let describe =
            |it: &LbObject| it.awaited().map_or_else(|| it.to_string(), |why| format!("waiting: {why}"));
        self.wanted.to_text([], |subject| self.reason(subject), describe, self.all_warnings())
    }

    pub fn to_json(&self) -> DesiredDocument {
        self.wanted.to_json(self.all_warnings())
    }

    pub(crate) fn begin_subject(&mut self, subject: Subject, reason: String) {
        self.reasons.insert(subject.clone(), reason);
        self.subject = subject;
    }

    pub(crate) fn want(&mut self, object: LbObject, needs: &[LbKey]) -> LbKey {
        self.wanted.add(object, &self.subject, needs)
    }

    pub(crate) fn wait(&mut self, balancer: Uuid, name: &'static str, why: Obstacle) -> LbKey {
        self.want(LbObject::Prerequisite { balancer, name, why }, &[])
    }

    /// Notes that an object exists. Ports and NAT rows are shared among load balancers, and count once.
    pub(crate) fn observe(&mut self, object: LbObject) {
        self.subjects.entry(object.key()).or_insert_with(|| self.subject.clone());
        if !self.observed.get(&object.key()).contains(&object) {
            self.observed.insert(object);
        }
    }

    pub(crate) fn warn(&mut self, warning: LbWarning) {
        let is_own = |it: &&LbProblem| matches!(it, LbProblem::Warning(of, _) if *of == self.subject);
        let problem = LbProblem::Warning(self.subject.clone(), warning);
        // The rows of one load balancer can have a fault in common.
        if !self.warnings.iter().rev().take_while(is_own).any(|known| *known == problem) {
            self.warnings.push(problem);
        }
    }
}

/// Only what is ours, and surely known, is ever observed: the rest never reaches the differ.
impl Context<LbObject> for Planner<'_> {
    fn owner(&self, observed: &LbObject) -> Owner {
        match observed {
            LbObject::Row(_) | LbObject::Check(_) | LbObject::Attachment(_) => Owner::Ours,
            LbObject::Port(_) | LbObject::PortGroup(_) => Owner::Ours,
            LbObject::Nat(_) | LbObject::Refresh { .. } | LbObject::Status(_) => Owner::Shared,
            LbObject::Prerequisite { .. } | LbObject::Unknown { .. } => Owner::Shared,
        }
    }

    fn unreadable(&self, _: &LbKey) -> Option<String> {
        None
    }

    fn doubt(&self) -> Option<&dyn std::fmt::Display> {
        None
    }

    fn is_withdrawal(&self, observed: &LbObject) -> bool {
        !self.held_subjects.contains(&self.subject(observed))
    }

    fn subject(&self, observed: &LbObject) -> Subject {
        self.subjects.get(&observed.key()).cloned().unwrap_or(Subject::Node)
    }

    fn reason(&self, subject: &Subject) -> String {
        self.reasons.get(subject).cloned().unwrap_or_default()
    }

    /// Puts the rows first, then the release of what they no longer use, and then the report, which ends with
    /// the load balancer itself.
    fn order(&self, actions: &[Action<LbObject>]) -> Edges {
        let mut stages = BTreeMap::<&Subject, [Vec<usize>; 5]>::new();
        for (at, Action { change, subject, .. }) in actions.iter().enumerate() {
            let stage = match change.object() {
                LbObject::Port(_) if !change.is_removal() => continue,
                LbObject::Status(status) if status.provisioning.is_none() => 4,
                LbObject::Status(status) if status.of == ObjectKind::Balancer => 3,
                LbObject::Status(_) => 2,
                other => usize::from(Backend::of(other) == Backend::Neutron),
            };
            stages.entry(subject).or_default()[stage].push(at);
        }
        let mut edges = Edges::default();
        for [rows, releases, children, balancer, health] in stages.values() {
            let later = [(rows, releases), (rows, children), (rows, balancer), (rows, health)];
            let last = [(releases, children), (releases, balancer), (children, balancer), (health, balancer)];
            for (first, then) in later.into_iter().chain(last) {
                edges.extend(iproduct!(first.iter().copied(), then.iter().copied()));
            }
        }
        edges
    }
}
