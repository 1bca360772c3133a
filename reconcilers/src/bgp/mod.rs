//! Decides what a node announces, and which host objects that takes.
//!
//! ```text
//! Snapshot ─select─► Announcements ─method─► Desired ─plan─► Plan
//! ```
//!
//! `select` finds the node's addresses in OVN and gives each a verdict. One of the `methods` turns them into
//! objects, and `departures` has the policy hold or withdraw what the node announces beyond those. `pass` runs these steps in order, and `cache` runs them on only what has changed.

mod blank_host;
mod cache;
mod classes;
mod departures;
mod desired;
pub mod explain;
mod foreign_routes;
mod history;
mod markers;
mod memory;
mod methods;
mod mismatch;
mod node;
mod notice;
pub mod overview;
mod own_ranges;
mod pass;
mod profile;
mod provider_ranges;
mod read;
pub mod report;
mod select;
mod vni_names;

pub use blank_host::prepared_host;
pub use cache::{Cache, WatchedBridges};
pub use classes::is_nic;
pub use desired::{AddressKey, Departure, Desired};
pub use history::History;
pub use memory::Memory;
pub use methods::{CLEANUP_SCOPE, Cleanup, SCOPE, TableFacts};
pub use notice::{Doubt, Notice, Refusal};
pub use pass::{
    bridges_to_watch, cleanup, desire, desire_after, desire_elsewhere, first_conditions, is_announcement,
    plan, profile, repeats,
};
pub use profile::{Forwarding, OvnDatabase, Prerequisite, Profile, ReaderKind, TenantExposure};
pub use select::{
    Chassis, Exclusion, HoldCause, Origin, Outcome, Provider, Purpose, Reason, Role, Verdict, Wait,
    Withdrawal, is_isolated,
};
