//! `overview`: says who announces what in the whole cloud, from OVN's databases alone.

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::SystemTime;

use anyhow::{Context, Result, ensure};
use clap::{Args, ValueEnum};
use reconcilers::bgp::overview::{Finding, Overview, Preview};
use tracing::warn;

use super::node::NodeRole;
use super::output::{self, Output};
use super::setup::Roles;
use crate::overview::tables::TableFile;
use crate::overview::{html, inputs, json, text};

/// How many of the nodes' warnings go to stderr. The JSON document has all.
const MAX_WARNINGS: usize = 20;

#[derive(Debug, Args)]
pub struct OverviewArgs {
    /// How to print it
    #[arg(long, value_enum, default_value_t)]
    format: OverviewFormat,
    /// Compare with a leaf's "show bgp ipv4 unicast json" (or ipv6), or with a list of prefixes. Repeatable
    #[arg(long, value_name = "[VNI=]FILE")]
    compare: Vec<TableFile>,
    /// List what would change if this were the configuration. Repeatable; later ones win
    #[arg(long, value_name = "FILE")]
    against: Vec<PathBuf>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, ValueEnum)]
enum OverviewFormat {
    #[default]
    Text,
    Json,
    /// One page that needs no other file
    Html,
}

impl OverviewArgs {
    pub async fn run(&self, roles: &Roles) -> Result<ExitCode> {
        let NodeRole { config, db_sources, record, .. } = roles
            .node()
            .context("overview is about the nodes' addresses; give their configuration with --config-file")?;
        ensure!(
            db_sources.ovs.is_none() && record.is_none(),
            "overview answers from OVN's databases alone; leave out --ovs and --from"
        );
        let settings = inputs::settings(config)?;
        let proposed = inputs::proposed(&self.against, db_sources).context("--against")?;
        let mut tables = Vec::new();
        for file in &self.compare {
            tables.extend(file.read()?);
        }
        let databases = inputs::databases(config, db_sources, &settings, proposed.as_ref()).await?;

        let now = SystemTime::now();
        let since_1970 = now.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
        let mut overview = Overview::new(&databases, &settings, since_1970);
        let preview = proposed.map(|settings| overview.preview(&databases, &settings, since_1970));
        if !tables.is_empty() {
            overview.compare(&tables).context("--compare")?;
        }
        let warnings = overview.warnings();
        warnings.iter().take(MAX_WARNINGS).for_each(|warning| warn!("{warning}"));
        if warnings.len() > MAX_WARNINGS {
            warn!("{} more warnings are listed by --format json", warnings.len() - MAX_WARNINGS);
        }
        let mut findings = overview.findings.iter().chain(preview.iter().flat_map(|it| &it.findings));
        let loses_traffic = findings.any(Finding::loses_traffic);
        let printed = self.format.print(&overview, preview.as_ref(), now)?;
        // Freeing the rows of a large cloud one by one would only delay the exit.
        std::mem::forget((overview, databases));
        Output::<()>::text(printed).with_work_left(loses_traffic).print()
    }
}

impl OverviewFormat {
    fn print(self, overview: &Overview, preview: Option<&Preview>, now: SystemTime) -> Result<String> {
        match self {
            Self::Text => Ok(text::report(overview, preview)),
            Self::Json => output::json(&json::document(overview, preview)),
            Self::Html => Ok(html::page(overview, preview, now)),
        }
    }
}

/// Compares an overview with the bytes of a file, as `--compare` does, and prints it in every format.
#[cfg(any(test, feature = "fuzzing"))]
pub fn fuzz(mut overview: Overview, input: &[u8]) -> Result<Vec<String>> {
    overview.compare(&Vec::from_iter(
        crate::overview::tables::parse(input)?.into_iter().map(|table| (None, table)),
    ))?;
    OverviewFormat::value_variants()
        .iter()
        .map(|it| it.print(&overview, None, SystemTime::UNIX_EPOCH))
        .collect()
}
