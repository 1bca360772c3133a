//! Checked names and numbers of the network world.

use std::cmp::Ordering;
use std::fmt;
use std::net::IpAddr;
use std::str::FromStr;

use derive_more::{Debug, Display};
use ipnet::{IpNet, Ipv4Net, Ipv6Net};
use itertools::Itertools;
use serde::{Deserialize, Serialize};

/// Text that is not the kind of value that was asked for.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{text:?} is not {expected}")]
pub struct Invalid {
    pub text: String,
    pub expected: &'static str,
}

impl Invalid {
    pub fn new(text: &str, expected: &'static str) -> Self {
        Self { text: text.chars().take(100).collect(), expected }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[derive(strum::Display, strum::EnumString)]
#[strum(serialize_all = "lowercase")]
pub enum Family {
    Ipv4,
    Ipv6,
}

impl Family {
    pub const BOTH: [Self; 2] = [Self::Ipv4, Self::Ipv6];

    pub fn of(ip: IpAddr) -> Self {
        if ip.is_ipv4() { Self::Ipv4 } else { Self::Ipv6 }
    }

    /// Returns `0.0.0.0/0` or `::/0`.
    pub fn everything(self) -> IpNet {
        match self {
            Self::Ipv4 => Ipv4Net::default().into(),
            Self::Ipv6 => Ipv6Net::default().into(),
        }
    }
}

/// Returns whether the prefix is a /32 or a /128.
pub fn is_host(prefix: IpNet) -> bool {
    prefix.prefix_len() == prefix.max_prefix_len()
}

pub fn is_link_local(ip: IpAddr) -> bool {
    match ip {
        IpAddr::V4(ip) => ip.is_link_local(),
        IpAddr::V6(ip) => ip.is_unicast_link_local(),
    }
}

pub(crate) fn is_ipv6_link_local(address: IpNet) -> bool {
    address.addr().is_ipv6() && is_link_local(address.addr())
}

/// An EUI-48 address.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[debug("{self}")]
#[serde(into = "String", try_from = "String")]
pub struct Mac(pub [u8; 6]);

impl Mac {
    /// Stands for the MAC of a device that does not exist yet. It is shown, but never written.
    pub const UNKNOWN: Self = Self([0; 6]);

    pub(crate) fn is_unicast(self) -> bool {
        self.0[0] & 1 == 0 && self != Self::UNKNOWN
    }
}

impl FromStr for Mac {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let octet = |part: &str| {
            let plain = part.len() <= 2 && part.bytes().all(|b| b.is_ascii_hexdigit());
            u8::from_str_radix(part, 16).ok().filter(|_| plain)
        };
        match text.split(':').map(octet).collect_array() {
            Some([Some(a), Some(b), Some(c), Some(d), Some(e), Some(f)]) => Ok(Self([a, b, c, d, e, f])),
            _ => Err(Invalid::new(text, "a MAC address")),
        }
    }
}

impl fmt::Display for Mac {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let [a, b, c, d, e, f] = self.0;
        write!(out, "{a:02x}:{b:02x}:{c:02x}:{d:02x}:{e:02x}:{f:02x}")
    }
}

impl From<Mac> for String {
    fn from(mac: Mac) -> Self {
        mac.to_string()
    }
}

impl TryFrom<String> for Mac {
    type Error = Invalid;

    fn try_from(text: String) -> Result<Self, Invalid> {
        text.parse()
    }
}

/// The name of a network device: at most 15 bytes, kept inline so that keys are cheap to copy.
///
/// Parsing admits only names that are safe in FRR commands, flows and paths.
#[derive(Clone, Copy, Debug, Default, Display, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[debug("{:?}", self.as_str())]
#[display("{}", self.as_str())]
#[serde(into = "String", try_from = "String")]
pub struct IfName([u8; 15]);

