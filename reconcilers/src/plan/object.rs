//! What the differ needs to know about objects and the world that they live in.

use std::borrow::Cow;
use std::fmt;
use std::sync::Arc;

use derive_more::Display;
use ipnet::IpNet;
use serde::{Serialize, Serializer};

use super::{Action, Edges};

/// Something that a plan can add, change or remove. `Display` gives one line that starts with its kind.
pub trait Object: Clone + PartialEq + fmt::Debug + fmt::Display + Serialize {
    /// The place that an object takes. Where nothing else orders them, objects are added in key order
    /// and removed in the reverse.
    type Key: Clone + Ord + fmt::Debug;

    fn key(&self) -> Self::Key;

    /// Compares `observed`, which has the same key, with this desired object.
    fn compare(&self, observed: &Self) -> Comparison;

    /// Returns what to say while the object is absent, if someone else must create it.
    fn awaited(&self) -> Option<String> {
        None
    }

    /// Returns one line on what an update of `observed` changes, if the object is too large to show twice.
    fn difference(&self, _observed: &Self) -> Option<String> {
        None
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Comparison {
    Satisfied,
    /// It can be changed in place.
    Update,
    /// It can be changed in place, which loses the objects whose [parent](Context::parent) it is.
    Reset,
    /// It must be removed and added again, which loses the objects whose parent it is.
    Recreate,
    /// It only shares the key, and can stay beside the desired object.
    Unrelated,
    /// It is in the way and must not be touched.
    Conflict(String),
}

impl Comparison {
    pub(crate) fn update_unless(satisfied: bool) -> Self {
        if satisfied { Self::Satisfied } else { Self::Update }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Owner {
    /// It is changed to match, and removed when not desired.
    Ours,
    /// It is changed to match, but never removed.
    Shared,
    /// It is never changed.
    Foreign,
    /// It is never changed, and is listed in the plan with this remark.
    ForeignReported(Cow<'static, str>),
}

/// What a group of objects is for: the heading that they get in a plan.
#[derive(Clone, Debug, Display, PartialEq, Eq, PartialOrd, Ord)]
pub enum Subject {
    #[display("node")]
    Node,
    /// A kind and a name, such as `("bridge", "br-ex")`.
    #[display("{_0} {_1}")]
    Named(&'static str, Arc<str>),
    Prefix(IpNet),
}

impl Subject {
    pub fn named(kind: &'static str, name: impl fmt::Display) -> Self {
        Self::Named(kind, name.to_string().into())
    }
}

impl Serialize for Subject {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

/// The judgements that one diff needs and that depend on more than a single object.
pub trait Context<O: Object> {
    fn owner(&self, observed: &O) -> Owner;

    /// Returns why it is not known whether there is an object at `key`.
    fn unreadable(&self, key: &O::Key) -> Option<String>;

    /// Returns why the desired state may be incomplete or out of date. While it is, objects are only added
    /// or repaired: none is removed or given another purpose.
    fn doubt(&self) -> Option<&dyn fmt::Display>;

    /// Returns why this undesired object, of this subject, must stay. By default all stay while there is a doubt.
    fn hold(&self, _observed: &O, _subject: &Subject) -> Option<String> {
        self.doubt().map(ToString::to_string)
    }

    /// Tells whether this update only restores what any desired state would ask for, so is safe under doubt.
    fn is_repair(&self, _observed: &O, _desired: &O) -> bool {
        false
    }

    /// Tells whether this undesired object may go while what should take its place is still waiting.
    fn is_withdrawal(&self, _observed: &O) -> bool {
        false
    }

    /// Lists the desired objects that may rely on this undesired one. It goes only once their needs are met.
    fn relying_on(&self, _observed: &O) -> Vec<O::Key> {
        Vec::new()
    }

    /// Tells whether this undesired object does harm for as long as it stays. Nothing holds its removal back.
    fn is_harmful(&self, _observed: &O) -> bool {
        false
    }

    /// Returns the object whose reset or removal takes this one with it.
    fn parent(&self, _object: &O) -> Option<O::Key> {
        None
    }

    /// Returns the heading for an observed object that is not desired.
    fn subject(&self, observed: &O) -> Subject;

    fn reason(&self, subject: &Subject) -> String;

    /// Returns the order of `actions` that the needs of the desired objects do not give. This is where removals get
    /// theirs.
    fn order(&self, actions: &[Action<O>]) -> Edges;
}
