//! The commands, as they concern a node's network.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use reconcilers::bgp;
use reconcilers::plan::{DesiredDocument, PlanDocument};
use reconcilers::state::Observed;
use serde::{Deserialize, Serialize};
use tokio::time::timeout;
use tracing::warn;

use super::args::{DesiredFormat, Format, PlanFormat};
use super::output::{self, ApplyDocument, Output};
use crate::check::{self, Finding};
use crate::config::Config;
use crate::db_source::{DbSources, SavedDatabases};
use crate::node::{Inputs, Node, Pass, WriterLock};
use crate::status::{self, DaemonStatus};

const DAEMON_TIMEOUT: Duration = Duration::from_secs(3);

/// Holds what the command line and the configuration say about the node.
pub struct NodeRole {
    pub config: Config,
    pub db_sources: DbSources,
    /// The snapshot that `--from` names.
    pub record: Option<NodeSnapshot>,
}

/// A node's part of a snapshot file: its configuration, its databases and what was observed on it.
#[derive(Debug, Serialize, Deserialize)]
pub struct NodeSnapshot {
    /// This is only for whoever reads the file. It is optional, and the program goes by the databases.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    chassis: Option<Arc<str>>,
    /// This holds the paths of keys, never a key.
    pub config: Config,
    databases: SavedDatabases,
    observed: Observed,
}

impl NodeRole {
    pub async fn inputs(&self) -> Result<Inputs> {
        let saved = self.record.as_ref().map(|record| &record.databases);
        Inputs::open(&self.config, &self.db_sources, saved, None).await
    }

    /// Connects for a command that only looks, which is worth running on a broken node too.
    async fn connect(&self, mut inputs: Inputs) -> Result<Node> {
        if let Err(error) = inputs.use_live_ports(&self.config).await {
            warn!("{error:#}");
        }
        self.connect_host(inputs).await
    }

    async fn connect_host(&self, inputs: Inputs) -> Result<Node> {
        let mut node = Node::connect(&self.config, inputs).await?;
        // A daemon that cannot write rt_tables leaves tables unnamed. Root's plan must too, or it would never be empty.
        let daemon = timeout(DAEMON_TIMEOUT, status::ask(std::slice::from_ref(&self.config.state_dir))).await;
        node.rt_tables_read_only =
            matches!(daemon, Ok(Ok(DaemonStatus { node: Some(daemon), .. })) if daemon.rt_tables_read_only);
        Ok(node)
    }

    /// Plans for a blank host, or for the host that `--from` describes. Returns `None` if this host must be read.
    pub async fn described(&self, inputs: &Inputs, blank: bool) -> Result<Option<Pass>> {
        if !blank && self.record.is_none() {
            return Ok(None);
        }
        let snapshot = inputs.whole_snapshot().await?;
        let recorded = self.record.as_ref().filter(|_| !blank).map(|record| record.observed.clone());
        let settings = self.config.settings();
        let observed: Observed = recorded.unwrap_or_else(|| bgp::prepared_host(&snapshot, &settings));
        Ok(Some(Pass::offline(snapshot, &settings, observed)))
    }

    pub async fn plan(&self, format: PlanFormat, check: bool, blank: bool) -> Result<Output<PlanDocument>> {
        let inputs = self.inputs().await?;
        let pass = match self.described(&inputs, blank).await? {
            Some(pass) => {
                // The program is about to exit, and freeing a large cloud row by row takes long.
                std::mem::forget(inputs);
                pass
            }
            None if inputs.are_files() => {
                let pass = async { self.connect(inputs).await?.complete_pass().await }.await;
                pass.map_err(|error| {
                    anyhow::anyhow!("{error:#}\nTo plan without this host, add --blank-host.")
                })?
            }
            None => self.connect(inputs).await?.complete_pass().await?,
        };
        Ok(plan_output(&pass, format, check))
    }

    pub async fn dry_run(&self, format: PlanFormat, allow_removals: bool) -> Result<Output<PlanDocument>> {
        let inputs = self.inputs().await?.for_writing(&self.config, allow_removals).await?;
        Ok(Output::of_plan(&self.connect_host(inputs).await?.complete_pass().await?.plan, format))
    }

    pub async fn apply(&self, format: Format, allow_removals: bool) -> Result<Output<ApplyDocument>> {
        let inputs = self.inputs().await?.for_writing(&self.config, allow_removals).await?;
        crate::kernel::check_privileges()?;
        let lock = WriterLock::take()?;
        let mut node = self.connect_host(inputs).await?;
        node.start_writing(&lock);
        let first = node.complete_pass().await?;
        let mut document = None;
        match format {
            Format::Text => output::print(&first.plan.to_text(output::style()))?,
            Format::Json => document = Some(first.plan.to_json()),
        }

        let (changes, last) = node.apply(first, &lock).await?;
        Ok(apply_output(document, changes, &last))
    }

    pub async fn desired(&self, format: DesiredFormat) -> Result<Output<DesiredDocument>> {
        let inputs = self.inputs().await?;
        let blank = inputs.are_files() && self.record.is_none();
        let Pass { desired, .. } = match self.described(&inputs, blank).await? {
            Some(pass) => pass,
            None => Node::connect(&self.config, inputs).await?.settled_pass().await?,
        };
        if matches!(format, DesiredFormat::Frr | DesiredFormat::Prefixes) {
            desired.warnings().for_each(|warning| warn!("{warning}"));
        }
        Ok(match format {
            DesiredFormat::Text => Output::text(desired.to_text()),
            DesiredFormat::Json => Output::json(desired.to_json()),
            DesiredFormat::Frr => Output::text(desired.to_frr()),
            DesiredFormat::Prefixes => Output::text(desired.to_prefixes()),
        })
    }

    pub async fn inspect(&self) -> Vec<Finding> {
        let pass = async { self.connect(self.inputs().await?).await?.settled_pass().await };
        check::node(&self.config, pass.await).await
    }

    /// Takes a snapshot. A backend that cannot be read is recorded as such, because broken nodes need one most.
    pub async fn snapshot(&self, blank: bool) -> Result<NodeSnapshot> {
        let inputs = self.inputs().await?;
        let take = async |inputs: &Inputs, Pass { observed, .. }: Pass| {
            let (chassis, config) = (inputs.chassis(), self.config.clone());
            Ok(NodeSnapshot { chassis, config, databases: inputs.save().await?, observed })
        };
        if let Some(pass) = self.described(&inputs, blank).await? {
            return take(&inputs, pass).await;
        }
        let mut node = self.connect(inputs).await?;
        let pass = node.settled_pass().await?;
        take(&node.inputs, pass).await
    }
}

pub fn plan_output(pass: &Pass, format: PlanFormat, check: bool) -> Output<PlanDocument> {
    Output::of_plan(&pass.plan, format).with_work_left(check && !pass.report().is_converged())
}

pub fn apply_output(first: Option<PlanDocument>, changes: usize, last: &Pass) -> Output<ApplyDocument> {
    Output::of_apply(first, changes, &last.plan, last.report().is_converged())
}
