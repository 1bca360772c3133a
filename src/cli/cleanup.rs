//! The command `cleanup`.

use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use clap::Args;
use itertools::Itertools;
use reconcilers::db::Replica;
use reconcilers::snapshot::Ovs;
use tracing::warn;

use super::args::Format;
use super::output::{self, Output};
use super::setup::{INSTALLED_CONFIG, Roles};
use crate::check;
use crate::config::{Config, ConfigSources};
use crate::node::{Cleaner, WriterLock};

#[derive(Debug, Args)]
pub struct CleanupArgs {
    /// How to print it
    #[arg(long, value_enum, default_value_t)]
    format: Format,
    /// Print what would be removed, and change nothing. This also works while the daemon runs
    #[arg(long)]
    dry_run: bool,
}

impl CleanupArgs {
    pub(super) async fn run(&self, roles: &Roles, sources: &ConfigSources) -> Result<ExitCode> {
        let node = roles.node().context(
            "cleanup is for a node's network, and never deletes load balancers; give the node's --config-file, \
             or delete them through Octavia",
        )?;
        ensure!(
            node.record.is_none() && !node.db_sources.is_file(Ovs::LAYOUT),
            "cleanup goes by this host and its running Open vSwitch; leave out --from, and any file for --ovs"
        );
        ensure!(
            !sources.paths.is_empty(),
            "cleanup needs the daemon's configuration to know what is ours, and there is no {INSTALLED_CONFIG}; name \
             it with --config-file or --config-dir, or name an empty file if the daemon ran with the defaults"
        );
        if roles.balancers.is_some() {
            warn!("cleanup leaves the load balancers as they are");
        }
        let lock = (!self.dry_run).then(|| become_only_writer(&node.config)).transpose()?;
        let mut cleaner = Cleaner::connect(&node.config, lock.as_ref()).await?;
        let first = cleaner.plan().await?;
        let document = (self.format == Format::Json).then(|| first.plan.to_json());
        if document.is_none() {
            output::print(&first.plan.to_text(output::style()))?;
        }
        let Some(lock) = lock else {
            let output = document.map_or_else(|| Output::text(String::new()), Output::json);
            return output.with_work_left(first.is_partial).print();
        };
        let (changes, last) = cleaner.apply(first, &lock).await?;
        Output::of_apply(document, changes, &last.plan, last.is_done()).print()
    }
}

/// Fails unless this process may change the node, and nothing runs that would build it all again.
fn become_only_writer(config: &Config) -> Result<WriterLock> {
    let lock = WriterLock::take_or_advise(
        config,
        "stop it for good first, as with \"systemctl disable --now ovn-reconciler\", or it would build everything again",
    )?;
    let agents = check::old_agent_processes();
    ensure!(
        agents.is_empty(),
        "ovn-bgp-agent is running, as process {}, and its objects cannot be told from ours; to keep it, leave the \
         node as it is, and otherwise stop and disable its service or container first",
        agents.iter().format(", ")
    );
    Ok(lock)
}
