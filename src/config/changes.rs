//! Says which options differ between two configurations.

use std::collections::{BTreeMap, BTreeSet};

/// Lists each option whose value differs, as `NAME: OLD -> NEW`. Both texts are what the `config` command prints, so
/// they hold no secret.
pub(crate) fn changed_options(old: &str, new: &str) -> Vec<String> {
    let (old, new) = (values(old), values(new));
    let show = |value: Option<&toml::Value>| value.map_or("unset".to_owned(), ToString::to_string);
    let names: BTreeSet<_> = old.keys().chain(new.keys()).collect();
    let changed = names.into_iter().filter(|name| old.get(*name) != new.get(*name));
    changed.map(|name| format!("{name}: {} -> {}", show(old.get(name)), show(new.get(name)))).collect()
}

fn values(text: &str) -> BTreeMap<String, toml::Value> {
    let flatten = |(name, value): (String, toml::Value)| match value {
        toml::Value::Table(section) => {
            section.into_iter().map(|(key, it)| (format!("{name}.{key}"), it)).collect()
        }
        value => vec![(name, value)],
    };
    text.parse::<toml::Table>().unwrap_or_default().into_iter().flat_map(flatten).collect()
}
