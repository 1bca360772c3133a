//! Finds the addresses that concern a chassis, and decides which of them are announced.
//!
//! ```text
//! OVN, Chassis ─readers─► Selection ─policy─► Announcements, and what is left out
//! ```
//!
//! The `readers` report what OVN says: who has an address, how packets reach it, and what is in their way. The
//! `policy` gives every verdict. Nothing here looks at the host. What a node knows of itself is an argument, so
//! the same code answers for any chassis.

mod announcement;
mod chassis;
mod claims;
mod exclusion;
mod place;
mod policy;
mod provider;
mod readers;
mod selection;

pub(super) use announcement::{Announcement, Candidate, LeftOut, Path, RoutedSubnet};
pub use announcement::{Origin, Outcome, Reason, Role};
pub use chassis::Chassis;
pub(super) use claims::{Claim, Claims, NetworkId};
pub use exclusion::{Exclusion, Purpose, Wait};
pub(super) use place::{Carrier, Place, Site};
pub(super) use policy::{
    Affiliation, Case, OwnEvidence, Policy, Protected, Ranges, Trust, can_carry_gateways, fenced_gateways,
    is_cut_off,
};
pub use policy::{HoldCause, Verdict, Withdrawal, is_isolated};
pub use provider::Provider;
pub(super) use provider::Providers;
pub(super) use readers::places::{Cargo, active_gateways, clauses_behind, ports_behind, unclaimed_gateways};
pub(super) use readers::{
    Assignments, Lead, PortLocation, Reader, conditions, nb, provider_subnets, routed_subnets, routers, sb,
    survey, without_link_local,
};
pub(super) use selection::{Selection, VniRouters};
