//! The types that an option can have: how each is read from text, and written as TOML.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::time::Duration;

use ipnet::IpNet;
use reconcilers::net::{Asn, IfName};
use reconcilers::settings::{Driver, ExposingMethod, Steering, TenantAdvertisement};
use serde::Serialize;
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
    const SHAPE: Shape = Shape::One;

    fn parse(text: &str) -> Result<Self, String>;

    fn parse_list(_items: &[String]) -> Result<Self, String> {
        Err("takes one value, not a list".to_owned())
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

impl Value for bool {
    fn parse(text: &str) -> Result<Self, String> {
        types::boolean(text)
    }

    fn to_toml(&self) -> Option<toml::Value> {
        Some((*self).into())
    }
}

macro_rules! integers {
    ($($type:ty),*) => {$(
        impl Value for $type {
            const BLANK: Blank = Blank::Default;

            fn parse(text: &str) -> Result<Self, String> {
                types::integer(text).map_err(|cause| format!("{cause} (at most {})", Self::MAX))
            }

            fn to_toml(&self) -> Option<toml::Value> {
                Some(i64::from(*self).into())
            }
        }
    )*};
}

integers!(u16, u32);

/// Reads whole seconds. Zero is refused: as an interval it would spin, and as a limit it would always be over.
impl Value for Duration {
    const BLANK: Blank = Blank::Default;

    fn parse(text: &str) -> Result<Self, String> {
        let seconds = types::integer::<u32>(text).ok().filter(|&seconds| seconds > 0);
        let refusal = || format!("{text:?} is not a whole number of seconds (1 to {})", u32::MAX);
        seconds.map(|seconds| Self::from_secs(seconds.into())).ok_or_else(refusal)
    }

    fn to_toml(&self) -> Option<toml::Value> {
        i64::try_from(self.as_secs()).ok().map(Into::into)
    }
}

/// Implements `Value` through `FromStr` and `Display`. Each type comes with the cause to give for bad text.
macro_rules! texts {
    ($($type:ty, $blank:ident, $cause:expr;)*) => {$(
        impl Value for $type {
            const BLANK: Blank = Blank::$blank;

            fn parse(text: &str) -> Result<Self, String> {
                text.parse().map_err(|error| $cause(text, error))
            }

            fn to_toml(&self) -> Option<toml::Value> {
                Some(self.to_string().into())
            }
        }
    )*};
}

fn parser_error(_text: &str, error: impl ToString) -> String {
    error.to_string()
}

fn not<E>(expected: &'static str) -> impl Fn(&str, E) -> String {
    move |text, _| format!("{text:?} is not {expected}")
}

texts! {
    String, Unset, parser_error;
    IfName, Unset, parser_error;
    Asn, Parsed, parser_error;
    IpAddr, Parsed, not("an IP address");
    Ipv4Addr, Unset, not("an IPv4 address");
    SocketAddr, Unset, not("an address and a port, such as 127.0.0.1:9476 or [::]:9476");
}

/// A bare address is a host prefix.
impl Value for IpNet {
    fn parse(text: &str) -> Result<Self, String> {
        let prefix = text.parse().or_else(|_| text.parse::<IpAddr>().map(Self::from));
        prefix.map_err(|_| format!("{text:?} is not a prefix, such as 192.0.2.0/24"))
    }

    fn to_toml(&self) -> Option<toml::Value> {
        Some(self.to_string().into())
    }
}

impl Value for Remotes {
    const BLANK: Blank = Blank::Parsed;
    const SHAPE: Shape = Shape::List;

    fn parse(text: &str) -> Result<Self, String> {
        text.parse().map_err(|error| parser_error(text, error))
    }

    fn parse_list(items: &[String]) -> Result<Self, String> {
        <Self as Value>::parse(&items.join(","))
    }

    fn to_toml(&self) -> Option<toml::Value> {
        Some(self.to_string().into())
    }
}

impl Value for PathBuf {
    const BLANK: Blank = Blank::Default;

    fn parse(text: &str) -> Result<Self, String> {
        Ok(text.into())
    }

    fn to_toml(&self) -> Option<toml::Value> {
        Some(self.to_string_lossy().as_ref().into())
    }
}

/// A facility of syslog, which is named in any case and with or without `LOG_`.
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

impl Value for Facility {
    fn parse(text: &str) -> Result<Self, String> {
        let expected = not("a syslog facility, such as LOG_USER, LOG_DAEMON or LOG_LOCAL0");
        text.parse().map(Self).map_err(|error| expected(text, error))
    }

    fn to_toml(&self) -> Option<toml::Value> {
        Some(format!("{:?}", self.0).into())
    }
}

/// Marks the enums whose values are spelt as serde spells them.
pub(super) trait Choice: Serialize + DeserializeOwned {}

impl Choice for Driver {}
impl Choice for ExposingMethod {}
impl Choice for TenantAdvertisement {}
impl Choice for Steering {}

impl<T: Choice> Value for T {
    fn parse(text: &str) -> Result<Self, String> {
        Self::deserialize(text.into_deserializer())
            .map_err(|error: value::Error| error.to_string().replacen("variant", "value", 1))
    }

    fn to_toml(&self) -> Option<toml::Value> {
        toml::Value::try_from(self).ok()
    }
}
