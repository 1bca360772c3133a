//! Everything that can be wrong with a node, and how each command shows it.
//!
//! A new problem is a variant of [`Problem`] and its arm in [`Problem::describe`]. `status`, `/readyz`, the metric
//! `ready` and `check` then show it. If it makes the node not ready in a new way, it also gets a [`ProblemKind`].

use std::collections::BTreeSet;

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use crate::bgp::notice::{Doubt, Notice, Refusal};
use crate::bgp::select::Reason;
use crate::plan::{Action, SkipCause, Skipped, Subject};
use crate::state::{Advertisement, HostObject, MgmtdLock};
use crate::text::some_of;

#[derive(Clone, Debug, PartialEq)]
pub enum Problem<'a> {
    Starting(StartupStage),
    /// A database, a daemon or a service cannot be read.
    SourceDown {
        name: &'a str,
        cause: &'a str,
    },
    /// A database does not describe this node. The text says what shows that.
    Mismatch(&'a str),
    /// A mismatch holds the removals that rest on that database.
    SomeRemovalsHeld(&'a str),
    RemovalsHeld(&'a Doubt),
    Annotation(&'a Refusal),
    Notice(&'a Notice),
    AddressWaits(IpNet, &'a Reason),
    ObjectWaits(&'a SkipCause<HostObject>),
    Foreign(&'a Skipped<HostObject>),
    FailedChange {
        action: &'a Action<HostObject>,
        error: &'a str,
    },
    MgmtdLocked(MgmtdLock),
    NoBgpNeighbour,
    /// Every session is down. Each peer comes with its state.
    NoBgpSession(BTreeSet<(&'a str, &'a str)>),
    /// `is_last` says that no other session is up either.
    PeerDown {
        peer: &'a str,
        state: &'a str,
        is_last: bool,
    },
    /// FRR sends nothing to these eBGP peers.
    NoOutboundPolicy(BTreeSet<&'a str>),
    NotAdvertised {
        addresses: Vec<&'a Subject>,
        cause: &'a Advertisement,
    },
    /// The addresses reach other peers, but not this one.
    NotSentTo {
        addresses: Vec<&'a Subject>,
        peer: &'a str,
    },
}

/// What a starting daemon is still waiting for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StartupStage {
    FirstPass,
    FrrAnswer,
    Balancers,
}

/// The ways in which a daemon can be not ready.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ProblemKind {
    Starting,
    Source,
    Mismatch,
    FailedChange,
    BgpSession,
    NotAdvertised,
    MgmtdLocked,
    Annotation,
}

impl ProblemKind {
    /// Returns a few words that name nothing of the cloud, so that anyone may read them.
    pub fn summary(self) -> &'static str {
        match self {
            Self::Starting => "still starting",
            Self::Source => "a source is out of reach",
            Self::Mismatch => "a database does not match this node",
            Self::FailedChange => "a change keeps failing",
            Self::BgpSession => "no BGP session is established",
            Self::NotAdvertised => "an address is not advertised",
            Self::MgmtdLocked => "FRR's mgmtd is locked",
            Self::Annotation => "an EVPN annotation is refused",
        }
    }
}

/// How a problem is shown.
#[derive(Clone, Debug)]
pub struct Description {
    pub text: String,
    pub status: InStatus,
    pub check: InCheck,
    /// What `check` says in place of `text`, where its other columns say the rest.
    pub check_text: Option<String>,
    /// It is `None` if the text says what to do.
    pub fix: Option<&'static str>,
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

fn show(text: impl ToString, status: InStatus, check: InCheck) -> Description {
    Description { text: text.to_string(), status, check, check_text: None, fix: None }
}

impl Description {
    fn in_check(self, text: impl Into<String>) -> Self {
        Self { check_text: Some(text.into()), ..self }
    }

    fn fix(self, fix: &'static str) -> Self {
        Self { fix: Some(fix), ..self }
    }
}

const SESSION_FIX: &str =
    "\"show bgp neighbors\" in vtysh says why; check the link, the address and the AS at both ends";

impl Problem<'_> {
    pub fn describe(&self) -> Description {
        use InCheck::{Fails, Silent, Warns};
        use InStatus::{NotReady, Unlisted, Warning};
        use ProblemKind as Kind;

        match self {
            Self::Starting(stage) => {
                let text = match stage {
                    StartupStage::FirstPass => "the first pass waits for the databases",
                    StartupStage::FrrAnswer => "FRR has not said yet what it advertises",
                    StartupStage::Balancers => "the load balancer role is connecting",
                };
                show(text, NotReady(Kind::Starting), Silent)
            }
            Self::SourceDown { name, cause } => {
                show(format!("{name}: {cause}"), NotReady(Kind::Source), Silent)
            }
            Self::Mismatch(why) => show(why, NotReady(Kind::Mismatch), Fails("databases")),
            Self::SomeRemovalsHeld(why) => {
                show(format!("some removals are held while {why}"), Warning, Warns("plan"))
            }
            Self::RemovalsHeld(doubt) => {
                show(format!("removals are held while {doubt}"), Warning, Warns("plan"))
            }
            Self::Annotation(refusal) => show(refusal, NotReady(Kind::Annotation), Fails("annotations")),
            Self::Notice(notice @ Notice::OldNorthbound) => show(notice, Warning, Fails("ovn-version"))
                .in_check(
                    "OVN is older than 23.09, so nb_ovn_bgp_driver cannot tell where a gateway is active",
                )
                .fix("upgrade OVN, or set driver = ovn_bgp_driver"),
            Self::Notice(notice @ Notice::NoVnis(_)) => show(notice, Warning, Silent),
            Self::Notice(notice) => show(notice, Warning, Warns("plan")),
            Self::AddressWaits(prefix, reason) => {
                show(format!("{prefix}: {reason}"), Unlisted, Warns("plan"))
            }
            Self::ObjectWaits(cause) => show(
                cause,
                Unlisted,
                match cause {
                    // The checks of the host and of FRR name these.
                    SkipCause::Unavailable(_) => Silent,
                    SkipCause::Conflict { found, .. } if matches!(**found, HostObject::Statement(_)) => {
                        Silent
                    }
                    _ => Warns("plan"),
                },
            ),
            Self::Foreign(kept) => {
                show(format!("{} is not ours: {}", kept.object, kept.why), Warning, Warns("plan"))
            }
            Self::FailedChange { action: Action { change, .. }, error } => show(
                format!("cannot {} {}: {error}", change.verb(), change.object()),
                NotReady(Kind::FailedChange),
                Silent,
            ),
            Self::MgmtdLocked(lock) => {
                let text = "mgmtd is locked, so no VNI can be built or taken down";
                let fix = match lock {
                    MgmtdLock::Itself => "it is stuck in a transaction of its own: restart FRR",
                    MgmtdLock::Session => {
                        "a session holds the lock: end the vtysh or frr-reload that is configuring, or restart FRR \
                         if there is none"
                    }
                };
                show(format!("{text}; {fix}"), NotReady(Kind::MgmtdLocked), Fails("mgmtd"))
                    .in_check(text)
                    .fix(fix)
            }
            Self::NoBgpNeighbour => show(
                "FRR has no BGP neighbour, so nothing is advertised",
                NotReady(Kind::BgpSession),
                Fails("bgp-peers"),
            )
            .in_check("FRR has no BGP neighbour")
            .fix("add a \"neighbor\" to \"router bgp\" in frr.conf, and activate it for each address family"),
            Self::NoBgpSession(peers) => {
                let peers: Vec<_> = peers.iter().map(|(peer, state)| format!("{peer} is {state}")).collect();
                let text = "no BGP session is established, so nothing is advertised";
                show(text, NotReady(Kind::BgpSession), Fails("bgp-peers"))
                    .in_check(format!("no session is established: {}", peers.join(", ")))
                    .fix(SESSION_FIX)
            }
            Self::PeerDown { peer, state, is_last } => {
                let check = if *is_last { Silent } else { Warns("bgp-peers") };
                show(format!("BGP peer {peer} is {state}"), Warning, check)
                    .in_check(format!("{peer} is {state}"))
                    .fix(SESSION_FIX)
            }
            Self::NoOutboundPolicy(peers) => show(
                format!("{}: {}", some_of(peers), Advertisement::PolicyRequired),
                Unlisted,
                Fails("advertised"),
            ),
            Self::NotAdvertised { addresses, cause } => {
                let text = format!("{}: {cause}", some_of(addresses));
                show(format!("not advertised: {text}"), NotReady(Kind::NotAdvertised), Fails("advertised"))
                    .in_check(text)
            }
            Self::NotSentTo { addresses, peer } => {
                show(format!("{}: not sent to {peer}", some_of(addresses)), Unlisted, Warns("advertised"))
                    .fix("unless that is meant, check this neighbour's outbound route map and prefix lists")
            }
        }
    }
}
