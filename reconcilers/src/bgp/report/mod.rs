//! The one account of how a node is doing: a state for each address, and a list of problems.
//!
//! `status`, `check`, `explain`, the metrics, readiness and the exit statuses of `plan --check` and `apply` only
//! print a [`Report`], so they cannot disagree. A report borrows its facts and works out nothing until it is
//! asked, so a pass that nobody asks about pays nothing for it.

mod fault;
mod frr_view;
mod kind;
mod problem;
mod progress;
mod proxied;
mod surroundings;

pub use fault::{Fault, MappingFlaw};
pub use frr_view::{FrrView, PlacedAddress, Sighting};
pub use kind::ProblemKind;
pub use problem::{Description, InCheck, InStatus, Problem, StartupStage};
pub use progress::{AddressState, Delay};
pub use proxied::{LostGateway, ProxiedGateway};
pub use surroundings::Surroundings;

use itertools::Itertools;

use self::progress::PlanProgress;
use super::desired::{Desired, via};
use crate::net::IfName;
use crate::plan::{Action, Plan, Subject};
use crate::state::{HostObject, MgmtdLock};

#[derive(Clone, Copy)]
pub struct Report<'a> {
    pub desired: &'a Desired,
    pub plan: &'a Plan<HostObject>,
    /// The positions of the plan's actions whose last attempt failed, each with its error.
    pub errors: &'a [(usize, String)],
    /// What FRR sends. It is `None` if FRR has not been asked, or does not answer.
    pub frr: Option<&'a FrrView>,
    pub mgmtd_lock: Option<MgmtdLock>,
    /// It is `None` if they have not been surveyed.
    pub surroundings: Option<&'a Surroundings>,
}

impl<'a> Report<'a> {
    /// Returns the report of a plan that nobody has tried to carry out, without asking FRR.
    pub fn new(desired: &'a Desired, plan: &'a Plan<HostObject>) -> Self {
        Self { desired, plan, errors: &[], frr: None, mgmtd_lock: None, surroundings: None }
    }

    /// Lists the state of every address that is tied to this node.
    pub fn addresses(self) -> impl Iterator<Item = (Subject, AddressState<'a>)> {
        let failed = self.failures().map(|(action, _)| &action.subject);
        let progress = PlanProgress::new(self.plan, failed).with_needs(&self.desired.objects);
        let held = self.desired.held();
        let held = held
            .map(move |(&(prefix, vni), it)| (self.desired.subject_of(prefix, vni), AddressState::Held(it)));
        let others = self.desired.subjects().map(move |(subject, _, reason)| {
            let state = progress.state(&subject, reason);
            (subject, state)
        });
        others.chain(held)
    }

    pub fn is_announced(self, address: &Subject) -> bool {
        let is_announced = |state| matches!(state, AddressState::Announced | AddressState::Held(_));
        self.addresses().any(|(subject, state)| subject == *address && is_announced(state))
    }

    /// Lists the addresses whose own objects are all on the host, so that FRR can be expected to send them. Some
    /// may still wait for something that they share with others. `bgp_vrf` is the option of that name.
    pub fn placed_addresses(self, bgp_vrf: IfName) -> impl Iterator<Item = PlacedAddress> {
        let progress = PlanProgress::new(self.plan, []);
        self.desired
            .subjects()
            .filter(move |(subject, _, reason)| progress.state(subject, reason).is_placed())
            .map(move |(subject, prefix, reason)| PlacedAddress { subject, prefix, via: reason.via(bgp_vrf) })
            .chain(self.desired.held().map(move |(&(prefix, vni), _)| PlacedAddress {
                subject: self.desired.subject_of(prefix, vni),
                prefix,
                via: via(vni, bgp_vrf),
            }))
    }

    /// Lists the actions whose last attempt failed, each with its error.
    pub fn failures(self) -> impl Iterator<Item = (&'a Action<HostObject>, &'a str)> {
        self.errors.iter().filter_map(|(at, error)| Some((self.plan.actions.get(*at)?, error.as_str())))
    }

    /// Tells whether FRR's configuration is as desired.
    pub fn is_frr_configured(self) -> bool {
        let changed = self.plan.actions.iter().map(|action| action.change.object());
        let mut unfinished = changed.chain(self.plan.waiting.iter().map(|waiting| &waiting.object));
        !unfinished.any(|object| matches!(object, HostObject::Statement(_)))
    }

    /// Tells whether the node is as OVN calls for: nothing is to be done, waits, is held or is not believed.
    pub fn is_converged(self) -> bool {
        self.plan.is_converged()
            && self.desired.mismatch(self.plan).is_none()
            && self.addresses().all(|(_, it)| matches!(it, AddressState::Announced | AddressState::LeftOut))
    }

    pub fn problems(self) -> impl Iterator<Item = Problem<'a>> {
        let Self { desired, plan, .. } = self;
        (desired.mismatch(plan).map(Problem::Mismatch).into_iter())
            .chain(self.input_problems())
            .chain(plan.waiting.iter().map(|waiting| &waiting.why).dedup().map(Problem::ObjectWaits))
            .chain(plan.foreign.iter().map(Problem::Foreign))
            .chain(self.failures().map(|(action, error)| Problem::FailedChange { action, error }))
            .chain(self.mgmtd_lock.map(Problem::MgmtdLocked))
            .chain(self.frr.into_iter().flat_map(FrrView::problems))
            .chain(self.surroundings.into_iter().flat_map(move |it| it.problems(self.frr)))
    }

    /// Lists the problems that are printed under the plan.
    pub(crate) fn input_problems(self) -> impl Iterator<Item = Problem<'a>> {
        let Self { desired, plan, .. } = self;
        let partly_held = desired.mismatch(plan).filter(|_| desired.doubt.is_none());
        partly_held.map(Problem::SomeRemovalsHeld).into_iter().chain(desired.problems())
    }
}

impl Desired {
    fn problems(&self) -> impl Iterator<Item = Problem<'_>> {
        (self.doubt.iter().map(Problem::RemovalsHeld))
            .chain(self.refusals.iter().map(Problem::Annotation))
            .chain(self.notices.iter().map(Problem::Notice))
            .chain(self.waiting().map(|(prefix, reason)| Problem::AddressWaits(*prefix, reason)))
    }

    /// Lists all that keeps this state from being what the operator would expect.
    pub fn warnings(&self) -> impl Iterator<Item = String> {
        self.problems().map(|problem| problem.to_string())
    }
}
