//! The command `hand-back`.

use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::Args;
use itertools::Itertools;
use reconcilers::lb::HandBack;
use reconcilers::text::printable;
use serde_json::json;

use super::args::Format;
use super::output::{self, Output};
use super::setup::Roles;
use crate::lb;

#[derive(Debug, Args)]
pub struct HandBackArgs {
    /// How to print it
    #[arg(long, value_enum, default_value_t)]
    format: Format,
    /// List what each load balancer would lose and what would change, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Also convert the load balancers that have allowed_cidrs. Every client can then connect to them
    #[arg(long)]
    open_to_everyone: bool,
}

impl HandBackArgs {
    pub(super) async fn run(&self, roles: &Roles) -> Result<ExitCode> {
        let role =
            roles.balancers.as_ref().context("hand-back converts load balancers; give --octavia-config")?;
        let announce = |all: &[HandBack]| match self.format {
            Format::Text => output::print(&all.iter().map(|it| format!("{it}\n")).join("")),
            Format::Json => Ok(()),
        };
        let all = if self.dry_run {
            let all = reconcilers::lb::hand_back(&role.inputs().await?, self.open_to_everyone);
            announce(&all).map(|()| all)?
        } else {
            lb::hand_back(role.live()?, self.open_to_everyone, announce).await?
        };
        let output = match self.format {
            Format::Text => Output::text(self.summary(&all)),
            Format::Json => {
                Output::json(json!({"format": 1, "dry_run": self.dry_run, "load_balancers": all}))
            }
        };
        output.with_work_left(all.iter().any(|it| it.obstacle.is_some())).print()
    }

    fn summary(&self, all: &[HandBack]) -> String {
        let (left, done): (Vec<_>, Vec<_>) = all.iter().partition(|it| it.obstacle.is_some());
        let converted = done.iter().filter(|it| !it.changes.is_empty()).count();
        let verb = if self.dry_run { "To convert" } else { "Converted" };
        let mut lines = vec![format!("{verb}: {converted}. Left as they are: {}.", left.len())];
        lines.extend(
            left.iter().filter_map(|it| Some(format!("  {}: {}", it.id, printable(it.obstacle.as_ref()?)))),
        );
        if done.iter().any(|it| !it.sql.is_empty()) {
            lines.push("\nBefore ovn-octavia-provider starts, run this in Octavia's database:".to_owned());
            lines.extend(done.iter().flat_map(|it| it.sql.clone()));
        }
        lines.join("\n") + "\n"
    }
}
