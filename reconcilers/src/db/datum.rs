//! The value of one column.

use std::sync::Arc;

use uuid::Uuid;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Atom {
    Integer(i64),
    Boolean(bool),
    Text(Arc<str>),
    Uuid(Uuid),
}

impl Atom {
    pub fn text(&self) -> Option<&Arc<str>> {
        if let Self::Text(text) = self { Some(text) } else { None }
    }

    pub fn uuid(&self) -> Option<Uuid> {
        if let Self::Uuid(uuid) = self { Some(*uuid) } else { None }
    }
}

impl From<&str> for Atom {
    fn from(text: &str) -> Self {
        Self::Text(text.into())
    }
}

/// Each value has one form only, so that `==` means what it says: build it with [`Datum::set`],
/// [`Datum::refs`] or [`Datum::map`].
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Datum {
    /// An empty set or map.
    #[default]
    Empty,
    /// A scalar, or a set of one.
    One(Atom),
    /// Two or more atoms other than UUIDs, sorted.
    Set(Arc<[Atom]>),
    /// Two or more UUIDs. Persistent, so that a change to a switch's ports does not copy them all.
    Refs(im::OrdSet<Uuid>),
    /// One or more pairs, sorted by key.
    Map(Arc<[(Atom, Atom)]>),
}

impl Datum {
    pub fn set(atoms: impl IntoIterator<Item = Atom>) -> Self {
        let mut atoms: Vec<Atom> = atoms.into_iter().collect();
        atoms.sort();
        atoms.dedup();
        match atoms.as_slice() {
            [] => Self::Empty,
            [one] => Self::One(one.clone()),
            [Atom::Uuid(_), ..] => Self::Refs(atoms.iter().filter_map(Atom::uuid).collect()),
            _ => Self::Set(atoms.into()),
        }
    }

    pub fn refs(uuids: im::OrdSet<Uuid>) -> Self {
        if uuids.len() > 1 { Self::Refs(uuids) } else { Self::set(uuids.into_iter().map(Atom::Uuid)) }
    }

    pub fn map(pairs: impl IntoIterator<Item = (Atom, Atom)>) -> Self {
        let mut pairs: Vec<(Atom, Atom)> = pairs.into_iter().collect();
        pairs.sort();
        pairs.dedup_by(|a, b| a.0 == b.0);
        if pairs.is_empty() { Self::Empty } else { Self::Map(pairs.into()) }
    }

    /// Returns the members of a scalar or of a set that holds no references.
    pub fn atoms(&self) -> &[Atom] {
        match self {
            Self::One(atom) => std::slice::from_ref(atom),
            Self::Set(atoms) => atoms,
            Self::Empty | Self::Refs(_) | Self::Map(_) => &[],
        }
    }

    pub fn uuids(&self) -> im::OrdSet<Uuid> {
        match self {
            Self::Refs(uuids) => uuids.clone(),
            other => other.atoms().iter().filter_map(Atom::uuid).collect(),
        }
    }

    pub fn pairs(&self) -> &[(Atom, Atom)] {
        if let Self::Map(pairs) = self { pairs } else { &[] }
    }
}

impl From<&str> for Datum {
    fn from(text: &str) -> Self {
        Self::One(text.into())
    }
}

impl From<Uuid> for Datum {
    fn from(uuid: Uuid) -> Self {
        Self::One(Atom::Uuid(uuid))
    }
}

impl From<bool> for Datum {
    fn from(value: bool) -> Self {
        Self::One(Atom::Boolean(value))
    }
}

impl From<i64> for Datum {
    fn from(value: i64) -> Self {
        Self::One(Atom::Integer(value))
    }
}
