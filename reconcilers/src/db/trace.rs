//! Traces which keys of a snapshot a function has read, and finds which differ between two snapshots. A result
//! whose keys have not changed still holds.

use std::any::TypeId;
use std::cell::RefCell;
use std::hash::{DefaultHasher, Hash, Hasher};

use uuid::Uuid;

/// One key of one type of table or index. Two that share a value only cause needless work.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct ReadKey(u64);

impl ReadKey {
    pub(super) fn of<T: 'static>(key: impl Hash) -> Self {
        let mut hasher = DefaultHasher::new();
        (TypeId::of::<T>(), key).hash(&mut hasher);
        Self(hasher.finish())
    }
}

/// The key under which a walk over a whole table or index is noted.
pub(super) const WHOLE: () = ();

thread_local! {
    /// Look-ups note themselves here, so that no reader can forget to declare one.
    static READS: RefCell<Option<Vec<ReadKey>>> = const { RefCell::new(None) };
}

pub(crate) fn note<T: 'static>(key: impl Hash) {
    READS.with_borrow_mut(|reads| reads.iter_mut().for_each(|reads| reads.push(ReadKey::of::<T>(&key))));
}

/// Runs `work`, and returns its result with the keys that it read. A call around this one does not hear of them.
pub(crate) fn traced<T>(work: impl FnOnce() -> T) -> (T, Vec<ReadKey>) {
    let outer = READS.replace(Some(Vec::new()));
    (work(), READS.replace(outer).unwrap_or_default())
}

#[derive(Default)]
pub(crate) struct Changes {
    /// The rows that were added, changed or deleted.
    pub rows: Vec<Uuid>,
    pub places: Vec<ReadKey>,
}

impl Changes {
    pub(crate) fn at<T: 'static>(&mut self, key: impl Hash) {
        self.places.extend([ReadKey::of::<T>(key), ReadKey::of::<T>(WHOLE)]);
    }
}

/// Declares a struct of tables and indexes with the methods that must not miss one.
macro_rules! database {
    (pub struct $name:ident { $($(#[$doc:meta])* $visibility:vis $field:ident: $type:ty,)* }) => {
        #[derive(Clone, Debug, Default, PartialEq)]
        pub struct $name {
            $($(#[$doc])* $visibility $field: $type,)*
        }

        impl $name {
            fn load_in_bulk<'a>(rows: impl Iterator<Item = $crate::db::Listed<'a>>) -> Self {
                let mut new = Self::default();
                $(new.$field.begin_load();)*
                rows.for_each(|(table, uuid, row)| new.set(table, uuid, Some(row)));
                $(new.$field.end_load();)*
                new
            }

            /// Lists what differs from `old`. If this was made from `old`, it costs the difference alone.
            pub(crate) fn changes_since(&self, old: &Self) -> $crate::db::trace::Changes {
                let mut changes = Default::default();
                $(self.$field.changes_since(&old.$field, &mut changes);)*
                changes
            }
        }
    };
}

pub(crate) use database;
