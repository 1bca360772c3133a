//! The TOML form of the configuration: the same names as in INI, with `[DEFAULT]` as the top level.

use std::collections::BTreeMap;
use std::path::Path;
use std::rc::Rc;
use std::time::Duration;

use serde::de::Error as _;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use toml::de::{DeTable, DeValue};

use super::Config;
use super::ini::{DEFAULT, Entry, Error, Layer, Origin, Raw, label, screen};
use super::options::{logging_specs, sections, spec, specs};

pub(super) fn parse(path: &Path, text: &str) -> Result<Layer, Error> {
    let breaks: Vec<usize> = text.match_indices('\n').map(|(offset, _)| offset).collect();
    let origin = |offset: usize| Origin::Line(path.to_owned(), breaks.partition_point(|&at| at < offset) + 1);
    let document = DeTable::parse(text).map_err(|error| {
        let at = error.span().map_or_else(|| Origin::File(path.to_owned()), |span| origin(span.start));
        // No-break spaces and curly quotes, pasted from a web page, look right in an editor.
        let rest = error.span().and_then(|span| text.get(span.start..)?.split(['\n', '#']).next());
        let odd = rest.and_then(|rest| rest.chars().find(|c| !c.is_ascii() && !c.is_alphanumeric()));
        let hint = odd.map(|c| format!("; the line has U+{:04X}, which is not ASCII", u32::from(c)));
        let fence = text.lines().any(|line| line.starts_with("```"));
        let hint = hint.or(fence.then(|| "; remove the ``` lines, which are Markdown".to_owned()));
        at.error(format!("not valid TOML: {}{}", error.message(), hint.unwrap_or_default()))
    })?;
    let mut layer = Layer::default();
    let mut options = Vec::new();
    for (key, value) in document.get_ref() {
        if let DeValue::Table(table) = value.get_ref() {
            let name: &str = key.get_ref();
            let section = if name == DEFAULT { name.to_owned() } else { name.to_lowercase() };
            layer.add_section(section.clone(), origin(key.span().start))?;
            let section = Rc::<str>::from(section);
            options.extend(table.iter().map(|(key, value)| (section.clone(), key, value)));
        } else {
            options.push((DEFAULT.into(), key, value));
        }
    }
    options.sort_by_key(|(_, key, _)| key.span().start);
    for (section, key, value) in options {
        let (origin, key) = (origin(key.span().start), key.get_ref().to_string());
        let raw = match value.get_ref() {
            DeValue::Array(items) => {
                items.iter().map(|item| scalar(item.get_ref())).collect::<Result<_, _>>().map(Raw::List)
            }
            value => scalar(value).map(Raw::Literal),
        };
        let raw = raw.map_err(|cause| origin.error(format!("{}: {cause}", label(&section, &key))))?;
        layer.add_entry(Entry { section: section.to_string(), key, raw, origin })?;
    }
    Ok(layer)
}

fn scalar(value: &DeValue) -> Result<String, &'static str> {
    match value {
        DeValue::String(text) if text.contains(char::REPLACEMENT_CHARACTER) => {
            Err("the value is not valid UTF-8; save the file as UTF-8")
        }
        DeValue::String(text) => Ok(text.to_string()),
        DeValue::Boolean(value) => Ok(value.to_string()),
        DeValue::Integer(number) => i64::from_str_radix(number.as_str(), number.radix())
            .map(|number| number.to_string())
            .map_err(|_| "the number is out of range"),
        // As written: the AS number 1.10 is not 1.1.
        DeValue::Float(number) => Ok(number.as_str().to_owned()),
        DeValue::Datetime(_) | DeValue::Array(_) | DeValue::Table(_) => {
            Err("expected a string, a number, a boolean, or a list of those")
        }
    }
}

/// A value as a `$` reference gives it.
pub(super) fn plain(value: &toml::Value) -> String {
    match value {
        toml::Value::String(text) => text.clone(),
        toml::Value::Array(items) => items.iter().map(plain).collect::<Vec<_>>().join(","),
        other => other.to_string(),
    }
}

/// One option as `config` prints it.
pub fn line(key: &str, value: Option<toml::Value>) -> String {
    value.map_or_else(|| format!("# {key} is not set\n"), |value| format!("{key} = {value}\n"))
}

pub fn seconds(time: Duration) -> toml::Value {
    let whole = i64::try_from(time.as_secs()).ok().filter(|_| time.subsec_nanos() == 0);
    whole.map_or_else(|| time.as_secs_f64().into(), Into::into)
}

impl Config {
    /// Every option with its effective value. Read back, it gives an equal `Config`.
    pub fn to_toml(&self) -> String {
        let mut text = String::new();
        for section in sections() {
            if section != DEFAULT {
                text += &format!("\n[{section}]\n");
            }
            for spec in specs().filter(|spec| spec.section == section) {
                text += &line(spec.key, (spec.get)(self));
            }
        }
        text
    }

    /// The general options that a daemon uses even if it has only load balancers.
    pub fn daemon_options_to_toml(&self) -> String {
        let places = ["metrics_listen", "state_dir"].into_iter().filter_map(|key| spec(DEFAULT, key));
        places.chain(logging_specs()).map(|spec| line(spec.key, (spec.get)(self))).collect()
    }
}

/// By section and option name, so that stored snapshots outlive changes to the struct.
impl Serialize for Config {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut sections = BTreeMap::<_, BTreeMap<_, _>>::new();
        for (spec, value) in specs().filter_map(|spec| Some((spec, (spec.get)(self)?))) {
            sections.entry(spec.section).or_default().insert(spec.key, value);
        }
        sections.serialize(serializer)
    }
}

/// Absent options take their defaults, and those of a later version are skipped.
impl<'de> Deserialize<'de> for Config {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let sections = BTreeMap::<String, BTreeMap<String, Option<toml::Value>>>::deserialize(deserializer)?;
        let invalid = |section, key, cause| D::Error::custom(format!("{}: {cause}", label(section, key)));
        let mut config = Self::default();
        for (section, options) in &sections {
            for (key, value) in options {
                let (Some(spec), Some(value)) = (spec(section, key), value) else { continue };
                // An earlier release may have recorded a key that was pasted in place of its path.
                if screen::contents(&plain(value)).is_err() {
                    continue;
                }
                let raw = match value {
                    toml::Value::Array(items) => Raw::List(items.iter().map(plain).collect()),
                    value => Raw::Literal(plain(value)),
                };
                (spec.set)(&mut config, &raw).map_err(|cause| invalid(spec.section, spec.key, cause))?;
            }
        }
        match super::checks::refusals(&config).into_iter().find(|(spec, _)| spec.users.include(&config)) {
            Some((spec, cause)) => Err(invalid(spec.section, spec.key, cause)),
            None => Ok(config),
        }
    }
}
