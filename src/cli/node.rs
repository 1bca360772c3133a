//! The commands, as they concern a node's network.

use std::sync::Arc;

use anyhow::{Result, bail};
use reconcilers::bgp::{self, Desired, History, Memory};
use reconcilers::db::Replica;
use reconcilers::plan::{DesiredDocument, PlanDocument, Style};
use reconcilers::snapshot::Ovs;
use reconcilers::state::Observed;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tokio::time::timeout;
use tracing::warn;

use super::args::{DesiredFormat, Format, PlanFormat};
use super::asking::{Asking, Conversation, DAEMON_TIMEOUT};
use super::output::{self, ApplyDocument, Output, Untyped};
use super::question::{DaemonNote, Question, SnapshotParts};
use crate::check::{self, Finding};
use crate::config::Config;
use crate::db_source::{DbSources, SavedDatabases};
use crate::node::{Inputs, Node, Pass, StaleSource, Staleness, WriterLock};
use crate::status::{self, DaemonStatus};

/// Holds what the command line and the configuration say about the node.
pub struct NodeRole {
    pub config: Config,
    pub db_sources: DbSources,
    /// The snapshot that `--from` names.
    pub record: Option<NodeSnapshot>,
    pub daemon: Asking,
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
    /// This and the next are there if the daemon gave the snapshot.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    daemon: Option<DaemonNote>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    memory: Option<Memory>,
    /// OVN's rows are only those that the daemon kept.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    partial: bool,
}

impl NodeSnapshot {
    /// Says in which ways the snapshot does not show the cloud as it was.
    pub fn warn_of_gaps(&self) {
        self.daemon.iter().for_each(|note| note.warn_of_stale("was"));
        if self.partial {
            warn!("{PARTIAL}");
        }
    }

    async fn from_daemon(conversation: &mut Conversation) -> Result<Self> {
        let SnapshotParts::<Value> { chassis, observed, memory, ovs } = conversation.receive()?;
        let whole = conversation.whole_cloud().await;
        let partial = whole.is_none();
        conversation.channel.send(&partial)?;
        let ovn = whole.map_or_else(|| conversation.receive(), |dump| Ok(dump.to_json()))?;
        let databases = SavedDatabases::default().with(Ovs::LAYOUT, ovs).with(conversation.ovn_layout(), ovn);
        let (config, daemon) = (conversation.basis.config.clone(), Some(conversation.basis.note.clone()));
        Ok(Self { chassis, config, databases, observed, daemon, memory: Some(memory), partial })
    }
}

