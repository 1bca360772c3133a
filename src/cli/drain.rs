//! `drain` and `undrain`: move a chassis's gateways to their standbys, and back.

use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::Args;
use reconcilers::db::Replica;
use reconcilers::drain::{Direction, Move, Northbound, Obstacle, Request, Southbound};
use reconcilers::plan::PlanDocument;
use reconcilers::snapshot::Ovs;
use reconcilers::text::printable;
use serde::Serialize;
use tracing::debug;

use super::args::{Flags, Format};
use super::output::{self, Output};
use super::setup::Roles;
use crate::drain::{Databases, Drain, Outcome};
use crate::node::{Handover, read_switch};

#[derive(Debug, Args)]
pub struct DrainArgs {
    /// The name or the host name of the chassis. The default is this node
    #[arg(value_parser = clap::builder::NonEmptyStringValueParser::new())]
    chassis: Option<String>,
    /// How to print it
    #[arg(long, value_enum, default_value_t)]
    format: Format,
    /// Print the plan, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// How long to wait for OVN to move the gateways, and for FRR to follow
    #[arg(long, value_name = "SECONDS", default_value_t = 60)]
    timeout: u32,
}

/// The plan brings the `format` number.
#[derive(Serialize)]
struct DrainDocument {
    #[serde(flatten)]
    plan: PlanDocument,
    chassis: Arc<str>,
    dry_run: bool,
    complete: bool,
    /// The command ran on the chassis, so it waited for FRR too.
    on_node: bool,
    moved: Vec<Move>,
    staying: Vec<Entry>,
    unfinished: Vec<Entry>,
}

#[derive(Serialize)]
struct Entry {
    kind: &'static str,
    text: String,
}

impl DrainArgs {
    pub async fn drain(&self, flags: &Flags, roles: &Roles) -> Result<ExitCode> {
        self.run(Direction::Drain, flags, roles).await
    }

    pub async fn undrain(&self, flags: &Flags, roles: &Roles) -> Result<ExitCode> {
        self.run(Direction::Undrain, flags, roles).await
    }

    async fn run(&self, direction: Direction, flags: &Flags, roles: &Roles) -> Result<ExitCode> {
        let (config, given) = (&roles.node.config, &roles.node.db_sources);
        ensure!(flags.from.is_none(), "a snapshot lacks the gateways' priorities; leave out --from");
        ensure!(
            self.dry_run || !(given.is_file(Northbound::LAYOUT) || given.is_file(Southbound::LAYOUT)),
            "{direction} changes and follows the live databases; add --dry-run to plan from a database file"
        );
        let switch = self.read_switch(roles).await?;
        let databases = open_databases(roles, switch.as_ref())?;
        let own = switch.as_ref().and_then(Ovs::chassis);
        let chassis = match &self.chassis {
            Some(name) => databases.look(name).await?.find(name)?,
            None => own.cloned().context("this host's Open vSwitch has no system-id; name the chassis")?,
        };
        let switch = switch.as_ref().filter(|_| own == Some(&chassis) && !given.is_file(Ovs::LAYOUT));
        let plugged = switch.into_iter().flat_map(Ovs::plugged_ports).cloned().collect();
        let node = switch.and_then(|_| Handover::new(config, given));
        let on_node = node.is_some();
        let request = Request { direction, chassis: chassis.clone(), live_since: i64::MIN, plugged };
        let drain = Drain { databases, request, node, state_dir: config.state_dir.clone() };
        let timeout = Duration::from_secs(self.timeout.into());
        let mut outcome = if self.dry_run { drain.dry_run().await? } else { drain.run(timeout).await? };
        if switch.is_none() && direction == Direction::Drain && !self.dry_run {
            let notice =
                "this is OVN's word alone; on the node itself, drain also checks FRR and the VMs' interfaces";
            outcome.plan.notices.push(notice.into());
        }

        let complete = outcome.obstacles.is_empty();
        let output = match self.format {
            Format::Text => Output::text(self.describe(direction, &chassis, &outcome)),
            Format::Json => {
                let entries = |stays: bool| {
                    let chosen = outcome.obstacles.iter().filter(|it| it.stays() == stays);
                    chosen.map(|it| Entry { kind: it.into(), text: it.to_string() }).collect()
                };
                let (staying, unfinished) = (entries(true), entries(false));
                let (plan, moved, dry_run) = (outcome.plan.to_json(), outcome.moved, self.dry_run);
                Output::json(DrainDocument {
                    plan,
                    chassis,
                    dry_run,
                    complete,
                    on_node,
                    moved,
                    staying,
                    unfinished,
                })
            }
        };
        output.with_work_left(!complete).print()
    }

