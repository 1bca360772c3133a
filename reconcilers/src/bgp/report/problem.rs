//! Everything that can be wrong with a node, and how each command shows it.
//!
//! A new problem is a variant of [`Problem`] and its arm in [`Problem::describe`]. `status`, `/readyz`, the metric
//! `ready` and `check` then show it. If it makes the node not ready in a new way, it also gets a [`ProblemKind`].

use std::collections::BTreeSet;

use derive_more::Display;
use ipnet::IpNet;
use itertools::Itertools;

use super::fault::Fault;
use super::kind::ProblemKind;
use super::proxied::LostGateway;
use crate::bgp::notice::{Doubt, Notice, Refusal};
use crate::bgp::select::Reason;
use crate::plan::{Action, SkipCause, Skipped, Subject};
use crate::state::{Advertisement, HostObject, MgmtdLock};
use crate::text::some_of;

/// `Display` gives the sentence for `status` and the log.
#[derive(Clone, Debug, Display, PartialEq)]
pub enum Problem<'a> {
    Starting(StartupStage),
    /// A database, a daemon or a service cannot be read.
    #[display("{name}: {cause}")]
    SourceDown {
        name: &'a str,
        cause: &'a str,
    },
    /// A database does not describe this node. The text says what shows that.
    Mismatch(&'a str),
    #[display("some removals are held while {_0}")]
    SomeRemovalsHeld(&'a str),
    #[display("removals are held while {_0}")]
    RemovalsHeld(&'a Doubt),
    #[display("{_0}; {}", _0.fix())]
    Fault(&'a Fault),
    /// OVN moves a gateway only when its tunnels fail.
    #[display("{STRANDED}; {DRAIN}")]
    StrandedGateway,
    Annotation(&'a Refusal),
    Notice(&'a Notice),
    #[display("{_0}: {_1}")]
    AddressWaits(IpNet, &'a Reason),
    ObjectWaits(&'a SkipCause<HostObject>),
    #[display("{} is not ours: {}", _0.object, _0.why)]
    Foreign(&'a Skipped<HostObject>),
    #[display("cannot {} {}: {error}", action.change.verb(), action.change.object())]
    FailedChange {
        action: &'a Action<HostObject>,
        error: &'a str,
    },
    #[display("{MGMTD_LOCKED}; {}", mgmtd_fix(*_0))]
    MgmtdLocked(MgmtdLock),
    #[display("FRR has no BGP neighbour, so nothing is advertised")]
    NoBgpNeighbour,
    /// Each peer comes with its state.
    #[display("no BGP session is established, so nothing is advertised")]
    NoBgpSession(BTreeSet<(&'a str, &'a str)>),
    /// `is_last` says that no other session is up either.
    #[display("BGP peer {peer} is {state}")]
    PeerDown {
        peer: &'a str,
        state: &'a str,
        is_last: bool,
    },
    /// FRR sends nothing to these eBGP peers.
    #[display("{}: {}", some_of(_0), Advertisement::PolicyRequired)]
    NoOutboundPolicy(BTreeSet<&'a str>),
    #[display("not advertised: {}: {cause}", some_of(addresses))]
    NotAdvertised {
        addresses: Vec<&'a Subject>,
        cause: &'a Advertisement,
    },
    /// One address may well be filtered, but a policy that lets none through is more likely a slip.
    #[display("FRR's policy holds back all {_0} addresses of this node, so it draws no traffic")]
    AllFiltered(usize),
    #[display("{_0}; {}", _0.fix())]
    LostGateway(&'a LostGateway),
    /// The addresses reach other peers, but not this one.
    #[display("{}: not sent to {peer}", some_of(addresses))]
    NotSentTo {
        addresses: Vec<&'a Subject>,
        peer: &'a str,
    },
}

/// What a starting daemon is still waiting for.
#[derive(Clone, Copy, Debug, Display, PartialEq, Eq)]
pub enum StartupStage {
    #[display("the first pass waits for the databases")]
    FirstPass,
    #[display("FRR has not said yet what it advertises")]
    FrrAnswer,
    #[display("the load balancer role is connecting")]
    Balancers,
}

/// Where a problem is shown.
#[derive(Clone, Debug)]
pub struct Description {
    pub status: InStatus,
    pub check: InCheck,
    /// What `check` says in place of the problem's own sentence, where its other columns say the rest.
    pub check_text: Option<String>,
    /// It is `None` if the text says what to do.
    pub fix: Option<String>,
}

/// Where `status` lists a problem.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum InStatus {
    NotReady(ProblemKind),
    Warning,
    Unlisted,
}

/// The name of the check that shows a problem, and whether it fails for it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum InCheck {
    Fails(&'static str),
    Warns(&'static str),
    /// Only the daemon can know of it, or another finding names it.
    Silent,
}

fn show(status: InStatus, check: InCheck) -> Description {
    Description { status, check, check_text: None, fix: None }
}

impl Description {
    fn in_check(self, text: impl Into<String>) -> Self {
        Self { check_text: Some(text.into()), ..self }
    }

    fn fix(self, fix: impl Into<String>) -> Self {
        Self { fix: Some(fix.into()), ..self }
    }
}

const MGMTD_LOCKED: &str = "mgmtd is locked, so no VNI can be built or taken down";
const STRANDED: &str = "this node's active gateways cannot serve, and OVN does not fail them over for that";
const DRAIN: &str = "run \"ovn-reconciler drain\" to move them to their standbys";
const SESSION_FIX: &str =
    "\"show bgp neighbors\" in vtysh says why; check the link, the address and the AS at both ends";

impl Problem<'_> {
    pub fn describe(&self) -> Description {
        use InCheck::{Fails, Silent, Warns};
        use InStatus::{NotReady, Unlisted, Warning};
        use ProblemKind as Kind;

        match self {
            Self::Starting(_) => show(NotReady(Kind::Starting), Silent),
            Self::SourceDown { .. } => show(NotReady(Kind::Source), Silent),
            Self::Mismatch(_) => show(NotReady(Kind::Mismatch), Fails("databases")),
            Self::SomeRemovalsHeld(_) | Self::RemovalsHeld(_) | Self::Foreign(_) => show(Warning, Warns("plan")),
            Self::Fault(fault) => {
                let shown = match fault {
                    Fault::Unmapped { may_be_meant: true, .. } => show(Warning, Warns(fault.check())),
                    _ => show(NotReady(fault.kind()), Fails(fault.check())),
                };
                shown.in_check(fault.to_string()).fix(fault.fix())
            }
            Self::StrandedGateway => {
                show(NotReady(Kind::StrandedGateway), Fails("gateways")).in_check(STRANDED).fix(DRAIN)
            }
            Self::Annotation(_) => show(NotReady(Kind::Annotation), Fails("annotations")),
            Self::Notice(Notice::OldNorthbound) => show(Warning, Fails("ovn-version"))
                .in_check("OVN is older than 23.09, so nb_ovn_bgp_driver cannot tell where a gateway is active")
                .fix("upgrade OVN, or set driver = ovn_bgp_driver"),
            Self::Notice(Notice::NoVnis(_)) => show(Warning, Silent),
            Self::Notice(Notice::SetNotServed { cause, fix }) => show(Warning, Fails("rules"))
                .in_check(format!("what the rules set is not served: {cause}"))
                .fix(fix),
            // A fault says the same.
            Self::Notice(Notice::Mapping(_)) => show(Unlisted, Silent),
            Self::Notice(_) => show(Warning, Warns("plan")),
            // The checks of the host and of FRR name these two causes.
            Self::ObjectWaits(SkipCause::Unavailable(_)) => show(Unlisted, Silent),
            Self::ObjectWaits(SkipCause::Conflict { found, .. }) if matches!(**found, HostObject::Statement(_)) => {
                show(Unlisted, Silent)
            }
            Self::ObjectWaits(_) | Self::AddressWaits(..) => show(Unlisted, Warns("plan")),
            Self::FailedChange { .. } => show(NotReady(Kind::FailedChange), Silent),
            Self::MgmtdLocked(lock) => {
                show(NotReady(Kind::MgmtdLocked), Fails("mgmtd")).in_check(MGMTD_LOCKED).fix(mgmtd_fix(*lock))
            }
            Self::NoBgpNeighbour => show(NotReady(Kind::BgpSession), Fails("bgp-peers"))
                .in_check("FRR has no BGP neighbour")
                .fix("add a \"neighbor\" to \"router bgp\" in frr.conf, and activate it for each address family"),
            Self::NoBgpSession(peers) => {
                let peers = peers.iter().map(|(peer, state)| format!("{peer} is {state}")).join(", ");
                show(NotReady(Kind::BgpSession), Fails("bgp-peers"))
                    .in_check(format!("no session is established: {peers}"))
                    .fix(SESSION_FIX)
            }
            Self::PeerDown { is_last: true, .. } => show(Warning, Silent),
            Self::PeerDown { peer, state, .. } => {
                show(Warning, Warns("bgp-peers")).in_check(format!("{peer} is {state}")).fix(SESSION_FIX)
            }
            Self::NoOutboundPolicy(_) => show(Unlisted, Fails("advertised")),
            Self::NotAdvertised { addresses, cause } => show(NotReady(Kind::NotAdvertised), Fails("advertised"))
                .in_check(format!("{}: {cause}", some_of(addresses))),
            Self::AllFiltered(_) => show(Warning, Warns("advertised"))
                .fix("unless that is meant, correct the policies that \"filtered\" names"),
            Self::LostGateway(lost) => {
                let shown = match lost.gateway.may_be_real {
                    true => show(Warning, Warns("blackhole")),
                    false => show(NotReady(Kind::Blackhole), Fails("blackhole")),
                };
                shown.in_check(lost.to_string()).fix(lost.fix())
            }
            Self::NotSentTo { .. } => show(Unlisted, Warns("advertised"))
                .fix("unless that is meant, check this neighbour's outbound policy, and the addresses' communities"),
        }
    }
}

fn mgmtd_fix(lock: MgmtdLock) -> &'static str {
    match lock {
        MgmtdLock::Itself => "it is stuck in a transaction of its own: restart FRR",
        MgmtdLock::Session => {
            "a session holds the lock: end the vtysh or frr-reload that is configuring, or restart FRR if there is none"
        }
    }
}
