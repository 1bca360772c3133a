//! Whether FRR can advertise this node's addresses, and does.

use std::collections::{BTreeMap, BTreeSet};

use reconcilers::bgp::{Outcome, Prerequisite, profile, with_subjects};
use reconcilers::state::{Advertisement, BgpSession, HostObject, Statement};
use reconcilers::text::some_of;

use super::{Finding, overlays};
use crate::config::Config;
use crate::frr::BgpdQuery;
use crate::node::Pass;

pub(super) async fn all(config: &Config, pass: Option<&Pass>) -> Result<Vec<Finding>, String> {
    let mut console = BgpdQuery::open(&config.frr_socket_dir).await?;
    let sessions = console.sessions().await?;
    let statements = console.statements().await?;
    let mut findings = vec![instance(config, &statements)];
    findings.extend(peers(&sessions));
    for prerequisite in profile(&config.settings()).prerequisites {
        if let Prerequisite::Evpn { even_without_tunnels } = prerequisite {
            findings.extend(
                overlays::evpn(even_without_tunnels, pass, &mut console, &statements, &sessions).await?,
            );
        }
    }
    if sessions.iter().any(BgpSession::is_established) {
        findings.extend(advertisements(config, pass, &mut console, &sessions).await?);
    }
    Ok(findings)
}

fn instance(config: &Config, statements: &[Statement]) -> Finding {
    const CHECK: &str = "bgp-instance";
    let default = statements.iter().find_map(|statement| match statement {
        Statement::Router { instance } if instance.vrf.is_none() => Some(instance),
        _ => None,
    });
    let wanted = config.bgp_as;
    let uses_bgp_as = profile(&config.settings()).needs(Prerequisite::MatchingAs);
    match default {
        None => Finding::problem(CHECK, "FRR has no default BGP instance")
            .fix(format!("put \"router bgp {wanted}\" in frr.conf, with a router id and neighbours")),
        Some(found) if found.asn != wanted && uses_bgp_as => {
            Finding::problem(CHECK, format!("FRR has \"{found}\", but bgp_AS is {wanted}"))
                .fix(format!("set bgp_AS = {}", found.asn))
        }
        Some(found) => Finding::ok(CHECK, format!("FRR has \"{found}\"")),
    }
}

fn peers(sessions: &[BgpSession]) -> Vec<Finding> {
    const CHECK: &str = "bgp-peers";
    let (up, down): (Vec<_>, Vec<_>) = sessions.iter().partition(|session| session.is_established());
    let down: BTreeSet<_> =
        down.iter().map(|session| format!("{} is {}", session.peer, session.state)).collect();
    let fix = "\"show bgp neighbors\" in vtysh says why; check the link, the address and the AS at both ends";
    if sessions.is_empty() {
        let fix = "add a \"neighbor\" to \"router bgp\" in frr.conf, and activate it for each address family";
        return vec![Finding::problem(CHECK, "FRR has no BGP neighbour").fix(fix)];
    }
    if up.is_empty() {
        let text = format!("no session is established: {}", Vec::from_iter(down).join(", "));
        return vec![Finding::problem(CHECK, text).fix(fix)];
    }
    let up: BTreeSet<_> = up.iter().map(|session| session.peer.as_str()).collect();
    let established = Finding::ok(CHECK, format!("established with {}", Vec::from_iter(up).join(", ")));
    [established].into_iter().chain(down.iter().map(|text| Finding::warning(CHECK, text).fix(fix))).collect()
}

async fn advertisements(
    config: &Config,
    pass: Option<&Pass>,
    console: &mut BgpdQuery,
    sessions: &[BgpSession],
) -> Result<Vec<Finding>, String> {
    const CHECK: &str = "advertised";
    let mut faults = Vec::new();
    let silent: BTreeSet<_> = sessions.iter().filter(|it| it.lacks_policy).map(|it| &it.peer).collect();
    if !silent.is_empty() {
        let text = format!("{}: {}", some_of(&silent), Advertisement::PolicyRequired);
        faults.push(Finding::problem(CHECK, text));
    }
    let Some(Pass { desired, plan, .. }) = pass else { return Ok(faults) };

    let unfinished =
        plan.actions.iter().map(|it| &it.subject).chain(plan.waiting.iter().map(|it| &it.subject));
    let unfinished: BTreeSet<_> = unfinished.collect();
    let announced = with_subjects(&desired.addresses, &desired.overlapping);
    let announced = announced.filter(|(.., reason)| reason.status == Outcome::Announced);
    let unconfigured = plan
        .actions
        .iter()
        .map(|it| it.change.object())
        .chain(plan.waiting.iter().map(|it| &it.object))
        .any(|object| matches!(object, HostObject::Statement(_)));
    let (absent, in_place): (Vec<_>, Vec<_>) =
        announced.partition(|(subject, ..)| unconfigured || unfinished.contains(subject));
    if !absent.is_empty() {
        let text = format!("{} addresses are not in place, so FRR was not asked about them", absent.len());
        faults
            .push(Finding::warning(CHECK, text).fix("start the daemon, or see what \"plan\" has left to do"));
    }
    let (mut stopped, mut partial) = (BTreeMap::<_, Vec<_>>::new(), BTreeMap::<_, Vec<_>>::new());
    for (subject, prefix, reason) in &in_place {
        let (prefix, via) = (*prefix, reason.via(config.bgp_vrf));
        match console.advertisement(prefix, via, sessions).await? {
            Advertisement::To(reached) => {
                for session in sessions.iter().filter(|it| it.vrf == "default" && it.can_carry(prefix, via)) {
                    if !reached.contains(&session.peer) && !silent.contains(&session.peer) {
                        partial.entry(&session.peer).or_default().push(subject);
                    }
                }
            }
            other => stopped.entry(other.to_string()).or_default().push(subject),
        }
    }
    faults.extend(
        stopped.iter().map(|(why, which)| Finding::problem(CHECK, format!("{}: {why}", some_of(which)))),
    );
    faults.extend(partial.iter().map(|(peer, which)| {
        Finding::warning(CHECK, format!("{}: not sent to {peer}", some_of(which)))
            .fix("unless that is meant, check this neighbour's outbound route map and prefix lists")
    }));
    Ok(Finding::ok(CHECK, format!("all {} addresses reach every peer", in_place.len())).unless(faults))
}
