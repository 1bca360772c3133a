//! Gives every verdict. Readers state facts, and a method may only add that it cannot wire an address.
//!
//! | Part | Decides | When |
//! |---|---|---|
//! | `admission` | obstacles, tenant filters, the guard of floating IPs, unroutable ranges | as a reader finds an address |
//! | `rules` | what the operator's rules leave out, and the attributes of the rest | for each address that is admitted |
//! | `protected` | ranges that must not be steered | in [`Policy::decide`] |
//! | `verdict` | which claim to a prefix wins, and whether it is announced or only wired | in [`Policy::decide`] |
//! | `fencing` | which gateways a node that is cut off gives up | before [`Policy::decide`] |
//! | `holding` | whether an announcement that OVN no longer calls for is held or withdrawn | after it |
//!
//! Admission comes early so that a pass does not read, or ask the server for, what lies behind a refused subnet.

mod admission;
mod fencing;
mod holding;
mod protected;
mod rules;
mod verdict;

pub(super) use admission::{Access, admit_routed_subnet, admit_subnet};
pub use fencing::is_isolated;
pub(crate) use fencing::{can_carry_gateways, fenced_gateways, is_cut_off};
pub(crate) use holding::{Case, Trust};
pub use holding::{HoldCause, Verdict, Withdrawal};
pub(crate) use protected::{Protected, Ranges};
pub(crate) use rules::Affiliation;
pub(crate) use verdict::{OwnEvidence, Policy};
