//! The objects that a plan does not act on.

use std::fmt;
use std::sync::Arc;

use derive_more::Display;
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
