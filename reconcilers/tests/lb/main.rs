//! Load balancers, without a server.
#![allow(clippy::unwrap_used, clippy::panic, reason = "test code")]

mod corrections;
mod doubt;
mod feature_laws;
mod features;
mod histories;
mod laws;
mod ordering;
mod ownership;
mod reading_laws;
mod recordings;
mod restores;
mod safety_laws;
mod situations;
mod source_ranges;
mod topology;
mod unserved;
mod vips;
mod waking;
