//! Short ways to write rows.

use reconcilers::db::{Atom, Datum, Dump, Row, Uuid};

/// Returns the UUID of the row with this name, in any table.
pub fn id(name: &str) -> Uuid {
    let seed = name.bytes().fold(0u64, |hash, byte| hash.wrapping_mul(1_000_003).wrapping_add(byte.into()));
    Uuid::from_u128(fastrand::Rng::with_seed(seed).u128(..))
}

pub fn refs(uuids: impl IntoIterator<Item = Uuid>) -> Datum {
    Datum::set(uuids.into_iter().map(Atom::Uuid))
}

pub fn named(name: &str) -> Row {
    Row::default().with("name", name)
}

pub fn insert(db: &mut Dump, table: &'static str, name: &str, row: Row) -> Uuid {
    db.tables.entry(table).or_default().insert(id(name), row);
    id(name)
}

/// Sets one column of the row that was inserted under `name`.
pub fn edit(db: &mut Dump, table: &str, name: &str, column: &'static str, value: impl Into<Datum>) {
    db.tables.get_mut(table).unwrap().get_mut(&id(name)).unwrap().set(column, value.into());
}
