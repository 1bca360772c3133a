//! Turns the table of options into structs, defaults and one `Spec` for each option.

use reconcilers::settings::{Driver, Method};

use super::Config;
use super::ini::{Raw, Shape};
use super::value::{Blank, Value};

/// The configurations in which an option has an effect. In the others, a bad value is only a warning.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Users {
    All,
    Nobody,
    /// Every driver but the EVPN one.
    Bgp,
    /// The Southbound and Northbound BGP drivers.
    Providers,
    Northbound,
    /// Every driver but the Northbound one.
    Southbound,
    /// Whatever makes VXLAN devices.
    Vxlan,
    LocalOvn,
    Syslog,
}

impl Users {
    pub fn include(self, config: &Config) -> bool {
        let northbound = config.driver == Driver::Northbound;
        let overlay = matches!(config.exposing_method, Method::Vrf | Method::L2vni | Method::Dynamic);
        match self {
            Self::All => true,
            Self::Nobody => false,
            Self::Bgp => config.driver != Driver::Evpn,
            Self::Providers => northbound || config.driver == Driver::Southbound,
            Self::Northbound => northbound,
            Self::Southbound => !northbound,
            Self::Vxlan => config.driver == Driver::Evpn || northbound && overlay,
            Self::LocalOvn => northbound && config.exposing_method == Method::Ovn,
            Self::Syslog => config.logging.use_syslog || config.logging.use_journal,
        }
    }
}

pub(super) struct Spec {
    pub section: &'static str,
    pub key: &'static str,
    pub users: Users,
    pub shape: Shape,
    /// Takes a value whose references are already expanded.
    pub set: fn(&mut Config, &Raw) -> Result<(), String>,
    pub get: fn(&Config) -> Option<toml::Value>,
    pub reset: fn(&mut Config),
}

impl Spec {
    /// Whether setting it can keep a tenant's network from being announced.
    pub fn limits_tenants(&self) -> bool {
        self.is_tenant_switch()
            || matches!(
                self.key,
                "address_scopes" | "protected_prefixes" | "require_snat_disabled_for_tenant_networks"
            )
    }

    /// Whether more tenant networks may be announced than was meant, if a line for it has no effect.
    /// A switch that is off anyway exposes nothing.
    pub fn is_missed_in(&self, config: &Config) -> bool {
        self.limits_tenants() && (!self.is_tenant_switch() || (self.get)(config) == Some(true.into()))
    }

    fn is_tenant_switch(&self) -> bool {
        matches!(self.key, "expose_tenant_networks" | "expose_ipv6_gua_tenant_networks")
    }
}

pub(super) fn assign<T: Value>(field: &mut T, raw: &Raw) -> Result<(), String> {
    match raw {
        Raw::List(items) => *field = T::parse_list(items)?,
        Raw::Template(text) | Raw::Literal(text) if text.is_empty() && T::BLANK == Blank::Default => {}
        Raw::Template(text) | Raw::Literal(text) => *field = T::parse(text)?,
    }
    Ok(())
}

/// An entry reads `field: Type = default, section, users;`. The option is named like the field, unless
/// `as "name"` follows it.
macro_rules! options {
    (
        $(#[$about:meta])*
        $Struct:ident, $SPECS:ident, |$config:ident| $place:expr, { $($part:ident: $Part:ty),* }
        $($(#[$doc:meta])* $field:ident $(as $key:literal)?: $Type:ty = $default:expr, $section:expr, $users:ident;)*
    ) => {
        $(#[$about])*
        #[derive(Clone, Debug, PartialEq)]
        pub struct $Struct {
            $($(#[$doc])* pub $field: $Type,)*
            $(pub $part: $Part,)*
        }

        impl Default for $Struct {
            fn default() -> Self {
                Self { $($field: $default,)* $($part: <$Part>::default(),)* }
            }
        }

        const $SPECS: &[Spec] = &[$(Spec {
            section: $section,
            key: [$($key,)? stringify!($field)][0],
            users: Users::$users,
            shape: <$Type as Value>::SHAPE,
            set: |$config, raw| assign(&mut $place.$field, raw),
            get: |$config| $place.$field.write(),
            reset: |$config| $place.$field = $default,
        }),*];
    };
}

pub(super) use options;
