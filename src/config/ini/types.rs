//! How oslo.config spells booleans, integers and lists.

/// Trims what Python counts as white space.
pub(super) fn trim(text: &str) -> &str {
    text.trim_matches(|c: char| c.is_whitespace() || ('\u{1c}'..='\u{1f}').contains(&c))
}

pub fn boolean(text: &str) -> Result<bool, String> {
    match text.to_lowercase().as_str() {
        "true" | "yes" | "on" | "1" => Ok(true),
        "false" | "no" | "off" | "0" => Ok(false),
        _ => Err(format!("{text:?} is not a boolean; write true or false")),
    }
}

/// Parses a decimal number, with an optional sign, and single underscores between digits.
pub fn integer<T: TryFrom<i64>>(text: &str) -> Result<T, String> {
    let number = text.trim();
    let digits = number.strip_prefix(['+', '-']).unwrap_or(number);
    if !digits.split('_').all(|group| !group.is_empty() && group.bytes().all(|b| b.is_ascii_digit())) {
        return Err(format!("{text:?} is not a whole number"));
    }
    let value = number.replace('_', "").parse::<i64>().ok().and_then(|value| value.try_into().ok());
    value.ok_or_else(|| format!("{number} is out of range"))
}

/// Splits a list at its commas. Trailing commas are dropped, and other empty items are kept.
pub fn list(text: &str) -> Vec<String> {
    match trim(text).trim_end_matches(',') {
        "" => Vec::new(),
        items => items.split(',').map(|item| trim(item).to_owned()).collect(),
    }
}
