//! The types that an option can have: how each is read from text, and written as TOML.

use std::convert::identity;
use std::fmt::Display;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

use ipnet::IpNet;
use reconcilers::net::{Asn, IfName};
use reconcilers::settings::{AnnounceWith, Driver, ExposingMethod, Steering, TenantAdvertisement};
use serde::de::{DeserializeOwned, IntoDeserializer, value};

use super::ini::{Raw, Shape, types};
use crate::ovsdb::Remotes;

/// Says what it means to set an option to nothing.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Blank {
    /// The empty text is parsed like any other.
    Parsed,
    /// The option becomes `None`, if its type allows that.
    Unset,
    /// The option keeps its default.
    Default,
}

/// A type that an option can have. `Form` tells apart several spellings of one type.
pub(super) trait Value<Form = ()>: Sized {
    const BLANK: Blank = Blank::Unset;
    const SHAPE: Shape;

    fn parse(text: &str) -> Result<Self, String>;

    fn parse_list(items: &[String]) -> Result<Self, String> {
        match Self::SHAPE {
            Shape::List => Self::parse(&items.join(",")),
            _ => Err("takes one value, not a list".to_owned()),
        }
    }

    /// Returns `None` if the option is not set.
    fn to_toml(&self) -> Option<toml::Value>;

    fn assign(&mut self, raw: &Raw) -> Result<(), String> {
        match raw {
            Raw::List(items) => *self = Self::parse_list(items)?,
            Raw::Template(text) | Raw::Literal(text) if text.is_empty() && Self::BLANK == Blank::Default => {}
            Raw::Template(text) | Raw::Literal(text) => *self = Self::parse(text)?,
        }
        Ok(())
    }
}

impl<Form, T: Value<Form>> Value<Form> for Option<T> {
    const BLANK: Blank = T::BLANK;
    const SHAPE: Shape = T::SHAPE;

    fn parse(text: &str) -> Result<Self, String> {
        match text {
            "" if T::BLANK == Blank::Unset => Ok(None),
            "" => Err("is empty; give a value, or remove the line".to_owned()),
            _ => T::parse(text).map(Some),
        }
    }

    fn parse_list(items: &[String]) -> Result<Self, String> {
        T::parse_list(items).map(Some)
    }

    fn to_toml(&self) -> Option<toml::Value> {
        self.as_ref()?.to_toml()
    }
}

impl<T: Value> Value for Vec<T> {
    const SHAPE: Shape = Shape::List;

    fn parse(text: &str) -> Result<Self, String> {
        Self::parse_list(&types::list(text))
    }

    fn parse_list(items: &[String]) -> Result<Self, String> {
        items.iter().map(|item| T::parse(item)).collect()
    }

    fn to_toml(&self) -> Option<toml::Value> {
        Some(toml::Value::Array(self.iter().filter_map(T::to_toml).collect()))
    }
}

/// Implements `Value` for each row of `type, Shape, Blank, parser, writer;`.
macro_rules! values {
    ($($Type:ty $(as $Form:ty)?, $shape:ident, $blank:ident, $parse:expr, $write:expr;)*) => {$(
        impl Value<$($Form)?> for $Type {
            const BLANK: Blank = Blank::$blank;
            const SHAPE: Shape = Shape::$shape;

            fn parse(text: &str) -> Result<Self, String> {
                $parse(text).map_err(|cause| cause.to_string())
            }

            fn to_toml(&self) -> Option<toml::Value> {
                toml::Value::try_from($write(self)).ok()
            }
        }
    )*};
}

pub(super) use values;

values! {
    bool, One, Unset, types::boolean, identity;
    u16, One, Default, |text| integer(text, u16::MAX), identity;
    u32, One, Default, |text| integer(text, u32::MAX), identity;
    Duration, One, Default, whole_seconds, Duration::as_secs;
    String, One, Unset, String::from_str, identity;
    PathBuf, One, Default, PathBuf::from_str, |path: &PathBuf| path.display().to_string();
    IfName, One, Unset, IfName::from_str, IfName::to_string;
    Asn, One, Parsed, Asn::from_str, Asn::to_string;
    IpAddr, One, Parsed, expect("an IP address"), identity;
    Ipv4Addr, One, Unset, expect("an IPv4 address"), identity;
    SocketAddr, One, Unset, expect("an address and a port, such as 127.0.0.1:9476 or [::]:9476"), identity;
    IpNet, One, Unset, prefix, identity;
    Remotes, List, Parsed, Remotes::from_str, Remotes::to_string;
    Facility, One, Parsed, facility, |facility: &Facility| format!("{:?}", facility.0);
    Driver, One, Unset, choice, identity;
    ExposingMethod, One, Unset, choice, identity;
    TenantAdvertisement, One, Unset, choice, identity;
    AnnounceWith, One, Unset, choice, identity;
    Steering, One, Unset, choice, identity;
}

/// Returns a parser whose error says what was `expected`, in place of the type's own error.
fn expect<T: FromStr>(expected: &'static str) -> impl Fn(&str) -> Result<T, String> {
    move |text| text.parse().map_err(|_| format!("{text:?} is not {expected}"))
}

fn integer<T: TryFrom<i64> + Display>(text: &str, max: T) -> Result<T, String> {
    types::integer(text).map_err(|cause| format!("{cause} (at most {max})"))
}

/// Refuses zero: as an interval it would spin, and as a limit it would always be over.
fn whole_seconds(text: &str) -> Result<Duration, String> {
    let seconds = types::integer::<u32>(text).ok().filter(|&seconds| seconds > 0);
    let refusal = || format!("{text:?} is not a whole number of seconds (1 to {})", u32::MAX);
    seconds.map(|seconds| Duration::from_secs(seconds.into())).ok_or_else(refusal)
}

/// Parses a prefix. A bare address is a host prefix.
fn prefix(text: &str) -> Result<IpNet, String> {
    text.parse::<IpAddr>().map(IpNet::from).or_else(|_| expect("a prefix, such as 192.0.2.0/24")(text))
}

/// Parses an enum as serde spells it. The error lists the choices.
pub(super) fn choice<T: DeserializeOwned>(text: &str) -> Result<T, String> {
    T::deserialize(text.into_deserializer())
        .map_err(|error: value::Error| error.to_string().replacen("variant", "value", 1))
}

fn facility(text: &str) -> Result<Facility, String> {
    expect("a syslog facility, such as LOG_USER, LOG_DAEMON or LOG_LOCAL0")(text).map(Facility)
}

/// A facility of syslog. It wraps the library's type, which cannot be compared.
#[derive(Clone, Copy, Debug, Default)]
pub struct Facility(pub syslog::Facility);

impl Facility {
    /// Returns the facility's number. The library keeps it shifted, as it stands in a priority.
    pub fn number(self) -> u8 {
        self.0 as u8 >> 3
    }
}

impl PartialEq for Facility {
    fn eq(&self, other: &Self) -> bool {
        self.number() == other.number()
    }
}
