//! The objects that a plan does not act on.

use std::fmt;
use std::sync::Arc;

use serde::{Serialize, Serializer};

use super::Subject;

/// An object that the plan does not act on, and why.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(bound = "O: Serialize + fmt::Display")]
pub struct Skipped<O> {
    pub object: O,
    pub subject: Subject,
    pub why: SkipCause<O>,
}

/// The reason for skipping an object. Whatever needs a waiting object has the same cause.
#[derive(Clone, Debug, PartialEq)]
pub enum SkipCause<O> {
    /// Its backend cannot be read, or is not ready to be written.
    Unavailable(String),
    /// Someone else must create it.
    Awaited(String),
    /// `found` is in its place, and cannot be turned into it.
    Conflict {
        found: Arc<O>,
        advice: String,
    },
    /// Someone else's object is in its place.
    InTheWay(Arc<O>),
    /// The desired state may be incomplete or out of date.
    Doubt(String),
    ReplacementWaits,
    /// It needs the object at this key, which is not desired. That is a bug.
    NeedsUndesired(String),
    /// The actions depend on each other in a circle. That is a bug.
    Cycle,
    /// It is not desired, but it is not ours to remove.
    Kept(String),
}

impl<O: fmt::Display> fmt::Display for SkipCause<O> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Unavailable(text) | Self::Awaited(text) | Self::Doubt(text) | Self::Kept(text) => {
                f.write_str(text)
            }
            Self::Conflict { advice, .. } => f.write_str(advice),
            Self::InTheWay(other) => write!(f, "{other} is in the way and is not ours to replace"),
            Self::ReplacementWaits => f.write_str("what replaces it is still waiting"),
            Self::NeedsUndesired(key) => write!(f, "it needs {key}, which is not desired"),
            Self::Cycle => f.write_str("its dependencies form a cycle; please report this, with a snapshot"),
        }
    }
}

impl<O: fmt::Display> Serialize for SkipCause<O> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}
