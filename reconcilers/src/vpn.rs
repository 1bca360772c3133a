//! The checked values that an operator's EVPN annotations are parsed into.

use std::collections::BTreeSet;
use std::net::Ipv4Addr;
use std::str::FromStr;

use derive_more::{Display, Into};
use serde::{Deserialize, Serialize};
use strum::EnumString;

use crate::net::Invalid;

/// Parses a number that has only digits. Rust's own parser takes a sign too.
fn number<T: FromStr>(text: &str) -> Option<T> {
    text.parse().ok().filter(|_| text.bytes().all(|byte| byte.is_ascii_digit()))
}

/// A VXLAN network identifier.
#[derive(Clone, Copy, Debug, Display, Into, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(into = "u32", try_from = "u32")]
pub struct Vni(u32);

const VNI: &str = "a VNI (1 to 16777215)";

impl Vni {
    pub(crate) const LOWEST: Self = Self(1);
}

impl TryFrom<u32> for Vni {
    type Error = Invalid;

    fn try_from(number: u32) -> Result<Self, Invalid> {
        let fits = (1..1 << 24).contains(&number);
        if fits { Ok(Self(number)) } else { Err(Invalid::new(&number.to_string(), VNI)) }
    }
}

impl FromStr for Vni {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        number::<u32>(text.trim()).ok_or_else(|| Invalid::new(text, VNI))?.try_into()
    }
}

/// A route target or a route distinguisher. FRR silently cuts a number that does not fit, so none is admitted.
#[derive(Clone, Copy, Debug, Display, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
#[display("{_0}:{_1}")]
pub enum RouteTag {
    ShortAs(u16, u32),
    LongAs(u32, u16),
    Address(Ipv4Addr, u16),
}

impl FromStr for RouteTag {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let parse = |(left, right): (&str, &str)| match (number(left), number(left)) {
            (Some(short), _) => Some(Self::ShortAs(short, number(right)?)),
            (None, Some(long)) => Some(Self::LongAs(long, number(right)?)),
            (None, None) => Some(Self::Address(left.parse().ok()?, number(right)?)),
        };
        let expected = "a route target or distinguisher (AS:NUMBER or IPV4:NUMBER, in 6 bytes)";
        text.split_once(':').and_then(parse).ok_or_else(|| Invalid::new(text, expected))
    }
}

impl RouteTag {
    /// Reads `['1:2', "3:4"]` or `1:2,3:4`.
    pub fn list(text: &str) -> Result<Vec<Self>, Invalid> {
        fn within(text: &str, open: char, close: char) -> Option<&str> {
            text.strip_prefix(open)?.strip_suffix(close)
        }
        let items = within(text.trim(), '[', ']').unwrap_or(text).split(',').map(str::trim);
        let unquoted = |item| within(item, '\'', '\'').or(within(item, '"', '"')).unwrap_or(item);
        items.filter(|item| !item.is_empty()).map(|item| unquoted(item).parse()).collect()
    }
}

impl From<RouteTag> for String {
    fn from(tag: RouteTag) -> Self {
        tag.to_string()
    }
}

impl TryFrom<String> for RouteTag {
    type Error = Invalid;

    fn try_from(text: String) -> Result<Self, Invalid> {
        text.parse()
    }
}

/// A VNI's route distinguisher and route targets. FRR derives whatever is left empty.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct VpnPolicy {
    pub distinguisher: Option<RouteTag>,
    pub import: BTreeSet<RouteTag>,
    pub export: BTreeSet<RouteTag>,
}

/// A network's `neutron_bgpvpn:type`.
#[derive(Clone, Copy, Debug, EnumString, PartialEq, Eq, strum::Display)]
pub enum Layer {
    #[strum(serialize = "l2")]
    Bridged,
    #[strum(serialize = "l3")]
    Routed,
}

/// What a switch's `neutron_bgpvpn:*` keys ask for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Annotation {
    pub layer: Layer,
    pub vni: Vni,
    pub policy: VpnPolicy,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_list_of_targets_may_be_quoted_either_way_or_bare() {
        let expected = vec![RouteTag::ShortAs(64512, 70000), RouteTag::Address([192, 0, 2, 1].into(), 2)];
        for text in [
            "['64512:70000', '192.0.2.1:2']",
            r#" ["64512:70000","192.0.2.1:2",] "#,
            "64512:70000,192.0.2.1:2",
        ] {
            assert_eq!(RouteTag::list(text).as_ref(), Ok(&expected), "{text}");
        }
        assert_eq!(RouteTag::list("[]"), Ok(Vec::new()));
    }

    #[test]
    fn a_target_that_frr_would_cut_or_run_as_a_command_is_refused() {
        for bad in
            ["10.9.9.1:70000", "70000:70000", "1:4294967296", "1:2\nexit", "1:+2", "1", "['1:2'", "*:1"]
        {
            assert!(RouteTag::list(bad).is_err(), "{bad}");
        }
    }

    #[test]
    fn a_vni_has_24_bits_and_is_not_zero() {
        assert_eq!("16777215".parse::<Vni>().map(u32::from), Ok(16_777_215));
        for bad in ["0", "16777216", "-1", "+1", "1.5", "0x10", ""] {
            assert!(bad.parse::<Vni>().is_err(), "{bad}");
        }
    }
}
