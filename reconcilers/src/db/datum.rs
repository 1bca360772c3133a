//! The value of one column.

use std::sync::Arc;

use derive_more::From;
use strum::{EnumDiscriminants, EnumString};
use uuid::Uuid;

/// [`AtomType`] parses the names that a schema has for these. An atom cannot hold a real number.
#[derive(Clone, Debug, EnumDiscriminants, From, PartialEq, Eq, PartialOrd, Ord)]
#[strum_discriminants(name(AtomType), derive(EnumString), strum(serialize_all = "lowercase"))]
pub enum Atom {
    #[from]
    Integer(i64),
    #[from]
    Boolean(bool),
    #[from(&str)]
    #[strum_discriminants(strum(serialize = "string"))]
    Text(Arc<str>),
    #[from]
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

/// Each value has one form only, so that `==` means what it says: build it with [`Datum::set`],
/// [`Datum::refs`] or [`Datum::map`].
#[derive(Clone, Debug, Default, From, PartialEq, Eq, PartialOrd, Ord)]
pub enum Datum {
    /// An empty set or map.
    #[default]
    Empty,
    /// A scalar, or a set of one.
    #[from(i64, bool, &str, Uuid)]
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

    /// Lists the words of the texts in a scalar, a set or a map's values. White space, quotes and slashes part them.
    pub fn words(&self) -> impl Iterator<Item = &str> {
        let texts =
            self.atoms().iter().chain(self.pairs().iter().map(|(_, value)| value)).filter_map(Atom::text);
        let words = texts.flat_map(|text| text.split(|c: char| c.is_whitespace() || c == '"' || c == '/'));
        words.filter(|word| !word.is_empty())
    }

    pub fn pairs(&self) -> &[(Atom, Atom)] {
        if let Self::Map(pairs) = self { pairs } else { &[] }
    }
}