const PARTIAL: &str = "the snapshot is partial: of OVN it has only what the daemon kept, which is enough for this \
    node with this configuration";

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
        if self.daemon.has_failed() {
            return Ok(node);
        }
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
        let mut snapshot = inputs.whole_snapshot().await?;
        let recorded = self.record.as_ref().filter(|_| !blank).map(|record| record.observed.clone());
        let settings = self.config.settings();
        let observed: Observed = recorded.unwrap_or_else(|| bgp::prepared_host(&snapshot, &settings));
        // What the daemon remembered goes only with the databases and the host that it saw.
        let memory = self.record.as_ref().filter(|_| !blank && self.db_sources.is_empty());
        let memory = memory.and_then(|record| record.memory.as_ref());
        let history = memory.map_or_else(History::default, |memory| memory.restore(&mut snapshot));
        Ok(Some(Pass::after(&history, snapshot, &settings, observed)))
    }

    pub async fn plan(&self, format: PlanFormat, check: bool, blank: bool) -> Result<Output<Untyped>> {
        let question = Question::Plan { format, colour: output::style() == Style::Colour, check };
        if let Some((output, note)) =
            self.daemon.ask(question, async |it| it.receive::<Output<Untyped>>()).await?
        {
            return Ok(output.with_note(Some(note)));
        }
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
        plan_output(&pass, format, check).untyped()
    }

    pub async fn dry_run(&self, format: PlanFormat, allow_removals: bool) -> Result<Output<PlanDocument>> {
        let inputs = self.inputs().await?.for_writing(&self.config, allow_removals).await?;
        Ok(Output::of_plan(&self.connect_host(inputs).await?.complete_pass().await?.plan, format))
    }

    pub async fn apply(&self, format: Format, allow_removals: bool) -> Result<Output<ApplyDocument>> {
        let inputs = self.inputs().await?.for_writing(&self.config, allow_removals).await?;
        let lock = WriterLock::take(&self.config)?;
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

    pub async fn desired(&self, format: DesiredFormat) -> Result<Output<Untyped>> {
        let receive = async |it: &mut Conversation| it.receive::<(Output<Untyped>, Vec<String>)>();
        if let Some(((output, warnings), note)) =
            self.daemon.ask(Question::Desired { format }, receive).await?
        {
            // An empty list would pass for a node that has nothing to announce.
            let is_unread = |it: &&StaleSource| it.kind == Staleness::OutOfReach && it.age.is_none();
            if let Some(StaleSource { name, why, .. }) = note.stale.iter().find(is_unread) {
                bail!("the daemon has not read {name} since it started, so it has no desired state: {why}");
            }
            warnings.iter().for_each(|warning| warn!("{warning}"));
            return Ok(output.with_note(Some(note)));
        }
        let inputs = self.inputs().await?;
        let blank = inputs.are_files() && self.record.is_none();
        let Pass { desired, .. } = match self.described(&inputs, blank).await? {
            Some(pass) => pass,
            None => Node::connect(&self.config, inputs).await?.settled_pass().await?,
        };
        desired_warnings(&desired, format).iter().for_each(|warning| warn!("{warning}"));
        desired_output(&desired, format).untyped()
    }

    /// Checks the node. `findings` are those about the configuration that the command has read.
    pub async fn inspect(&self, mut findings: Vec<Finding>) -> Result<(Vec<Finding>, Option<DaemonNote>)> {
        if let Some((more, note)) =
            self.daemon.ask(Question::Check, async |it| it.receive::<Vec<_>>()).await?
        {
            // If no file is named, the daemon has checked its own.
            findings.retain(|_| self.daemon.names_config());
            findings.extend(check::with_own_view_of_processes(more));
            return Ok((findings, Some(note)));
        }
        findings.extend(check::tenant_exposure(&self.config.settings()));
        let pass = async { self.connect(self.inputs().await?).await?.settled_pass().await };
        findings.extend(check::node(&self.config, pass.await).await);
        Ok((findings, None))
    }

    /// Takes a snapshot. A backend that cannot be read is recorded as such, because broken nodes need one most.
    pub async fn snapshot(&self, blank: bool) -> Result<NodeSnapshot> {
        if let Some((snapshot, _)) = self.daemon.ask(Question::Snapshot, NodeSnapshot::from_daemon).await? {
            if snapshot.partial {
                warn!("{PARTIAL}");
            }
            return Ok(snapshot);
        }
        // A snapshot of a snapshot keeps what that one says of itself.
        let source = self.record.as_ref().filter(|_| self.db_sources.is_empty());
        let inputs = self.inputs().await?;
        let take = async |inputs: &Inputs, Pass { observed, .. }: Pass| {
            let (chassis, config) = (inputs.chassis(), self.config.clone());
            let (daemon, partial) =
                (source.and_then(|it| it.daemon.clone()), source.is_some_and(|it| it.partial));
            let memory = source.filter(|_| !blank).and_then(|it| it.memory.clone());
            Ok(NodeSnapshot {
                chassis,
                config,
                databases: inputs.save().await?,
                observed,
                daemon,
                memory,
                partial,
            })
        };
        if let Some(pass) = self.described(&inputs, blank).await? {
            return take(&inputs, pass).await;
        }
        let mut node = self.connect(inputs).await?;
        let pass = node.settled_pass().await?;
        take(&node.inputs, pass).await
    }
}

pub fn desired_output(desired: &Desired, format: DesiredFormat) -> Output<DesiredDocument> {
    match format {
        DesiredFormat::Text => Output::text(desired.to_text()),
        DesiredFormat::Json => Output::json(desired.to_json()),
        DesiredFormat::Frr => Output::text(desired.to_frr()),
        DesiredFormat::Prefixes => Output::text(desired.to_prefixes()),
    }
}

/// Lists the warnings for stderr. The other formats have a place for them.
pub fn desired_warnings(desired: &Desired, format: DesiredFormat) -> Vec<String> {
    let has_no_place = matches!(format, DesiredFormat::Frr | DesiredFormat::Prefixes);
    desired.warnings().filter(|_| has_no_place).collect()
}

pub fn plan_output(pass: &Pass, format: PlanFormat, check: bool) -> Output<PlanDocument> {
    Output::of_plan(&pass.plan, format).with_work_left(check && !pass.report().is_converged())
}

pub fn apply_output(first: Option<PlanDocument>, changes: usize, last: &Pass) -> Output<ApplyDocument> {
    Output::of_apply(first, changes, &last.plan, last.report().is_converged())
}
