//! Making outside text safe to show.

use std::borrow::Cow;

/// Escapes whatever could move a terminal's cursor, reorder a line or start a new one.
pub fn printable(text: &str) -> Cow<'_, str> {
    let active = |c: char| c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    if !text.contains(active) {
        return Cow::Borrowed(text);
    }
    let mut safe = String::with_capacity(text.len());
    for c in text.chars() {
        if active(c) { safe.extend(c.escape_default()) } else { safe.push(c) }
    }
    Cow::Owned(safe)
}

/// The first few, and how many more there are.
pub fn some_of(items: impl IntoIterator<Item: ToString, IntoIter: ExactSizeIterator>) -> String {
    let mut items = items.into_iter();
    let named = items.by_ref().take(5).map(|item| item.to_string()).collect::<Vec<_>>().join(", ");
    if items.len() == 0 { named } else { format!("{named} and {} more", items.len()) }
}

#[test]
fn escapes_and_newlines_stay_text() {
    assert_eq!(printable("a\n\u{1b}[2J\u{202e}é"), r"a\n\u{1b}[2J\u{202e}é");
}
