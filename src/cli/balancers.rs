//! The commands, as they concern Octavia's load balancers.

use std::io::Write;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use reconcilers::db::{Dump, Layout, Replica};
use reconcilers::lb::{ApiState, Inputs, Job, LbObject, Northbound, Planner, Southbound};
use reconcilers::plan::{DesiredDocument, Plan, PlanDocument};
use reconcilers::text::printable;
use serde::{Deserialize, Serialize};

use super::args::{DesiredFormat, Format, PlanFormat};
use super::output::{ApplyDocument, Output};
use crate::config::Warning;
use crate::db_source::{DbSources, SavedDatabases};
use crate::lb::{self, Apis, Config};
use crate::ovsdb::Options;

/// What the command line says about load balancers.
pub struct BalancerRole {
    pub config: Option<Config>,
    db_sources: DbSources,
    /// The snapshot that `--from` names.
    record: Option<BalancerSnapshot>,
}

/// The load balancers' part of a snapshot file. Planning needs no option, so it holds none.
#[derive(Debug, Serialize, Deserialize)]
pub struct BalancerSnapshot {
    databases: SavedDatabases,
    cloud: ApiState,
}

impl BalancerRole {
    /// Returns `None` if nothing asks for load balancers.
    pub fn new(
        paths: &[PathBuf],
        db_sources: &DbSources,
        record: Option<BalancerSnapshot>,
        warnings: &mut Vec<Warning>,
    ) -> Result<Option<Self>> {
        let loaded = (!paths.is_empty()).then(|| Config::load(paths)).transpose();
        let config = loaded.context("--octavia-config")?.map(|(mut config, found)| {
            config.options.use_servers_of(db_sources);
            warnings.extend(found);
            config
        });
        let is_asked_for = config.is_some() || record.is_some();
        Ok(is_asked_for.then(|| Self { config, db_sources: db_sources.clone(), record }))
    }

    /// Returns the configuration, if load balancers may be changed.
    pub fn live(&self) -> Result<Config> {
        let has_file =
            self.db_sources.is_file(Northbound::LAYOUT) || self.db_sources.is_file(Southbound::LAYOUT);
        ensure!(
            self.record.is_none() && !has_file,
            "load balancers are changed only from live sources; use plan with a snapshot or a database file"
        );
        self.config.clone().context("give --octavia-config")
    }

    async fn dump(&self, layout: &'static Layout, configured: Option<Options>) -> Result<Dump> {
        let snapshot = self.record.as_ref().map(|record| &record.databases);
        let server = || configured.clone().or(self.db_sources.remotes(layout).map(Options::new));
        self.db_sources.read_once(layout, snapshot, || server().context("give --octavia-config")).await
    }

    async fn read(&self) -> Result<(Inputs, [Dump; 2])> {
        let config = self.config.as_ref();
        let nb = self.dump(Northbound::LAYOUT, config.map(|config| config.options.northbound()));
        let nb = nb.await.context("cannot read the northbound database")?;
        let sb = self.dump(Southbound::LAYOUT, config.map(|config| config.options.southbound()));
        let sb = sb.await.context("cannot read the southbound database")?;
        let inputs = Inputs { nb: nb.view(), sb: sb.view(), api: ApiState::default() };
        let inputs = match &self.record {
            Some(record) => Inputs { api: record.cloud.clone(), ..inputs },
            None => Apis::new(config.context("give --octavia-config")?)?.read_once(inputs).await?,
        };
        Ok((inputs, [nb, sb]))
    }

    /// Reads all that is known now, without taking the lock.
    pub async fn inputs(&self) -> Result<Inputs> {
        Ok(self.read().await?.0)
    }

    async fn present_plan(&self, prune: bool) -> Result<Plan<LbObject>> {
        let inputs = self.inputs().await?;
        Ok(Planner::new(&inputs, Job::all(&inputs), prune).plan())
    }

    /// Prints the plan. A load balancer that waits may hide any number of actions, so it fails the check too.
    pub async fn plan(&self, format: PlanFormat, check: bool, prune: bool) -> Result<Output<PlanDocument>> {
        let plan = self.present_plan(prune).await?;
        Ok(Output::of_plan(&plan, format).with_work_left(check && !plan.is_converged()))
    }

    pub async fn apply(&self, format: Format, prune: bool) -> Result<Output<ApplyDocument>> {
        let config = self.live()?;
        let first = match format {
            Format::Json => Some(self.present_plan(prune).await?.to_json()),
            Format::Text => None,
        };
        // Progress is a courtesy: the work goes on if nobody reads it.
        let progress = |line: &str| drop(writeln!(std::io::stderr(), "{}", printable(line)));
        let (changes, remaining) = lb::apply(config, prune, &progress).await?;
        Ok(Output::of_apply(first, changes, &remaining, remaining.is_converged()))
    }

    pub async fn desired(&self, format: DesiredFormat) -> Result<Output<DesiredDocument>> {
        Ok(match format {
            DesiredFormat::Text => Output::text(Planner::of_all(&self.inputs().await?).to_text()),
            DesiredFormat::Json => Output::json(Planner::of_all(&self.inputs().await?).to_json()),
            DesiredFormat::Frr | DesiredFormat::Prefixes => Output::text(String::new()),
        })
    }

    pub async fn snapshot(&self) -> Result<BalancerSnapshot> {
        let (inputs, [nb, sb]) = self.read().await?;
        let databases = SavedDatabases::new([(Northbound::LAYOUT, nb), (Southbound::LAYOUT, sb)]);
        Ok(BalancerSnapshot { databases, cloud: inputs.api })
    }
}
