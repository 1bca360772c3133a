//! Asks the programs that carry the node's packets how they are, and says what was found in order or could not be seen.

use reconcilers::bgp::{OvnDatabase, Profile, profile};
use reconcilers::state::{ControllerState, Pulse, Vitals};

use super::Finding;
use crate::config::Config;
use crate::node::Pass;
use crate::probes::{self, Switch, Targets};

/// Returns what a daemon has found, if the pass is one of its own, and otherwise asks.
pub(super) async fn vitals(config: &Config, pass: Option<&Pass>) -> Vitals {
    let Some(Pass { snapshot, observed, .. }) = pass else { return Vitals::default() };
    if !observed.vitals.is_unknown() {
        return observed.vitals;
    }
    let dir = config.ovs_dir().ok().filter(|_| profile(&config.settings()).carries_packets());
    let switch = dir.map(|dir| Switch::new(&dir, &snapshot.ovs.rows));
    probes::once(&Targets { frr_dir: config.frr_socket_dir.clone(), switch }).await
}

/// Returns a finding for each of these checks that has none in `found` yet.
pub(super) fn without_fault(
    profile: &Profile,
    pass: &Pass,
    vitals: Vitals,
    found: &[Finding],
) -> Vec<Finding> {
    let answers = |check, pulse| (pulse == Some(Pulse::Answers)).then(|| Finding::ok(check, "it answers"));
    let mut findings = Vec::from_iter(answers("zebra", vitals.zebra));
    if profile.carries_packets() {
        findings.extend(answers("ovs-vswitchd", vitals.vswitchd));
        findings.push(controller(vitals.controller));
        let bridge = pass.snapshot.ovs.rows.integration_bridge();
        findings.push(match vitals.has_ovn_flows {
            Some(true) => Finding::ok("ovn-flows", format!("{bridge} has OVN's flows")),
            _ => Finding::warning("ovn-flows", format!("the flows of {bridge} cannot be counted")).fix(
                format!("let this user use {bridge}.mgmt in the run directory of a running Open vSwitch"),
            ),
        });
        if pass.desired.doubt.is_none() {
            findings.push(Finding::ok("mappings", "each has its bridge, and no address here lacks one"));
            let is_read = profile.database() == OvnDatabase::Southbound;
            findings.extend(is_read.then(|| Finding::ok("chassis", "it is registered")));
        }
    }
    findings.retain(|finding| found.iter().all(|other| other.check != finding.check));
    findings
}

fn controller(state: Option<ControllerState>) -> Finding {
    const CHECK: &str = "ovn-controller";
    match state {
        Some(ControllerState::Answers) => Finding::ok(CHECK, "it answers, and follows the Southbound database"),
        Some(_) => Finding::ok(CHECK, "it runs; without its control socket, not every hang shows"),
        None => Finding::warning(CHECK, "it is out of sight, so it may be stopped").fix(
            "start it; if it runs, share its run directory or its network namespace, and set OVN_RUNDIR if that \
             directory is not beside Open vSwitch's",
        ),
    }
}
