//! Finds the configurations and the databases that an overview is made from.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use reconcilers::bgp::overview::Databases;
use reconcilers::bgp::{self, OvnDatabase};
use reconcilers::settings::Settings;
use reconcilers::state::Backend;
use tracing::warn;

use crate::config::{self, Config, ConfigSource, ConfigSources};
use crate::db_source::DbSources;

/// Returns the settings of a configuration, unless OVN's databases are not enough for its mode.
pub fn settings(config: &Config) -> Result<Settings> {
    let settings = config.settings();
    ensure!(
        !bgp::profile(&settings).uses(Backend::LocalOvn),
        "with exposing_method = ovn, what a node announces depends on its uplinks, which OVN does not record; \
         run \"desired --format prefixes\" on each node"
    );
    Ok(settings)
}

/// Loads the files of `--against`, if there are any. They take the place of the whole configuration.
pub fn proposed(files: &[PathBuf], db_sources: &DbSources) -> Result<Option<Settings>> {
    if files.is_empty() {
        return Ok(None);
    }
    let paths = files.iter().cloned().map(ConfigSource::File).collect();
    let (mut config, warnings) =
        config::load(&ConfigSources { paths, legacy: false, env: config::environment() })?;
    warnings.iter().for_each(|warning| warn!("{warning}"));
    config.use_servers_of(db_sources);
    settings(&config).map(Some)
}

/// Reads what the drivers of both configurations need. The present one says where the databases are.
pub async fn databases(
    config: &Config,
    db_sources: &DbSources,
    present: &Settings,
    proposed: Option<&Settings>,
) -> Result<Databases> {
    let is_drivers =
        |database| proposed.into_iter().chain([present]).any(|it| bgp::profile(it).database() == database);
    let layout = |database| Databases::layout(database, is_drivers(database));
    ensure!(
        db_sources.sb.is_some() || config.ovn_sb_connection.is_some(),
        "overview needs the Southbound database with every driver, for the host names and bridge mappings of the \
         chassis; give it with --sb, or set ovn_sb_connection"
    );
    let (needs_nb, has_nb) =
        (is_drivers(OvnDatabase::Northbound), db_sources.nb.is_some() || config.ovn_nb_connection.is_some());
    ensure!(
        has_nb || !needs_nb,
        "the configured driver needs the Northbound database too; give it with --nb, or set ovn_nb_connection"
    );
    let southbound =
        db_sources.read_once(layout(OvnDatabase::Southbound), None, || config.southbound(None)).await?;
    ensure!(
        southbound.tables.get("Chassis").is_some_and(|rows| !rows.is_empty()),
        "the Southbound database has no chassis at all; check that it is this cloud's"
    );
    if !has_nb {
        return Ok(Databases { southbound, northbound: None });
    }
    let northbound =
        match db_sources.read_once(layout(OvnDatabase::Northbound), None, || config.northbound(None)).await {
            // A node with the Southbound driver may name a server that it has never needed to reach.
            Err(error) if !needs_nb && db_sources.nb.is_none() => {
                warn!("drains are not shown, as the Northbound database cannot be read: {error:#}");
                None
            }
            read => Some(read?),
        };
    Ok(Databases { southbound, northbound })
}
