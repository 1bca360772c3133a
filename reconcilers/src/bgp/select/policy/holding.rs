//! Decides on an address that the node announces and that OVN no longer calls for: it is held, or withdrawn for a cause.
//!
//! A database that does not know this chassis, or has not bound its ports yet, is no evidence of a removal. The flows
//! that ovn-controller has installed go on working without it.

use std::collections::BTreeSet;
use std::sync::Arc;

use derive_more::Display;

use crate::bgp::select::announcement::Outcome;
use crate::bgp::select::exclusion::{Exclusion, Wait};
use crate::bgp::select::place::{Carrier, Site};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// The database is stale or still loading, which puts off every removal that rests on it.
    Undecided,
    Hold(HoldCause),
    Withdraw(Withdrawal),
}

#[derive(
    Clone, Copy, Debug, Display, PartialEq, Eq, PartialOrd, Ord, serde::Serialize, serde::Deserialize,
)]
#[serde(rename_all = "snake_case")]
pub enum HoldCause {
    #[display("the OVN database is empty or another cloud's")]
    ForeignDatabase,
    #[display("the OVN database lacks ports that ovn-controller serves here")]
    OldCopy,
    #[display("the Southbound database does not know this chassis")]
    UnknownChassis,
    #[display("OVN binds no chassis to a VM that is plugged in here")]
    UnboundPort,
    #[display("no chassis claims a gateway that was active here")]
    UnclaimedGateway,
    #[display("ovn-controller has not finished taking its ports back")]
    Returning,
}

/// The cause of a withdrawal.
#[derive(Clone, Debug, Display, PartialEq, Eq)]
pub enum Withdrawal {
    #[display("its interface was unplugged from Open vSwitch")]
    Unplugged,
    #[display("its port has moved to {_0}")]
    PortMoved(Arc<str>),
    #[display("its gateway has moved to {_0}")]
    GatewayMoved(Arc<str>),
    #[display("its port was deleted")]
    PortDeleted,
    #[display("its gateway was deleted, or its router disabled")]
    GatewayDeleted,
    #[display("its port is disabled, or is no longer bound to this chassis")]
    PortReleased,
    #[display("its gateway is no longer active on this chassis, and no other has claimed it")]
    GatewayReleased,
    #[display("the address was deleted, or given to another port")]
    AddressRemoved,
    #[display("advertisement_method_tenant_networks is subnet, so its subnet is announced instead")]
    AnnouncedBySubnet,
    Excluded(Exclusion),
    Waits(Wait),
    #[display("it was held for max_hold_age, and OVN still does not call for it")]
    HeldTooLong,
    /// Nothing is known of who had the address.
    #[display("no longer hosted on this node")]
    Unexplained,
}

impl Withdrawal {
    /// Tells whether this rests on the node's own evidence, and so goes ahead whatever the state of OVN.
    pub fn needs_no_database(&self) -> bool {
        matches!(self, Self::Unplugged | Self::HeldTooLong | Self::Waits(Wait::Fenced | Wait::Unplugged))
    }
}

/// How far the OVN database can be believed in one pass.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Trust {
    Current,
    /// It is stale, or rows are on their way.
    Pending,
    Foreign,
}

/// All that is known of one such address.
pub(crate) struct Case<'a> {
    pub trust: Trust,
    /// There is none if the daemon has never seen who has the address.
    pub carrier: Option<&'a Carrier>,
    /// There is none if the database lacks the carrier.
    pub site: Option<&'a Site>,
    /// What would be in the address's way if its carrier were here. It is `None` if the carrier no longer has it.
    pub obstacles: Option<&'a BTreeSet<Exclusion>>,
    /// What this pass has made of the address, if it has found it at all.
    pub outcome: Option<&'a Outcome>,
    /// Why the database may lack the address although it exists. It is set only if the database has it nowhere.
    pub gap: Option<HoldCause>,
    /// The interface that the address was behind has left Open vSwitch.
    pub is_unplugged: bool,
    pub is_fenced: bool,
    /// The node's own evidence says that packets can still reach it: its interface, or the tunnels for a gateway.
    pub can_carry: bool,
    /// The cause for which it is held already.
    pub held: Option<HoldCause>,
    /// ovn-controller is taking the carrier back, after it was unbound.
    pub is_returning: bool,
    pub is_overdue: bool,
}

