//! Everything of `ovn-reconciler` that touches the world. The decisions are in the `reconcilers` crate.

pub mod backoff;
pub mod config;
pub mod kernel;
pub mod ovsdb;
