//! A node's part of a snapshot file: its configuration, its databases and what was observed on it.

use std::sync::Arc;

use anyhow::Result;
use reconcilers::state::Observed;
use serde::{Deserialize, Serialize};

use super::Inputs;
use crate::config::Config;
use crate::db_source::SavedDatabases;

#[derive(Debug, Serialize, Deserialize)]
pub struct NodeSnapshot {
    /// This is only for whoever reads the file. It is optional, and the program goes by the databases.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    chassis: Option<Arc<str>>,
    /// This holds the paths of keys, never a key.
    pub config: Config,
    pub databases: SavedDatabases,
    pub observed: Observed,
}

impl NodeSnapshot {
    pub async fn take(config: Config, inputs: &Inputs, observed: Observed) -> Result<Self> {
        Ok(Self { chassis: inputs.chassis(), config, databases: inputs.save().await?, observed })
    }
}
