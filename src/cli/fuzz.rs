//! Plans from the bytes of a snapshot file, and compares an overview with those of a BGP table.
//!
//! The fuzz targets in `tests/kit/fuzz` call these functions, since the parsers are private to this folder.

use anyhow::{Context, Result};
use reconcilers::lb::Inputs;
use reconcilers::settings::Settings;

use super::balancers::BalancerRole;
use super::node::NodeRole;
pub use super::overview::fuzz as compare;
use super::snapshot_file::SnapshotFile;
use crate::db_source::DbSources;
use crate::node::Pass;

/// Reads a snapshot file as `--from` does, and hands what each role makes of it to its check.
pub async fn plan(
    input: &[u8],
    check_node: fn(&Pass, &Settings),
    check_balancers: fn(&Inputs),
) -> Result<()> {
    let file = SnapshotFile::parse(input)?;
    if let Some(record) = file.node {
        let role = NodeRole {
            config: record.config.clone(),
            db_sources: DbSources::default(),
            record: Some(record),
            daemon: Default::default(),
        };
        let pass = role.described(&role.inputs().await?, false).await?.context("no host is described")?;
        check_node(&pass, &role.config.settings());
    }
    if let Some(role) = BalancerRole::new(&[], &DbSources::default(), file.load_balancers, &mut Vec::new())? {
        check_balancers(&role.inputs().await?);
    }
    Ok(())
}
