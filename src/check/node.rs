//! The checks of a node, and those that a pass answers.

use std::collections::BTreeSet;

use reconcilers::bgp::{Notice, Prerequisite, profile};
use reconcilers::plan::SkipCause;
use reconcilers::state::{Backend, HostObject};

use super::{Finding, bgp, host, overlays, ovn_bgp};
use crate::config::Config;
use crate::node::Pass;

/// Without a pass, the checks that need none still run.
pub async fn node(config: &Config, pass: anyhow::Result<Pass>) -> Vec<Finding> {
    let mut findings = match &pass {
        Ok(pass) => of_pass(pass),
        Err(error) => vec![Finding::problem("databases", format!("{error:#}"))],
    };
    let pass = pass.as_ref().ok();
    findings.extend(host::all(config, pass));
    findings.extend(pass.into_iter().flat_map(ovn_bgp::all));
    let profile = profile(&config.settings());
    if profile.needs(Prerequisite::Bfd) {
        findings.extend(pass.into_iter().flat_map(overlays::bfd));
    }
    if profile.needs(Prerequisite::Annotations) {
        findings.extend(pass.into_iter().flat_map(overlays::annotations));
    }
    if profile.uses(Backend::Zebra) {
        findings.extend(overlays::mgmtd(config).await);
    }
    findings.extend(bgp::all(config, pass).await.unwrap_or_else(|why| vec![Finding::problem("frr", why)]));
    findings
}

fn of_pass(pass: &Pass) -> Vec<Finding> {
    let mismatch = pass.desired.mismatch(&pass.plan).map(|why| Finding::problem("databases", why));
    let mut findings = Finding::ok("databases", "Open vSwitch and OVN answer").unless(mismatch);
    let too_old = pass.desired.notices.contains(&Notice::OldNorthbound);
    findings.push(if too_old {
        let text = "OVN is older than 23.09, so nb_ovn_bgp_driver cannot tell where a gateway is active";
        Finding::problem("ovn-version", text).fix("upgrade OVN, or set driver = ovn_bgp_driver")
    } else {
        Finding::ok("ovn-version", "OVN has what this driver reads")
    });

    let unreadable = pass.observed.unreadable.iter().filter(|(backend, _)| *backend != Backend::Frr);
    let unreadable =
        unreadable.map(|(part, why)| Finding::problem("host", format!("cannot read {part}: {why}")));
    findings.extend(Finding::ok("host", "the kernel and the bridges' flows can be read").unless(unreadable));

    // The checks above and those of FRR have named the rest.
    let Pass { desired, plan, .. } = pass;
    let waiting = plan.waiting.iter().filter(|it| match &it.why {
        SkipCause::Unavailable(_) => false,
        SkipCause::Conflict { found, .. } => !matches!(**found, HostObject::Statement(_)),
        _ => true,
    });
    let held = desired.mismatch(plan).filter(|_| desired.doubt.is_none());
    let remarks: BTreeSet<_> = (waiting.map(|it| it.why.to_string()))
        .chain(held.map(|why| format!("some removals are held while {why}")))
        .chain(desired.doubt.iter().map(|doubt| format!("removals are held while {doubt}")))
        .chain(desired.notices.iter().filter(|it| matches!(it, Notice::Input(_))).map(ToString::to_string))
        .chain(desired.waiting().map(|(prefix, reason)| format!("{prefix}: {reason}")))
        .chain(plan.remarks())
        .collect();
    let remarks = remarks.into_iter().map(|remark| Finding::warning("plan", remark));
    findings.extend(Finding::ok("plan", "nothing is in the way").unless(remarks));
    findings
}