/// This is the order of the bytes. Every search among a node's objects compares names, so it is done without a call.
impl Ord for IfName {
    #[inline]
    fn cmp(&self, other: &Self) -> Ordering {
        let words = |Self([a, b, c, d, e, f, g, h, i, j, k, l, m, n, o]): Self| {
            (u64::from_be_bytes([a, b, c, d, e, f, g, h]), u64::from_be_bytes([h, i, j, k, l, m, n, o]))
        };
        words(*self).cmp(&words(*other))
    }
}

impl PartialOrd for IfName {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl IfName {
    /// Makes a name from a constant. In a `const` block, one that is too long fails the build.
    pub const fn literal(text: &'static str) -> Self {
        let mut bytes = [0; 15];
        bytes.split_at_mut(text.len()).0.copy_from_slice(text.as_bytes());
        Self(bytes)
    }

    /// Accepts any name that the kernel can report, for devices that are not ours.
    pub fn observed(text: &str) -> Option<Self> {
        let mut bytes = [0; 15];
        bytes.get_mut(..text.len())?.copy_from_slice(text.as_bytes());
        let forbidden = |c: char| c.is_ascii_whitespace() || c == '\0' || c == '/';
        (!matches!(text, "" | "." | "..") && !text.contains(forbidden)).then_some(Self(bytes))
    }

    pub fn as_str(&self) -> &str {
        let bytes = self.0.split(|&b| b == 0).next().unwrap_or_default();
        std::str::from_utf8(bytes).unwrap_or_default()
    }
}

const DEVICE_NAME: &str = "a device name (1 to 15 letters, digits, '_', '.' or '-')";

impl FromStr for IfName {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let plain = text.bytes().all(|b| b.is_ascii_alphanumeric() || b"_.-".contains(&b));
        Self::observed(text).filter(|_| plain).ok_or_else(|| Invalid::new(text, DEVICE_NAME))
    }
}

impl From<IfName> for String {
    fn from(name: IfName) -> Self {
        name.as_str().to_owned()
    }
}

impl TryFrom<String> for IfName {
    type Error = Invalid;

    fn try_from(text: String) -> Result<Self, Invalid> {
        Self::observed(&text).ok_or_else(|| Invalid::new(&text, DEVICE_NAME))
    }
}

/// An autonomous system number. Reads the plain and the dotted notation, and writes the plain one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, Display)]
pub struct Asn(pub u32);

impl FromStr for Asn {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let half = |part: &str| part.parse::<u16>().ok().map(u32::from);
        let number = match text.split_once('.') {
            Some((high, low)) => half(high).zip(half(low)).map(|(high, low)| high << 16 | low),
            None => text.parse().ok(),
        };
        number
            .filter(|&n| n != 0)
            .map(Self)
            .ok_or_else(|| Invalid::new(text, "an AS number (1 to 4294967295)"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mac_has_exactly_six_octets() {
        assert_eq!("FA:16:3e:0:00:01".parse::<Mac>().unwrap().to_string(), "fa:16:3e:00:00:01");
        for bad in ["", "fa:16:3e:00:00", "fa:16:3e:00:00:01:02", "fa:16:3e:00:00:+1", "fa:16:3e:00:00:001"] {
            assert!(bad.parse::<Mac>().is_err(), "{bad}");
        }
    }

    #[test]
    fn a_device_name_cannot_carry_a_command_or_a_path() {
        assert_eq!("br-ex.101".parse::<IfName>().unwrap().as_str(), "br-ex.101");
        for bad in ["", "..", "a b", "a\nexit", "a/b", "a;b", "sixteen-letters-x"] {
            assert!(bad.parse::<IfName>().is_err(), "{bad}");
        }
    }

    #[test]
    fn a_dotted_as_number_equals_its_plain_form() {
        assert_eq!("1.10".parse(), Ok(Asn(65546)));
        assert!("0".parse::<Asn>().is_err());
        assert!("4294967296".parse::<Asn>().is_err());
    }
}
