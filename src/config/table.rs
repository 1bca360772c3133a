//! Turns a table of options into a struct, its defaults and a `Spec` for each option, and fills that struct.

use super::ini::{DEFAULT, Entry, Ini, Raw, Shape};
use super::warnings::{Warning, suspicious_value};

/// A struct whose fields are options.
pub(crate) trait Table: Default + 'static {
    /// Says in which section an option is looked for.
    type Section;
    /// Names a condition under which an option has an effect.
    type UsedBy: Copy;

    fn meets(&self, condition: Self::UsedBy) -> bool;
}

/// Describes one option of the table `T`.
pub(crate) struct Spec<T: Table> {
    pub section: T::Section,
    pub key: &'static str,
    /// The key, and then the former ones.
    pub keys: &'static [&'static str],
    /// It is `None` if every configuration uses the option.
    pub used_by: Option<T::UsedBy>,
    pub shape: Shape,
    /// Parses and stores a value whose references are already expanded.
    pub set: fn(&mut T, &Raw) -> Result<(), String>,
    pub get: fn(&T) -> Option<toml::Value>,
    pub reset: fn(&mut T),
}

impl<T: Table> Spec<T> {
    pub fn is_used_in(&self, options: &T) -> bool {
        self.used_by.is_none_or(|condition| options.meets(condition))
    }

    /// Returns the line that the `config` command prints for this option.
    pub fn to_toml(&self, options: &T) -> String {
        match (self.get)(options) {
            None => format!("# {} is not set\n", self.key),
            Some(_) if self.shape == Shape::Secret => format!("# {} is set, and is not shown\n", self.key),
            Some(value) => format!("{} = {value}\n", self.key),
        }
    }
}

/// Prints the options as TOML, with one table for each section. `specs` must start with those of `[DEFAULT]`.
pub(super) fn to_toml<T: Table<Section = &'static str>>(
    options: &T,
    specs: impl Iterator<Item = &'static Spec<T>>,
) -> String {
    let mut sections = vec![(DEFAULT, String::new())];
    for spec in specs {
        let line = spec.to_toml(options);
        match sections.iter_mut().find(|(section, _)| *section == spec.section) {
            Some((_, text)) => *text += &line,
            None => sections.push((spec.section, format!("\n[{}]\n{line}", spec.section))),
        }
    }
    sections.into_iter().map(|(_, text)| text).collect()
}

/// Fills a table's struct, and keeps the message about each bad value.
#[derive(Default)]
pub(super) struct Reader<T: Table> {
    pub options: T,
    pub faults: Vec<(&'static Spec<T>, String)>,
}

impl<T: Table> Reader<T> {
    /// Sets an option from `entry`, whose references are looked up in `section`. Returns a warning if the value
    /// is valid but suspicious.
    pub fn set(
        &mut self,
        spec: &'static Spec<T>,
        ini: &Ini,
        section: &str,
        entry: &Entry,
    ) -> Option<Warning> {
        let outcome = ini.text(section, entry, spec.shape).and_then(|text| {
            let raw = if let Raw::Template(_) = entry.raw { Raw::Literal(text) } else { entry.raw.clone() };
            (spec.set)(&mut self.options, &raw).map_err(|cause| entry.error(cause))
        });
        match (outcome, suspicious_value(entry)) {
            (Ok(()), doubt) => return doubt.map(|doubt| entry.error(doubt).into()),
            (Err(error), Some(doubt)) => self.faults.push((spec, format!("{error} ({doubt})"))),
            (Err(error), None) => self.faults.push((spec, error.to_string())),
        }
        None
    }

    /// Returns the options. A bad value is an error if its option is in use. Otherwise it is a warning, and the
    /// default applies.
    pub fn finish(mut self, errors: &mut Vec<String>, warnings: &mut Vec<Warning>) -> T {
        let (used, unused): (Vec<_>, Vec<_>) =
            self.faults.into_iter().partition(|(spec, _)| spec.is_used_in(&self.options));
        errors.extend(used.into_iter().map(|(_, fault)| fault));
        for (spec, fault) in unused.into_iter().filter(|_| errors.is_empty()) {
            (spec.reset)(&mut self.options);
            warnings.push(Warning::new(format!("{fault} (ignored, as this configuration does not use it)")));
        }
        self.options
    }
}

/// Defines a struct of options and the list of their `Spec`s. The fields in braces are not options.
///
/// An entry reads `field: Type = default, section;`. These parts may be added:
///
/// | Part | After | Means |
/// |---|---|---|
/// | `as "name"` | the field | The option's name differs from the field's. |
/// | `or "name"` | that | The option is also read under this former name. |
/// | `as Form` | the type | The text is parsed by `Value<Form>`. |
/// | `, Condition` | the section | The option has an effect only under this `UsedBy`. |
macro_rules! options {
    (
        $(#[$attribute:meta])*
        pub struct $Struct:ident { $($(#[$part_doc:meta])* $visibility:vis $part:ident: $Part:ty,)* }
        const $SPECS:ident: Spec<$Root:ty> = |$root:ident| $place:expr;
        $(
            $(#[$doc:meta])*
            $field:ident $(as $key:literal)? $(or $former:literal)*: $Type:ty $(as $Form:ty)? = $default:expr,
            $section:expr $(, $used_by:ident)?;
        )*
    ) => {
        $(#[$attribute])*
        #[derive(Clone, PartialEq)]
        pub struct $Struct {
            $($(#[$doc])* pub $field: $Type,)*
            $($(#[$part_doc])* $visibility $part: $Part,)*
        }

        impl Default for $Struct {
            fn default() -> Self {
                Self { $($field: $default,)* $($part: <$Part>::default(),)* }
            }
        }

        pub(crate) const $SPECS: &[Spec<$Root>] = &[$(Spec {
            section: $section,
            key: [$($key,)? stringify!($field)][0],
            keys: &[[$($key,)? stringify!($field)][0], $($former),*],
            used_by: [$(Some(UsedBy::$used_by),)? None][0],
            shape: <$Type as Value<$($Form)?>>::SHAPE,
            set: |$root, raw| <$Type as Value<$($Form)?>>::assign(&mut $place.$field, raw),
            get: |$root| <$Type as Value<$($Form)?>>::to_toml(&$place.$field),
            reset: |$root| $place.$field = $default,
        }),*];
    };
}

pub(super) use options;
