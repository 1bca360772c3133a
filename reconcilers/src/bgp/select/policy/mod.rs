//! Gives every verdict. Readers state facts, and a method may only add that it cannot wire an address.
//!
//! | Part | Decides | When |
//! |---|---|---|
//! | `admission` | obstacles, tenant filters, the guard of floating IPs, unroutable ranges | as a reader finds an address |
//! | `protected`, `conflict` | ranges that must not be steered, and claims to one prefix | in [`Policy::decide`] |
//! | `verdict` | whether an address that is wired is announced too | in [`Policy::decide`] |
//!
//! Admission comes early so that a pass does not read, or ask the server for, what lies behind a refused subnet.

mod admission;
mod conflict;
mod protected;
mod ranges;
mod verdict;

pub(super) use admission::{Access, admit_routed_subnet, admit_subnet};
pub(crate) use protected::Protected;
pub(crate) use ranges::Ranges;
pub(crate) use verdict::Policy;
