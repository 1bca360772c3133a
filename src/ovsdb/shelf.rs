//! Sets aside the rows that a server sends only because it cannot evaluate [`Test::Mentions`].
//!
//! Such a row is kept as text, in a quarter of the memory, and a change to it wakes nobody. It joins the others in the
//! very update that brings a row which it mentions, so the replica is never without it.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::{DefaultHasher, Hash, Hasher};

use reconcilers::db::{Clause, Conditions, Layout, Row, Table, Test, Uuid};

/// The hash of a word. Two words that share one only keep a row off the shelf.
type Word = u32;

fn hashes<'a>(words: impl Iterator<Item = &'a str>) -> Box<[Word]> {
    let hash = |word: &str| {
        let mut hasher = DefaultHasher::new();
        word.hash(&mut hasher);
        hasher.finish() as Word
    };
    BTreeSet::from_iter(words.map(hash)).into_iter().collect()
}

/// A row that the server has sent for the sake of the clause alone.
struct Item {
    /// The words of the clause's column, sorted.
    words: Box<[Word]>,
    /// The row, while it is on the shelf.
    text: Option<Box<str>>,
}

pub(super) struct Shelf {
    pub table: &'static Table,
    mentions: Clause,
    others: Vec<Clause>,
    /// How many of the rows that the other clauses select have each word.
    words: BTreeMap<Word, usize>,
    /// The words that have come or gone since [`Self::misplaced`] was last called.
    changed: BTreeSet<Word>,
    items: BTreeMap<Uuid, Item>,
}

impl Shelf {
    /// Returns an empty shelf, if the conditions call for one.
    pub fn new(layout: &'static Layout, conditions: &Conditions) -> Option<Self> {
        layout.tables.iter().find_map(|table| {
            let clauses = conditions.0.get(table.name)?;
            let mentions = clauses.iter().find(|clause| clause.test == Test::Mentions)?.clone();
            let others = clauses.iter().filter(|clause| **clause != mentions).cloned().collect();
            let (words, changed, items) = Default::default();
            Some(Self { table, mentions, others, words, changed, items })
        })
    }

    pub fn has_clauses_of(&self, other: &Self) -> bool {
        (self.table.name, &self.mentions, &self.others) == (other.table.name, &other.mentions, &other.others)
    }

    pub fn shelved(&self) -> impl Iterator<Item = Uuid> {
        self.items.iter().filter(|(_, item)| item.text.is_some()).map(|(uuid, _)| *uuid)
    }

    /// Returns a row that is on the shelf.
    pub fn get(&self, uuid: Uuid) -> Result<Option<Row>, String> {
        let Some(text) = self.items.get(&uuid).and_then(|item| item.text.as_ref()) else { return Ok(None) };
        let json = serde_json::from_str(text).map_err(|error| error.to_string())?;
        Row::from_json(self.table, &json).map(Some)
    }

    /// Takes note of a row's change. Returns the new row, unless it goes on the shelf.
    pub fn sift(&mut self, uuid: Uuid, old: Option<&Row>, new: Option<Row>) -> Option<Row> {
        self.items.remove(&uuid);
        // The new row counts first, so that a word which both have does not go in between.
        for (row, is_new) in [(new.as_ref(), true), (old, false)] {
            if let Some(row) = row.filter(|row| self.is_selected(row)) {
                self.count(row, is_new);
            }
        }
        let row = new?;
        let column = row.get(self.mentions.column);
        if !self.is_selected(&row) && self.mentions.holds(column) {
            let words = hashes(column.words());
            let text = if self.is_wanted(&words) { None } else { serde_json::to_string(&row).ok() };
            let is_shelved = text.is_some();
            self.items.insert(uuid, Item { words, text: text.as_deref().map(Box::from) });
            return (!is_shelved).then_some(row);
        }
        Some(row)
    }

    /// Lists the rows that must be sifted again, because they are to leave the shelf or to go on it.
    pub fn misplaced(&mut self) -> Vec<Uuid> {
        let changed = std::mem::take(&mut self.changed);
        if changed.is_empty() {
            return Vec::new();
        }
        let is_affected = |item: &Item| changed.iter().any(|word| item.words.binary_search(word).is_ok());
        let is_misplaced =
            |item: &Item| is_affected(item) && item.text.is_some() == self.is_wanted(&item.words);
        self.items.iter().filter(|(_, item)| is_misplaced(item)).map(|(uuid, _)| *uuid).collect()
    }

    fn is_selected(&self, row: &Row) -> bool {
        self.others.iter().any(|clause| clause.holds(row.get(clause.column)))
    }

    fn is_wanted(&self, words: &[Word]) -> bool {
        words.iter().any(|word| self.words.contains_key(word))
    }

    fn count(&mut self, row: &Row, is_new: bool) {
        for word in hashes(row.words()) {
            let before = self.words.remove(&word).unwrap_or(0);
            let after = if is_new { before + 1 } else { before.saturating_sub(1) };
            self.words.extend((after > 0).then_some((word, after)));
            self.changed.extend(((before == 0) != (after == 0)).then_some(word));
        }
    }
}

#[cfg(test)]
mod tests {
    use reconcilers::db::Replica;
    use reconcilers::snapshot::Southbound;
    use serde_json::json;

    use super::*;

    #[test]
    fn a_row_comes_back_whose_port_is_made_anew_in_the_update_that_shelves_it() {
        let clauses = [Clause::equals("logical_port", "vm"), Clause::mentions("nat_addresses")];
        let conditions = Conditions([("Port_Binding", clauses.into_iter().collect())].into());
        let mut shelf = Shelf::new(Southbound::LAYOUT, &conditions).unwrap();
        let row = |json| Row::from_json(shelf.table, &json).unwrap();
        let port = row(json!({"logical_port": "vm"}));
        let gateway =
            row(json!({"logical_port": "gw", "nat_addresses": "mac ip is_chassis_resident(\"vm\")"}));
        let [old, new, link] = [1, 2, 3].map(Uuid::from_u128);
        shelf.sift(old, None, Some(port.clone()));
        assert!(shelf.sift(link, None, Some(gateway.clone())).is_some() && shelf.misplaced().is_empty());

        shelf.sift(old, Some(&port), None);
        assert!(shelf.sift(link, Some(&gateway), Some(gateway.clone())).is_none());
        shelf.sift(new, None, Some(port));
        assert_eq!(shelf.misplaced(), [link]);
    }
}
