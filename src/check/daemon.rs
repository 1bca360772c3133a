//! The checks as the running daemon makes them, and their way back to the command that asked.

use serde::{Deserialize, Deserializer};

use super::{Finding, Severity, configuration, node};
use crate::config::Warning;
use crate::node::{FreshPass, StaleSource, Staleness};

/// Runs every check of a node on the daemon's pass. Unlike a command's own pass, it may rest on stale databases.
pub async fn in_daemon(FreshPass { pass, config, stale, .. }: FreshPass) -> Vec<Finding> {
    let mut findings = node(&config, Ok(pass)).await;
    for StaleSource { name, kind, why, .. } in stale {
        let is_database = ["openvswitch", "southbound", "northbound"].contains(&name.as_str());
        let check = if is_database { "databases" } else { "host" };
        let finding = match kind {
            Staleness::OutOfReach => Finding::problem(check, format!("{name} is out of reach: {why}")),
            Staleness::Late => Finding::warning(check, format!("{name}: {why}")),
            // The checks of the host and of FRR name these.
            Staleness::Unreadable => continue,
        };
        let at = findings.iter().position(|it| it.check == check).unwrap_or_default();
        findings.retain(|it| it.check != check || it.verdict != Severity::Ok);
        findings.insert(at, finding);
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
