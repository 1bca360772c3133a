//! OVSDB contents as plain data: values, rows, what to ask a server for, and how far to trust the answer.

mod condition;
mod datum;
mod index;
mod op;
mod replica;
mod row;
pub(crate) mod trace;
mod wire;

pub use condition::{Clause, Clauses, Conditions, Test};
pub use datum::{Atom, AtomType, Datum};
pub(crate) use index::{Index, Rows};
pub use op::{Mutation, Op, RowRef};
pub(crate) use replica::table;
pub use replica::{Column, Dump, Layout, Listed, Replica, Table, View};
pub use row::Row;
pub use uuid::Uuid;
