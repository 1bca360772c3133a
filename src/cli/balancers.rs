//! The commands, as they concern Octavia's load balancers.

use std::collections::BTreeMap;
use std::io::Write;
use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use reconcilers::db::{Dump, Layout, Replica};
use reconcilers::lb::{Cloud, Draft, Inputs, LbObject, Northbound, Southbound};
use reconcilers::plan::Plan;
use reconcilers::text::printable;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tokio::sync::watch;

use super::args::{DesiredFormat, Format, PlanFormat};
use super::output::Report;
use crate::lb::{self, Apis, Config, State};
use crate::node::{Place, Places, stored_database};
use crate::ovsdb::{self, Options};

/// What the command line says about load balancers.
pub struct BalancerRole {
    pub config: Option<Config>,
    /// About `octavia.conf`.
    pub warnings: Vec<String>,
    places: Places,
    /// From `--from`.
    record: Option<Record>,
    /// From `--prune`.
    pub prune: bool,
}

/// The load balancers' part of a snapshot file. Planning needs no option, so it holds none.
#[derive(Debug, Serialize, Deserialize)]
pub struct Record {
    databases: BTreeMap<String, Value>,
    cloud: Cloud,
}

impl BalancerRole {
    /// `None` if nothing asks for load balancers.
    pub fn new(paths: &[PathBuf], places: &Places, record: Option<Record>) -> Result<Option<Self>> {
        let loaded = (!paths.is_empty()).then(|| Config::load(paths)).transpose();
        let (mut config, warnings) = loaded.context("--octavia-config")?.unzip();
        if let Some(config) = &mut config {
            for (place, options) in [(&places.nb, &mut config.nb), (&places.sb, &mut config.sb)] {
                if let Some(Place::Server(remotes)) = place {
                    options.remotes = remotes.clone();
                }
            }
        }
        Ok((config.is_some() || record.is_some()).then(|| Self {
            config,
            warnings: warnings.unwrap_or_default(),
            places: places.clone(),
            record,
            prune: false,
        }))
    }

    /// The configuration, if load balancers may be changed.
    pub fn live(&self) -> Result<Config> {
        let is_file = |place: &Option<Place>| matches!(place, Some(Place::File(_)));
        ensure!(
            self.record.is_none() && !is_file(&self.places.nb) && !is_file(&self.places.sb),
            "load balancers are changed only from live sources; use plan with a snapshot or a database file"
        );
        self.config.clone().context("give --octavia-config")
    }

    async fn dump(
        &self,
        place: Option<&Place>,
        options: Option<&Options>,
        layout: &'static Layout,
    ) -> Result<Dump> {
        let recorded = self.record.as_ref().and_then(|record| record.databases.get(layout.database));
        Ok(match (place, recorded, options) {
            (Some(Place::File(path)), ..) => ovsdb::read_file(path, layout)?,
            (None, Some(json), _) => stored_database(layout, json)?,
            (.., Some(options)) => ovsdb::fetch(options, layout).await?,
            (Some(Place::Server(remotes)), ..) => {
                ovsdb::fetch(&Options::new(remotes.clone()), layout).await?
            }
            (None, None, None) => bail!("the snapshot lacks it, so it is incomplete; take another"),
        })
    }

    async fn read(&self) -> Result<(Inputs, [Dump; 2])> {
        let config = self.config.as_ref();
        let nb = self.dump(self.places.nb.as_ref(), config.map(|config| &config.nb), Northbound::LAYOUT);
        let nb = nb.await.context("cannot read the northbound database")?;
        let sb = self.dump(self.places.sb.as_ref(), config.map(|config| &config.sb), Southbound::LAYOUT);
        let sb = sb.await.context("cannot read the southbound database")?;
        let inputs = Inputs { nb: nb.view(), sb: sb.view(), cloud: Cloud::default() };
        let inputs = match &self.record {
            Some(record) => Inputs { cloud: record.cloud.clone(), ..inputs },
            None => Apis::new(config.context("give --octavia-config")?)?.look(inputs).await?,
        };
        Ok((inputs, [nb, sb]))
    }

    /// All that is known now, without the lock.
    pub async fn inputs(&self) -> Result<Inputs> {
        Ok(self.read().await?.0)
    }

    async fn present_plan(&self) -> Result<Plan<LbObject>> {
        Ok(Draft::new(&self.inputs().await?).pruning(self.prune).with_all().plan())
    }

    /// A load balancer that waits may hide any number of actions, so it fails the check too.
    pub async fn plan(&self, format: PlanFormat, check: bool) -> Result<Report> {
        let plan = self.present_plan().await?;
        Ok(Report::of_plan(&plan, format).with_work_left(check && !plan.is_converged()))
    }

    pub async fn apply(&self, format: Format) -> Result<Report> {
        let config = self.live()?;
        let first = match format {
            Format::Json => Some(self.present_plan().await?.to_json()),
            Format::Text => None,
        };
        // Progress is a courtesy: the work goes on if nobody reads it.
        let progress = |line: &str| drop(writeln!(std::io::stderr(), "{}", printable(line)));
        let (changes, remaining) = lb::apply(config, self.prune, &progress).await?;
        Ok(Report::of_apply(first, changes, &remaining))
    }

    pub async fn desired(&self, format: DesiredFormat) -> Result<Report> {
        if matches!(format, DesiredFormat::Frr | DesiredFormat::Prefixes) {
            return Ok(Report::text(String::new()));
        }
        let inputs = self.inputs().await?;
        let draft = Draft::of_all(&inputs);
        Ok(match format {
            DesiredFormat::Json => Report::json(draft.to_json()),
            _ => Report::text(draft.to_text()),
        })
    }

    pub async fn snapshot(&self) -> Result<Record> {
        let (inputs, dumps) = self.read().await?;
        let names = [Northbound::LAYOUT.database, Southbound::LAYOUT.database].map(str::to_owned);
        Ok(Record {
            databases: names.into_iter().zip(dumps.map(|dump| dump.to_json())).collect(),
            cloud: inputs.cloud,
        })
    }

    /// Starts the daemon. The channel closes only if it has died.
    pub async fn start(&self) -> Result<watch::Receiver<State>> {
        lb::spawn(self.live()?).await
    }
}
