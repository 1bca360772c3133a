//! The checks as the running daemon makes them, and their way back to the command that asked.

use reconcilers::bgp::profile;
use reconcilers::state::Backend;
use serde::{Deserialize, Deserializer};

use super::{Finding, Severity, configuration, host, node, overlays};
use crate::config::Warning;
use crate::frr::{self, Inspection};
use crate::node::{FreshPass, StaleSource, Staleness};

/// Runs every check of a node on the daemon's pass.
pub async fn in_daemon(FreshPass { pass, config, stale, mgmtd_lock, .. }: FreshPass) -> Vec<Finding> {
    let mut mgmtd = None;
    // A daemon that reads zebra has the one session with mgmtd, so this opens none. If it cannot, `host` says why.
    let reads_zebra = pass.observed.unreadable.iter().all(|(part, _)| *part != Backend::Zebra);
    if profile(&config.settings()).uses(Backend::Zebra)
        && reads_zebra
        && !matches!(frr::inspect_mgmtd(&config.frr_socket_dir).await, Ok(Inspection::NotUsed))
    {
        mgmtd = overlays::of_mgmtd_lock(mgmtd_lock);
    }
    let mut findings = node::with_mgmtd(&config, Ok(pass), mgmtd).await;
    // The pass itself shows the sources that are stale in other ways.
    for StaleSource { name, why, .. } in stale.into_iter().filter(|it| it.kind == Staleness::Late) {
        let is_database = ["openvswitch", "southbound", "northbound"].contains(&name.as_str());
        let check = if is_database { "databases" } else { "host" };
        let at = findings.iter().position(|it| it.check == check).unwrap_or_default();
        findings.retain(|it| it.check != check || it.verdict != Severity::Ok);
        findings.insert(at, Finding::warning(check, format!("{name}: {why}")));
    }
    findings
}

/// Looks for ovn-bgp-agent again. The daemon's user may not see in which network namespace a process is.
pub fn with_own_view_of_processes(mut findings: Vec<Finding>) -> Vec<Finding> {
    for own in host::running_old_agents() {
        if let Some(finding) = findings.iter_mut().find(|it| it.check == own.check) {
            *finding = own;
        }
    }
    findings
}

/// Checks the daemon's configuration files as they are now: how they differ from what is in force, and their warnings.
pub fn daemon_files(loaded: anyhow::Result<(Vec<String>, Vec<Warning>)>) -> Vec<Finding> {
    const CHECK: &str = "configuration";
    match loaded {
        Err(error) => vec![Finding::problem(CHECK, format!("the daemon could not start again: {error:#}"))],
        Ok((differences, warnings)) => {
            let mut findings = configuration(&warnings);
            if !differences.is_empty() {
                let text = format!(
                    "the daemon's files have changes that are not in force: {}",
                    differences.join(", ")
                );
                findings.retain(|it| it.verdict != Severity::Ok);
                findings.push(Finding::warning(CHECK, text).fix("reload the daemon"));
            }
            findings
        }
    }
}

/// Only a command reads findings. It prints them and exits, so the names of the checks need not be freed.
impl<'de> Deserialize<'de> for Finding {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        #[derive(Deserialize)]
        struct Sent {
            check: String,
            verdict: Severity,
            text: String,
            fix: Option<String>,
        }
        let Sent { check, verdict, text, fix } = Sent::deserialize(deserializer)?;
        Ok(Self { check: check.leak(), verdict, text, fix })
    }
}
