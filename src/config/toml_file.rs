//! The TOML form of the configuration: the same names as in INI, with `[DEFAULT]` as the top level.

use std::path::Path;
use std::rc::Rc;

use itertools::Itertools;
use toml::de::{DeTable, DeValue};

use super::ini::{DEFAULT, Entry, Error, Layer, Origin, Raw, label};
use super::rules;

/// Reads `text`, whose lines end in `\n`. An error never quotes the line, which may hold a password.
pub(super) fn parse(path: &Path, text: &str) -> Result<Layer, Error> {
    let breaks: Vec<usize> = text.match_indices('\n').map(|(offset, _)| offset).collect();
    let origin = |offset: usize| Origin::Line(path.to_owned(), breaks.partition_point(|&at| at < offset) + 1);
    let document = DeTable::parse(text).map_err(|error| {
        // Without quotation marks, a community or an IPv6 address is taken for a time of day.
        let advice =
            if error.message().starts_with("invalid time") { "; put text in quotation marks" } else { "" };
        let cause = format!("not valid TOML: {}{advice}", error.message());
        let Some(before) = error.span().and_then(|span| text.get(..span.start)) else {
            return Origin::File(path.to_owned()).error(cause);
        };
        let column = before.chars().rev().take_while(|c| *c != '\n').count() + 1;
        origin(before.len()).error(format!("{cause} (column {column})"))
    })?;
    let mut layer = Layer::default();
    let mut options = Vec::new();
    for (key, value) in document.get_ref() {
        if rules::TABLES.contains(&&**key.get_ref()) {
            layer.rules.get_or_insert_with(|| (path.to_owned(), text.to_owned()));
        } else if value
            .get_ref()
            .as_array()
            .is_some_and(|items| items.iter().any(|it| it.get_ref().is_table()))
        {
            let cause = format!("there is no [[{}]]; did you mean [[announce]]?", key.get_ref());
            return Err(origin(key.span().start).error(cause));
        } else if let DeValue::Table(table) = value.get_ref() {
            let name: &str = key.get_ref();
            if table.contains_key("match") || table.contains_key("set") {
                let cause = format!("[{name}] takes no match or set; start each rule with [[announce]]");
                return Err(origin(key.span().start).error(cause));
            }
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
        // The text is kept as it was written, because the AS number 1.10 is not 1.1.
        DeValue::Float(number) => Ok(number.as_str().to_owned()),
        DeValue::Datetime(_) | DeValue::Array(_) | DeValue::Table(_) => {
            Err("expected a string, a number, a boolean, or a list of those")
        }
    }
}

/// Spells a value as an INI file would.
pub(super) fn to_text(value: &toml::Value) -> String {
    match value {
        toml::Value::String(text) => text.clone(),
        toml::Value::Array(items) => items.iter().map(to_text).join(","),
        other => other.to_string(),
    }
}
