//! The types that an option can have: how each is read from text, and written as TOML.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::time::Duration;

use ipnet::IpNet;
use reconcilers::net::{Asn, IfName};
use reconcilers::settings::{Advertisement, Driver, Method, Steering};
use serde::Serialize;
use serde::de::{DeserializeOwned, IntoDeserializer, value};

use super::ini::{Shape, types};
use crate::logging::Facility;
use crate::ovsdb::Remotes;

/// What it means to set an option to nothing.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Blank {
    /// The empty text is parsed like any other.
    Parsed,
    /// `None`, where the option may be unset.
    Unset,
    Default,
}

pub(super) trait Value: Sized {
    const BLANK: Blank = Blank::Unset;
    const SHAPE: Shape = Shape::One;

    fn parse(text: &str) -> Result<Self, String>;

    fn parse_list(_items: &[String]) -> Result<Self, String> {
        Err("takes one value, not a list".to_owned())
    }

    /// `None` if unset.
    fn write(&self) -> Option<toml::Value>;
}

impl<T: Value> Value for Option<T> {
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

    fn write(&self) -> Option<toml::Value> {
        self.as_ref()?.write()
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

    fn write(&self) -> Option<toml::Value> {
        Some(toml::Value::Array(self.iter().filter_map(T::write).collect()))
    }
}

impl Value for bool {
    fn parse(text: &str) -> Result<Self, String> {
        types::boolean(text)
    }

    fn write(&self) -> Option<toml::Value> {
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

            fn write(&self) -> Option<toml::Value> {
                Some(i64::from(*self).into())
            }
        }
    )*};
}

integers!(u16, u32);

/// Whole seconds. Never zero, which as an interval would spin and as a limit would always be over.
impl Value for Duration {
    const BLANK: Blank = Blank::Default;

    fn parse(text: &str) -> Result<Self, String> {
        let seconds = types::integer::<u32>(text).ok().filter(|&seconds| seconds > 0);
        let refusal = || format!("{text:?} is not a whole number of seconds (1 to {})", u32::MAX);
        seconds.map(|seconds| Self::from_secs(seconds.into())).ok_or_else(refusal)
    }

    fn write(&self) -> Option<toml::Value> {
        i64::try_from(self.as_secs()).ok().map(Into::into)
    }
}

/// Types with `FromStr` and `Display`, each with the cause to give for bad text.
macro_rules! texts {
    ($($type:ty, $blank:ident, $cause:expr;)*) => {$(
        impl Value for $type {
            const BLANK: Blank = Blank::$blank;

            fn parse(text: &str) -> Result<Self, String> {
                text.parse().map_err(|error| $cause(text, error))
            }

            fn write(&self) -> Option<toml::Value> {
                Some(self.to_string().into())
            }
        }
    )*};
}

fn own_words(_text: &str, error: impl ToString) -> String {
    error.to_string()
}

fn not<E>(expected: &'static str) -> impl Fn(&str, E) -> String {
    move |text, _| format!("{text:?} is not {expected}")
}

texts! {
    String, Unset, own_words;
    IfName, Unset, own_words;
    Asn, Parsed, own_words;
    Facility, Parsed, own_words;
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

    fn write(&self) -> Option<toml::Value> {
        self.to_string().write()
    }
}

impl Value for Remotes {
    const BLANK: Blank = Blank::Parsed;
    const SHAPE: Shape = Shape::List;

    fn parse(text: &str) -> Result<Self, String> {
        text.parse().map_err(|error| own_words(text, error))
    }

    fn parse_list(items: &[String]) -> Result<Self, String> {
        <Self as Value>::parse(&items.join(","))
    }

    fn write(&self) -> Option<toml::Value> {
        self.to_string().write()
    }
}

impl Value for PathBuf {
    const BLANK: Blank = Blank::Default;

    fn parse(text: &str) -> Result<Self, String> {
        Ok(text.into())
    }

    fn write(&self) -> Option<toml::Value> {
        Some(self.to_string_lossy().as_ref().into())
    }
}

/// Enums, spelled as serde spells them.
trait Choice: Serialize + DeserializeOwned {}

impl Choice for Driver {}
impl Choice for Method {}
impl Choice for Advertisement {}
impl Choice for Steering {}

impl<T: Choice> Value for T {
    fn parse(text: &str) -> Result<Self, String> {
        Self::deserialize(text.into_deserializer())
            .map_err(|error: value::Error| error.to_string().replacen("variant", "value", 1))
    }

    fn write(&self) -> Option<toml::Value> {
        toml::Value::try_from(self).ok()
    }
}
