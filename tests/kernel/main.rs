//! The kernel backend against the real kernel, with iproute2 as the reference. Needs no root.

mod dependents;
mod host;
mod observing;
mod table_names;
mod writing;
