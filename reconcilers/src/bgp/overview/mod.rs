//! Says who announces what in the whole cloud, and what is wrong with that.
//!
//! ```text
//! Databases ─► Roster, Gateways ─┐
//!     └─select, for each chassis─┴─► Shares ─► findings ◄─ the fabric's tables
//! ```
//!
//! Each chassis's addresses come from the readers and the policy that a node runs. All that concerns the whole cloud
//! is worked out once, so the cost is that of the cloud's rows, and not their product with the number of chassis.

mod databases;
mod duplicates;
mod fabric;
mod finding;
mod gateways;
mod owners;
mod preview;
mod roster;
mod share;
mod stand_in;
mod summary;
mod survey;
mod unannounced;

pub use databases::Databases;
pub use fabric::{Table, TableError, UnknownSpace};
pub use finding::{Finding, Holder};
pub use preview::{Change, ChassisChanges, Preview};
pub use summary::{Overview, Summary};