impl Case<'_> {
    pub fn verdict(&self) -> Verdict {
        let verdict = match (self.outcome, self.trust) {
            _ if self.is_fenced => Verdict::Withdraw(Withdrawal::Waits(Wait::Fenced)),
            // ovn-controller makes its patch ports anew when it finds a rebuilt database.
            (Some(Outcome::Waiting(Wait::PatchPort { .. })), _) if self.is_returning && self.can_carry => {
                Verdict::Hold(HoldCause::Returning)
            }
            (Some(Outcome::Waiting(wait)), _) => Verdict::Withdraw(Withdrawal::Waits(wait.clone())),
            (_, Trust::Current) => self.hold().map_or_else(|| Verdict::Withdraw(self.cause()), Verdict::Hold),
            _ if self.is_unplugged => Verdict::Withdraw(Withdrawal::Unplugged),
            (_, Trust::Foreign) => Verdict::Hold(HoldCause::ForeignDatabase),
            (_, Trust::Pending) => self.held.map_or(Verdict::Undecided, Verdict::Hold),
        };
        match verdict {
            Verdict::Hold(_) if self.is_overdue => Verdict::Withdraw(Withdrawal::HeldTooLong),
            verdict => verdict,
        }
    }

    fn is_of_gateway(&self) -> bool {
        matches!(self.carrier, Some(Carrier::Gateway(_)))
    }

    /// Returns a rule that keeps the address out, other than that a port is down.
    fn exclusion(&self) -> Option<&Exclusion> {
        let found = if let Some(Outcome::LeftOut(cause)) = self.outcome { Some(cause) } else { None };
        found.into_iter().chain(self.obstacles.into_iter().flatten()).find(|it| **it != Exclusion::PortDown)
    }

    fn hold(&self) -> Option<HoldCause> {
        if !self.can_carry || self.exclusion().is_some() {
            return None;
        }
        match (self.site, self.obstacles) {
            (Some(Site::Elsewhere(_) | Site::Barred), _) => None,
            (Some(Site::Unclaimed), Some(_)) if self.is_of_gateway() => Some(HoldCause::UnclaimedGateway),
            (Some(Site::Unclaimed), Some(_)) => Some(HoldCause::UnboundPort),
            // A port is claimed first, and is up only once its flows are installed.
            (Some(Site::Here), Some(down)) if self.is_returning && !down.is_empty() => {
                Some(HoldCause::Returning)
            }
            _ => self.gap,
        }
    }

    fn cause(&self) -> Withdrawal {
        use Withdrawal::*;
        let either = |of_port, of_gateway| if self.is_of_gateway() { of_gateway } else { of_port };
        match (self.site, self.exclusion()) {
            (Some(Site::Elsewhere(other)), _) => {
                either(PortMoved(other.clone()), GatewayMoved(other.clone()))
            }
            _ if self.is_unplugged => Unplugged,
            (_, Some(exclusion)) => Excluded(exclusion.clone()),
            (Some(Site::Barred), _) => either(PortReleased, GatewayReleased),
            (Some(Site::Unclaimed), _) if self.obstacles.is_some() => either(PortReleased, GatewayReleased),
            _ if self.outcome == Some(&Outcome::LeftOut(Exclusion::PortDown)) => {
                Excluded(Exclusion::PortDown)
            }
            _ if self.carrier.is_none() => Unexplained,
            (Some(_), _) => AddressRemoved,
            // The Southbound row of a port that was never plugged in here is not asked for, so it may exist.
            (None, _) if !self.can_carry => either(PortReleased, GatewayDeleted),
            (None, _) => either(PortDeleted, GatewayDeleted),
        }
    }
}
