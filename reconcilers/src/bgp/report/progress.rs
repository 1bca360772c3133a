//! The state of an address: how far the host has come towards announcing it.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use crate::bgp::desired::Departure;
use crate::bgp::select::{Outcome, Reason, Wait};
use crate::plan::{Object, Plan, SkipCause, Subject, Wanted};
use crate::state::{HostObject, Key};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum AddressState<'a> {
    /// All that it needs is on the host, including FRR's statements.
    Announced,
    /// It stays announced although OVN does not call for it.
    Held(&'a Departure),
    Waiting(Delay<'a>),
    /// The last attempt at one of its own changes failed.
    Failed,
    /// It is not meant to be announced.
    LeftOut,
}

/// What an address waits for.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Delay<'a> {
    /// Its objects cannot be worked out yet.
    Input(&'a Wait),
    OwnObject(Obstacle<'a>),
    /// FRR lacks a statement that would announce it.
    FrrStatement(Obstacle<'a>),
    /// An object that it shares with other addresses, such as its bridge's flow, is not right.
    SharedObject(Obstacle<'a>),
}

/// What keeps an object from being made. It is `None` if the plan has an action that makes it.
type Obstacle<'a> = Option<&'a SkipCause<HostObject>>;

impl AddressState<'_> {
    /// Tells whether the address's own objects are on the host.
    pub(super) fn is_placed(self) -> bool {
        matches!(self, Self::Announced | Self::Waiting(Delay::FrrStatement(_) | Delay::SharedObject(_)))
    }
}

impl fmt::Display for Delay<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match *self {
            Self::Input(wait) => wait.fmt(f),
            Self::FrrStatement(obstacle) => {
                write!(f, "FRR is not configured for it: {}", Self::OwnObject(obstacle))
            }
            Self::OwnObject(Some(cause)) | Self::SharedObject(Some(cause)) => cause.fmt(f),
            Self::OwnObject(None) | Self::SharedObject(None) => {
                f.write_str("its changes, or those that they follow, are not made yet")
            }
        }
    }
}

/// The subjects that a plan has not finished.
pub(super) struct PlanProgress<'a> {
    plan: &'a Plan<HostObject>,
    failed: BTreeSet<&'a Subject>,
    /// The subjects whose objects, or what those need, are not right.
    objects: BTreeMap<&'a Subject, Delay<'a>>,
    /// The subjects whose FRR statements, or what those need, are not right.
    statements: BTreeMap<&'a Subject, Delay<'a>>,
}

/// Lists the desired objects that are not right yet.
fn unfinished(plan: &Plan<HostObject>) -> impl Iterator<Item = (&HostObject, &Subject, Obstacle<'_>)> {
    let writes = plan.actions.iter().filter(|action| !action.change.is_removal());
    let waiting = plan.waiting.iter().map(|waiting| (&waiting.object, &waiting.subject, Some(&waiting.why)));
    writes.map(|action| (action.change.object(), &action.subject, None)).chain(waiting)
}

impl<'a> PlanProgress<'a> {
    pub fn new(plan: &'a Plan<HostObject>, failed: impl IntoIterator<Item = &'a Subject>) -> Self {
        let (mut objects, mut statements) = (BTreeMap::new(), BTreeMap::new());
        for (object, subject, obstacle) in unfinished(plan) {
            objects.insert(subject, Delay::OwnObject(obstacle));
            if matches!(object, HostObject::Statement(_)) {
                statements.insert(subject, Delay::FrrStatement(obstacle));
            }
        }
        Self { plan, failed: failed.into_iter().collect(), objects, statements }
    }

    /// Adds the subjects whose objects are right, but need one that is not. An empty plan makes this free.
    pub fn with_needs(mut self, wanted: &'a Wanted<HostObject>) -> Self {
        let mut unmet: BTreeMap<_, _> =
            unfinished(self.plan).map(|(object, _, obstacle)| (object.key(), obstacle)).collect();
        let mut known = 0;
        while known < unmet.len() {
            known = unmet.len();
            for (key, want) in wanted.iter() {
                let Some(&obstacle) = want.needs.iter().find_map(|need| unmet.get(need)) else { continue };
                unmet.entry(key.clone()).or_insert(obstacle);
                self.objects.entry(&want.subject).or_insert(Delay::SharedObject(obstacle));
                if matches!(key, Key::Statement(_)) {
                    self.statements.entry(&want.subject).or_insert(Delay::SharedObject(obstacle));
                }
            }
        }
        self
    }

    pub fn state(&self, subject: &Subject, reason: &'a Reason) -> AddressState<'a> {
        let statement = || (!self.statements.is_empty()).then(|| self.statements.get(&reason.announcer()))?;
        match (&reason.status, self.objects.get(subject)) {
            (Outcome::LeftOut(_), _) => AddressState::LeftOut,
            (Outcome::Waiting(wait), _) => AddressState::Waiting(Delay::Input(wait)),
            (_, Some(Delay::OwnObject(_))) if self.failed.contains(subject) => AddressState::Failed,
            (_, Some(own @ Delay::OwnObject(_))) => AddressState::Waiting(*own),
            (_, shared) => {
                statement().or(shared).map_or(AddressState::Announced, |it| AddressState::Waiting(*it))
            }
        }
    }
}
