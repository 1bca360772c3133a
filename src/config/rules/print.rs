//! Prints rules as TOML that reads back as the same rules.

use reconcilers::rules::Rules;
use serde::Serialize;
use toml::Value;

pub(crate) fn to_toml(rules: &Rules) -> String {
    let mut text = String::new();
    for rule in rules.iter() {
        text += &format!("\n[[announce]]\nname = {}\n", Value::from(&*rule.name));
        text += &line("match", &rule.selector);
        text += &if rule.announce { line("set", &rule.set) } else { "announce = false\n".to_owned() };
    }
    text
}

/// Prints the keys of a table that have values, unless none has.
fn line(key: &str, table: &impl Serialize) -> String {
    let mut table = toml::Table::try_from(table).unwrap_or_default();
    table.retain(|_, value| value.as_array().is_none_or(|items| !items.is_empty()));
    if table.is_empty() { String::new() } else { format!("{key} = {}\n", Value::Table(table)) }
}
