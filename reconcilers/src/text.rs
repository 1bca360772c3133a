//! Makes outside text safe to show.

use std::borrow::Cow;

/// Tells whether the character could move a terminal's cursor, reorder a line or start a new one.
fn needs_escape(c: char) -> bool {
    c.is_control()
        || matches!(c, '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// Escapes whatever could move a terminal's cursor, reorder a line or start a new one.
pub fn printable(text: &str) -> Cow<'_, str> {
    if !text.contains(needs_escape) {
        return Cow::Borrowed(text);
    }
    let mut safe = String::with_capacity(text.len());
    for c in text.chars() {
        if needs_escape(c) { safe.extend(c.escape_default()) } else { safe.push(c) }
    }
    Cow::Owned(safe)
}

/// Escapes what JSON itself lets through in a document: DEL, the C1 controls and the direction marks.
pub fn printable_json(json: String) -> String {
    let is_let_through = |c: char| c > '~' && needs_escape(c);
    if !json.contains(is_let_through) {
        return json;
    }
    let mut safe = String::with_capacity(json.len());
    for c in json.chars() {
        if is_let_through(c) { safe += &format!("\\u{:04x}", u32::from(c)) } else { safe.push(c) }
    }
    safe
}

/// Writes a number with its noun.
pub fn count(number: usize, one: &str, many: &str) -> String {
    format!("{number} {}", if number == 1 { one } else { many })
}

/// Lists the first five items, and says how many more there are.
pub fn some_of(items: impl IntoIterator<Item: ToString, IntoIter: ExactSizeIterator>) -> String {
    let mut items = items.into_iter();
    let named = items.by_ref().take(5).map(|item| item.to_string()).collect::<Vec<_>>().join(", ");
    if items.len() == 0 { named } else { format!("{named} and {} more", items.len()) }
}

#[test]
fn escapes_and_newlines_stay_text() {
    assert_eq!(printable("a\n\u{1b}[2J\u{202e}é"), r"a\n\u{1b}[2J\u{202e}é");
}

#[test]
fn every_direction_control_is_escaped_and_json_keeps_its_meaning() {
    let text = "\u{61c}\u{200e}\u{200f}\u{202a}\u{202b}\u{202c}\u{202d}\u{202e}\u{2066}\u{2067}\u{2068}\u{2069}\u{9b}";
    assert!(printable(text).is_ascii());
    let json = printable_json(serde_json::to_string_pretty(&[text]).unwrap());
    assert!(json.is_ascii());
    assert_eq!(serde_json::from_str::<[String; 1]>(&json).unwrap(), [text]);
}