    /// Reads this host's Open vSwitch. A controller has none, which is no error if the chassis is named.
    async fn read_switch(&self, roles: &Roles) -> Result<Option<Ovs>> {
        let (config, given) = (&roles.node.config, &roles.node.db_sources);
        if self.chassis.is_none() {
            ensure!(roles.has_node, "--octavia-config does not say which chassis is meant; name it");
            let advice = "cannot read this host's Open vSwitch database; on a controller, name the chassis";
            return read_switch(config, given).await.context(advice).map(Some);
        }
        if !roles.has_node {
            return Ok(None);
        }
        match read_switch(config, given).await {
            Err(error) if given.ovs.is_some() => Err(error),
            read => {
                Ok(read.inspect_err(|error| debug!("this host is taken for a controller: {error:#}")).ok())
            }
        }
    }

    fn describe(&self, direction: Direction, chassis: &str, outcome: &Outcome) -> String {
        let list = |stays: bool| {
            outcome.obstacles.iter().filter(|it| it.stays() == stays).map(Obstacle::to_string).collect()
        };
        let moved =
            outcome.moved.iter().map(|it| format!("{}: port {} is on {}", it.subject, it.port, it.to));
        let sections: [(_, Vec<_>); 3] =
            [("Moved", moved.collect()), ("Staying", list(true)), ("Unfinished", list(false))];
        let mut text = outcome.plan.to_text(output::style());
        for (title, lines) in sections.iter().filter(|(_, lines)| !lines.is_empty()) {
            text += &format!("\n{title}:\n");
            text.extend(lines.iter().map(|line| format!("  {}\n", printable(line))));
        }
        let state = if direction == Direction::Drain { "safe to stop" } else { "back in service" };
        let verb = match (self.dry_run, outcome.obstacles.is_empty()) {
            (false, true) => "is",
            (false, false) => "is not",
            (true, true) => "would be",
            (true, false) => "would not be",
        };
        text + &format!("\nChassis {} {verb} {state}.\n", printable(chassis))
    }
}

/// Takes each database from its flag, the node's configuration, `octavia.conf` or Open vSwitch, in that order.
fn open_databases(roles: &Roles, switch: Option<&Ovs>) -> Result<Databases> {
    let config = &roles.node.config;
    let octavia = roles.balancers.as_ref().and_then(|role| role.config.as_ref()).map(|it| &it.options);
    let remote = |key| switch.and_then(|switch| switch.setting(key)).map(|remote| &**remote);
    let advice = |flag| format!("both databases are needed, with every driver; give {flag}");
    let nb = || match octavia.filter(|_| !roles.has_node || config.ovn_nb_connection.is_none()) {
        Some(octavia) => Ok(octavia.northbound()),
        None => config.northbound(remote("ovn-nb-remote")).context(advice("--nb")),
    };
    let sb = || match octavia.filter(|_| !roles.has_node || config.ovn_sb_connection.is_none()) {
        Some(octavia) => Ok(octavia.southbound()),
        None => config.southbound(remote("ovn-remote")).context(advice("--sb")),
    };
    Databases::open(&roles.node.db_sources, nb, sb)
}
