//! Writes a node's options for the `config` command and for snapshots, and reads them back from a snapshot.

use std::collections::BTreeMap;

use itertools::Itertools;
use serde::de::Error as _;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::options::{Config, LOGGING, spec, specs};
use super::validate::validate;
use crate::config::ini::{DEFAULT, Layer, Raw, label, screen};
use crate::config::toml_file::to_text;
use crate::config::{rules, table};

/// The section of a snapshot that has the rules, as the text that `config` prints.
const RULES: &str = "rules";

impl Config {
    /// Prints every option with its effective value. Reading the text back gives an equal `Config`.
    pub fn to_toml(&self) -> String {
        table::to_toml(self, specs()) + &rules::to_toml(&self.rules)
    }

    /// Prints the general options that a daemon uses even if it has only load balancers.
    pub(crate) fn daemon_options_to_toml(&self) -> String {
        let endpoints = ["metrics_listen", "state_dir"].into_iter().filter_map(|key| spec(DEFAULT, key));
        table::to_toml(self, endpoints.chain(LOGGING))
    }
}

/// Stores each value by section and option name, so that snapshots outlive changes to the struct.
impl Serialize for Config {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut sections = BTreeMap::<_, toml::Table>::new();
        for (spec, value) in specs().filter_map(|spec| Some((spec, (spec.get)(self)?))) {
            sections.entry(spec.section).or_default().insert(spec.key.into(), value);
        }
        if !self.rules.is_empty() {
            sections
                .insert(RULES, toml::Table::from_iter([("toml".into(), rules::to_toml(&self.rules).into())]));
        }
        sections.serialize(serializer)
    }
}

/// Checks the values as those of a file are checked. Absent options take their defaults.
impl<'de> Deserialize<'de> for Config {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let mut sections = BTreeMap::<String, BTreeMap<String, toml::Value>>::deserialize(deserializer)?;
        let invalid = |section: &str, key: &str, cause: &str| {
            D::Error::custom(format!("{}: {cause}", label(section, key)))
        };
        let mut config = Self::default();
        let rules = sections.remove(RULES).and_then(|mut it| it.remove("toml")).as_ref().map(to_text);
        for (section, options) in &sections {
            for (key, value) in options {
                let spec = spec(section, key).ok_or_else(|| invalid(section, key, "unknown option"))?;
                // A snapshot may hold a key that was pasted in place of its path. It must not be shown.
                if screen::refuse_secret(&to_text(value)).is_err() {
                    continue;
                }
                let raw = match value {
                    toml::Value::Array(items) => Raw::List(items.iter().map(to_text).collect()),
                    value => Raw::Literal(to_text(value)),
                };
                (spec.set)(&mut config, &raw).map_err(|cause| invalid(section, key, &cause))?;
            }
        }
        let layer = Layer { rules: rules.map(|text| (RULES.into(), text)), ..Layer::default() };
        config.rules = rules::read(&[layer], &config.settings(), &mut Vec::new())
            .map_err(|faults| D::Error::custom(faults.iter().join("; ")))?;
        match validate(&config).into_iter().find(|(spec, _)| spec.is_used_in(&config)) {
            Some((spec, cause)) => Err(invalid(spec.section, spec.key, &cause)),
            None => Ok(config),
        }
    }
}
