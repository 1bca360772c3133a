//! The BGP path attributes that a rule sets: communities, local preference, MED and AS path prepending.

use std::collections::BTreeSet;
use std::fmt;
use std::str::FromStr;

use itertools::Itertools;
use serde::{Deserialize, Serialize, Serializer};

use crate::net::Invalid;

/// A standard community of RFC 1997, or a large one of RFC 8092.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(try_from = "String")]
pub enum Community {
    Standard(u16, u16),
    Large(u32, u32, u32),
}

impl Community {
    pub const NO_EXPORT: Self = Self::Standard(u16::MAX, 0xff01);
    pub const NO_ADVERTISE: Self = Self::Standard(u16::MAX, 0xff02);
    pub const LOCAL_AS: Self = Self::Standard(u16::MAX, 0xff03);

    /// The well-known communities, which are all in AS 65535. FRR prints them by these names.
    pub const WELL_KNOWN: [(&str, u16); 14] = [
        ("graceful-shutdown", 0),
        ("accept-own", 1),
        ("route-filter-translated-v4", 2),
        ("route-filter-v4", 3),
        ("route-filter-translated-v6", 4),
        ("route-filter-v6", 5),
        ("llgr-stale", 6),
        ("no-llgr", 7),
        ("accept-own-nexthop", 8),
        ("blackhole", 666),
        ("no-export", 0xff01),
        ("no-advertise", 0xff02),
        ("local-AS", 0xff03),
        ("no-peer", 0xff04),
    ];

    pub fn is_large(&self) -> bool {
        matches!(self, Self::Large(..))
    }
}

impl FromStr for Community {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let known = Self::WELL_KNOWN.iter().find(|(name, _)| name.eq_ignore_ascii_case(text));
        let numbers: Option<Vec<u32>> = text.split(':').map(|part| part.parse().ok()).collect();
        let parsed = match (known, numbers.as_deref()) {
            (Some(&(_, value)), _) => Some(Self::Standard(u16::MAX, value)),
            // FRR's versions disagree on what this one is called, and whether it may be set.
            (_, Some([0, 0])) => None,
            (_, Some(&[asn, value])) => {
                asn.try_into().ok().zip(value.try_into().ok()).map(|(asn, value)| Self::Standard(asn, value))
            }
            (_, Some(&[asn, first, second])) => Some(Self::Large(asn, first, second)),
            _ => None,
        };
        parsed.ok_or_else(|| Invalid::new(text, "a community"))
    }
}

impl TryFrom<String> for Community {
    type Error = Invalid;

    fn try_from(text: String) -> Result<Self, Invalid> {
        text.parse()
    }
}

impl fmt::Display for Community {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match *self {
            Self::Standard(asn, value) => {
                match Self::WELL_KNOWN.iter().find(|(_, known)| (asn, value) == (u16::MAX, *known)) {
                    Some((name, _)) => f.write_str(name),
                    None => write!(f, "{asn}:{value}"),
                }
            }
            Self::Large(asn, first, second) => write!(f, "{asn}:{first}:{second}"),
        }
    }
}

impl Serialize for Community {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

/// An attribute that is `None` stays as FRR makes it.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Attributes {
    pub communities: BTreeSet<Community>,
    pub local_preference: Option<u32>,
    pub med: Option<u32>,
    /// How many more times the node's AS is put in the path.
    pub prepend: Option<u8>,
}

impl Attributes {
    pub const MAX_COMMUNITIES: usize = 32;
    pub const MAX_PREPEND: u8 = 10;

    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }
}

impl fmt::Display for Attributes {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let parts = [
            (!self.communities.is_empty())
                .then(|| format!("communities {}", self.communities.iter().join(" "))),
            self.local_preference.map(|value| format!("local preference {value}")),
            self.med.map(|value| format!("MED {value}")),
            self.prepend.map(|times| format!("prepend {times}")),
        ];
        if self.is_empty() {
            f.write_str("no attributes")
        } else {
            parts.iter().flatten().format(", ").fmt(f)
        }
    }
}

/// Numbers a set of attributes. The kernel object that announces an address carries this number, and FRR's route map
/// has an entry for it, so that map does not change as addresses come and go.
///
/// The number follows from the attributes, and not from a rule's name or place. An entry therefore keeps its meaning,
/// and no address has another's attributes while a reload is carried out. The exception is a reload that replaces one
/// set with another of the same hash, which happens to one pair in 20,000.
#[derive(Clone, Copy, Debug, derive_more::Display, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Class(u16);

impl Class {
    /// Each class has three of a route map's 65,535 entries.
    const LAST: u16 = 20_000;

    pub(crate) fn numbered(number: u32) -> Option<Self> {
        u16::try_from(number).ok().filter(|it| (1..=Self::LAST).contains(it)).map(Self)
    }

    pub(crate) fn number(self) -> u16 {
        self.0
    }

    /// Lists every class, starting at the FNV-1a hash of the attributes.
    pub(super) fn choices(attributes: &Attributes) -> impl Iterator<Item = Self> + use<> {
        let step = |hash: u32, byte| (hash ^ u32::from(byte)).wrapping_mul(0x0100_0193);
        let (hash, count) = (attributes.to_string().bytes().fold(0x811c_9dc5, step), u32::from(Self::LAST));
        (0..count).filter_map(move |offset| Self::numbered((hash % count + offset) % count + 1))
    }
}

#[test]
fn a_community_has_one_spelling() {
    let spelt = |text: &str| text.parse::<Community>().ok().map(|it| it.to_string());
    for (text, usual) in
        [("65535:65281", "no-export"), ("LOCAL-as", "local-AS"), ("4200000000:0:7", "4200000000:0:7")]
    {
        assert_eq!(spelt(text).as_deref(), Some(usual));
    }
    for wrong in ["", "7", "0:0", "65536:1", "1:65536", "1:2:3:4", "1:-2", "1: 2", "internet"] {
        assert_eq!(spelt(wrong), None, "{wrong}");
    }
}
