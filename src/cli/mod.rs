//! The command line.

pub mod legacy;
