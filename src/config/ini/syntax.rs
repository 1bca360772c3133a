//! Parses the lines of an INI file.

use std::path::Path;

use super::types::trim;
use super::{DEFAULT, Entry, Error, Layer, Origin, Raw};

/// Reads `text`, whose lines end in `\n`. An error never quotes the line, which may hold a password.
pub fn parse(path: &Path, text: &str) -> Result<Layer, Error> {
    let mut layer = Layer::default();
    let mut value_is_open = false;
    for (index, line) in text.split('\n').enumerate() {
        let origin = Origin::Line(path.to_owned(), index + 1);
        let content = trim(line);
        if content.is_empty() || line.starts_with(['#', ';']) {
            value_is_open = false;
        } else if content.contains(char::REPLACEMENT_CHARACTER) {
            return Err(origin.error("this line is not valid UTF-8; save the file as UTF-8"));
        } else if line.starts_with([' ', '\t']) {
            let Some(Entry { raw: Raw::Template(value), .. }) =
                layer.entries.last_mut().filter(|_| value_is_open)
            else {
                return Err(origin.error(
                    "an indented line continues a value, but none comes before it; remove the indentation",
                ));
            };
            value.push('\n');
            value.push_str(content);
        } else if line.starts_with('[') {
            layer.add_section(section(content).map_err(|cause| origin.error(cause))?, origin)?;
            value_is_open = false;
        } else {
            let (key, value) = assignment(content).map_err(|cause| origin.error(cause))?;
            let Some((section, _)) = layer.sections.last() else {
                return Err(origin.error("an option comes before any section; put [DEFAULT] above it"));
            };
            let raw = Raw::Template(value.to_owned());
            layer.add_entry(Entry { section: section.clone(), key: key.to_owned(), raw, origin })?;
            value_is_open = true;
        }
    }
    Ok(layer)
}

fn section(line: &str) -> Result<String, &'static str> {
    match line.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')) {
        None => Err("a section's line must end with ']'; a comment needs a line of its own"),
        Some("") => Err("the section has no name"),
        Some(DEFAULT) => Ok(DEFAULT.to_owned()),
        Some(name) => Ok(name.to_lowercase()),
    }
}

fn assignment(line: &str) -> Result<(&str, &str), &'static str> {
    let (key, value) =
        line.split_once(['=', ':']).ok_or("expected 'name = value', '[section]' or '# comment'")?;
    match trim(key) {
        "" => Err("the option has no name"),
        key => Ok((key, unquote(trim(value)))),
    }
}

fn unquote(value: &str) -> &str {
    let quote = ['"', '\''].into_iter().find(|&quote| value.starts_with(quote) && value.ends_with(quote));
    quote.map_or(value, |_| value.get(1..value.len() - 1).unwrap_or_default())
}
