//! The differ and the ordering on their own, with objects that stand for nothing.

#![allow(clippy::unwrap_used)]

mod differ;
mod in_flight;
mod inventory;
mod ordering;
mod things;
