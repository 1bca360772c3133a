//! A node's part of a snapshot file: its configuration, its databases and what was observed on it.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::{Context, Result};
use reconcilers::db::{Dump, Layout};
use reconcilers::state::Observed;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::Inputs;
use crate::config::Config;

/// Rows are stored untyped, so that they go through the same parsers as a server's.
#[derive(Debug, Serialize, Deserialize)]
pub struct Record {
    /// For whoever reads the file. The first release did not record it, so the program goes by the databases.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    chassis: Option<Arc<str>>,
    /// Holds the paths of keys, never a key.
    pub config: Config,
    databases: BTreeMap<String, Value>,
    pub observed: Observed,
}

impl Record {
    pub async fn take(config: Config, inputs: &Inputs, observed: Observed) -> Result<Self> {
        let databases = inputs.dumps().await?.map(|(name, dump)| (name.to_owned(), dump.to_json()));
        Ok(Self { chassis: inputs.chassis(), config, databases: databases.into(), observed })
    }

    pub(super) fn database(&self, layout: &Layout) -> Result<Dump> {
        let name = layout.database;
        let stored = self.databases.get(name).with_context(|| {
            format!("the snapshot has no {name} database: use the driver that it was taken with, or name that database")
        })?;
        stored_database(layout, stored)
    }
}

/// One database of a snapshot file, for either role.
pub fn stored_database(layout: &Layout, json: &Value) -> Result<Dump> {
    let dump = Dump::from_json(layout, json).context("the snapshot is damaged; take another")?;
    let Layout { database, global, .. } = layout;
    anyhow::ensure!(
        dump.tables.get(global).is_some_and(|rows| !rows.is_empty()),
        "the snapshot's {database} database has no {global} row, so it is incomplete; take another"
    );
    Ok(dump)
}
