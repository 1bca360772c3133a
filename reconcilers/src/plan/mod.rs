//! The differ, and the ordered plan that it makes. Nothing here knows what the objects are.

mod diff;
mod in_flight;
mod inventory;
mod json;
mod object;
mod order;
mod text;
mod wanted;

pub use diff::{IncrementalDiff, diff};
pub use inventory::{Extension, Inventory, Union};
pub use json::{DesiredDocument, Document, PlanDocument};
pub use object::{Comparison, Context, Object, Owner, Subject};
pub use order::Edges;
pub use text::Style;
pub use wanted::{Want, Wanted};

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use derive_more::Display;
use serde::{Serialize, Serializer};

#[derive(Clone, Debug, PartialEq)]
pub enum Change<O> {
    Add(O),
    /// `from` is the object as observed.
    Update {
        from: O,
        to: O,
    },
    /// It holds the object as observed.
    Remove(O),
}

impl<O> Change<O> {
    pub fn object(&self) -> &O {
        match self {
            Self::Add(object) | Self::Update { to: object, .. } | Self::Remove(object) => object,
        }
    }

    pub fn is_removal(&self) -> bool {
        matches!(self, Self::Remove(_))
    }

    pub fn verb(&self) -> &'static str {
        match self {
            Self::Add(_) => "add",
            Self::Update { .. } => "update",
            Self::Remove(_) => "remove",
        }
    }

    /// Returns the same change to another type of object, if `convert` takes the objects.
    pub fn narrow<'a, T>(&'a self, convert: impl Fn(&'a O) -> Option<T>) -> Option<Change<T>> {
        Some(match self {
            Self::Add(object) => Change::Add(convert(object)?),
            Self::Update { from, to } => Change::Update { from: convert(from)?, to: convert(to)? },
            Self::Remove(object) => Change::Remove(convert(object)?),
        })
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Action<O> {
    pub change: Change<O>,
    pub subject: Subject,
    /// The positions in the plan of the actions that must have succeeded first. All come before this one.
    pub after: Vec<usize>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Plan<O> {
    /// They are in an order that is safe to stop at any point.
    pub actions: Vec<Action<O>>,
    /// These are right, but FRR has missed them. After the actions, each is removed and added again.
    pub repeats: Vec<O>,
    /// These are desired, but not possible yet.
    pub waiting: Vec<Skipped<O>>,
    /// These are ours and not as desired, but are left alone because the desired state is in doubt.
    pub held: Vec<Skipped<O>>,
    /// These are someone else's, in a place where the operator may not expect it.
    pub foreign: Vec<Skipped<O>>,
    /// Why each subject of `actions` and `waiting` is wanted, or no longer wanted.
    pub reasons: BTreeMap<Subject, String>,
    /// The warnings that are printed under the plan. They are finished sentences, which nothing else reads.
    pub notices: Vec<String>,
}

impl<O> Default for Plan<O> {
    fn default() -> Self {
        Self {
            actions: Vec::new(),
            repeats: Vec::new(),
            waiting: Vec::new(),
            held: Vec::new(),
            foreign: Vec::new(),
            reasons: BTreeMap::new(),
            notices: Vec::new(),
        }
    }
}

impl<O> Plan<O> {
    /// Tells whether nothing is left to do, now or later.
    pub fn is_converged(&self) -> bool {
        self.actions.is_empty() && self.waiting.is_empty() && self.held.is_empty()
    }

    pub fn reason(&self, subject: &Subject) -> &str {
        self.reasons.get(subject).map_or("", String::as_str)
    }
}

/// An object that the plan does not act on, and why.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(bound = "O: Serialize + fmt::Display")]
pub struct Skipped<O> {
    pub object: O,
    pub subject: Subject,
    pub why: SkipCause<O>,
}

/// The reason for skipping an object. Whatever needs a waiting object has the same cause.
#[derive(Clone, Debug, Display, PartialEq)]
pub enum SkipCause<O> {
    /// Its backend cannot be read, or is not ready to be written.
    Unavailable(String),
    /// Someone else must create it.
    Awaited(String),
    /// `found` is in its place, and cannot be turned into it.
    #[display("{advice}")]
    Conflict { found: Arc<O>, advice: String },
    #[display("{_0} is in the way and is not ours to replace")]
    InTheWay(Arc<O>),
    /// The desired state may be incomplete or out of date.
    Doubt(String),
    #[display("what replaces it is still waiting")]
    ReplacementWaits,
    #[display("it needs {_0}, which is not desired")]
    NeedsUndesired(String),
    #[display("its dependencies form a cycle; please report this, with a snapshot")]
    Cycle,
    /// It is not desired, but it is not ours to remove.
    Kept(String),
}

impl<O: fmt::Display> Serialize for SkipCause<O> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}
